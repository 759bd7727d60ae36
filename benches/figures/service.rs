//! The release binary as a running service, and what a process uses.

use std::net::TcpListener;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use rackjoin::crypto::authority::Authority;
use rackjoin::sim::cluster::SimCluster;
use rackjoin::sim::world::World;
use reqwest::RequestBuilder;
use reqwest::multipart::{Form, Part};
use serde::Serialize;
use serde_json::Value;
use tokio::process::{Child, Command};

use crate::MIB;
use crate::scratch::ScratchDatabase;

const TOKEN: &str = "the-admin-token-of-the-benchmarks";
/// Linux reports CPU time in these, whatever the kernel's own tick.
const TICKS_PER_SECOND: f64 = 100.0;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Engine {
    SQLite,
    PostgreSQL,
}

pub struct Service {
    command: Command,
    process: Child,
    api: Api,
    pub database: String,
}

/// Where the API is, and a client that trusts it.
pub struct Api {
    url: String,
    authority: String,
    http: reqwest::Client,
}

impl Api {
    fn new(url: String, authority: String) -> anyhow::Result<Self> {
        let http = reqwest::Client::builder().no_proxy();
        let http = http.tls_certs_only([reqwest::Certificate::from_pem(authority.as_bytes())?]).build()?;
        Ok(Self { url, authority, http })
    }

    pub async fn get(&self, path: &str) -> anyhow::Result<Value> {
        send(self.http.get(format!("{}/api/v1/{path}", self.url))).await
    }
}

impl Service {
    /// On an empty database, with `cluster` registered and the image imported. Its API speaks TLS.
    pub async fn start(
        world: &World,
        cluster: &SimCluster,
        engine: Engine,
        environment: &[(&str, &str)],
    ) -> anyhow::Result<Self> {
        let database = match engine {
            Engine::SQLite => format!("sqlite:{}.db", world.path(&uuid::Uuid::new_v4().to_string()).display()),
            Engine::PostgreSQL => Some(ScratchDatabase::create().await?.url)
                .filter(|url| url.starts_with("postgres"))
                .context("there is no PostgreSQL; use benches/run")?,
        };
        let service = Self::on(world, database, environment).await?;
        service.post("clusters", &cluster.spec(World::cluster_name())).await?;
        let check = serde_json::json!({"cluster": World::CLUSTER, "hostname": "probe"});
        let report = service.post("checks", &check).await?;
        ensure!(report["ok"] == true, "{report:#}");
        Ok(service)
    }

    pub async fn on(world: &World, database: String, environment: &[(&str, &str)]) -> anyhow::Result<Self> {
        let [api, boot, boot_tls] = [free_port()?, free_port()?, free_port()?].map(|port| format!("127.0.0.1:{port}"));
        let authority = write_certificate(world)?;
        let mut command = Command::new(env!("CARGO_BIN_EXE_rackjoin"));
        command.env_clear().env("HOME", world.path("home")).envs(environment.iter().copied()).kill_on_drop(true);
        command.args(["serve", "--listen", &api, "--boot-listen", &boot, "--boot-tls-listen", &boot_tls]);
        command.args(["--advertise", "127.0.0.1", "--bmc-networks", "127.0.0.0/8", "--admin-token", TOKEN]);
        command.args(["--database-url", &database]).arg("--data-dir").arg(world.data_dir());
        command.arg("--tls-cert").arg(world.path("certificate.pem")).arg("--tls-key").arg(world.path("key.pem"));
        command.arg("--iso-dir").arg(world.iso_dir()).stderr(std::fs::File::create(world.path("service.log"))?);
        let api = Api::new(format!("https://{api}"), authority)?;
        let service = Self { process: command.spawn()?, command, api, database };
        service.until_ready().await?;
        Ok(service)
    }

    /// Returns the time from the start of the new process until it is ready.
    pub async fn restart(&mut self) -> anyhow::Result<Duration> {
        self.process.kill().await?;
        let started = Instant::now();
        self.process = self.command.spawn()?;
        self.until_ready().await?;
        Ok(started.elapsed())
    }

