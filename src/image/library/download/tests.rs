use std::fs;
use std::sync::Mutex;

use tokio::io::AsyncReadExt;
use tokio::net::TcpListener;

use super::super::tests::{Site, version};
use super::*;
use crate::crypto::sha256_hex;
use crate::model::machine::Architecture::X86_64;

const PART: usize = 100_000;

#[derive(Clone, Copy)]
enum Reply {
    Honest,
    IgnoreRange,
    /// After `PART` bytes.
    HangUp,
    /// After `PART` bytes.
    Stall,
    Status(u16),
    ClaimTerabyte,
}

/// Serves `content` as `script` says, repeating its last step, and keeps the requests' heads in lower case.
struct Server {
    source: ImageSource,
    requests: Arc<Mutex<Vec<String>>>,
}

impl Server {
    async fn start(content: Vec<u8>, script: &'static [Reply]) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://ann:hunter2@{}/builds/live.iso?key=hunter2", listener.local_addr().unwrap());
        let source = ImageSource { url: url.parse().unwrap(), sha256: sha256_hex(&content).parse().unwrap() };
        let server = Self { source, requests: Arc::default() };
        let requests = server.requests.clone();
        tokio::spawn(async move {
            let mut stalled = Vec::new();
            for reply in script.iter().chain(script.last().into_iter().cycle()) {
                let (mut stream, mut head) = (listener.accept().await.unwrap().0, String::new());
                while !head.ends_with("\r\n\r\n") {
                    head.push(stream.read_u8().await.unwrap().to_ascii_lowercase().into());
                }
                let bytes = answer(*reply, start_of(&head), &content);
                requests.lock().unwrap().push(head);
                let _ = stream.write_all(&bytes).await;
                stalled.extend(matches!(reply, Reply::Stall).then_some(stream));
            }
        });
        server
    }

    fn starts(&self) -> Vec<usize> {
        self.requests.lock().unwrap().iter().map(|head| start_of(head)).collect()
    }

    fn partial(&self, site: &Site) -> std::path::PathBuf {
        site.path(&format!("images/{}.part", self.source.sha256))
    }
}

fn start_of(head: &str) -> usize {
    head.split_once("range: bytes=").map_or(0, |(_, rest)| rest.split('-').next().unwrap().parse().unwrap())
}

fn answer(reply: Reply, start: usize, content: &[u8]) -> Vec<u8> {
    let size = content.len();
    let (status, length, body) = match reply {
        Reply::Status(status) => (status, 0, &[][..]),
        Reply::ClaimTerabyte => (200, 1 << 40, &[][..]),
        Reply::IgnoreRange => (200, size, content),
        _ if start >= size => (416, 0, &[][..]),
        Reply::Honest => (if start > 0 { 206 } else { 200 }, size - start, &content[start..]),
        _ => (if start > 0 { 206 } else { 200 }, size - start, &content[start..size.min(start + PART)]),
    };
    let range = format!("Content-Range: bytes {start}-{}/{size}", size - 1);
    [
        format!("HTTP/1.1 {status} X\r\nConnection: close\r\nContent-Length: {length}\r\n{range}\r\n\r\n").as_bytes(),
        body,
    ]
    .concat()
}

#[tokio::test]
async fn many_hosts_share_one_download_which_outlives_a_restart() {
    let (site, server) = (Site::new(), Server::start(version("1"), &[Reply::Honest]).await);
    let library = site.open(None);
    assert_eq!(library.start_download(&server.source).state, ImageState::Downloading);
    for image in futures::future::join_all((0..50).map(|_| library.fetch(&server.source))).await {
        assert_eq!(image.unwrap().sha256(), server.source.sha256.as_str());
    }
    let info = site.open(None).start_download(&server.source);
    assert_eq!((info.state, info.name.as_str(), server.starts()), (ImageState::Ready, "live.iso", vec![0]));
    assert_eq!(library.list(), [info]);
    assert!(server.requests.lock().unwrap()[0].contains("authorization: basic"));
    assert!(!fs::read_to_string(site.path("images/index.json")).unwrap().contains("hunter2"));
}

#[tokio::test]
async fn a_download_resumes_for_as_long_as_it_gets_further() {
    let (site, server) =
        (Site::new(), Server::start(version("1"), &[Reply::HangUp, Reply::Status(503), Reply::HangUp]).await);
    site.open(None).fetch(&server.source).await.unwrap();
    assert_eq!(server.starts(), [0, 1, 1, 2, 3, 4, 5, 6].map(|parts| parts * PART));
}

