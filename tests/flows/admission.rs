//! Only the enrolled host gets in.

mod iso_holders;
mod neighbours;
mod removed;
