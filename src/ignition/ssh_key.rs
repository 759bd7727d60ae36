//! OpenSSH public keys, as people paste them.

use base64::Engine;

use crate::model::text::Invalid;

const SSH_KEY_LIMIT: usize = 8192;

/// One line of `authorized_keys`. No message quotes it, in case it is a private key.
pub(super) fn ssh_key(text: &str) -> Result<String, Invalid> {
    let line = text.trim_start_matches('\u{feff}').trim();
    if line.contains("PRIVATE KEY") {
        return Err(Invalid::new("this is a private key; give the public one, from the .pub file"));
    }
    if line.len() > SSH_KEY_LIMIT || line.contains(|c: char| c.is_control() && c != '\t') {
        return Err(Invalid(format!("give each key as one line of at most {SSH_KEY_LIMIT} characters")));
    }
    let words: Vec<_> = line.split_whitespace().collect();
    if words.array_windows().any(|[kind, blob]| is_public_key(kind, blob)) {
        Ok(line.to_owned())
    } else {
        Err(Invalid::new("this is not a whole OpenSSH public key such as \"ssh-ed25519 AAAA… comment\""))
    }
}

/// A key is its type's name and then more fields, each led by its length, so a cut one is noticed.
fn is_public_key(kind: &str, blob: &str) -> bool {
    fn field(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
        let (length, rest) = bytes.split_first_chunk()?;
        rest.split_at_checked(u32::from_be_bytes(*length).try_into().ok()?)
    }
    let bytes = base64::engine::general_purpose::STANDARD.decode(blob).unwrap_or_default();
    let fields: Vec<_> = std::iter::successors(field(&bytes), |(_, rest)| field(rest)).collect();
    matches!(fields.as_slice(), [(name, _), .., (_, [])] if *name == kind.as_bytes())
}
