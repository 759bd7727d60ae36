//! The pages, as a browser without JavaScript uses them, and who may use which route.

mod access;
mod batches;
mod browser;
mod checks;
mod enrolling;
mod fleet;
mod hosts;
mod routes;
mod sources;
