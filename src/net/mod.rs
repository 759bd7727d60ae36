//! Sockets: the plumbing under every listener and every outgoing client but the BMC's.

pub mod mapped_file;
pub mod outbound;
pub mod serve;
