//! One node of Coracle beside one of stock Kubernetes.

use std::path::Path;
use std::time::Instant;

use coracle_lab::Signal;

use super::Target::{self, AtMost};
use super::side::{API_PORT, Side};
use super::{chart, figures, in_turns, print_row};
use crate::rig::{Machine, Site};
use crate::{IDLE_TIME, SAMPLE_TIME};

const ROWS: [(&str, Target); 8] = [
    ("Empty folder to a Deployment available, s", AtMost(0.7)),
    ("Idle anonymous memory, MiB", AtMost(0.75)),
    ("Idle PSS, MiB", AtMost(0.8)),
    ("Idle CPU, % of a core", AtMost(0.8)),
    ("Idle writes to disk, KiB/s", AtMost(0.5)),
    ("2,000 ConfigMaps by 32 clients, s", AtMost(1.0)),
    ("A list of them, s", AtMost(1.0)),
    ("Restart to API ready, s", AtMost(0.9)),
];
/// Of all processes: MiB of anonymous memory and of PSS; hundredths of a second of CPU; KiB written.
const TOTALS: &str = r"
    cat /proc/[0-9]*/smaps_rollup 2> /dev/null | awk '/^Pss_Anon:/ { a += $2 } /^Pss:/ { p += $2 } END { print a / 1024, p / 1024 }'
    cat /proc/[0-9]*/stat 2> /dev/null | sed 's/.*) //' | awk '{ sum += $12 + $13 + $14 + $15 } END { print sum }'
    cat /proc/[0-9]*/io 2> /dev/null | awk '/^write_bytes:/ { sum += $2 } END { print int(sum / 1024) }'";

pub fn run() {
    let [ours, stocks, defaults] = in_turns(|side| measure(&[Side::coracle, Side::stock, Side::with_traefik][side]()));
    let row = |(at, (measure, target))| (measure, print_row(measure, &ours[at], &stocks[at], target), target);
    let bars: Vec<_> = ROWS.into_iter().enumerate().map(row).collect();
    std::fs::write(Path::new(env!("CARGO_MANIFEST_DIR")).join("../../docs/performance.svg"), chart::draw(&bars))
        .unwrap();
    ROWS.iter().zip(defaults).for_each(|((measure, _), figure)| println!("| {measure}, with Traefik | {figure} |"));
}

pub fn totals(node: &Machine) -> Vec<f64> {
    figures(&node.sh(TOTALS))
}

pub fn seconds(work: impl FnOnce()) -> f64 {
    let began = Instant::now();
    work();
    began.elapsed().as_secs_f64()
}

fn measure(side: &Side) -> Vec<f64> {
    let site = Site::new();
    let node = side.machine(&site, 1);
    let start = seconds(|| side.start_with_web(&node));

    std::thread::sleep(IDLE_TIME.saturating_sub(SAMPLE_TIME));
    let before = totals(&node);
    std::thread::sleep(SAMPLE_TIME);
    let after = totals(&node);
    let [cpu, writes] = [2, 3].map(|at| (after[at] - before[at]) / SAMPLE_TIME.as_secs_f64());
    println!("{}", node.sh("ps -e -o rss,cputimes,comm --sort -rss | head -n 10"));
    if side.has_traefik {
        node.sh("kubectl -n kube-system wait --timeout 0 --for condition=Available deployment/traefik");
        return vec![start, after[0], after[1], cpu, writes];
    }

    let creates = seconds(|| side.create_config_maps(&node, 2000, 2048));
    let lists = seconds(|| side.list_config_maps(&node, API_PORT, 10));
    assert_eq!(Side::count_config_maps(&node), 2000);

    node.signal(Signal::TERM);
    let restart = seconds(|| side.start_api(&node));
    vec![start, after[0], after[1], cpu, writes, creates, lists / 10.0, restart]
}
