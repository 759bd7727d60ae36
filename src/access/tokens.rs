//! Making and revoking API tokens.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::refusal::Refusal;
use super::{Caller, lookup};
use crate::crypto::{random_secret, sha256_hex};
use crate::model::actor::Actor;
use crate::model::code::Code;
use crate::model::event::Event;
use crate::model::id::Id;
use crate::model::names::Name;
use crate::model::secret::Secret;
use crate::model::text::FieldError;
use crate::model::token::{Role, Token};
use crate::store::{Store, Stored, retry_on_conflict};

/// Each is a placeholder in every query that the token makes.
const MAX_CLUSTERS: usize = 500;
const FIRST_TOKEN: &str = "admin";

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct TokenRequest {
    pub name: Name,
    pub role: Role,
    /// Empty means every cluster.
    #[serde(default)]
    pub clusters: Vec<Name>,
    #[serde(default)]
    pub expires_at: Option<Timestamp>,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct TokenView {
    pub name: Name,
    pub role: Role,
    pub clusters: Vec<Name>,
    pub created_at: Timestamp,
    pub created_by: String,
    pub expires_at: Option<Timestamp>,
    pub revoked_at: Option<Timestamp>,
}

impl TokenView {
    pub fn has_expired(&self) -> bool {
        self.expires_at.is_some_and(|expiry| expiry <= Timestamp::now())
    }
}

impl From<Token> for TokenView {
    fn from(token: Token) -> Self {
        let Token { name, role, clusters, created_at, created_by, expires_at, revoked_at, .. } = token;
        Self { name, role, clusters, created_at, created_by, expires_at, revoked_at }
    }
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct NewToken {
    #[serde(flatten)]
    pub view: TokenView,
    /// Shown this once; only its hash is kept.
    pub token: String,
}

/// The prefix lets secret scanners recognise one.
pub fn generate() -> Secret {
    Secret::new(format!("rj_{}{}", random_secret().expose(), random_secret().expose()))
}

pub async fn create(store: &Store, caller: &Caller, request: TokenRequest) -> Result<NewToken, Refusal> {
    caller.require_whole_admin()?;
    // Its record is all that remembers a revocation, when the service starts with the same secret again.
    if request.name.as_str() == FIRST_TOKEN {
        return Err(FieldError::new("name", "admin is kept for the token that the service starts with").into());
    }
    if request.expires_at.is_some_and(|expiry| expiry <= Timestamp::now()) {
        return Err(FieldError::new("expires_at", "that time has passed").into());
    }
    if request.clusters.len() > MAX_CLUSTERS {
        return Err(FieldError::new("clusters", format!("name at most {MAX_CLUSTERS}, or none for all")).into());
    }
    let secret = generate();
    let token = record(request, &secret, caller.name());
    retry_on_conflict(|| async {
        let existing = store.get::<Token>(token.name.as_str()).await?;
        if existing.as_ref().is_some_and(|existing| existing.is_valid(Timestamp::now())) {
            let message = format!("a token named {} already exists", token.name);
            return Err(Refusal::conflict(Code::AlreadyExists, message, "Revoke that one, or pick another name."));
        }
        save(store, existing, &token, caller.into()).await
    })
    .await?;
    Ok(NewToken { view: token.into(), token: secret.expose().to_owned() })
}

/// Makes `secret` the token named `admin`. If it already is, it stays as it is, revoked or not.
pub async fn install_admin(store: &Store, secret: &Secret) -> Result<(), Refusal> {
    let name = FIRST_TOKEN.parse().map_err(|_| Refusal::not_found("token", FIRST_TOKEN))?;
    let token =
        record(TokenRequest { name, role: Role::Admin, clusters: Vec::new(), expires_at: None }, secret, "setup");
    retry_on_conflict(|| async {
        if store.find::<Token>("hash", &token.hash).await?.is_some() {
            return Ok(());
        }
        save(store, store.get(token.name.as_str()).await?, &token, token.created_by.as_str().into()).await
    })
    .await
}

pub async fn revoke(store: &Store, caller: &Caller, name: &str) -> Result<(), Refusal> {
    caller.require_whole_admin()?;
    retry_on_conflict(|| async {
        let mut token = lookup::by_name::<Token>(store, "token", name).await?;
        if token.revoked_at.is_some() {
            return Ok(());
        }
        token.revoked_at = Some(Timestamp::now());
        let event = Event::new("token.revoked", format!("revoked the token {}", token.name)).by(caller);
        Ok(store.begin().put(&mut token).event(event).finish().await?)
    })
    .await
}

pub async fn list(store: &Store, caller: &Caller) -> Result<Vec<TokenView>, Refusal> {
    caller.require_whole_admin()?;
    Ok(store.all::<Token>().await?.into_iter().map(|token| token.record.into()).collect())
}

fn record(request: TokenRequest, secret: &Secret, creator: &str) -> Token {
    let TokenRequest { name, role, clusters, expires_at } = request;
    Token {
        id: Id::generate(),
        name,
        hash: sha256_hex(secret.expose()),
        role,
        clusters,
        created_at: Timestamp::now(),
        created_by: creator.to_owned(),
        expires_at,
        revoked_at: None,
    }
}

async fn save(store: &Store, replaced: Option<Stored<Token>>, token: &Token, actor: Actor) -> Result<(), Refusal> {
    let mut stored = replaced.unwrap_or_else(|| Stored::new(token.clone()));
    stored.record = token.clone();
    let message = format!("created the {} token {}", token.role.as_str(), token.name);
    Ok(store.begin().put(&mut stored).event(Event::new("token.created", message).by(actor)).finish().await?)
}
