//! Hashes, random secrets, encryption at rest and our own certificates. Nothing here does I/O.

pub mod authority;
pub mod seal;

use std::sync::Arc;

use rustls::crypto::CryptoProvider;
use sha2::{Digest, Sha256};

use crate::model::secret::Secret;

/// The one TLS provider. No other is compiled in, so libraries pick the same one by themselves.
pub fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::aws_lc_rs::default_provider())
}

pub fn sha256_hex(bytes: impl AsRef<[u8]>) -> String {
    hex::encode(sha256(bytes))
}

pub fn sha256(bytes: impl AsRef<[u8]>) -> [u8; 32] {
    Sha256::digest(bytes).into()
}

/// 128 random bits as hex: unguessable, and safe in a URL, a kernel line and a BMC that changes letter case.
pub fn random_secret() -> Secret {
    Secret::new(hex::encode(rand::random::<[u8; 16]>()))
}