#[tokio::test]
async fn what_an_earlier_run_left_is_used_only_if_it_is_right() {
    let content = version("1");
    for (left, script, starts) in [
        (&content[..PART], &[Reply::Honest], vec![PART]),
        (&content[..PART], &[Reply::IgnoreRange], vec![PART]),
        (&content[..], &[Reply::Honest], vec![content.len()]),
        (b"wrong", &[Reply::Honest], vec![5, 0]),
    ] {
        let (site, server) = (Site::new(), Server::start(content.clone(), script).await);
        let library = site.open(None);
        fs::write(server.partial(&site), left).unwrap();
        library.fetch(&server.source).await.unwrap();
        assert_eq!((server.starts(), site.stored().len()), (starts, 1));
    }
}

#[tokio::test]
async fn an_abandoned_download_is_swept_at_start() {
    let site = Site::new();
    site.open(None);
    fs::write(site.path("images/new.part"), "").unwrap();
    fs::File::create(site.path("images/old.part")).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
    site.open(None);
    assert_eq!(site.stored(), ["new.part"]);
}

#[tokio::test]
async fn failures_say_why_keep_nothing_and_hide_the_login() {
    let other = Some(sha256_hex("other").parse().unwrap());
    for (content, script, sha256, cause, requests) in [
        (version("1"), &[Reply::Status(404)], None, "the server answered 404", 1),
        (version("1"), &[Reply::Status(503)], None, "the server answered 503", 4),
        (version("1"), &[Reply::ClaimTerabyte], None, "limit of 8 GiB", 1),
        (version("1"), &[Reply::Honest], other, "has the SHA-256", 1),
        (b"<html>".to_vec(), &[Reply::Honest], None, "live.iso is not an ISO 9660 image", 1),
    ] {
        let (site, mut server) = (Site::new(), Server::start(content, script).await);
        server.source.sha256 = sha256.unwrap_or(server.source.sha256);
        let library = site.open(None);
        let error = library.fetch(&server.source).await.unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
        assert_eq!((server.starts().len(), error.is_transient(), site.stored()), (requests, requests > 1, vec![]));
        assert_eq!(library.list()[0].error, Some(error.failure()));
        assert_eq!(library.choose(Some("live.iso"), X86_64).await.unwrap_err(), error);
        assert!(!format!("{error:?}{:?}", library.list()).contains("hunter2"));
    }
}

#[tokio::test]
async fn a_failed_download_can_be_asked_for_again() {
    let (site, server) = (Site::new(), Server::start(version("1"), &[Reply::Status(403), Reply::Honest]).await);
    let library = site.open(None);
    assert!(library.fetch(&server.source).await.is_err() && library.fetch(&server.source).await.is_ok());
    assert_eq!(library.list().iter().map(|info| info.state).collect::<Vec<_>>(), [ImageState::Ready]);
}

#[tokio::test]
async fn the_mirror_is_asked_first_and_by_file_name() {
    let (honest, missing) = (&[Reply::Honest], &[Reply::Status(404)]);
    for (mirror_script, origin_script, origin_requests) in
        [(honest, honest, 0), (missing, honest, 1), (missing, missing, 1)]
    {
        let mirror = Server::start(version("1"), mirror_script).await;
        let (site, origin) = (Site::new(), Server::start(version("1"), origin_script).await);
        let result = site.open(Some(mirror.source.url.join("/coreos/").unwrap())).fetch(&origin.source).await;
        assert!(mirror.requests.lock().unwrap()[0].starts_with("get /coreos/live.iso "));
        assert_eq!(origin.starts().len(), origin_requests);
        let text = result.err().map(|error| error.to_string());
        assert_eq!(text.is_some(), matches!(origin_script, [Reply::Status(_)]));
        assert!(
            text.is_none_or(|text| text.contains("/builds/") && text.contains("/coreos/") && !text.contains("hunter2"))
        );
    }
}

#[tokio::test]
async fn progress_shows_and_removal_stops_a_download() {
    let (site, server) = (Site::new(), Server::start(version("1"), &[Reply::Stall]).await);
    let library = site.open(None);
    library.start_download(&server.source);
    let progress = async {
        while library.list()[0].downloaded_bytes < PART as u64 {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(50), progress).await.unwrap();
    assert_eq!(library.list()[0].size, version("1").len() as u64);
    assert_eq!(library.choose(Some("live.iso"), X86_64).await.unwrap_err().code().as_str(), "image_downloading");
    let (waiter, removal) = tokio::join!(library.fetch(&server.source), library.remove(server.source.sha256.as_str()));
    assert!(waiter.unwrap_err().to_string().contains("removed"));
    assert_eq!((removal, library.list(), site.stored()), (Ok(()), vec![], vec![]));
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_full_disk_is_named_and_gets_its_space_back() {
    let (site, server) = (Site::new(), Server::start(version("1"), &[Reply::Honest]).await);
    let library = site.open(None);
    std::os::unix::fs::symlink("/dev/full", server.partial(&site)).unwrap();
    assert_eq!(library.fetch(&server.source).await.unwrap_err().code().as_str(), "image_disk_full");
    assert_eq!(site.stored(), [""; 0]);
}
