//! Over real sockets and byte by byte, since an HTTP client library would forgive what a BMC does not.

use std::net::SocketAddr;
use std::time::{Duration, UNIX_EPOCH};

use axum::Router;
use axum::routing::any;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsConnector;
use tokio_util::sync::CancellationToken;

use super::*;
use crate::crypto::authority::Authority;
use crate::image::tests::{customization, served_and_written};
use crate::sim::iso::IsoSpec;

const MODIFIED: &str = "Sun, 09 Sep 2001 01:46:40 GMT";

async fn start(tls: Option<Arc<ServerConfig>>) -> (SocketAddr, Vec<u8>, Arc<Served>) {
    let (iso, written) =
        served_and_written(&IsoSpec { payload_bytes: 2 << 20, ..Default::default() }, &customization());
    let served = Arc::new(Served::new(iso, UNIX_EPOCH + Duration::from_millis(1_000_000_000_500)));
    let shared = served.clone();
    let handler = move |method: Method, headers: HeaderMap| async move { respond(shared, &method, &headers) };
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    let router = Router::new().route("/a.iso", any(handler));
    tokio::spawn(crate::net::serve::serve(listener, tls, router, CancellationToken::new()));
    (address, written, served)
}

struct Reply {
    head: String,
    body: Vec<u8>,
}

impl Reply {
    fn status(&self) -> &str {
        &self.head[9..12]
    }

    /// Letter case counts.
    fn header(&self, name: &str) -> Option<&str> {
        self.head.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "))
    }
}

/// Reads as httpfs2 does: the whole head must come in one read of 1024 bytes, and must give the body's length.
async fn ask(stream: &mut (impl AsyncRead + AsyncWrite + Unpin), method: &str, headers: &str) -> Reply {
    stream.write_all(format!("{method} /a.iso HTTP/1.1\r\nHost: a\r\n{headers}\r\n").as_bytes()).await.unwrap();
    let mut first = [0; 1024];
    let length = stream.read(&mut first).await.unwrap();
    let end = first[..length].windows(4).position(|window| window == b"\r\n\r\n").unwrap() + 4;
    let mut reply = Reply { head: String::from_utf8(first[..end].into()).unwrap(), body: first[end..length].into() };
    assert!(reply.head.starts_with("HTTP/1.1 ") && reply.header("Transfer-Encoding").is_none(), "{}", reply.head);
    if method != "HEAD" {
        reply.body.resize(reply.header("Content-Length").unwrap().parse().unwrap(), 0);
        stream.read_exact(&mut reply.body[length - end..]).await.unwrap();
    }
    reply
}

/// Two `HEAD`s, then ever larger ranges to the end, all on one connection.
async fn mount(stream: &mut (impl AsyncRead + AsyncWrite + Unpin), meter: &Meter, expected: &[u8]) {
    for _ in 0..2 {
        let reply = ask(stream, "HEAD", "").await;
        assert_eq!((reply.status(), reply.body.len(), meter.bytes()), ("200", 0, 0));
        assert_eq!(reply.header("Content-Length"), Some(&*expected.len().to_string()));
        assert_eq!((reply.header("Accept-Ranges"), reply.header("Last-Modified")), (Some("bytes"), Some(MODIFIED)));
    }
    let (mut read, mut step) = (Vec::new(), 16 << 10);
    while read.len() < expected.len() {
        let reply = ask(stream, "GET", &format!("Range: bytes={}-{}\r\n", read.len(), read.len() + step - 1)).await;
        assert_eq!((reply.status(), reply.header("Accept-Ranges")), ("206", Some("bytes")));
        read.extend(reply.body);
        step = (step * 2).min(128 << 10);
    }
    assert!(read == expected);
    assert_eq!(meter.bytes(), read.len() as u64);
}

#[tokio::test]
async fn a_bmc_can_mount_it_over_http() {
    let (address, written, served) = start(None).await;
    mount(&mut TcpStream::connect(address).await.unwrap(), &served.meter, &written).await;
}

