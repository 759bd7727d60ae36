//! Who is asking, and what they may do. The API, the CLI and the web UI all come through these rules.

pub mod gate;
pub mod lookup;
pub mod refusal;
pub mod sessions;
pub mod tokens;
pub mod visible;

use jiff::Timestamp;

use self::refusal::Refusal;
use crate::crypto::sha256_hex;
use crate::model::id::Id;
use crate::model::names::Name;
use crate::model::token::{Role, Token};
use crate::store::Store;

/// The holder of a valid token.
#[derive(Debug, Clone)]
pub struct Caller(Token);

impl Caller {
    pub async fn authenticate(store: &Store, token: &str) -> Result<Self, Refusal> {
        let stored = store.find::<Token>("hash", &sha256_hex(token)).await?;
        Self::holding(stored.ok_or(Refusal::Unauthenticated("the token is not known"))?.record)
    }

    /// The holder of a token that was checked earlier, if it is still good. A new token of its name is not the same.
    pub async fn recall(store: &Store, name: &Name, id: &Id) -> Result<Self, Refusal> {
        let stored = store.get::<Token>(name.as_str()).await?.filter(|token| token.id == *id);
        Self::holding(stored.ok_or(Refusal::Unauthenticated("the token was replaced"))?.record)
    }

    fn holding(token: Token) -> Result<Self, Refusal> {
        match token.revoked_at {
            None if token.is_valid(Timestamp::now()) => Ok(Self(token)),
            None => Err(Refusal::Unauthenticated("the token has expired")),
            Some(_) => Err(Refusal::Unauthenticated("the token was revoked")),
        }
    }

    pub fn token(&self) -> &Token {
        &self.0
    }

    pub fn name(&self) -> &str {
        self.0.name.as_str()
    }

    pub fn is_at_least(&self, role: Role) -> bool {
        self.0.role >= role
    }

    pub fn require(&self, role: Role) -> Result<(), Refusal> {
        if self.is_at_least(role) {
            return Ok(());
        }
        let (needed, held) = (role.as_str(), self.0.role.as_str());
        Err(Refusal::Forbidden(format!("this needs the role {needed}, and the token {} is {held}", self.name())))
    }

    pub fn sees(&self, cluster: &Name) -> bool {
        self.0.clusters.is_empty() || self.0.clusters.contains(cluster)
    }

    pub fn require_cluster(&self, cluster: &Name) -> Result<(), Refusal> {
        if self.sees(cluster) {
            return Ok(());
        }
        Err(Refusal::Forbidden(format!("the token {} may not use the cluster {cluster}", self.name())))
    }

    pub fn require_every_cluster(&self) -> Result<(), Refusal> {
        if self.0.clusters.is_empty() {
            return Ok(());
        }
        Err(Refusal::Forbidden(format!("this affects every cluster, and the token {} is limited to some", self.name())))
    }

    /// For what all clusters share: images, credentials and tokens.
    pub fn require_whole_admin(&self) -> Result<(), Refusal> {
        self.require(Role::Admin)?;
        self.require_every_cluster()
    }

    /// The clusters that a list should cover, given the one asked for. Empty means all.
    pub fn narrow(&self, asked: Option<Name>) -> Result<Vec<Name>, Refusal> {
        match asked {
            Some(cluster) => self.require_cluster(&cluster).map(|()| vec![cluster]),
            None => Ok(self.0.clusters.clone()),
        }
    }
}