    async fn until_ready(&self) -> anyhow::Result<()> {
        let started = Instant::now();
        while !self
            .api
            .http
            .get(format!("{}/readyz", self.api.url))
            .send()
            .await
            .is_ok_and(|reply| reply.status() == 200)
        {
            ensure!(started.elapsed() < Duration::from_secs(60), "the service did not get ready");
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
        Ok(())
    }

    pub async fn get(&self, path: &str) -> anyhow::Result<Value> {
        self.api.get(path).await
    }

    pub async fn post(&self, path: &str, body: &impl Serialize) -> anyhow::Result<Value> {
        send(self.api.http.post(format!("{}/api/v1/{path}", self.api.url)).json(body)).await
    }

    pub async fn upload(&self, path: &str, file: Vec<u8>, options: &Value) -> anyhow::Result<Value> {
        let form = Form::new().part("file", Part::bytes(file).file_name("rack")).text("options", options.to_string());
        send(self.api.http.post(format!("{}/api/v1/{path}", self.api.url)).multipart(form)).await
    }

    /// Enrolls, and returns the enrollment once it is in `state`.
    pub async fn enroll_until(&self, request: &impl Serialize, state: &str) -> anyhow::Result<Value> {
        let mut enrollment = self.post("enrollments", request).await?;
        while enrollment["state"] != state {
            ensure!(enrollment["error"].is_null(), "{enrollment:#}");
            tokio::time::sleep(Duration::from_millis(5)).await;
            enrollment = self.get(&format!("enrollments/{}", enrollment["id"].as_str().unwrap_or_default())).await?;
        }
        Ok(enrollment)
    }

    /// With connections of its own.
    pub fn another_client(&self) -> anyhow::Result<Api> {
        Api::new(self.api.url.clone(), self.api.authority.clone())
    }

    pub fn usage(&self) -> Usage {
        Usage(self.process.id().unwrap_or_default())
    }
}

async fn send(request: RequestBuilder) -> anyhow::Result<Value> {
    let reply = request.bearer_auth(TOKEN).send().await?;
    let (status, body) = (reply.status(), reply.json().await?);
    ensure!(status.is_success(), "{status}: {body:#}");
    Ok(body)
}

/// A P-256 certificate like the boot listener's, for the API and for nginx. Returns its CA.
fn write_certificate(world: &World) -> anyhow::Result<String> {
    let authority = Authority::generate("benchmark")?;
    let identity = authority.issue_server(&["127.0.0.1".into()])?;
    std::fs::write(world.path("certificate.pem"), &identity.certificate)?;
    std::fs::write(world.path("key.pem"), identity.key.expose())?;
    Ok(authority.certificate().to_owned())
}

pub fn free_port() -> std::io::Result<u16> {
    Ok(TcpListener::bind("127.0.0.1:0")?.local_addr()?.port())
}

/// Reads `/proc` for one process id.
#[derive(Clone, Copy)]
pub struct Usage(pub u32);

impl Usage {
    pub fn cpu_seconds(self) -> anyhow::Result<f64> {
        let stat = std::fs::read_to_string(format!("/proc/{}/stat", self.0))?;
        let ticks = stat.rsplit(") ").next().unwrap_or_default().split(' ').skip(11).take(2);
        Ok(ticks.map(str::parse::<f64>).sum::<Result<f64, _>>()? / TICKS_PER_SECOND)
    }

    /// In MiB. `RssAnon` is the private memory; `VmRSS` adds the mapped pages of the binary.
    pub fn memory(self, field: &str) -> anyhow::Result<f64> {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.0))?;
        let line = status.lines().find(|line| line.starts_with(field)).context("no such field")?;
        Ok(line.split_whitespace().nth(1).unwrap_or_default().parse::<f64>()? * 1024.0 / MIB)
    }

    /// Runs `work`, and also returns the most private memory seen meanwhile.
    pub async fn peak_during<T>(self, work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<(T, f64)> {
        let (mut work, mut peak) = (std::pin::pin!(work), 0.0_f64);
        loop {
            peak = peak.max(self.memory("RssAnon")?);
            if let Ok(outcome) = tokio::time::timeout(Duration::from_millis(50), &mut work).await {
                return Ok((outcome?, peak));
            }
        }
    }
}
