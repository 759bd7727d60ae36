//! `rackjoin support-bundle`.

use std::io::{Cursor, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;

use anyhow::Context;
use reqwest::Method;
use serde_json::json;
use zip::ZipWriter;

use super::client::Client;
use super::{doctor, output};
use crate::model::names::{Hostname, Name};
use crate::monitoring::bundle::{self, BundleRequest};

#[derive(clap::Args)]
pub struct Args {
    /// A host, or the name in an enrollment that never made one
    #[arg(value_name = "HOST")]
    hostname: Hostname,
    /// Its cluster, when several have that hostname
    #[arg(long, value_name = "NAME")]
    cluster: Option<Name>,
    /// The archive to write [default: rackjoin-support-HOST.zip]
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
}

pub async fn run(client: &Client, Args { hostname, cluster, output }: Args, json: bool) -> anyhow::Result<()> {
    let path = output.unwrap_or_else(|| bundle::file_name(&hostname).into());
    let request = client.request(Method::POST, &["support-bundles"]).json(&BundleRequest { hostname, cluster });
    let archive = ZipWriter::new_append(Cursor::new(client.exchange(request).await?.to_vec()))?;
    let probes = doctor::try_probes(&client.get(&["diagnosis"]).await?).await?;
    let from_here = json!({"rackjoin": env!("CARGO_PKG_VERSION"), "findings": probes});
    let archive = bundle::with_files(archive, [("doctor-from-client.json", bundle::pretty(&from_here))])?;
    let file = std::fs::File::options().write(true).create(true).truncate(true).mode(0o600).open(&path);
    file.and_then(|mut file| file.write_all(&archive)).with_context(|| format!("cannot write {}", path.display()))?;
    if json {
        return output::print_json(&json!({"file": path}));
    }
    let caution = "Secrets are left out, but names, addresses and serials are not: read it before you share it.";
    output::print(format!("Wrote {}. {caution}", path.display()))
}
