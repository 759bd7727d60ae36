//! Logging in and out. A password that the BMC has turned down is never sent to it again.

use std::time::Duration;

use base64::Engine;
use http::Method;
use serde_json::{Value, json};

use super::Target;
use super::client::Client;
use super::error::{BmcError, Cause, Result};
use super::fault::Fault;
use super::patience::Patience;
use super::profile::{LoginMethod, Meaning};
use super::resource::{Loose, Resource, local_path};
use super::wire::{Reply, Request, Wire};
use crate::model::secret::Secret;

const LOGOUT_TIMEOUT: Duration = Duration::from_secs(20);

pub(super) struct Login {
    username: String,
    password: Secret,
    proof: Proof,
    /// Whether the BMC has taken the password, so that a 401 may be a hiccup.
    accepted: bool,
    rejection: Option<BmcError>,
    pub has_heard_back: bool,
}

enum Proof {
    /// The service root is open to all, and says how to log in.
    Nothing,
    Basic,
    Session(Box<Session>),
}

impl Login {
    pub(super) fn new(target: &Target) -> Self {
        let (username, password) = (target.username.clone(), target.password.clone());
        Self { username, password, proof: Proof::Nothing, accepted: false, rejection: None, has_heard_back: false }
    }

    pub(super) fn basic_token(&self) -> String {
        base64::prelude::BASE64_STANDARD.encode(format!("{}:{}", self.username, self.password.expose()))
    }

    fn header(&self) -> Option<(&'static str, String)> {
        match &self.proof {
            Proof::Nothing => None,
            Proof::Basic => Some(("Authorization", format!("Basic {}", self.basic_token()))),
            Proof::Session(session) => Some(("X-Auth-Token", session.token.clone())),
        }
    }
}

/// Dropping it logs out, in a task of its own.
struct Session {
    token: String,
    collection: String,
    logout: Option<Logout>,
}

struct Logout {
    wire: Wire,
    request: Request,
    patience: Patience,
}

impl Session {
    fn granted(reply: &Reply, collection: String, wire: &mut Wire, patience: Patience) -> Option<Self> {
        let token = reply.header("x-auth-token").filter(|_| reply.is_success())?.to_owned();
        let by_id = || local_path(&format!("{}/{}", collection.trim_end_matches('/'), reply.body.at("Id").text()?));
        let mut paths =
            [reply.header("location").and_then(local_path), reply.body.link(), by_id()].into_iter().flatten();
        // Only ever a session is deleted, whatever the BMC points at.
        let is_session =
            |path: &String| path.to_ascii_lowercase().split_once("/sessions/").is_some_and(|(_, id)| !id.is_empty());
        let logout = paths.find(is_session).map(|path| Logout {
            wire: wire.split(),
            request: Request::new(Method::DELETE, &path, None).with(Some(("X-Auth-Token", token.clone()))),
            patience,
        });
        Some(Self { token, collection, logout })
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        if let (Some(logout), Ok(runtime)) = (self.logout.take(), tokio::runtime::Handle::try_current()) {
            runtime.spawn(logout.run());
        }
    }
}

impl Logout {
    async fn run(mut self) {
        let mut retries = self.patience.retries();
        let trying = async {
            while !self.wire.send(self.request.clone()).await.is_ok_and(|reply| reply.status < 500) {
                if !retries.within(4, None).await {
                    return false;
                }
            }
            true
        };
        if tokio::time::timeout(LOGOUT_TIMEOUT, trying).await != Ok(true) {
            tracing::warn!(bmc = %self.wire.socket(), "cannot log out of a BMC; the session is left to expire");
        }
    }
}

impl Client {
    /// Basic authentication leaves nothing behind when this process is killed, so a session is opened only where the
    /// BMC does not ask for Basic.
    pub(super) async fn log_in(&mut self, root: &Resource) -> Result<()> {
        let advertised = root.at("Links/Sessions").link();
        let by_service = || Some(format!("{}/Sessions", root.at("SessionService").link()?.trim_end_matches('/')));
        let collection = match self.profile.login.method {
            LoginMethod::Auto if matches!(self.login.proof, Proof::Nothing) => advertised.or_else(by_service),
            LoginMethod::Session => Some(advertised.unwrap_or("/redfish/v1/SessionService/Sessions".into())),
            _ => None,
        };
        self.login.proof = Proof::Basic;
        match collection {
            Some(collection) if !self.asks_for_basic(&collection).await => self.open_session(collection).await,
            _ => Ok(()),
        }
    }

    /// Knocks at `path` with no password.
    async fn asks_for_basic(&mut self, path: &str) -> bool {
        let (request, mut retries) = (Request::new(Method::GET, path, None), self.patience.retries());
        while self.profile.login.method == LoginMethod::Auto {
            match self.wire.send(request.clone()).await {
                Ok(reply) => {
                    let schemes = reply.header("www-authenticate").unwrap_or_default().to_ascii_lowercase();
                    return reply.status == 401 && schemes.split(',').any(|scheme| scheme.trim().starts_with("basic"));
                }
                Err(_) if retries.within(8, None).await => {}
                Err(_) => break,
            }
        }
        false
    }

    pub(super) fn has_session(&self) -> bool {
        matches!(self.login.proof, Proof::Session(_))
    }

