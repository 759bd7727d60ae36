use axum::body::Body;
use axum::routing::{get, post};
use bytes::Bytes;
use futures::{StreamExt, stream};
use http::StatusCode;
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};
use tokio::net::TcpStream;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, timeout};

use super::body::{BODY_GRACE, BYTES_PER_SECOND};
use super::pool::{KNOWN_IDLE_TIMEOUT, MAX_STRANGERS, UNKNOWN_IDLE_TIMEOUT};
use super::*;

const MINUTE: Duration = Duration::from_secs(60);

fn router() -> Router {
    let chunk = || Ok::<_, Infallible>(Bytes::from_static(&[b'x'; 4096]));
    let events = move || stream::repeat_with(chunk).then(|chunk| async { (sleep(MINUTE).await, chunk).1 });
    Router::new()
        .route("/ok", get(|| async {}))
        .route("/public", get(|| async { (axum::Extension(Public), ()) }))
        .route("/upload", post(|_: Bytes| async {}))
        .route("/slow-refusal", get(|| async { (sleep(10 * MINUTE).await, StatusCode::CONFLICT).1 }))
        .route("/endless", get(move || async move { Body::from_stream(stream::repeat_with(chunk)) }))
        .route("/events", get(move || async move { Body::from_stream(events()) }))
}

/// The reply's status, leaving its body unread; `None` if the connection was closed.
async fn ask(stream: &mut (impl AsyncRead + AsyncWrite + Unpin), path: &str) -> Option<u16> {
    stream.write_all(format!("GET {path} HTTP/1.1\r\nHost: a\r\n\r\n").as_bytes()).await.ok()?;
    status(stream).await
}

async fn status(stream: &mut (impl AsyncRead + Unpin)) -> Option<u16> {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        head.push(stream.read_u8().await.ok()?.into());
    }
    head[9..12].parse().ok()
}

/// A connection in memory, so that the clock can be paused. The task ends with how long it lasted.
async fn connect_in_memory() -> (DuplexStream, JoinHandle<Duration>) {
    let (ours, theirs) = tokio::io::duplex(1024);
    let (start, slot) = (Instant::now(), ConnectionPool::new(8).admit(([192, 0, 2, 1], 1).into()).await);
    let task = tokio::spawn(async move {
        slot.run(serve_connection(theirs, slot.client(), router(), CancellationToken::new())).await;
        start.elapsed()
    });
    (ours, task)
}

#[tokio::test(start_paused = true)]
async fn an_unknown_client_gains_no_time_by_dripping_bytes() {
    let (mut stream, lasted) = connect_in_memory().await;
    while stream.write_all(b"G").await.is_ok() {
        sleep(Duration::from_secs(7)).await;
    }
    assert_eq!(lasted.await.unwrap(), UNKNOWN_IDLE_TIMEOUT);
}

#[tokio::test(start_paused = true)]
async fn a_bmc_may_idle_through_a_long_post_but_not_for_ever() {
    let (mut stream, lasted) = connect_in_memory().await;
    assert_eq!(ask(&mut stream, "/ok").await, Some(200));
    sleep(45 * MINUTE).await;
    assert_eq!(ask(&mut stream, "/ok").await, Some(200));
    assert_eq!(lasted.await.unwrap(), 45 * MINUTE + KNOWN_IDLE_TIMEOUT);
}

#[tokio::test(start_paused = true)]
async fn a_slow_handler_is_waited_for_and_a_refusal_earns_nothing() {
    let (mut stream, lasted) = connect_in_memory().await;
    assert_eq!(ask(&mut stream, "/slow-refusal").await, Some(409));
    assert_eq!(lasted.await.unwrap(), 10 * MINUTE + UNKNOWN_IDLE_TIMEOUT);
}

#[tokio::test(start_paused = true)]
async fn a_stream_lives_for_as_long_as_it_is_read() {
    let (mut stream, lasted) = connect_in_memory().await;
    assert_eq!(ask(&mut stream, "/events").await, Some(200));
    let mut sink = tokio::io::sink();
    assert!(timeout(3 * KNOWN_IDLE_TIMEOUT, tokio::io::copy(&mut stream, &mut sink)).await.is_err());
    let unread_for = lasted.await.unwrap() - 3 * KNOWN_IDLE_TIMEOUT;
    assert!((KNOWN_IDLE_TIMEOUT..=KNOWN_IDLE_TIMEOUT + MINUTE).contains(&unread_for), "{unread_for:?}");
}

#[tokio::test]
async fn the_address_with_the_most_connections_makes_room() {
    let pool = ConnectionPool::new(4);
    let mut held = Vec::new();
    for host in [1, 2, 2, 2, 3] {
        let slot = pool.admit(([192, 0, 2, host], 1).into()).await;
        held.push(tokio::spawn(async move { slot.run(std::future::pending()).await }));
    }
    assert_eq!(held.iter().map(JoinHandle::is_finished).collect::<Vec<_>>(), [false, true, false, false, false]);
}

