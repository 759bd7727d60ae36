//! A ServiceAccount for each enrollment, whose token is the only credential that its host is given.

use std::time::Duration;

use futures::FutureExt;
use jiff::SignedDuration;
use serde::Deserialize;
use serde_json::{Value, json};

use super::api::{Endpoint, found};
use super::call::Resource;
use super::objects::Object;
use super::{Cluster, ClusterError};
use crate::model::csr::{Account, JOIN_WINDOW};
use crate::model::secret::Secret;

/// Our namespace in the hosted cluster, and the name of the binding that lets its accounts file CSRs.
pub const BOOTSTRAP_NAMESPACE: &str = "rackjoin-bootstrap";
/// How long we take it on trust that the namespace and binding are still there.
const RECHECK_INTERVAL: Duration = Duration::from_secs(60);

impl Cluster {
    pub async fn ensure_account(&self, name: &str) -> Result<Account, ClusterError> {
        let account = json!({
            "apiVersion": "v1", "kind": "ServiceAccount", "metadata": ours(name), "automountServiceAccountToken": false,
        });
        let create = Resource::ACCOUNTS.create(&account).within(BOOTSTRAP_NAMESPACE);
        self.ensure_namespace().await?;
        let mut created = self.hosted.call(&create).await;
        if created.as_ref().is_err_and(|error| error.status() == Some(404)) {
            self.bootstrap_namespace.forget().await;
            self.ensure_namespace().await?;
            created = self.hosted.call(&create).await;
        }
        let reply = match created {
            Err(error) if error.status() == Some(409) => {
                self.hosted.call(&Resource::ACCOUNTS.get(name).within(BOOTSTRAP_NAMESPACE)).await?
            }
            created => created?,
        };
        Ok(Account {
            name: name.to_owned(),
            username: format!("system:serviceaccount:{BOOTSTRAP_NAMESPACE}:{name}"),
            uid: reply.json::<Object>()?.metadata.uid,
        })
    }

    /// A token and its expiry, which the cluster may set sooner than we ask.
    pub async fn mint_token(&self, account: &Account) -> Result<(Secret, SignedDuration), ClusterError> {
        let gone = || ClusterError::AccountGone(account.name.clone());
        // A namesake's token would install a host whose CSR can never be approved.
        let current =
            found(self.hosted.call(&Resource::ACCOUNTS.get(&account.name).within(BOOTSTRAP_NAMESPACE)).await)?;
        if current.ok_or_else(gone)?.json::<Object>()?.metadata.uid != account.uid {
            return Err(gone());
        }
        let request = json!({
            "apiVersion": "authentication.k8s.io/v1", "kind": "TokenRequest",
            "spec": {"expirationSeconds": JOIN_WINDOW.as_secs()},
        });
        let call = Resource::ACCOUNTS.create(&request).within(BOOTSTRAP_NAMESPACE).named(&account.name);
        let minted: TokenRequest =
            found(self.hosted.call(&call.subresource("token")).await)?.ok_or_else(gone)?.json()?;
        Ok((minted.status.token, SignedDuration::from_secs(minted.spec.expiration_seconds.into())))
    }

    /// Its tokens die with it.
    pub async fn delete_account(&self, name: &str) -> Result<(), ClusterError> {
        found(self.hosted.call(&Resource::ACCOUNTS.delete(name).within(BOOTSTRAP_NAMESPACE)).await).map(drop)
    }

    async fn ensure_namespace(&self) -> Result<(), ClusterError> {
        let ensure = async {
            let (rbac, metadata) = ("rbac.authorization.k8s.io", ours(BOOTSTRAP_NAMESPACE));
            let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata});
            let binding = json!({
                "apiVersion": format!("{rbac}/v1"), "kind": "ClusterRoleBinding", "metadata": metadata,
                "roleRef": {"apiGroup": rbac, "kind": "ClusterRole", "name": "system:node-bootstrapper"},
                "subjects": [{"apiGroup": rbac, "kind": "Group", "name": format!("system:serviceaccounts:{BOOTSTRAP_NAMESPACE}")}],
            });
            for (resource, object) in [(Resource::NAMESPACES, namespace), (Resource::BINDINGS, binding)] {
                if found(self.hosted.call(&resource.get(BOOTSTRAP_NAMESPACE)).await)?.is_none()
                    && let Err(error) = self.hosted.call(&resource.create(&object)).await
                    && error.status() != Some(409)
                {
                    return Err(error);
                }
            }
            Ok(())
        };
        self.bootstrap_namespace.get(|()| RECHECK_INTERVAL, ensure.boxed()).await
    }
}

fn ours(name: &str) -> Value {
    json!({"name": name, "labels": {"app.kubernetes.io/managed-by": "rackjoin"}})
}

#[derive(Deserialize)]
struct TokenRequest {
    spec: TokenSpec,
    status: Token,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct TokenSpec {
    /// The server answers with the life that it granted. Unlike the expiry, that does not depend on its clock.
    expiration_seconds: u32,
}

#[derive(Deserialize)]
struct Token {
    token: Secret,
}
