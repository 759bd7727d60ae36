//! Where a simulated BMC listens.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU16, Ordering};

use tokio::net::{TcpListener, TcpSocket};

/// The upper half of all ports, where no service expects to find its own free.
const FIRST_PORT: u16 = 1 << 15;
const BACKLOG: u32 = 128;

/// Port 0 takes the next free one in turn. The kernel would soon pick a stopped BMC's port again, and a service that
/// has that address on record would take the new BMC for the old one.
pub(super) async fn bind(wanted: SocketAddr) -> io::Result<TcpListener> {
    static TURN: LazyLock<AtomicU16> = LazyLock::new(|| AtomicU16::new(rand::random()));
    if wanted.port() != 0 {
        return TcpListener::bind(wanted).await;
    }
    for _ in FIRST_PORT..=u16::MAX {
        let port = FIRST_PORT | TURN.fetch_add(1, Ordering::Relaxed);
        // Bound without SO_REUSEADDR, so that a port which someone holds but does not listen on stays theirs.
        let socket = if wanted.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        match socket.bind((wanted.ip(), port).into()) {
            Err(error) if error.kind() == ErrorKind::AddrInUse => continue,
            bound => bound?,
        }
        // Its connections inherit this. Otherwise each that it closes keeps the address taken for a minute.
        socket.set_reuseaddr(true)?;
        return socket.listen(BACKLOG);
    }
    Err(ErrorKind::AddrInUse.into())
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use tokio::net::TcpStream;

    use super::*;

    #[tokio::test]
    async fn a_stopped_bmcs_port_is_not_given_to_the_next_ones() {
        // Left to itself, Linux repeats about 25 ports in this many.
        const DRAWS: usize = 600;
        let mut addresses = BTreeSet::new();
        for _ in 0..DRAWS {
            addresses.insert(bind(([127, 0, 0, 1], 0).into()).await.unwrap().local_addr().unwrap());
        }
        assert_eq!(addresses.len(), DRAWS);
    }

    #[tokio::test]
    async fn a_bmc_can_be_started_where_one_that_closed_a_connection_was() {
        let listener = bind(([127, 0, 99, 1], 0).into()).await.unwrap();
        let address = listener.local_addr().unwrap();
        let client = TcpStream::connect(address).await.unwrap();
        drop(listener.accept().await.unwrap());
        drop((client, listener));
        assert_eq!(bind(address).await.unwrap().local_addr().unwrap(), address);
    }
}
