//! The machine against a bare stand-in for the service, which grants every check-in that `judge` passes.

use std::collections::VecDeque;
use std::sync::Mutex;
use std::time::SystemTime;

use axum::extract::State;
use axum::routing::{get, post};
use axum::{Json, Router};
use http::{HeaderMap, Method, StatusCode};
use jiff::Timestamp;
use serde_json::json;
use tokio::net::TcpListener;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::*;
use crate::boot::range::{Served, respond};
use crate::cluster::Cluster;
use crate::crypto::authority::Authority;
use crate::forced::{power_off, power_on};
use crate::ignition::{Callback, host_setup, live, personalize};
use crate::image::{Customization, ImageFile, Library};
use crate::live::check_in::{Expected, judge};
use crate::model::host_report::{CheckIn, CheckInReply, Report, ReportEvent};
use crate::model::machine::Architecture;
use crate::model::media_urls::MediaUrls;
use crate::net::outbound::Outbound;
use crate::redfish::{AddressPolicy, Bmc, BmcTimeouts, Bmcs, Profiles, Target};
use crate::sim::bmc::Vendor;
use crate::sim::cluster::{ClusterOptions, POOL, SimCluster};
use crate::sim::iso::{self, IsoSpec};

struct Service {
    request: EnrollmentRequest,
    iso: Arc<Served>,
    ignition: Vec<u8>,
    ignition_errors: Mutex<VecDeque<StatusCode>>,
    check_ins: Mutex<Vec<CheckIn>>,
    reports: Mutex<Vec<Report>>,
}

struct Bench {
    server: SimServer,
    service: Arc<Service>,
    simulated_cluster: SimCluster,
    cluster: Arc<Cluster>,
    iso_url: Url,
    _held: (tempfile::TempDir, DropGuard),
}

impl Bench {
    async fn start(host: HostSpec, edit: impl FnOnce(&mut EnrollmentRequest)) -> Self {
        let server = SimServer::start(BmcSpec::new(Vendor::Standard, 1), host).await.unwrap();
        let simulated_cluster = SimCluster::start(ClusterOptions::default()).await.unwrap();
        let spec = simulated_cluster.spec("c".parse().unwrap());
        let cluster = Cluster::new(spec.hypershift.clone(), Outbound::default());
        let mut request = server.request(&spec.name);
        edit(&mut request);

        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let base_url: Url = format!("https://{}/", listener.local_addr().unwrap()).parse().unwrap();
        let authority = Authority::generate("test").unwrap();
        let callback = Callback { base_url: &base_url, ca_pem: authority.certificate(), key: None };
        let setup = host_setup(&request, &spec).unwrap();
        let live = live(&setup, &callback).unwrap();
        let payload = cluster.payload(&POOL.parse().unwrap()).await.unwrap();

        let folder = tempfile::tempdir().unwrap();
        iso::build(&folder.path().join("base.iso"), &IsoSpec::default()).unwrap();
        let library = Library::open(&folder.path().join("data"), Some(folder.path()), Outbound::default(), None);
        let image = library.unwrap().choose(None, Architecture::X86_64).await.unwrap().unwrap();
        let customization =
            Customization { kernel_args: live.kernel_args, live_config: Some(live.config), keyfiles: live.keyfiles };
        let overlay = image.overlay(&customization).unwrap();

        let service = Arc::new(Service {
            request,
            iso: Arc::new(Served::new(ImageFile::full_iso(&image, overlay).unwrap(), SystemTime::UNIX_EPOCH)),
            ignition: serde_json::to_vec(&personalize(&payload, &setup, &callback, None).unwrap()).unwrap(),
            ignition_errors: Mutex::default(),
            check_ins: Mutex::default(),
            reports: Mutex::default(),
        });
        let tls = authority.issue_server(&["127.0.0.1".to_owned()]).unwrap().server_config().unwrap();
        let stop = CancellationToken::new();
        tokio::spawn(crate::net::serve::serve(listener, Some(tls), routes(service.clone()), stop.clone()));
        let iso_url = base_url.join("host.iso").unwrap();
        Self { server, service, simulated_cluster, cluster, iso_url, _held: (folder, stop.drop_guard()) }
    }

    async fn boot_through_the_bmc(&self) -> Bmc {
        let login = self.service.request.bmc.clone().unwrap();
        let target = Target::new(login.address, login.username.unwrap(), login.password.unwrap());
        let bmcs = Bmcs::new(Profiles::load(None).unwrap(), AddressPolicy::Any, BmcTimeouts::brief());
        let mut bmc = bmcs.connect(&target).await.unwrap();
        power_off(&mut bmc).await.unwrap();
        let urls = MediaUrls::from(self.iso_url.clone());
        bmc.insert(&urls).await.unwrap();
        bmc.boot_once(&urls).await.unwrap();
        power_on(&mut bmc).await.unwrap();
        bmc
    }

    async fn stuck(&self) -> String {
        self.server.reached(Stage::Stuck).await;
        self.server.problem().unwrap()
    }

    fn events(&self) -> Vec<ReportEvent> {
        let mut events: Vec<_> = self.service.reports.lock().unwrap().iter().map(|report| report.event).collect();
        events.dedup();
        events
    }
}

