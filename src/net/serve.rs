//! An HTTP/1.1 listener, with or without TLS, that speaks as BMCs need and that idle clients cannot fill.

mod body;
mod pool;
#[cfg(test)]
mod tests;

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use axum::Router;
use axum::extract::ConnectInfo;
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use rustls::ServerConfig;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpSocket};
use tokio_rustls::TlsAcceptor;
use tokio_util::io::InspectWriter;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tower::ServiceExt;

use self::body::TimedBody;
use self::pool::{Client, ConnectionPool};

const HEAD_LIMIT: usize = 32 << 10;
/// What a connection may buffer in each direction. It is all that a body which nobody reads can take.
const BUFFER_LIMIT: usize = 64 << 10;
/// With the usual 128, a rack that boots at once waits out TCP's retries, a second or more each.
const BACKLOG: u32 = 4096;
const SHUTDOWN_GRACE: Duration = Duration::from_secs(3);
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// Connections to one listener. The service has three, and needs the last quarter of its files for everything else.
static CAPACITY: LazyLock<usize> = LazyLock::new(|| {
    let open_files = rlimit::increase_nofile_limit(1 << 16).unwrap_or(1024);
    (open_files / 4).clamp(16, 16_384) as usize
});

/// In a reply's extensions: anyone can have this reply, so it does not make the connection a known one.
#[derive(Clone, Copy)]
pub struct Public;

pub fn listen(address: SocketAddr) -> std::io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

/// Serves `router` until `stop`, then lets replies in progress finish for a moment. Handlers can extract the peer as
/// `ConnectInfo<SocketAddr>`.
pub async fn serve(listener: TcpListener, tls: Option<Arc<ServerConfig>>, router: Router, stop: CancellationToken) {
    serve_at_most(*CAPACITY, listener, tls, router, stop).await;
}

async fn serve_at_most(
    capacity: usize,
    listener: TcpListener,
    tls: Option<Arc<ServerConfig>>,
    router: Router,
    stop: CancellationToken,
) {
    // Builds the routes now instead of for each request.
    let router: Router = router.with_state(());
    let (pool, connections) = (ConnectionPool::new(capacity), TaskTracker::new());
    while let Some(accepted) = stop.run_until_cancelled(listener.accept()).await {
        let (socket, peer) = match accepted {
            Ok(accepted) => accepted,
            Err(error) => {
                tracing::warn!(%error, "cannot accept a connection");
                tokio::time::sleep(ACCEPT_PAUSE).await;
                continue;
            }
        };
        // BMCs read an ISO in small serial ranges, which Nagle's algorithm would stall.
        let _ = socket.set_nodelay(true);
        let slot = pool.admit(peer).await;
        // A token of its own, so that connections do not all take one lock whenever they wake.
        let (tls, router, stop) = (tls.clone(), router.clone(), stop.child_token());
        connections.spawn(async move {
            let connection = async {
                let Some(tls) = tls else {
                    return serve_connection(socket, slot.client(), router, stop).await;
                };
                match stop.run_until_cancelled(TlsAcceptor::from(tls).accept(socket)).await {
                    Some(Ok(stream)) => serve_connection(stream, slot.client(), router, stop).await,
                    Some(Err(error)) => tracing::debug!(%peer, %error, "TLS handshake failed"),
                    None => {}
                }
            };
            // Pinned here, the task holds it once instead of three times.
            slot.run(std::pin::pin!(connection)).await;
        });
    }
    drop(listener);
    connections.close();
    connections.wait().await;
}

async fn serve_connection(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    client: &Client,
    router: Router,
    stop: CancellationToken,
) {
    let service = hyper::service::service_fn(|mut request: http::Request<hyper::body::Incoming>| {
        request.extensions_mut().insert(ConnectInfo::<SocketAddr>(client.address));
        let reply = router.clone().oneshot(request.map(TimedBody::new));
        async move {
            client.start_request();
            let response = reply.await?;
            client.finish_request(response.status().is_success() && response.extensions().get::<Public>().is_none());
            Ok::<_, Infallible>(response)
        }
    });
    // Only what we manage to send counts as progress, so a head that arrives a byte at a time gains nothing.
    let stream = InspectWriter::new(stream, |_| client.record_progress());
    // httpfs2, which iDRAC embeds, does not find lower-case header names.
    let connection = http1::Builder::new()
        .title_case_headers(true)
        .max_header_size(HEAD_LIMIT)
        .max_buf_size(BUFFER_LIMIT)
        .header_read_timeout(None)
        .serve_connection(TokioIo::new(stream), service);
    let mut connection = std::pin::pin!(connection);
    if stop.run_until_cancelled(connection.as_mut()).await.is_none() {
        connection.as_mut().graceful_shutdown();
        let _ = tokio::time::timeout(SHUTDOWN_GRACE, connection).await;
    }
}
