//! Just enough of a browser: one cookie, redirects, and forms sent with their hidden fields.

use std::sync::LazyLock;

use regex::Regex;
use reqwest::header::{COOKIE, LOCATION, SET_COOKIE};
use reqwest::{Method, RequestBuilder};
use serde_json::json;
use url::Url;

use crate::rig::{Rig, TOKEN};

#[derive(Clone)]
pub struct Browser {
    http: reqwest::Client,
    base: Url,
    pub cookie: String,
}

pub struct Page {
    pub status: u16,
    /// Where the redirects ended.
    pub path: String,
    pub html: String,
}

impl Page {
    #[track_caller]
    pub fn shows(&self, text: &str) -> &Self {
        assert!(self.html.contains(text), "{} ({}) lacks {text:?}:\n{}", self.path, self.status, self.html);
        self
    }

    #[track_caller]
    pub fn lacks(&self, text: &str) -> &Self {
        assert!(!self.html.contains(text), "{} shows {text:?}:\n{}", self.path, self.html);
        self
    }

    /// Every control that can be filled in, with its value.
    pub fn forms(&self) -> Vec<String> {
        static CONTROL: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r"<(input|option)[^>]*>|<textarea[^>]*>[^<]*").unwrap());
        CONTROL.find_iter(&self.html).map(|control| control.as_str().to_owned()).collect()
    }

    pub fn hidden(&self, name: &str) -> String {
        static HIDDEN: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r#"type="hidden" name="([^"]*)" value="([^"]*)""#).unwrap());
        let found = HIDDEN.captures_iter(&self.html).find(|field| &field[1] == name);
        found.map(|field| field[2].to_owned()).unwrap_or_default()
    }
}

impl Browser {
    pub fn new(rig: &Rig) -> Self {
        Self { http: rig.http.clone(), base: rig.url().parse().unwrap(), cookie: String::new() }
    }

    pub async fn admin(rig: &Rig) -> Self {
        Self::holding(rig, TOKEN).await
    }

    pub async fn holding(rig: &Rig, token: &str) -> Self {
        let mut browser = Self::new(rig);
        assert_eq!(browser.log_in(token).await.status, 200);
        browser
    }

    pub async fn log_in(&mut self, token: &str) -> Page {
        let form = self.get("/login").await;
        self.submit(&form, "/login", &[("token", token)]).await
    }

    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.http.request(method, self.base.join(path).unwrap()).header(COOKIE, &self.cookie)
    }

    pub async fn get(&mut self, path: &str) -> Page {
        self.follow(self.request(Method::GET, path)).await
    }

    /// Posts `fields`, and the hidden ones of `page`.
    pub async fn submit(&mut self, page: &Page, path: &str, fields: &[(&str, &str)]) -> Page {
        let hidden =
            ["csrf", "checked", "then", "shown_disk", "shown", "digests"].map(|name| (name, page.hidden(name)));
        let all: Vec<_> = fields.iter().copied().chain(hidden.iter().map(|(name, value)| (*name, &**value))).collect();
        self.follow(self.request(Method::POST, path).form(&all)).await
    }

    /// Posts from whatever page has a CSRF token.
    pub async fn post(&mut self, path: &str, fields: &[(&str, &str)]) -> Page {
        let page = self.get("/login").await;
        self.submit(&page, path, fields).await
    }

    pub async fn follow(&mut self, mut request: RequestBuilder) -> Page {
        loop {
            let reply = request.send().await.unwrap();
            if let Some(cookie) = reply.headers().get(SET_COOKIE) {
                self.cookie = cookie.to_str().unwrap().split(';').next().unwrap().to_owned();
            }
            let Some(location) = reply.headers().get(LOCATION) else {
                let (status, path) = (reply.status().as_u16(), reply.url().path().to_owned());
                return Page { status, path, html: reply.text().await.unwrap() };
            };
            let next = reply.url().join(location.to_str().unwrap()).unwrap();
            assert_eq!(next.origin(), self.base.origin(), "a redirect leaves the site");
            request = self.request(Method::GET, next.as_str());
        }
    }
}

pub async fn token(rig: &Rig, name: &str, role: &str, clusters: &[&str]) -> String {
    let new = rig.post("/tokens", &json!({"name": name, "role": role, "clusters": clusters})).await.expect(201);
    new["token"].as_str().unwrap().to_owned()
}
