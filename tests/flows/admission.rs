//! Only the enrolled host gets in.

mod iso_holders;
