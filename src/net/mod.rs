//! Sockets: the plumbing under every listener and every outgoing client but the BMC's.

pub mod outbound;
pub mod proxy;
pub mod serve;