async fn listen(capacity: usize) -> (SocketAddr, CancellationToken, JoinHandle<()>) {
    let (listener, stop) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), CancellationToken::new());
    (
        listener.local_addr().unwrap(),
        stop.clone(),
        tokio::spawn(serve_at_most(capacity, listener, None, router(), stop)),
    )
}

#[tokio::test]
async fn idle_and_slow_unknown_clients_push_out_only_each_other() {
    let (address, ..) = listen(8).await;
    let mut bmc = TcpStream::connect(address).await.unwrap();
    assert_eq!(ask(&mut bmc, "/ok").await, Some(200));
    let mut unknown = Vec::new();
    for start in ["", "GET /ok HT", "GET /missing HTTP/1.1\r\nHost: a\r\n\r\n"].repeat(20) {
        let mut stream = TcpStream::connect(address).await.unwrap();
        stream.write_all(start.as_bytes()).await.unwrap();
        unknown.push(stream);
    }
    assert_eq!(ask(&mut TcpStream::connect(address).await.unwrap(), "/ok").await, Some(200));
    assert_eq!(ask(&mut bmc, "/ok").await, Some(200));
    assert_eq!(ask(&mut unknown[0], "/ok").await, None);
}

#[tokio::test]
async fn clients_that_never_read_leave_room_for_newcomers() {
    let (address, ..) = listen(8).await;
    let mut stalled = Vec::new();
    for _ in 0..12 {
        let mut stream = TcpStream::connect(address).await.unwrap();
        assert_eq!(ask(&mut stream, "/endless").await, Some(200));
        stalled.push(stream);
    }
    let (mut first, mut second) =
        (TcpStream::connect(address).await.unwrap(), TcpStream::connect(address).await.unwrap());
    assert_eq!((ask(&mut second, "/ok").await, ask(&mut first, "/ok").await), (Some(200), Some(200)));
}

#[tokio::test]
async fn a_huge_head_is_refused() {
    let (mut stream, _) = connect_in_memory().await;
    let request = format!("GET /ok HTTP/1.1\r\nPadding: {}\r\n\r\n", "a".repeat(HEAD_LIMIT));
    // The server may hang up before the end.
    let _ = stream.write_all(request.as_bytes()).await;
    let mut reply = String::new();
    stream.read_to_string(&mut reply).await.unwrap();
    assert!(reply.starts_with("HTTP/1.1 431"), "{reply}");
}

#[tokio::test]
async fn stopping_does_not_wait_for_idle_connections() {
    let (address, stop, server) = listen(8).await;
    let mut stream = TcpStream::connect(address).await.unwrap();
    assert_eq!(ask(&mut stream, "/ok").await, Some(200));
    stop.cancel();
    timeout(MINUTE, server).await.unwrap().unwrap();
    assert_eq!(ask(&mut stream, "/ok").await, None);
}

/// Sends a body of `pieces` times `piece` bytes, a piece a second. Returns the status and how long it took to come.
async fn upload(piece: usize, pieces: usize) -> (Option<u16>, Duration) {
    let (mut reader, mut writer) = tokio::io::split(connect_in_memory().await.0);
    let head = format!("POST /upload HTTP/1.1\r\nHost: a\r\nContent-Length: {}\r\n\r\n", piece * pieces);
    let start = Instant::now();
    writer.write_all(head.as_bytes()).await.unwrap();
    tokio::spawn(async move {
        for _ in 0..pieces {
            writer.write_all(&vec![b'x'; piece]).await?;
            sleep(Duration::from_secs(1)).await;
        }
        std::io::Result::Ok(())
    });
    (status(&mut reader).await, start.elapsed())
}

#[tokio::test(start_paused = true)]
async fn a_body_may_take_a_slow_link_but_not_trickle() {
    let (status, took) = upload(1, 100_000).await;
    assert_eq!((status, took.as_secs()), (Some(400), BODY_GRACE.as_secs()));
    let (status, took) = upload(BYTES_PER_SECOND as usize, 60).await;
    assert_eq!((status, took.as_secs()), (Some(200), 59));
}

#[tokio::test(start_paused = true)]
async fn a_reply_that_anyone_can_have_earns_nothing() {
    let (mut stream, lasted) = connect_in_memory().await;
    assert_eq!(ask(&mut stream, "/public").await, Some(200));
    assert_eq!(lasted.await.unwrap(), UNKNOWN_IDLE_TIMEOUT);
}

#[tokio::test(start_paused = true)]
async fn strangers_are_few_however_large_the_listener() {
    let (pool, mut slots) = (ConnectionPool::new(16_384), Vec::new());
    for number in 0..MAX_STRANGERS + 5 {
        let slot = pool.admit(([192, 0, 2, 1], 1).into()).await;
        match number {
            0 => slot.client().finish_request(true),
            1 => slot.client().start_request(),
            _ => {}
        }
        slots.push(slot);
    }
    let is_dropped =
        |number: &usize| futures::FutureExt::now_or_never(slots[*number].run(std::future::pending())).is_some();
    assert_eq!((0..slots.len()).filter(is_dropped).collect::<Vec<_>>(), [2, 3, 4]);
}
