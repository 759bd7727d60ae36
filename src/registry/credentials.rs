//! Storing named BMC logins.

use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::Service;
use crate::access::refusal::Refusal;
use crate::access::{Caller, lookup};
use crate::model::code::Code;
use crate::model::credential::{Credential, CredentialSpec};
use crate::model::event::Event;
use crate::model::names::Name;
use crate::model::secret::Secret;
use crate::model::text::FieldError;
use crate::store::{StoreError, Stored, retry_on_conflict};

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct CredentialView {
    pub name: Name,
    pub username: String,
    #[schema(value_type = Vec<String>)]
    pub networks: Vec<IpNet>,
    /// Enrollments do not use it until it is changed, or a check with it passes.
    pub suspended: bool,
    /// The BMCs that have rejected it since one last accepted it.
    pub rejected_by: Vec<String>,
}

impl From<Credential> for CredentialView {
    fn from(credential: Credential) -> Self {
        let suspended = credential.is_suspended();
        let CredentialSpec { name, username, networks, .. } = credential.spec;
        Self { name, username, networks, suspended, rejected_by: credential.rejected_by }
    }
}

/// What is left out stays as it is. Any change lifts a suspension.
#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct CredentialChange {
    pub username: Option<String>,
    pub password: Option<Secret>,
    /// Needs `password` too: whoever does not know it may not send it somewhere new.
    #[schema(value_type = Option<Vec<String>>)]
    pub networks: Option<Vec<IpNet>>,
}

pub async fn add(service: &Service, caller: &Caller, spec: CredentialSpec) -> Result<CredentialView, Refusal> {
    caller.require_whole_admin()?;
    Refusal::unless_empty(problems(&spec))?;
    let event = Event::new("credential.added", format!("added the credential {}", spec.name)).by(caller);
    let mut stored = Stored::new(Credential::new(spec));
    match service.store.begin().put(&mut stored).event(event).finish().await {
        Err(StoreError::Conflict) => Err(Refusal::conflict(
            Code::AlreadyExists,
            format!("a credential named {} already exists", stored.spec.name),
            "Change that one, or pick another name.",
        )),
        outcome => Ok(outcome.map(|()| stored.record.into())?),
    }
}

pub async fn change(
    service: &Service,
    caller: &Caller,
    name: &str,
    change: &CredentialChange,
) -> Result<CredentialView, Refusal> {
    caller.require_whole_admin()?;
    retry_on_conflict(|| async {
        let mut stored = find(service, name).await?;
        let (old, new) = (stored.spec.clone(), change.clone());
        if new.password.is_none() && new.networks.as_ref().is_some_and(|networks| *networks != old.networks) {
            return Err(FieldError::new("password", "give the password again to change where it may be sent").into());
        }
        stored.change(CredentialSpec {
            name: old.name,
            username: new.username.unwrap_or(old.username),
            password: new.password.unwrap_or(old.password),
            networks: new.networks.unwrap_or(old.networks),
        });
        Refusal::unless_empty(problems(&stored.spec))?;
        let event = Event::new("credential.changed", format!("changed the credential {}", stored.spec.name));
        service.store.begin().put(&mut stored).event(event.by(caller)).finish().await?;
        Ok(stored.record.into())
    })
    .await
}

pub async fn remove(service: &Service, caller: &Caller, name: &str) -> Result<(), Refusal> {
    caller.require_whole_admin()?;
    retry_on_conflict(|| async {
        let stored = find(service, name).await?;
        let name = &stored.spec.name;
        let hosts = service.store.hosts_using_credential(name).await?;
        if hosts > 0 {
            let message = format!("{hosts} hosts use the credential {name}");
            return Err(Refusal::conflict(Code::InUse, message, "Give those hosts another login first."));
        }
        let event = Event::new("credential.removed", format!("removed the credential {name}")).by(caller);
        Ok(service.store.begin().delete(&stored).event(event).finish().await?)
    })
    .await
}

pub async fn list(service: &Service) -> Result<Vec<CredentialView>, Refusal> {
    Ok(service.store.all::<Credential>().await?.into_iter().map(|stored| stored.record.into()).collect())
}

pub async fn show(service: &Service, name: &str) -> Result<CredentialView, Refusal> {
    Ok(find(service, name).await?.record.into())
}

async fn find(service: &Service, name: &str) -> Result<Stored<Credential>, Refusal> {
    lookup::by_name(&service.store, "credential", name).await
}

fn problems(spec: &CredentialSpec) -> Vec<FieldError> {
    [
        (spec.username.is_empty(), "username", "the username is empty"),
        (spec.password.expose().is_empty(), "password", "the password is empty"),
        (spec.networks.is_empty(), "networks", "name the networks that it may be sent to, such as 198.51.100.0/24"),
    ]
    .into_iter()
    .filter(|(wrong, ..)| *wrong)
    .map(|(_, field, message)| FieldError::new(field, message))
    .collect()
}
