//! One node of Coracle beside one of stock Kubernetes.

use std::path::Path;
use std::time::{Duration, Instant};

use coracle_lab::Signal;

use super::Target::{self, AtMost};
use super::side::{API_PORT, Side};
use super::{chart, figures, in_turns, print_row};
use crate::rig::{Machine, Site, workloads};
use crate::{IDLE_TIME, SAMPLE_TIME};

const PODS: usize = 50;
const CREATES: usize = 15_000;
/// After the pods have started, so that the garbage of that is collected.
const SETTLING_TIME: Duration = Duration::from_secs(30);
const ROWS: [(&str, Target); 10] = [
    ("Empty folder to a Deployment available, s", AtMost(0.7)),
    ("Idle anonymous memory, MiB", AtMost(0.8)),
    ("Idle PSS, MiB", AtMost(0.8)),
    ("Idle CPU, % of a core", AtMost(0.8)),
    ("Idle writes to disk, KiB/s", AtMost(0.5)),
    ("50 pods from create to Ready, s", AtMost(0.8)),
    ("PSS that each of them adds, MiB", AtMost(0.5)),
    ("15,000 ConfigMaps by 32 clients, s", AtMost(1.0)),
    ("A list of them, s", AtMost(1.0)),
    ("Restart to API ready, s", AtMost(0.9)),
];
/// Of all processes: MiB of anonymous memory and of PSS; hundredths of a second of CPU; KiB written.
const TOTALS: &str = r"
    cat /proc/[0-9]*/smaps_rollup 2> /dev/null | awk '/^Pss_Anon:/ { a += $2 } /^Pss:/ { p += $2 } END { print a / 1024, p / 1024 }'
    cat /proc/[0-9]*/stat 2> /dev/null | sed 's/.*) //' | awk '{ sum += $12 + $13 + $14 + $15 } END { print sum }'
    cat /proc/[0-9]*/io 2> /dev/null | awk '/^write_bytes:/ { sum += $2 } END { print int(sum / 1024) }'";

pub fn run() {
    let [ours, stocks] = in_turns(|side| measure(&Side::of(side).with_traefik()));
    let row = |(at, (measure, target))| (measure, print_row(measure, &ours[at], &stocks[at], target), target);
    let bars: Vec<_> = ROWS.into_iter().enumerate().map(row).collect();
    std::fs::write(Path::new(env!("CARGO_MANIFEST_DIR")).join("../../docs/performance.svg"), chart::draw(&bars))
        .unwrap();
}

/// The idle figures alone.
pub fn run_without_traefik() {
    let [ours, stocks] = in_turns(|side| start_and_rest(&Side::of(side), &Site::new()).1);
    for ((measure, target), (ours, stocks)) in ROWS.into_iter().zip(ours.iter().zip(&stocks)) {
        print_row(measure, ours, stocks, target);
    }
}

/// A node that only runs one pod.
pub fn run_agent() {
    let [ours, stocks] = in_turns(|side| {
        let site = Site::new();
        let side = Side::of(side);
        let [server, worker] = [1, 2].map(|number| side.machine(&site, number));
        worker.copy_programs("");
        side.start_api(&server);
        side.join(&worker, &server);
        server.apply(&workloads::web("web", &workloads::on(worker.host.name())));
        server.sh("kubectl wait --timeout 120s --for condition=Available deployment/web");
        at_rest(&worker)
    });
    print_row("An idle agent's PSS, MiB", &ours[1], &stocks[1], AtMost(0.7));
    println!("anonymous memory: {} and {}; CPU: {} and {}", ours[0], stocks[0], ours[2], stocks[2]);
}

pub fn totals(node: &Machine) -> Vec<f64> {
    figures(&node.sh(TOTALS))
}

pub fn seconds(work: impl FnOnce()) -> f64 {
    let began = Instant::now();
    work();
    began.elapsed().as_secs_f64()
}

/// Anonymous memory, PSS, and the rates of CPU and writes.
fn at_rest(node: &Machine) -> Vec<f64> {
    std::thread::sleep(IDLE_TIME.saturating_sub(SAMPLE_TIME));
    let before = totals(node);
    std::thread::sleep(SAMPLE_TIME);
    let after = totals(node);
    let [cpu, writes] = [2, 3].map(|at| (after[at] - before[at]) / SAMPLE_TIME.as_secs_f64());
    println!("{}", node.sh("ps -e -o rss,cputimes,comm --sort -rss | head -n 14"));
    vec![after[0], after[1], cpu, writes]
}

/// Returns the first five of the [`ROWS`].
fn start_and_rest(side: &Side, site: &Site) -> (Machine, Vec<f64>) {
    let node = side.machine(site, 1);
    // Coracle's tuning follows the size of the host.
    if let Ok(mebibytes) = std::env::var("CORACLE_BENCH_HOST_MIB") {
        node.shrink(mebibytes.parse().unwrap());
    }
    let start = seconds(|| side.start_with_web(&node));
    side.serve_ingress(&node, &node);
    let figures = [vec![start], at_rest(&node)].concat();
    (node, figures)
}

fn measure(side: &Side) -> Vec<f64> {
    let site = Site::new();
    let (node, idle) = start_and_rest(side, &site);

    let pods = seconds(|| {
        node.sh(&format!(
            "kubectl scale deployment/web --replicas {0}
             kubectl wait --timeout 140s --for jsonpath={{.status.readyReplicas}}={0} deployment/web",
            PODS + 1
        ));
    });
    std::thread::sleep(SETTLING_TIME);
    let each_pod = (totals(&node)[1] - idle[2]) / PODS as f64;
    node.sh("kubectl delete deployment/web --cascade=foreground");

    let creates = seconds(|| side.create_config_maps(&node, CREATES, 2048));
    let lists = seconds(|| side.list_config_maps(&node, API_PORT, 10));
    assert_eq!(Side::count_config_maps(&node), CREATES);

    node.signal(Signal::TERM);
    let restart = seconds(|| side.start_api(&node));
    let figures = [idle, vec![pods, each_pod, creates, lists / 10.0, restart]].concat();
    println!("{figures:.2?}");
    figures
}