fn routes(service: Arc<Service>) -> Router {
    type Shared = State<Arc<Service>>;
    let iso = async |State(service): Shared, method: Method, headers: HeaderMap| {
        respond(service.iso.clone(), &method, &headers)
    };
    let ignition = async |State(service): Shared| {
        service.ignition_errors.lock().unwrap().pop_front().map_or(Ok(service.ignition.clone()), Err)
    };
    let check_in = async |State(service): Shared, Json(check_in): Json<CheckIn>| {
        let mut earlier = service.check_ins.lock().unwrap();
        earlier.push(check_in.clone());
        let request = &service.request;
        let expected = Expected { request, machine: None, acceptable_address: &|_| true, previous_disk: None };
        Json(match judge(&check_in, &expected) {
            Ok(order) if earlier[0].boot_id == check_in.boot_id => {
                CheckInReply::install(&order, None, Timestamp::now())
            }
            Ok(_) => CheckInReply::refuse("another boot", Timestamp::now()),
            Err(failure) => CheckInReply::refuse(failure.code.as_str(), Timestamp::now()),
        })
    };
    let report = async |State(service): Shared, Json(report): Json<Report>| {
        service.reports.lock().unwrap().push(report);
        StatusCode::NO_CONTENT
    };
    Router::new()
        .route("/host.iso", get(iso))
        .route("/ignition", get(ignition).post(ignition))
        .route("/check-in", post(check_in))
        .route("/report", post(report))
        .with_state(service)
}

#[tokio::test]
async fn it_installs_what_it_is_told_and_joins_under_the_name_and_address_in_its_ignition() {
    let mut host = HostSpec::new(1);
    host.disks.push(SimDisk { filesystem: Some("boot".into()), ..SimDisk::new("/dev/sdb", "OLD") });
    let bench = Bench::start(host, |request| {
        request.hostname = "renamed".parse().unwrap();
        request.wipe_disks = vec!["serial=OLD".parse().unwrap()];
        request.network = serde_json::from_value(json!({"interface": "eno1", "addresses": "192.0.2.7/24"})).unwrap();
    })
    .await;
    bench.service.ignition_errors.lock().unwrap().extend([StatusCode::SERVICE_UNAVAILABLE; 2]);
    let mirror = bench.cluster.mirror();
    let mut changes = mirror.changes();
    bench.boot_through_the_bmc().await;
    let approver = async {
        loop {
            for csr in mirror.csrs_for("renamed") {
                let _ = bench.cluster.approve(&csr, "test").await;
            }
            let _ = changes.recv().await;
        }
    };
    tokio::select! { () = bench.server.reached(Stage::Joined) => {}, () = approver => {} }

    assert_eq!((bench.server.installs(), bench.server.wipes()), (vec!["DISK000001A".into()], vec!["OLD".into()]));
    assert_eq!(bench.events(), [ReportEvent::InstallStarted, ReportEvent::InstallFinished, ReportEvent::FirstBoot]);
    assert!(bench.simulated_cluster.node("renamed").unwrap()["status"]["addresses"].to_string().contains("192.0.2.7"));
}

#[tokio::test]
async fn power_off_stops_it_and_an_ejected_cd_breaks_its_install() {
    let bench = Bench::start(HostSpec::new(1), |_| {}).await;
    bench.server.hold_at(Stage::Write);
    let mut bmc = bench.boot_through_the_bmc().await;
    bench.server.reached(Stage::Write).await;
    power_off(&mut bmc).await.unwrap();
    bench.server.reached(Stage::Off).await;
    assert!(bench.server.installs().is_empty());

    bench.service.check_ins.lock().unwrap().clear();
    bmc.boot_once(&bench.iso_url.clone().into()).await.unwrap();
    power_on(&mut bmc).await.unwrap();
    bench.server.reached(Stage::Write).await;
    bmc.eject().await.unwrap();
    bench.server.release();
    assert!(bench.stuck().await.contains("Input/output error"));
}

#[tokio::test]
async fn a_second_boot_of_the_cd_checks_in_afresh_and_obeys_a_refusal() {
    let faults = HostFaults { boots_cd_again: true, loses_finished_report: true, ..HostFaults::default() };
    let bench = Bench::start(HostSpec { faults, ..HostSpec::new(1) }, |_| {}).await;
    bench.boot_through_the_bmc().await;
    assert_eq!(bench.stuck().await, "refused: another boot");
    assert_eq!((bench.server.installs().len(), bench.events()), (1, vec![ReportEvent::InstallStarted]));
}

#[tokio::test]
async fn faults_show_where_they_would_on_a_real_machine() {
    let none = HostFaults::default;
    for (faults, ignition_error, problem, installs, last_event) in [
        (HostFaults { never_reads_iso: true, ..none() }, None, "no CD", 0, None),
        (HostFaults { never_calls: true, ..none() }, None, "no network", 0, None),
        (HostFaults { other_identity: true, ..none() }, None, "host_identity_mismatch", 0, None),
        (none(), Some(StatusCode::NOT_FOUND), "404", 0, None),
        (
            HostFaults { installer_error: Some("bad".into()), ..none() },
            None,
            "bad",
            1,
            Some(ReportEvent::InstallFailed),
        ),
    ] {
        let bench = Bench::start(HostSpec { faults, ..HostSpec::new(1) }, |_| {}).await;
        bench.service.ignition_errors.lock().unwrap().extend(ignition_error);
        bench.server.boot_iso(bench.iso_url.clone());
        assert!(bench.stuck().await.contains(problem), "{:?}", bench.server.problem());
        assert_eq!((bench.server.installs().len(), bench.events().pop()), (installs, last_event), "{problem}");
    }
}

#[tokio::test]
async fn without_live_checks_it_follows_the_kernel_line() {
    let mut host = HostSpec::new(1);
    host.disks.push(SimDisk::new("/dev/sdb", "SECOND"));
    let path = host.disks[1].link().parse().unwrap();
    let bench = Bench::start(host, |request| (request.live_checks, request.install_disk) = (false, Some(path))).await;
    bench.server.boot_iso(bench.iso_url.clone());
    bench.server.reached(Stage::Kubelet).await;
    assert_eq!(bench.server.installs(), ["SECOND"]);
    assert!(bench.service.check_ins.lock().unwrap().is_empty());
}
