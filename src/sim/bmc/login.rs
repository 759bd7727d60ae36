//! Sessions and Basic authentication.

use base64::Engine;
use serde_json::Value;

use super::Quirk;
use super::state::{A_WHILE, Answer, Call, Outcome, State};
use super::tree::link;

const SESSION_LIMIT: usize = 64;

impl State {
    fn check_password(&mut self, is_right: bool) -> Result<(), Answer> {
        if is_right {
            return Ok(());
        }
        self.rejected_logins += 1;
        Err(match self.has(Quirk::WrongPasswordIs400) {
            true if self.spec.vendor.is_ilo() => self.refuse(400, "UnauthorizedLoginAttempt", ""),
            true => self.refuse(400, "GeneralError", "The name or password is wrong."),
            false => self.refuse(401, "NoValidSession", "The login was not valid."),
        })
    }

    pub(super) fn log_in(&mut self, call: &Call) -> Outcome {
        if self.tree.sessions.as_ref() != Some(&call.path) || self.has(Quirk::SessionsBroken) {
            return Err(self.not_allowed());
        }
        if self.has(Quirk::LoginRefusesBasic) && call.header("authorization").is_some() {
            return Err(Answer::new(415, Value::Null));
        }
        if self.has(Quirk::SessionsFull) || self.sessions.len() >= SESSION_LIMIT {
            let id = if self.spec.vendor.is_dell() { "RAC0218" } else { "SessionLimitExceeded" };
            return Err(self.refuse(503, id, "No more sessions can be opened."));
        }
        let in_domain = !self.has(Quirk::LoginNeedsDomain) || call.body["Oem"]["Huawei"]["Domain"] == "LocaliBMC";
        self.check_password(
            in_domain && call.body["UserName"] == self.spec.username && call.body["Password"] == self.password,
        )?;
        let token = hex::encode(rand::random::<[u8; 16]>());
        let path = format!("{}/{}", call.path, session_id(&token));
        self.sessions.insert(token.clone(), 0);
        Ok(Answer::new(201, link(&path)).with("Location", path).with("X-Auth-Token", token))
    }

    pub(super) fn log_out(&mut self, call: &Call) -> Outcome {
        let token = call.header("x-auth-token").filter(|token| call.path.ends_with(&session_id(token)));
        token.and_then(|token| self.sessions.remove(token)).ok_or_else(|| self.not_found(&call.path))?;
        if self.eject_policy().is_some_and(|policy| policy == "Session") {
            self.media.clear();
        }
        Answer::done()
    }

    pub(super) fn admit(&mut self, call: &Call) -> Result<(), Answer> {
        let mut denied = self.refuse(401, "NoValidSession", "There is no valid session.");
        if !self.has(Quirk::SessionsOnly) && !self.has(Quirk::NoChallenge) {
            denied = denied.with("WWW-Authenticate", "Basic realm=\"Redfish\"");
        }
        if let Some(token) = call.header("x-auth-token") {
            let Some(uses) = self.sessions.get_mut(token) else { return Err(denied) };
            *uses += 1;
            if *uses > A_WHILE && self.has(Quirk::SessionsExpire) {
                self.sessions.remove(token);
                return Err(denied);
            }
            return Ok(());
        }
        let basic = call.header("authorization").filter(|_| !self.has(Quirk::SessionsOnly)).ok_or(denied)?;
        let expected = base64::prelude::BASE64_STANDARD.encode(format!("{}:{}", self.spec.username, self.password));
        self.check_password(basic.strip_prefix("Basic ") == Some(&expected))
    }
}

fn session_id(token: &str) -> String {
    token.chars().take(8).collect()
}