    pub(super) fn has_sent_password(&self) -> bool {
        !matches!(self.login.proof, Proof::Nothing)
    }

    async fn open_session(&mut self, collection: String) -> Result<()> {
        let mut body = self.profile.login.extra.clone();
        body.insert("UserName".into(), json!(self.login.username));
        body.insert("Password".into(), json!(self.login.password.expose()));
        let request = Request::new(Method::POST, &collection, Some(Value::Object(body)));
        let mut retries = self.patience.retries();
        loop {
            let fault = match self.post_login(request.clone()).await {
                // Such a session is good for changing the password, and nothing else.
                Ok((reply, Some(_))) if self.fault(&reply).meaning() == Some(Meaning::PasswordChangeRequired) => {
                    return Err(self.reject(&self.fault(&reply)));
                }
                Ok((_, Some(session))) => {
                    self.keep_secret(&session.token);
                    (self.login.proof, self.login.accepted) = (Proof::Session(session.into()), true);
                    return Ok(());
                }
                Ok((reply, None)) => self.fault(&reply),
                Err(error) if error.cause == Cause::Unreachable => Fault::lost(error),
                Err(error) => return Err(error),
            };
            let must = self.profile.login.method == LoginMethod::Session;
            match (fault.meaning(), fault.status) {
                (None, Some(401 | 403)) => return Err(self.reject(&fault)),
                _ if rejects_login(&fault) => return Err(self.reject(&fault)),
                // A lost reply may have granted a session, so few more are asked for.
                _ if fault.is_lost() && retries.within(2, None).await => {}
                _ if fault.is_lost() => return Err(self.explain("log in", &fault)),
                _ if must => self.wait_out("log in", &fault, &mut retries).await?,
                // Sessions are full, off or broken, and the password has not been judged.
                _ => return Ok(()),
            }
        }
    }

    /// In a task of its own, so that a session granted after the caller has gone is still dropped, and so ended.
    async fn post_login(&mut self, request: Request) -> Result<(Reply, Option<Session>)> {
        let (mut wire, patience) = (self.wire.split(), self.patience);
        let task = tokio::spawn(async move {
            let collection = request.path.clone();
            let reply = wire.send(request).await?;
            let kept = wire.split();
            let session = Session::granted(&reply, collection, &mut wire, patience);
            Ok((kept, reply, session))
        });
        let stopped = |_| BmcError::new(Cause::Unreachable, "the login was interrupted");
        let (wire, reply, session) = task.await.map_err(stopped)??;
        self.wire = wire;
        Ok((reply, session))
    }

    fn reject(&mut self, fault: &Fault) -> BmcError {
        let mut error = self.explain("log in", fault);
        if error.cause != Cause::PasswordChangeRequired {
            error.cause = Cause::LoginRejected;
        }
        self.login.rejection.insert(error).clone()
    }

    /// Sends the request, and again after a 401 if a new session or the first proof of who we are may cure it.
    pub(super) async fn send(&mut self, request: &Request) -> Result<Reply> {
        let mut denials = 0;
        loop {
            if let Some(rejection) = &self.login.rejection {
                return Err(rejection.clone());
            }
            let reply = self.wire.send(request.with(self.login.header())).await?;
            self.login.has_heard_back = true;
            let unproven = matches!(self.login.proof, Proof::Basic) && !self.login.accepted;
            if reply.status != 401 {
                self.login.accepted |= unproven && reply.is_success() && request.path.len() > "/redfish/v1/".len();
                if unproven && !reply.is_success() && rejects_login(&self.fault(&reply)) {
                    return Err(self.reject(&self.fault(&reply)));
                }
                return Ok(reply);
            }
            denials += 1;
            match std::mem::replace(&mut self.login.proof, Proof::Basic) {
                Proof::Nothing => {}
                Proof::Session(session) if denials == 1 => {
                    let collection = session.collection.clone();
                    self.end(session).await;
                    self.open_session(collection).await?;
                }
                // The BMC grants sessions that it then ignores.
                Proof::Session(session) => self.end(session).await,
                Proof::Basic if !unproven && denials == 1 => {}
                Proof::Basic => return Err(self.reject(&self.fault(&reply))),
            }
        }
    }

    async fn end(&mut self, mut session: Box<Session>) {
        if let Some(logout) = session.logout.take() {
            // Spawned so that it finishes even if the caller does not wait. It has no result to lose.
            let _ = tokio::spawn(Logout { wire: self.wire.split(), ..logout }.run()).await;
        }
    }

    pub(super) async fn close(mut self) {
        super::activity::note_end();
        if let Proof::Session(session) = std::mem::replace(&mut self.login.proof, Proof::Nothing) {
            self.end(session).await;
        }
    }
}

/// For a login that is refused with a status other than 401.
fn rejects_login(fault: &Fault) -> bool {
    let says_any = |words: &str| words.split(' ').any(|word| fault.says(word));
    match (fault.meaning(), fault.status) {
        (None, Some(400 | 500)) => {
            says_any("password credential unauthorized authenticat denied locked") && !says_any("missing malformed")
        }
        (meaning, _) => matches!(meaning, Some(Meaning::LoginRejected | Meaning::PasswordChangeRequired)),
    }
}
