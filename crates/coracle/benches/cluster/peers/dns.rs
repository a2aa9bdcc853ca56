//! Cluster DNS beside CoreDNS, each on a node of its own, and beside a server that does no work.

use super::Target::AtLeast;
use super::side::Side;
use super::{figures, in_turns, print_row};
use crate::rig::{Machine, Site};

const NAME: &str = "web.default.svc.cluster.local";
const REFLECTOR_PORT: u16 = 5353;
/// Of one second each, in a round.
const TURNS: usize = 8;

pub fn run() {
    let site = Site::new();
    let [ours, stock] = [(Side::coracle(), 1), (Side::stock(), 2)].map(|(side, number)| {
        let node = side.machine(&site, number);
        side.start_with_web(&node);
        node.write("/root/queries", format!("{NAME} A\n"));
        node
    });
    // On the node itself, so that the packets pass the same rules.
    let _reflector = ours.background("reflector", &format!("coracle-load reflect 127.0.0.1:{REFLECTOR_PORT}"));
    ours.until("cat /proc/net/udp", &format!(":{REFLECTOR_PORT:04X} "));
    let servers = [
        (&ours, "10.42.0.1 -p 10053".to_owned()),
        (&stock, stock.host.ipv4().to_string()),
        (&ours, format!("127.0.0.1 -p {REFLECTOR_PORT}")),
    ];
    for (node, server) in &servers[..2] {
        node.until(&format!("dig +short @{server} {NAME}"), "10.43.");
    }

    let [rates] = in_turns(|_| {
        let mut means = vec![0.0; servers.len()];
        for _ in 0..TURNS {
            for ((node, server), mean) in servers.iter().zip(&mut means) {
                *mean += queries_a_second(node, server) / TURNS as f64;
            }
        }
        means
    });
    print_row("Cluster DNS, queries a second", &rates[0], &rates[1], AtLeast(2.0));
    println!("queries a second with a server that only reflects them: {}", rates[2]);
}

fn queries_a_second(node: &Machine, server: &str) -> f64 {
    let report = node.sh(&format!("dnsperf -s {server} -d /root/queries -l 1 -c 4"));
    assert!(report.contains("NOERROR") && report.contains("(100.00%)\n  Average packet"), "{report}");
    figures(report.split_once("Queries per second:").unwrap().1.lines().next().unwrap())[0]
}
