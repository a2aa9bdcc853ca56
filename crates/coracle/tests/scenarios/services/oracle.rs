//! Seeded random Services, asked by each kind of client at each of their addresses, through both proxies.

use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::net::SocketAddr;

use fastrand::Rng;

use super::Cluster;
use super::places::{Answer, Places, Talk};
use super::samples::Sample;
use crate::rig::eventually;

const SAMPLES: usize = 16;
const ROUNDS: usize = 4;
/// Among five endpoints, they miss one in about one of a thousand cases. Those that differ are tried again.
const CONNECTIONS: usize = 40;
const AT_ONCE: usize = 48;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Client {
    /// It may be an endpoint too.
    Pod,
    Node,
    Outside,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Target {
    ClusterIp,
    UnusedPort,
    NodePort,
    Balancer,
    ExternalIp,
}

#[derive(Clone, Copy, Debug)]
struct Case<'a> {
    sample: &'a Sample,
    family: usize,
    client: Client,
    target: Target,
}

type Outcome = BTreeSet<String>;

/// `CORACLE_TEST_SEED` gives other Services.
pub fn random_services_behave_alike(cluster: &Cluster) {
    let mut rng = Rng::with_seed(std::env::var("CORACLE_TEST_SEED").map_or(1, |seed| seed.parse().unwrap()));
    let mut samples = Vec::from_iter((0..SAMPLES).map(|number| Sample::random(number, &mut rng)));
    let mut seen = Outcome::new();
    let places = &cluster.places;
    for round in 0..ROUNDS {
        cluster.put(&samples);
        wait_for_both(cluster, round);
        let mut open = Vec::from_iter(samples.iter().flat_map(cases));
        eventually("both proxies to agree", || {
            let outcomes = in_parallel(&open, |case| [0, 1].map(|side| case.probe(places, side)));
            let (same, different): (Vec<_>, Vec<_>) =
                open.drain(..).zip(outcomes).partition(|(_, [ours, theirs])| ours == theirs);
            seen.extend(same.into_iter().flat_map(|(_, [outcome, _])| outcome));
            open.extend(different.iter().map(|(case, _)| *case));
            let report = different
                .iter()
                .take(6)
                .map(|(case, [ours, theirs])| format!("\n{case:?}\n  ours {ours:?}\n  theirs {theirs:?}"));
            different
                .is_empty()
                .then_some(())
                .ok_or_else(|| format!("{} cases differ:{}", different.len(), String::from_iter(report)))
        });
        compare_health(cluster, &samples);
        for sample in &mut samples {
            match rng.u8(..3) {
                0 => *sample = Sample::random(sample.number, &mut rng),
                _ => sample.draw_endpoints(&mut rng),
            }
        }
    }
    for kind in ["refused", "silence", "one endpoint", "near 0", "near 2", "far 1", "masqueraded", "own address"] {
        assert!(seen.iter().any(|outcome| outcome.contains(kind)), "no case has shown {kind:?}: {seen:?}");
    }
    let log = cluster.nodes[0].log();
    assert!(!log.contains("coracle-services anew") && !log.contains("in place of the built-in"), "{log}");
}

/// Both take changes in order, so the last one shows that they have all.
fn wait_for_both(cluster: &Cluster, round: usize) {
    let marker = Sample::load_balancer(SAMPLES + round, "TCP", &[[0, 0]]);
    cluster.put(std::slice::from_ref(&marker));
    for side in 0..2 {
        for address in marker.ips(201, side) {
            let address = SocketAddr::new(address.parse().unwrap(), 80).to_string();
            eventually("the marker", || cluster.places.outside.talk("TCP", &address));
        }
    }
}

