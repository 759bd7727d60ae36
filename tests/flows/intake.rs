//! What the API listener reads of a body, and for whom.

use reqwest::Method;
use reqwest::multipart::{Form, Part};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::rig::{PATIENCE, Rig, TOKEN, send};

// As the manual gives them.
const BODY_LIMIT: usize = 1 << 20;
const LOGIN_LIMIT: usize = 16 << 10;
const WEBHOOK_LIMIT: usize = 256 << 10;
const MAX_UNPROVEN_BODIES: usize = 64;

/// Sends a head that asks leave to send its body, which the service gives with a 100 when it starts to read.
async fn offer(rig: &Rig, line: &str, headers: &str) -> TcpStream {
    let mut stream = TcpStream::connect(rig.settings.api.listen).await.unwrap();
    let head = format!("{line} HTTP/1.1\r\nHost: a\r\nContent-Length: 1000\r\nExpect: 100-continue\r\n{headers}\r\n");
    stream.write_all(head.as_bytes()).await.unwrap();
    stream
}

async fn status(stream: &mut TcpStream) -> u16 {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        head.push(tokio::time::timeout(PATIENCE, stream.read_u8()).await.unwrap().unwrap().into());
    }
    head[9..12].parse().unwrap()
}

#[tokio::test]
async fn no_route_but_the_signed_one_reads_a_body_without_a_token() {
    let rig = Rig::new().await;
    let document = send(rig.bare(Method::GET, "/openapi.json")).await.expect(200);
    for (path, item) in document["paths"].as_object().unwrap().iter().filter(|(path, _)| !path.ends_with("/webhook")) {
        for method in item.as_object().unwrap().keys() {
            let line = format!("{} {}", method.to_uppercase(), path.replace(['{', '}'], ""));
            assert_eq!(status(&mut offer(&rig, &line, "Authorization: Bearer wrong\r\n").await).await, 401, "{line}");
        }
    }
    for (line, expected) in [
        ("POST /import", 303),
        ("POST /enroll", 303),
        ("POST /nothing", 404),
        ("POST /healthz", 405),
        ("PUT /login", 405),
    ] {
        assert_eq!(status(&mut offer(&rig, line, "").await).await, expected, "{line}");
    }
}

#[tokio::test]
async fn bodies_of_strangers_are_small_and_few_and_lock_nobody_out() {
    let rig = Rig::new().await;
    let post = async |path: &str, size| send(rig.http.post(rig.url() + path).body(vec![b'x'; size])).await.status;
    let webhook = "/api/v1/sources/a/webhook";
    assert_eq!((post("/login", LOGIN_LIMIT + 1).await, post(webhook, WEBHOOK_LIMIT + 1).await), (413, 413));

    let mut stalled = Vec::new();
    for _ in 0..MAX_UNPROVEN_BODIES {
        let mut stream = offer(&rig, &format!("POST {webhook}"), "").await;
        assert_eq!(status(&mut stream).await, 100);
        stalled.push(stream);
    }
    assert_eq!((post("/login", LOGIN_LIMIT).await, post(webhook, WEBHOOK_LIMIT).await), (403, 401));
    assert_eq!(status(&mut stalled[0]).await, 400);
    let mut said = String::new();
    stalled[0].read_to_string(&mut said).await.unwrap();
    assert!(said.contains("the slowest"), "{said}");
}

#[tokio::test]
async fn files_are_read_one_at_a_time_and_only_the_file_may_be_large() {
    let rig = Rig::new().await;
    let headers = format!("Authorization: Bearer {TOKEN}\r\nContent-Type: multipart/form-data; boundary=b\r\n");
    let mut first = offer(&rig, "POST /api/v1/plans/import", &headers).await;
    assert_eq!(status(&mut first).await, 100);
    let mut second = offer(&rig, "POST /api/v1/plans/import", &headers).await;
    for _ in 0..5 {
        rig.get("/enrollments").await.expect(200);
    }
    assert_eq!(second.try_read(&mut [0]).unwrap_err().kind(), std::io::ErrorKind::WouldBlock);
    drop(first);
    assert_eq!(status(&mut second).await, 100);
    drop(second);

    let form = Form::new().part("file", Part::text("name,bmc")).text("options", " ".repeat(BODY_LIMIT) + "{}");
    assert_eq!(send(rig.call(Method::POST, "/plans/import").multipart(form)).await.expect(422)["field"], "options");
}
