//! Browsers' logins. They are stored, so every replica knows them, and each is only as good as its token or groups.

use jiff::{SignedDuration, Timestamp};

use super::Caller;
use super::people::People;
use super::refusal::Refusal;
use crate::crypto::{random_secret, sha256_hex};
use crate::model::secret::Secret;
use crate::store::sessions::{Holder, Session, SessionKind};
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
        holder: caller.holder.clone(),
        expires_at: now + if kind == SessionKind::Link { LINK_LIFE } else { COOKIE_LIFE },
    };
    store.begin().forget_expired_sessions(now).put(&mut Stored::new(session)).finish().await?;
    Ok(secret)
}

pub async fn resume(store: &Store, people: &People, secret: &str, kind: SessionKind) -> Result<Caller, Refusal> {
    const ENDED: Refusal = Refusal::Unauthenticated("the login has ended");
    let session = store.get::<Session>(&sha256_hex(secret)).await?;
    let session = session.filter(|session| session.kind == kind && Timestamp::now() < session.expires_at);
    match session.ok_or(ENDED)?.record.holder {
        Holder::Token { token_name, token_id } => Caller::recall(store, &token_name, &token_id).await,
        Holder::Person(person) => people.admit(person).map_err(|_| ENDED),
    }
}

pub async fn close(store: &Store, secret: &str) -> Result<(), StoreError> {
    store.begin().discard::<Session>(&sha256_hex(secret)).finish().await
}

/// A backup may hold logins that have been closed since.
pub async fn after_restore(store: &Store) -> Result<(), StoreError> {
    store.begin().forget_all_sessions().finish().await
}
