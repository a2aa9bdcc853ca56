//! The usual load on a server, and ten times as much. No figure may grow faster than the load.

use std::time::{Duration, Instant};

use coracle_lab::HostSpec;
use futures::future::join_all;
use tokio::task::AbortHandle;

use crate::entrance::Entrance;
use crate::mebibytes;
use crate::peers::node::{seconds, totals};
use crate::peers::side::Side;
use crate::peers::{Samples, rounds};
use crate::rig::{Machine, Site};

pub const GROWTH: usize = 10;
pub const SIZES: [usize; 2] = [1, GROWTH];
pub const OBJECTS: usize = 5000;
pub const OBJECT_BYTES: usize = 256;
/// Ends a turn, so that the work which it leaves does not slow the next node.
pub const PAUSE: Duration = Duration::from_millis(500);
const SETTLING_TIME: Duration = Duration::from_secs(30);
const SERVICES: usize = 100;
const AGENTS: usize = 50;
const JOINS_AT_ONCE: usize = 10;
const MEASURES: [&str; 5] = [
    "Creating the Services, until DNS and the service proxy have all, s",
    "Restart to API ready, s",
    "Joining the agents and opening their tunnels, s",
    "Coracle's own anonymous memory with all of it, MiB",
    "The node's, MiB",
];

pub fn run() {
    coracle_host::kernel::raise_open_files_limit();
    let rounds: Vec<_> = rounds().map(|_| measure()).collect();
    for (at, measure) in MEASURES.into_iter().enumerate() {
        let [usual, large, ratios] = compare(rounds.iter().map(|round| round.map(|figures| figures[at])));
        println!("| {measure} | {usual} | {large} | {ratios}{} |", verdict(ratios.median()));
    }
}

/// The figures of the usual size, those of the large one, and the ratio in each pair.
pub fn compare(pairs: impl Iterator<Item = [f64; 2]> + Clone) -> [Samples; 3] {
    let [usual, large] = [0, 1].map(|size| Samples(pairs.clone().map(|pair| pair[size]).collect()));
    [usual, large, Samples(pairs.map(|[usual, large]| large / usual).collect())]
}

/// What follows a ratio in the table.
pub fn verdict(ratio: f64) -> &'static str {
    if ratio > GROWTH as f64 { ", **missed**" } else { "" }
}

/// The [`MEASURES`] at each size. The two servers take turns at the joins, since the machine's speed drifts.
fn measure() -> [[f64; 5]; 2] {
    let site = Site::new();
    let mut numbers = 2..;
    let agents = site.machine(HostSpec::new("agents", 1));
    let servers = SIZES.map(|size| Server::load(&site, numbers.next().unwrap(), size));
    // The controllers of a restarted server first read everything, which would slow the first turn.
    std::thread::sleep(SETTLING_TIME);
    let entrances = servers.each_ref().map(|server| Entrance::of(&server.machine, server.number));
    let join = || {
        // Its thread is started here, and so is in the host's network too.
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        (runtime.block_on(join_in_turns(&entrances)), runtime)
    };
    let ((joins, tunnels), _runtime) = agents.host.in_network(join).unwrap();
    let figures = [0, 1].map(|at| servers[at].figures(joins[at]));
    assert!(!tunnels.iter().any(AbortHandle::is_finished), "a tunnel has ended");
    println!("{figures:.3?}");
    figures
}

/// Returns the seconds that each size took, and the tunnels.
async fn join_in_turns(entrances: &[Entrance; 2]) -> ([f64; 2], Vec<AbortHandle>) {
    let mut times = [0.0; 2];
    let mut tunnels = Vec::new();
    for at in (0..AGENTS / JOINS_AT_ONCE).flat_map(|_| 0..SIZES.len()) {
        let began = Instant::now();
        for _ in 0..SIZES[at] {
            let numbers = (tunnels.len()..).take(JOINS_AT_ONCE);
            tunnels.extend(join_all(numbers.map(|number| entrances[at].connect(number))).await);
        }
        times[at] += began.elapsed().as_secs_f64();
        tokio::time::sleep(PAUSE).await;
    }
    (times, tunnels)
}

struct Server {
    machine: Machine,
    number: u8,
    services_seconds: f64,
    restart_seconds: f64,
}

impl Server {
    /// `size` is a multiple of the usual one.
    fn load(site: &Site, number: u8, size: usize) -> Self {
        let machine = site.node(HostSpec::new(&format!("server-{number}"), number));
        machine.start("coracle server");
        (0..size).for_each(|_| Side::coracle().create_config_maps(&machine, OBJECTS, OBJECT_BYTES));
        assert_eq!(Side::count_config_maps(&machine), OBJECTS * size);
        let services_seconds = seconds(|| create_services(&machine, size));

        machine.stop();
        let restart_seconds = seconds(|| {
            machine.launch_again();
            machine.wait_for_log("the API is up");
        });
        machine.wait_until_ready();
        Self { machine, number, services_seconds, restart_seconds }
    }

    fn figures(&self, join_seconds: f64) -> [f64; 5] {
        let own = mebibytes(&self.machine, "status", "RssAnon:");
        let all = totals(&self.machine)[0];
        [self.services_seconds, self.restart_seconds, join_seconds, own, all]
    }
}

/// Returns once DNS and the service proxy have them all.
fn create_services(server: &Machine, size: usize) {
    (0..size)
        .for_each(|_| Side::coracle().create(server, "services", r#""spec": {"ports": [{"port": 80}]}"#, SERVICES));
    let count =
        |script: &str| server.until(&format!("echo \"<$({script} | wc -l)>\""), &format!("<{}>", SERVICES * size));
    server.sh("kubectl get services -o wide | awk '/^load-/ { print $3 }' > /root/addresses");
    count("nft list table inet coracle-services | grep -owFf /root/addresses | sort -u");
    server.sh(
        "kubectl get services -o name | sed -n 's,service/\\(load-.*\\),\\1.default.svc.cluster.local,p' > /root/names",
    );
    count("dig +short @10.43.0.10 -f /root/names");
}
