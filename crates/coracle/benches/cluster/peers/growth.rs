//! How the time for creating and listing objects grows with their number, and in which process it is spent.

use super::node::seconds;
use super::side::{API_PORT, Side};
use super::{Samples, figures, in_turns};
use crate::rig::{Machine, Site};
use crate::scale::{GROWTH, OBJECT_BYTES, OBJECTS};

const LIST_SAMPLES: usize = 5;
const MEASURES: [&str; 5] = [
    "Creating them, s",
    "kube-apiserver's CPU for that, s",
    "Coracle's own or etcd's CPU for that, s",
    "Listing them, s",
    "Listing them straight from kube-apiserver, s",
];
/// Seconds of CPU so far: of the apiserver, and of the process that has the datastore.
const CPU_TIMES: &str = r"
    for name in kube-apiserver 'coracle|etcd'; do
        awk '{ print ($14 + $15) / 100 }' /proc/$(pgrep --oldest --exact $name)/stat
    done";

pub fn run() {
    let sides = in_turns::<2>(|side| measure(&[Side::coracle, Side::stock][side]()));
    for (name, samples) in ["Coracle", "Stock"].into_iter().zip(sides) {
        let (usual, large) = samples.split_at(MEASURES.len());
        for ((measure, usual), large) in MEASURES.into_iter().zip(usual).zip(large) {
            println!("| {name} | {measure} | {usual} | {large} | {:.1} |", large.median() / usual.median());
        }
    }
}

/// The measures at the usual size, and then at the large one.
fn measure(side: &Side) -> Vec<f64> {
    let site = Site::new();
    let node = side.machine(&site);
    side.start_api(&node);
    node.until("kubectl wait --for condition=Ready node/node && kubectl get serviceaccount default", "");

    let (mut totals, mut measures) = ([0.0; 3], Vec::new());
    for batch in 1..=GROWTH {
        totals.iter_mut().zip(create_batch(side, &node)).for_each(|(total, cost)| *total += cost);
        if batch == 1 || batch == GROWTH {
            measures.extend(totals.into_iter().chain(list_times(side, &node, GROWTH / batch)));
        }
    }
    assert_eq!(node.sh("kubectl get configmaps --no-headers | grep -c load-"), (OBJECTS * GROWTH).to_string());
    measures
}

fn create_batch(side: &Side, node: &Machine) -> [f64; 3] {
    let before = figures(&node.sh(CPU_TIMES));
    let time = seconds(|| side.create_config_maps(node, OBJECTS, OBJECT_BYTES));
    let after = figures(&node.sh(CPU_TIMES));
    let costs = [time, after[0] - before[0], after[1] - before[1]];
    println!("{OBJECTS} more: {costs:.2?}");
    costs
}

/// The median seconds for a list, through the API's port and straight from the apiserver.
///
/// The two take turns, or the first would also pay for the work that the creates have left.
fn list_times(side: &Side, node: &Machine, lists_a_sample: usize) -> [f64; 2] {
    let mut ways = [API_PORT, side.apiserver_port].map(|port| (port, Samples::default()));
    for _ in 0..LIST_SAMPLES {
        for (port, samples) in &mut ways {
            samples.0.push(seconds(|| side.list_config_maps(node, *port, lists_a_sample)) / lists_a_sample as f64);
        }
    }
    ways.map(|(_, samples)| samples.median())
}
