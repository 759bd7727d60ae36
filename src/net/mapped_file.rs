//! A read-only file in memory, which can be found again from any slice of it.

use std::fs::File;
use std::io;
use std::sync::{Arc, Weak};

use memmap2::{Advice, Mmap};
use parking_lot::Mutex;

/// One list for the process, as there is one address space.
static MAPPED: Mutex<Vec<Weak<MappedFile>>> = Mutex::new(Vec::new());

pub struct MappedFile {
    file: File,
    memory: Mmap,
}

impl MappedFile {
    /// Nothing may write to `file` again.
    pub fn new(file: File) -> io::Result<Arc<Self>> {
        // Sending from a mapping saves a copy and a trip to a blocking thread for each range, which about doubles the
        // rate, and needs no buffer for each host.
        // SAFETY: only images are mapped. Each is a private, read-only copy that is named by its digest. It is only
        // ever unlinked or renamed over, and both leave the mapped bytes as they are.
        #[allow(unsafe_code)]
        let memory = unsafe { Mmap::map(&file) }?;
        let mapped = Arc::new(Self { file, memory });
        let mut all = MAPPED.lock();
        all.retain(|other| other.strong_count() > 0);
        all.push(Arc::downgrade(&mapped));
        Ok(mapped)
    }

    /// The file that `bytes` lie in, and their offset. A copy of them lies in none.
    pub fn holding(bytes: &[u8]) -> Option<(Arc<Self>, u64)> {
        MAPPED.lock().iter().filter_map(Weak::upgrade).find_map(|mapped| {
            let offset = mapped.memory.element_offset(bytes.first()?)?;
            Some((mapped, offset as u64))
        })
    }

    pub fn file(&self) -> &File {
        &self.file
    }

    pub fn bytes(&self) -> &[u8] {
        &self.memory
    }

    /// Blocks until that part has been read from the disk.
    pub fn bring_in(&self, offset: usize, length: usize) -> io::Result<()> {
        #[cfg(target_os = "linux")]
        match self.memory.advise_range(Advice::PopulateRead, offset, length) {
            // Kernels before 5.14 do not know this advice.
            Err(error) if error.kind() == io::ErrorKind::InvalidInput => {}
            result => return result,
        }
        self.memory.advise_range(Advice::WillNeed, offset, length)
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn a_slice_leads_back_to_its_own_file_and_a_copy_to_none() {
        let [first, second] = [(); 2].map(|()| {
            let mut file = tempfile::tempfile().unwrap();
            file.write_all(&[7; 10_000]).unwrap();
            MappedFile::new(file).unwrap()
        });
        for (mapped, start) in [(&first, 0), (&second, 1), (&first, 9_999)] {
            let (found, offset) = MappedFile::holding(&mapped.bytes()[start..]).unwrap();
            assert!(Arc::ptr_eq(&found, mapped) && offset == start as u64);
        }
        let copy = first.bytes().to_owned();
        assert!(MappedFile::holding(&copy).is_none() && MappedFile::holding(&[]).is_none());
    }
}
