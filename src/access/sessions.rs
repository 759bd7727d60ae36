//! Browsers' logins. They are stored, so every replica knows them, and each is only as good as its token.

use jiff::{SignedDuration, Timestamp};

use super::Caller;
use super::refusal::Refusal;
use crate::crypto::{random_secret, sha256_hex};
use crate::model::secret::Secret;
use crate::store::sessions::{Session, SessionKind};
use crate::store::{Store, StoreError, Stored};

/// A long shift.
const COOKIE_LIFE: SignedDuration = SignedDuration::from_hours(12);
const LINK_LIFE: SignedDuration = SignedDuration::from_hours(7 * 24);

/// Returns the secret that [`resume`] takes.
pub async fn open(store: &Store, caller: &Caller, kind: SessionKind) -> Result<Secret, StoreError> {
    let (secret, now) = (random_secret(), Timestamp::now());
    let session = Session {
        hash: sha256_hex(secret.expose()),
        kind,
        token_name: caller.token().name.clone(),
        token_id: caller.token().id.clone(),
        expires_at: now + if kind == SessionKind::Link { LINK_LIFE } else { COOKIE_LIFE },
    };
    store.begin().forget_expired_sessions(now).put(&mut Stored::new(session)).finish().await?;
    Ok(secret)
}

pub async fn resume(store: &Store, secret: &str, kind: SessionKind) -> Result<Caller, Refusal> {
    let session = store.get::<Session>(&sha256_hex(secret)).await?;
    let session = session.filter(|session| session.kind == kind && Timestamp::now() < session.expires_at);
    let session = session.ok_or(Refusal::Unauthenticated("the login has ended"))?;
    Caller::recall(store, &session.token_name, &session.token_id).await
}

pub async fn close(store: &Store, secret: &str) -> Result<(), StoreError> {
    store.begin().discard::<Session>(&sha256_hex(secret)).finish().await
}

/// A backup may hold logins that have been closed since.
pub async fn after_restore(store: &Store) -> Result<(), StoreError> {
    store.begin().forget_all_sessions().finish().await
}