fn cases(sample: &Sample) -> Vec<Case<'_>> {
    let mut targets = vec![Target::ClusterIp];
    targets.extend((sample.number < 2).then_some(Target::UnusedPort));
    targets.extend((sample.kind != "ClusterIP").then_some(Target::NodePort));
    targets.extend((sample.kind == "LoadBalancer").then_some(Target::Balancer));
    targets.extend(sample.has_external_ips.then_some(Target::ExternalIp));
    let each = |target| {
        [Client::Pod, Client::Node, Client::Outside]
            .map(|client| [0, 1].map(|family| Case { sample, family, client, target }))
    };
    let mut cases = Vec::from_iter(targets.into_iter().flat_map(each).flatten());
    // An intended difference: kube-proxy applies source ranges to the load balancer's addresses alone.
    cases.retain(|case| {
        sample.source_ranges.is_empty()
            || case.target == Target::Balancer
            || (case.target == Target::ClusterIp && case.client != Client::Outside)
    });
    cases
}

impl Case<'_> {
    fn probe(self, places: &Places, side: usize) -> Outcome {
        let Self { sample, family, client, target } = self;
        let [pod, _, node] = &places.of_nodes[side];
        let at = |net, port| SocketAddr::new(sample.ips(net, side)[family].parse().unwrap(), port);
        let address = match target {
            Target::ClusterIp => at(43, 80),
            Target::UnusedPort => at(43, 81),
            Target::NodePort => SocketAddr::new(node.ips[family], sample.node_port(side) as u16),
            Target::Balancer => at(201, 80),
            Target::ExternalIp => at(202, 80),
        };
        let mut outcome = Outcome::new();
        [pod, node, &places.outside][client as usize].enter(|| {
            for _ in 0..CONNECTIONS {
                match Talk::open(sample.protocol, address).and_then(|mut talk| talk.ask()) {
                    Ok(answer) => outcome.insert(describe(&answer, side)),
                    Err(error) => {
                        let is_refused = error.kind() == ErrorKind::ConnectionRefused;
                        outcome.insert(if is_refused { "refused" } else { "silence" }.to_owned());
                        return;
                    }
                };
            }
            if sample.has_affinity && outcome.len() == 1 {
                outcome = ["one endpoint".to_owned()].into();
            }
        });
        outcome
    }
}

fn describe(Answer { from: [node, place], port, saw_own_address }: &Answer, side: usize) -> String {
    let source = if *saw_own_address { "own address" } else { "masqueraded" };
    format!("{} {place} on {port}, {source}", if *node == side { "near" } else { "far" })
}

fn in_parallel<T: Sync, R: Send>(items: &[T], work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    std::thread::scope(|scope| {
        let share = items.len().div_ceil(AT_ONCE).max(1);
        let threads =
            Vec::from_iter(items.chunks(share).map(|chunk| scope.spawn(|| Vec::from_iter(chunk.iter().map(&work)))));
        threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
    })
}

fn compare_health(Cluster { outside, .. }: &Cluster, samples: &[Sample]) {
    let ask = |side: usize| {
        let ports = samples.iter().filter_map(|sample| sample.health_port(side));
        let urls = String::from_iter(
            ports.map(|port| format!(" http://10.200.0.{0}:{port} http://[fd00:200::{0}]:{port}", side + 1)),
        );
        let format = " %{http_code} %header{x-load-balancing-endpoint-weight};";
        let answers = outside.try_sh(&format!("set -f; for url in {urls}; do curl -gsS -w '{format}' $url; done"))?;
        let fields = |answer: &str| {
            let (body, rest) = answer.rsplit_once("} ").or_else(|| answer.rsplit_once("}\n "))?;
            let body: serde_json::Value = serde_json::from_str(&format!("{body}}}")).ok()?;
            Some(format!("{} {rest}", body.to_string().replace(super::NODES[side], "")))
        };
        Ok::<_, String>(Vec::from_iter(answers.split_terminator(';').map(|answer| fields(answer).expect(answer))))
    };
    eventually("the health checks to agree", || {
        let [ours, theirs] = [ask(0)?, ask(1)?];
        (ours == theirs).then_some(()).ok_or_else(|| format!("{ours:#?}\n{theirs:#?}"))
    });
}
