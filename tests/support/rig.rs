//! A service in its simulated world, and short ways to talk to it.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;
use rackjoin::app::settings::Settings;
use rackjoin::app::{App, Timing};
use rackjoin::crypto::seal::Key;
use rackjoin::enrollment::Enrollment;
use rackjoin::model::secret::Secret;
use rackjoin::redfish::BmcTimeouts;
use rackjoin::registry::Service;
use rackjoin::removal::Removal;
use rackjoin::runtime::clock::Clock;
use rackjoin::sim::bmc::{BmcSpec, Vendor};
use rackjoin::sim::cluster::{ClusterOptions, SimCluster};
use rackjoin::sim::host::{HostFaults, HostSpec, SimServer};
use rackjoin::sim::iso::IsoSpec;
use rackjoin::sim::world::World;
use rackjoin::store::retry_on_conflict;
use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};
use tokio::net::{TcpSocket, TcpStream};
use tokio::runtime::Runtime;

use super::scratch::ScratchDatabase;

pub const TOKEN: &str = "the-admin-token-of-the-tests";
/// Only a test that is failing waits this long.
pub const PATIENCE: Duration = Duration::from_secs(120);

pub struct Rig {
    pub world: World,
    /// Used at the next `start`.
    pub settings: Settings,
    pub timing: Timing,
    pub http: reqwest::Client,
    clock_offset: Arc<Mutex<SignedDuration>>,
    running: Option<Running>,
    _database: ScratchDatabase,
    _ports: Vec<TcpSocket>,
}

/// On a runtime of its own, so that it can be stopped dead while the world goes on.
struct Running {
    runtime: Option<Runtime>,
    app: Option<App>,
}

impl Drop for Running {
    fn drop(&mut self) {
        self.runtime.take().into_iter().for_each(Runtime::shutdown_background);
    }
}

pub struct Reply {
    pub status: u16,
    pub body: Value,
}

impl Reply {
    #[track_caller]
    pub fn expect(self, status: u16) -> Value {
        assert_eq!(self.status, status, "{:#}", self.body);
        self.body
    }
}

impl Rig {
    /// A running service with the simulated cluster registered.
    pub async fn new() -> Self {
        Self::stopped(ClusterOptions::default()).await.started().await
    }

    pub async fn stopped(cluster: ClusterOptions) -> Self {
        let ip = cluster.listen;
        let world = World::start(cluster, &IsoSpec::default()).await.unwrap();
        let database = ScratchDatabase::create().await.unwrap();
        let mut settings = Settings::on_loopback(world.data_dir(), world.iso_dir()).unwrap();
        std::fs::write(world.path("key"), Key::generate().expose()).unwrap();
        settings.storage.key_file = Some(world.path("key"));
        settings.storage.database_url = Some(Secret::new(&database.url));
        settings.api.admin_token = Some(Secret::new(TOKEN));
        let ports: Vec<_> = (0..3).map(|_| reserve_port(ip)).collect();
        let [api, boot, boot_tls] = [0, 1, 2].map(|index| ports[index].local_addr().unwrap());
        (settings.api.listen, settings.boot.boot_listen, settings.boot.boot_tls_listen) =
            (api, Some(boot), Some(boot_tls));
        settings.boot.advertise = url::Url::parse(&format!("http://{api}")).unwrap().host().map(|host| host.to_owned());
        let clock_offset = Arc::new(Mutex::new(SignedDuration::ZERO));
        let offset = clock_offset.clone();
        let timing = Timing {
            bmc_timeouts: BmcTimeouts::brief(),
            first_retry: Duration::from_millis(50),
            // A simulated host restarts at once.
            installer_silence: SignedDuration::ZERO,
            lease: Duration::from_secs(3),
            clock: Clock::new(move || Timestamp::now() + *offset.lock()),
            ..Timing::default()
        };
        let http = reqwest::Client::builder().no_proxy().tls_certs_only([]).pool_max_idle_per_host(0);
        let http = http.redirect(reqwest::redirect::Policy::none()).build().unwrap();
        Self { world, settings, timing, http, clock_offset, running: None, _database: database, _ports: ports }
    }