#[tokio::test]
async fn a_bmc_can_mount_it_over_tls_1_2() {
    let authority = Authority::generate("test").unwrap();
    let identity = authority.issue_server(&["127.0.0.1".into()]).unwrap();
    let (address, written, served) = start(Some(identity.server_config().unwrap())).await;
    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_slice(authority.certificate().as_bytes()).unwrap()).unwrap();
    let builder = ClientConfig::builder_with_provider(crate::crypto::provider());
    let config = builder.with_protocol_versions(&[&rustls::version::TLS12]).unwrap().with_root_certificates(roots);
    let connector = TlsConnector::from(Arc::new(config.with_no_client_auth()));
    let stream = connector.connect(address.ip().into(), TcpStream::connect(address).await.unwrap());
    mount(&mut stream.await.unwrap(), &served.meter, &written).await;
}

#[tokio::test]
async fn every_form_of_range_gets_its_bytes() {
    let (address, written, _) = start(None).await;
    let (size, mut stream) = (written.len(), TcpStream::connect(address).await.unwrap());
    let huge = "9".repeat(30);
    for (range, status, bytes) in [
        ("bytes=0-0".to_owned(), "206", 0..1),
        ("bytes=0-".into(), "206", 0..size),
        ("BYTES= 1048570 - 1048580".into(), "206", 1_048_570..1_048_581),
        (format!("bytes={}-", size - 1), "206", size - 1..size),
        (format!("bytes={}-{huge}", size - 9), "206", size - 9..size),
        ("bytes=-500".into(), "206", size - 500..size),
        (format!("bytes=-{huge}"), "206", 0..size),
        (format!("bytes=5-9\r\nIf-Range: {MODIFIED}"), "206", 5..10),
        ("bytes=5-9\r\nIf-Range: Mon, 10 Sep 2001 01:46:40 GMT".into(), "200", 0..size),
        ("bytes=5-9\r\nIf-Range: \"tag\"".into(), "200", 0..size),
        ("bytes=0-1,5-9".into(), "200", 0..size),
        ("sectors=0-1".into(), "200", 0..size),
        (format!("bytes={size}-"), "416", 0..0),
        (format!("bytes={huge}-{huge}"), "416", 0..0),
        ("bytes=-0".into(), "416", 0..0),
        ("bytes=9-5".into(), "416", 0..0),
        ("bytes=+1-5".into(), "416", 0..0),
        ("bytes=-".into(), "416", 0..0),
    ] {
        let reply = ask(&mut stream, "GET", &format!("Range: {range}\r\n")).await;
        let content_range = match status {
            "206" => Some(format!("bytes {}-{}/{size}", bytes.start, bytes.end - 1)),
            "416" => Some(format!("bytes */{size}")),
            _ => None,
        };
        assert_eq!((reply.status(), reply.header("Content-Range")), (status, content_range.as_deref()), "{range}");
        assert!(reply.body == written[bytes], "{range}");
    }
    assert_eq!(ask(&mut stream, "PUT", "").await.header("Allow"), Some("GET, HEAD"));
}

#[tokio::test]
async fn a_reader_that_falls_behind_gets_every_byte_once() {
    let (address, written, _) = start(None).await;
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.set_recv_buffer_size(4096).unwrap();
    let mut stream = socket.connect(address).await.unwrap();
    // Far more than a send buffer holds, so that sends are cut short.
    let request = "GET /a.iso HTTP/1.1\r\nHost: a\r\n\r\n";
    stream.write_all(request.repeat(4).as_bytes()).await.unwrap();
    for _ in 0..4 {
        let (mut head, mut body) = (Vec::new(), vec![0; written.len()]);
        while !head.ends_with(b"\r\n\r\n") {
            head.push(stream.read_u8().await.unwrap());
        }
        stream.read_exact(&mut body).await.unwrap();
        assert!(head.starts_with(b"HTTP/1.1 200") && body == written);
    }
}

#[tokio::test]
async fn an_http_1_0_client_gets_the_whole_file() {
    let (address, written, _) = start(None).await;
    let (mut stream, mut reply) = (TcpStream::connect(address).await.unwrap(), Vec::new());
    stream.write_all(b"GET /a.iso HTTP/1.0\r\n\r\n").await.unwrap();
    stream.read_to_end(&mut reply).await.unwrap();
    assert!(reply.ends_with(&written) && reply.len() - written.len() < 1024);
}
