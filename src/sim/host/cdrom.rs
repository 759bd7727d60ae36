//! An ISO read over HTTP ranges, as a BMC reads one.

use std::io;
use std::time::Duration;

use bytes::Bytes;
use reqwest::{Client, StatusCode, header};
use url::Url;

use super::config::exchange;
use crate::image::inspect::ReadRange;

pub(super) struct Cdrom {
    client: Client,
    url: Url,
    size: u64,
    retry: Duration,
}

impl Cdrom {
    pub async fn mount(client: Client, url: &Url, retry: Duration) -> io::Result<Self> {
        let reply = exchange(|| client.head(url.clone()), usize::MAX, retry).await.map_err(io::Error::other)?;
        let size = reply.headers().get(header::CONTENT_LENGTH).and_then(|size| size.to_str().ok()?.parse().ok());
        match size {
            Some(size) if reply.status() == StatusCode::OK && reply.headers().contains_key(header::ACCEPT_RANGES) => {
                Ok(Self { client, url: url.clone(), size, retry })
            }
            _ => Err(io::Error::other(format!("HEAD gave {} and no ranges", reply.status()))),
        }
    }
}

impl ReadRange for Cdrom {
    fn size(&self) -> io::Result<u64> {
        Ok(self.size)
    }

    async fn read_range(&self, offset: u64, length: usize) -> io::Result<Bytes> {
        let range = format!("bytes={offset}-{}", offset + length as u64 - 1);
        let request = || self.client.get(self.url.clone()).header(header::RANGE, &range);
        let reply = exchange(request, usize::MAX, self.retry).await.map_err(io::Error::other)?;
        if reply.status() != StatusCode::PARTIAL_CONTENT || reply.body().len() != length {
            return Err(io::Error::other(format!("{range} gave {} and {} bytes", reply.status(), reply.body().len())));
        }
        Ok(reply.into_body())
    }
}
