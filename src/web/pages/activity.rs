//! Every event, newest first, with who caused it.

use askama::Template;

use crate::access::visible;
use crate::model::event::Event;
use crate::model::page::DEFAULT_PAGE_SIZE;
use crate::web::layout::Section;
use crate::web::parts;
use crate::web::visit::{Shown, Visit};

#[derive(Template)]
#[template(path = "activity.html")]
struct Activity<'a> {
    visit: &'a Visit,
    events: Vec<Event>,
    next: Option<String>,
}

pub async fn show(visit: Visit) -> Shown {
    let (only_asked, before) = (visit.form.flag("people"), visit.form.value("cursor").parse().ok());
    let page =
        visible::latest_events(&visit.service.store, &visit.caller, only_asked, before, DEFAULT_PAGE_SIZE).await?;
    visit.page(Section::Activity, "Activity", &Activity { visit: &visit, events: page.items, next: page.next })
}
