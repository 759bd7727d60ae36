//! The base images, and their downloads.

use askama::Template;
use serde_json::json;

use super::setup;
use crate::access::refusal::Refusal;
use crate::model::image::{ImageSource, ImageState, Sha256};
use crate::model::text::from_json;
use crate::registry::images::{self, ImageList};
use crate::web::form::Form;
use crate::web::layout::Section;
use crate::web::parts;
use crate::web::visit::{Shown, Visit};

#[derive(Template)]
#[template(path = "parts/images.html")]
pub struct ImageTable<'a> {
    pub visit: &'a Visit,
    pub list: ImageList,
}

impl askama::filters::HtmlSafe for ImageTable<'_> {}

#[derive(Template)]
#[template(path = "images.html")]
struct List<'a> {
    visit: &'a Visit,
    form: &'a Form,
    images: ImageTable<'a>,
}

pub async fn list(visit: Visit) -> Shown {
    let images = ImageTable { visit: &visit, list: images::list(&visit.service).await };
    visit.page(Section::Images, "Images", &List { visit: &visit, form: &visit.form, images })
}

pub async fn add(mut visit: Visit) -> Shown {
    if let (Some(url), Some(sha256)) = (visit.form.required::<String>("url"), visit.form.required::<Sha256>("sha256")) {
        let outcome = match from_json::<ImageSource>(json!({"url": url, "sha256": sha256})) {
            Ok(source) => images::add(&visit.service, &visit.caller, source).await,
            Err(problem) => Err(Refusal::from(problem)),
        };
        if visit.form.absorb(outcome)?.is_some() {
            return setup::or_back(&visit, "images");
        }
    }
    list(visit).await
}

pub async fn remove(visit: Visit) -> Shown {
    images::remove(&visit.service, &visit.caller, &visit.key).await?;
    visit.go("images")
}
