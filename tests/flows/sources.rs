//! Hosts in from NetBox, and events out to webhooks.

mod enrolling;
mod guarding;
mod outbox;
mod results;
mod site;
