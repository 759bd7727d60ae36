//! A socket that leaves the bytes of a mapped file to the kernel.
//!
//! hyper knows only memory, but passes a body's slices on as they are. So a slice that lies in a mapped file can be
//! told by its address, and sent from the file without a copy. `docs/performance.md` has the figures.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use rustix::net::{SendAncillaryBuffer, SendFlags};
use tokio::io::{AsyncRead, AsyncWrite, Interest, ReadBuf};
use tokio::net::TcpStream;

use crate::net::mapped_file::MappedFile;

/// Copying less than this is cheaper than a second system call.
const SMALLEST: usize = 32 << 10;

pub(super) struct SendfileSocket(pub(super) TcpStream);

impl SendfileSocket {
    fn poll_send(
        &self,
        context: &mut Context<'_>,
        send: impl Fn() -> rustix::io::Result<usize>,
    ) -> Poll<io::Result<usize>> {
        loop {
            ready!(self.0.poll_write_ready(context))?;
            match self.0.try_io(Interest::WRITABLE, || Ok(send()?)) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                outcome => return Poll::Ready(outcome),
            }
        }
    }
}

impl AsyncWrite for SendfileSocket {
    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let mut large = slices.iter().enumerate().filter(|(_, slice)| slice.len() >= SMALLEST);
        match large.find_map(|(index, slice)| Some((index, MappedFile::holding(slice)?))) {
            None => Pin::new(&mut self.0).poll_write_vectored(context, slices),
            Some((0, (mapped, offset))) => self.poll_send(context, || {
                rustix::fs::sendfile(&self.0, mapped.file(), Some(&mut { offset }), slices[0].len())
            }),
            // With MORE, the head shares a packet with the bytes that the next call sends.
            Some((index, _)) => self.poll_send(context, || {
                let flags = SendFlags::MORE | SendFlags::NOSIGNAL;
                rustix::net::sendmsg(&self.0, &slices[..index], &mut SendAncillaryBuffer::default(), flags)
            }),
        }
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_write(self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(context)
    }
}

impl AsyncRead for SendfileSocket {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context<'_>, into: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_read(context, into)
    }
}