    pub async fn started(mut self) -> Self {
        self.start().await;
        self.post("/clusters", &json!(self.world.cluster_spec())).await.expect(201);
        self
    }

    pub async fn start(&mut self) {
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build().unwrap();
        let (settings, timing) = (self.settings.clone(), self.timing.clone());
        let starting = runtime.spawn(async move { App::start(&settings, timing).await });
        let mut running = Running { runtime: Some(runtime), app: None };
        running.app = Some(starting.await.unwrap().unwrap());
        self.running = Some(running);
    }

    /// Stops the service wherever it is, with no chance to tidy up.
    pub async fn kill(&mut self) {
        let mut running = self.running.take().unwrap();
        tokio::task::spawn_blocking(move || {
            let runtime = running.runtime.take().unwrap();
            let handle = runtime.handle().clone();
            runtime.shutdown_timeout(PATIENCE);
            let _context = handle.enter();
            running.app.take();
        })
        .await
        .unwrap();
        // A process that another test is starting holds our sockets briefly.
        let Settings { api, boot, .. } = &self.settings;
        for address in [Some(api.listen), boot.boot_listen, boot.boot_tls_listen].into_iter().flatten() {
            eventually("its ports are closed", async || TcpStream::connect(address).await.is_err()).await;
        }
    }

    pub async fn restart(&mut self) {
        self.kill().await;
        self.start().await;
    }

    pub fn service(&self) -> &Arc<Service> {
        &self.running.as_ref().unwrap().app.as_ref().unwrap().service
    }

    /// Makes the service's clock jump, and has every job look at it without waiting for the next sweep.
    pub async fn move_clock(&self, by: SignedDuration) {
        *self.clock_offset.lock() += by;
        let store = &self.service().store;
        let touch = || async {
            let mut commit = store.begin();
            store.all::<Enrollment>().await?.iter_mut().for_each(|enrollment| _ = commit.put(enrollment));
            store.all::<Removal>().await?.iter_mut().for_each(|removal| _ = commit.put(removal));
            commit.finish().await
        };
        retry_on_conflict(touch).await.unwrap();
    }

    /// Changes an enrollment in a way that no transition would.
    pub async fn rewrite(&self, id: &str, status: &Value) {
        let change = |enrollment: &mut Enrollment| {
            *enrollment = with_status(enrollment, status);
            Ok(())
        };
        rackjoin::enrollment::update(self.service(), &id.parse().unwrap(), change).await.unwrap().unwrap();
    }

    /// Cuts the wait short once the host has got as far as it will, so that no test races a deadline.
    pub async fn run_out_the_clock(&self, id: &str) {
        self.rewrite(id, &json!({"deadline": self.service().clock.now()})).await;
    }

    pub fn cluster(&self) -> &SimCluster {
        &self.world.cluster
    }

    /// Without a slash at the end.
    pub fn url(&self) -> String {
        format!("http://{}", self.settings.api.listen)
    }

    /// `path` is below `/api/v1`. It carries no token yet.
    pub fn bare(&self, method: Method, path: &str) -> RequestBuilder {
        self.http.request(method, format!("{}/api/v1{path}", self.url()))
    }

    pub fn call(&self, method: Method, path: &str) -> RequestBuilder {
        self.bare(method, path).bearer_auth(TOKEN)
    }

    pub async fn get(&self, path: &str) -> Reply {
        send(self.call(Method::GET, path)).await
    }

    pub async fn post(&self, path: &str, body: &Value) -> Reply {
        send(self.call(Method::POST, path).json(body)).await
    }

