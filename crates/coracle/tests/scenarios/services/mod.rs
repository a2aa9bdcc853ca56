//! The built-in service proxy on one node, and kube-proxy on another, on real packets.

mod flows;
mod oracle;
mod places;
mod samples;

use coracle_lab::HostSpec;

use self::flows::*;
use self::oracle::*;
use self::places::Places;
use crate::rig::workloads::{on, toolbox};
use crate::rig::{Machine, Site, join_command, steps};

/// The first has the built-in proxy.
const NODES: [&str; 2] = ["ours", "oracle"];

pub struct Cluster {
    nodes: [Machine; 2],
    outside: Machine,
    places: Places,
}

#[test]
fn the_service_proxy_does_what_kube_proxy_does() {
    let site = Site::new();
    let nodes = [1, 2].map(|number| site.node(HostSpec::new(NODES[number as usize - 1], number)));
    let outside = site.machine(HostSpec::new("outside", 9));
    start(&nodes, &outside);
    steps!(site, &Cluster { places: Places::open(&nodes, &outside), nodes, outside } =>
        random_services_behave_alike,
        node_ports_answer_on_loopback_and_floating_addresses,
        source_ranges_hold_at_every_address,
        affinity_outlasts_a_restart_and_ends_with_its_endpoint,
        udp_flows_follow_their_service,
        a_changed_rule_is_put_right,
        switching_keeps_connections_open,
    );
}

fn start([server, agent]: &[Machine; 2], outside: &Machine) {
    server.launch("coracle server --disable metrics-server --cluster-cidr 10.42.0.0/16,fd00:42::/56");
    agent.start(&format!("{} --service-proxy kube-proxy", join_command(server, "10.200.0.1")));
    server.apply(&String::from_iter(
        NODES.iter().flat_map(|node| [0, 1].map(|it| toolbox(&format!("{node}-{it}"), &on(node)))),
    ));
    for (side, node) in [server, agent].into_iter().enumerate() {
        // A refusal that is held back would look like a drop.
        node.sh("sysctl -w net.ipv4.icmp_ratemask=0 net.ipv6.icmp.ratemask=255");
        server.sh(&format!("kubectl label node {} topology.kubernetes.io/zone={0}", NODES[side]));
        let number = side + 1;
        outside.sh(&format!(
            "for net in 43 201 202; do
                 ip route add 10.$net.{number}.0/24 via 10.200.0.{number}
                 ip route add fd00:$net::{number}00/120 via fd00:200::{number}
             done"
        ));
    }
    server.sh("kubectl wait --timeout 120s --for condition=Ready pods --all");
}