    /// For a token or webhook of clusters that have been removed since: they are registered only for this call.
    pub async fn post_naming_clusters(&self, path: &str, body: &Value) -> Reply {
        let (store, mut added) = (|| &self.service().store, Vec::new());
        for name in body["clusters"].as_array().into_iter().flatten().filter_map(Value::as_str) {
            let mut cluster = rackjoin::store::Stored::new(self.cluster().spec(name.parse().unwrap()));
            added.extend(store().begin().put(&mut cluster).finish().await.ok().map(|()| cluster));
        }
        let reply = self.post(path, body).await;
        for cluster in added {
            store().begin().delete(&cluster).finish().await.unwrap();
        }
        reply
    }

    pub async fn patch(&self, path: &str, body: &Value) -> Reply {
        send(self.call(Method::PATCH, path).json(body)).await
    }

    pub async fn delete(&self, path: &str) -> Reply {
        send(self.call(Method::DELETE, path)).await
    }

    /// Returns the enrollment's id.
    pub async fn enroll(&self, request: &Value) -> String {
        self.post("/enrollments", request).await.expect(201)["id"].as_str().unwrap().to_owned()
    }

    /// `cancel` or `retry`.
    pub async fn act(&self, id: &str, action: &str) -> Reply {
        send(self.call(Method::POST, &format!("/enrollments/{id}/{action}"))).await
    }

    pub async fn enrollment(&self, id: &str) -> Value {
        self.get(&format!("/enrollments/{id}")).await.expect(200)
    }

    pub async fn events(&self, id: &str) -> Vec<Value> {
        self.get(&format!("/enrollments/{id}/events?limit=1000")).await.expect(200)["items"].as_array().unwrap().clone()
    }

    /// Waits until the enrollment satisfies `is_met`, and returns it.
    pub async fn until(&self, id: &str, is_met: impl Fn(&Value) -> bool) -> Value {
        let started = Instant::now();
        loop {
            let enrollment = self.enrollment(id).await;
            if is_met(&enrollment) {
                return enrollment;
            }
            if started.elapsed() > PATIENCE {
                panic!("still {enrollment:#}\nafter {:#}", json!(self.events(id).await));
            }
            tokio::time::sleep(Duration::from_millis(40)).await;
        }
    }

    /// Waits for `state`, and fails at once if the enrollment ends in another.
    pub async fn reaches(&self, id: &str, state: &str) -> Value {
        let has_ended = |it: &Value| ["ready", "failed", "cancelled"].iter().any(|end| it["state"] == *end);
        let enrollment = self.until(id, |it| it["state"] == state || has_ended(it)).await;
        assert_eq!(enrollment["state"], state, "{enrollment:#}");
        enrollment
    }

    /// Waits for the enrollment to fail with `code`, and returns the message.
    pub async fn fails_with(&self, id: &str, code: &str) -> String {
        let error = self.reaches(id, "failed").await["error"].take();
        assert_eq!(error["code"], code, "{error:#}");
        assert!(!error["hint"].as_str().unwrap().is_empty());
        error["message"].as_str().unwrap().to_owned()
    }

    /// Waits until no clean-up is due.
    pub async fn tidied(&self, id: &str) -> Value {
        self.until(id, |it| it["cleanup"] == json!([])).await
    }

    /// Enrolls a new sound server and waits until it is ready.
    pub async fn node(&self, index: u32) -> (SimServer, Value) {
        let server = server(index).await;
        let enrollment = self.reaches(&self.enroll(&request(&server)).await, "ready").await;
        (server, enrollment)
    }

    /// The real binary as a client of this service, with no settings from the environment.
    pub fn command(&self) -> tokio::process::Command {
        let mut command = binary();
        command.env("HOME", self.world.path("home")).env("RACKJOIN_SERVER", self.url()).env("RACKJOIN_TOKEN", TOKEN);
        command
    }

    /// The real binary serving with this rig's settings, in place of `start`.
    pub fn serve_command(&self) -> tokio::process::Command {
        let Settings { storage, api, boot, .. } = &self.settings;
        let mut command = binary();
        command.arg("serve").env("HOME", self.world.path("home")).env("RACKJOIN_LOG", "warn");
        command.env("RACKJOIN_DATA_DIR", self.world.data_dir()).env("RACKJOIN_ISO_DIR", self.world.iso_dir());
        command.env("RACKJOIN_DATABASE_URL", storage.database_url.as_ref().unwrap().expose());
        command.env("RACKJOIN_KEY_FILE", storage.key_file.as_ref().unwrap()).env("RACKJOIN_ADMIN_TOKEN", TOKEN);
        command.env("RACKJOIN_LISTEN", api.listen.to_string()).env("RACKJOIN_ADVERTISE", api.listen.ip().to_string());
        command.env("RACKJOIN_BOOT_LISTEN", boot.boot_listen.unwrap().to_string());
        command.env("RACKJOIN_BOOT_TLS_LISTEN", boot.boot_tls_listen.unwrap().to_string());
        command.env("RACKJOIN_BMC_NETWORKS", "127.0.0.0/8,::1");
        command
    }

    pub async fn until_serving(&self) {
        eventually("the service answers", async || {
            self.http.get(format!("{}/healthz", self.url())).send().await.is_ok()
        })
        .await;
    }
}

/// `status` is a JSON merge patch.
pub fn with_status(enrollment: &Enrollment, status: &Value) -> Enrollment {
    let mut record = json!(enrollment);
    json_patch::merge(&mut record["status"], status);
    serde_json::from_value(record).unwrap()
}

pub fn binary() -> tokio::process::Command {
    let mut command = tokio::process::Command::new(env!("CARGO_BIN_EXE_rackjoin"));
    command.env_clear().kill_on_drop(true).stdin(std::process::Stdio::null());
    command
}

/// Runs it to its end, checks its status, and returns its output and then its errors.
pub async fn run(command: &mut tokio::process::Command, words: &str, status: i32) -> (String, String) {
    let output = command.args(words.split(' ')).output().await.unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert_eq!(output.status.code(), Some(status), "{words}\n{stdout}\n{stderr}");
    (stdout, stderr)
}

/// `name` is as `kill` spells it, such as `STOP`.
pub async fn signal(process: &tokio::process::Child, name: &str) {
    let script = format!("kill -{name} {}", process.id().unwrap());
    assert!(tokio::process::Command::new("sh").args(["-c", &script]).status().await.unwrap().success());
}

/// A bound socket that never listens keeps its port for the service across restarts.
pub fn reserve_port(ip: IpAddr) -> TcpSocket {
    let socket = if ip.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }.unwrap();
    socket.set_reuseaddr(true).unwrap();
    socket.bind(SocketAddr::new(ip, 0)).unwrap();
    socket
}

pub async fn send(request: RequestBuilder) -> Reply {
    let response = request.send().await.unwrap();
    let (status, text) = (response.status().as_u16(), response.text().await.unwrap());
    Reply { status, body: serde_json::from_str(&text).unwrap_or(Value::String(text)) }
}

pub async fn eventually(what: &str, is_met: impl AsyncFn() -> bool) {
    let started = Instant::now();
    while !is_met().await {
        assert!(started.elapsed() < PATIENCE, "it never happened that {what}");
        tokio::time::sleep(Duration::from_millis(40)).await;
    }
}

/// A sound server that is powered off, behind a standard BMC.
pub async fn server(index: u32) -> SimServer {
    faulty_server(index, HostFaults::default()).await
}

pub async fn faulty_server(index: u32, faults: HostFaults) -> SimServer {
    SimServer::start(BmcSpec::new(Vendor::Standard, index), HostSpec { faults, ..HostSpec::new(index) }).await.unwrap()
}

/// With its login, its serial and its first disk.
pub fn request(server: &SimServer) -> Value {
    json!(server.request(&World::cluster_name()))
}

/// `request` under a JSON merge patch, in which null removes a field.
pub fn request_with(server: &SimServer, patch: Value) -> Value {
    let mut request = request(server);
    json_patch::merge(&mut request, &patch);
    request
}
