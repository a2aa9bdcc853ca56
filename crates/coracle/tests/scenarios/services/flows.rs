//! What the built-in proxy does beyond kube-proxy, and what must last over time.

use super::Cluster;
use super::places::{Place, Talk};
use super::samples::Sample;
use crate::rig::{assert_holds, eventually, join_command};

const TABLES: &str = "nft list tables | grep -E 'proxy|services' | sort | xargs";

fn node_port(host: &str, sample: &Sample) -> String {
    format!("{host}:{}", sample.node_port(0))
}

fn at(sample: &Sample, net: u8, side: usize) -> String {
    format!("{}:80", sample.ips(net, side)[0])
}

/// Waits until `from` is the place that answers.
#[track_caller]
fn reach(client: &Place, protocol: &str, address: &str, from: [usize; 2]) -> Talk {
    eventually(address, || {
        let (talk, answer) = client.talk(protocol, address)?;
        (answer.from == from).then_some(talk).ok_or(format!("{answer:?}"))
    })
}

pub fn node_ports_answer_on_loopback_and_floating_addresses(
    cluster @ Cluster { nodes: [ours, _], outside, places }: &Cluster,
) {
    let node = &places.of_nodes[0][2];
    ours.sh("ip address add 10.200.0.77/24 dev eth0");
    for (protocol, from) in
        [("TCP", [0, 0]), ("UDP", [1, 0]), ("UDP", [0, 2]), ("TCP", [1, 2]), ("TCP", [0, 2]), ("TCP", [1, 1])]
    {
        let sample = Sample { external_policy: "Local", ..Sample::load_balancer(30, protocol, &[from]) };
        cluster.put(std::slice::from_ref(&sample));
        let mut talk = reach(node, protocol, &node_port("127.0.0.1", &sample), from);
        (0..3).for_each(|_| assert_eq!(talk.ask().unwrap().from, from));
    }
    let [served, empty, spared] =
        [(31, &[[1, 0]][..]), (32, &[]), (33, &[[1, 0]])].map(|(number, at)| Sample::load_balancer(number, "TCP", at));
    ours.background("own", "socat TCP-LISTEN:30033,bind=127.0.0.1,fork 'SYSTEM:echo private'");
    ours.until("socat -u TCP:127.0.0.1:30033 -", "private");
    cluster.put(&[empty.clone(), spared.clone(), served.clone()]);
    reach(&places.outside, "TCP", &node_port("10.200.0.77", &served), [1, 0]);
    reach(&places.outside, "TCP", &node_port("10.200.0.1", &spared), [1, 0]);
    assert_eq!(ours.sh("socat -u TCP:127.0.0.1:30033 -"), "private");
    assert_eq!(node.talk("TCP", &node_port("127.0.0.1", &empty)).err().unwrap(), "connection refused");

    assert_eq!(ours.sh("cat /proc/sys/net/ipv4/conf/*/route_localnet | sort -u"), "0");
    outside.sh("sysctl -w net.ipv4.conf.eth0.route_localnet=1; ip address del 127.0.0.1/8 dev lo; ip route add 127.0.0.1 via 10.200.0.1");
    for sample in [&served, &spared] {
        assert_eq!(places.outside.talk("TCP", &node_port("127.0.0.1", sample)).err().unwrap(), "timed out");
    }
    ours.sh("ip address del 10.200.0.77/24 dev eth0");
}

pub fn source_ranges_hold_at_every_address(cluster @ Cluster { places, .. }: &Cluster) {
    let mut sample = Sample { source_ranges: &["10.200.0.9/32"], ..Sample::load_balancer(34, "TCP", &[[0, 1]]) };
    let addresses = [at(&sample, 43, 0), at(&sample, 201, 0), at(&sample, 202, 0), node_port("10.200.0.1", &sample)];
    cluster.put(std::slice::from_ref(&sample));
    addresses.iter().for_each(|address| drop(reach(&places.outside, "TCP", address, [0, 1])));
    assert_eq!(places.outside.talk("TCP", &node_port("[fd00:200::1]", &sample)).err().unwrap(), "timed out");

    sample.source_ranges = &["10.200.0.19/32"];
    cluster.put(std::slice::from_ref(&sample));
    for address in &addresses {
        eventually(address, || {
            places.outside.talk("TCP", address).err().filter(|it| it == "timed out").ok_or_else(String::new)
        });
    }
    let [pod, _, node] = &places.of_nodes[0];
    [pod, node].into_iter().for_each(|client| drop(reach(client, "TCP", &addresses[0], [0, 1])));
}

pub fn affinity_outlasts_a_restart_and_ends_with_its_endpoint(
    cluster @ Cluster { nodes: [ours, _], places, .. }: &Cluster,
) {
    let sticky = |places: &[[usize; 2]]| Sample { has_affinity: true, ..Sample::load_balancer(35, "TCP", places) };
    let all = [[0, 1], [0, 2], [1, 0], [1, 1], [1, 2]];
    let address = at(&sticky(&[]), 43, 0);
    let client = &places.of_nodes[0][0];
    let assert_stays_with = |from| (0..20).for_each(|_| drop(reach_at_once(client, &address, from)));
    for only in [all[0], all[4]] {
        cluster.put(&[sticky(&[only])]);
        reach(client, "TCP", &address, only);
        let marker = Sample::load_balancer(36, "TCP", &[only]);
        cluster.put(&[sticky(&all), marker.clone()]);
        reach(client, "TCP", &at(&marker, 43, 0), only);
        assert_stays_with(only);
    }
    ours.stop();
    assert_stays_with(all[4]);
    ours.start_again();
    assert_stays_with(all[4]);
}

/// Only silence is tried again.
fn reach_at_once(client: &Place, address: &str, from: [usize; 2]) -> Talk {
    let (talk, answer) = eventually(address, || client.talk("TCP", address));
    assert_eq!(answer.from, from);
    talk
}

pub fn udp_flows_follow_their_service(cluster @ Cluster { nodes: [ours, _], places, .. }: &Cluster) {
    let mut sample = Sample::load_balancer(37, "UDP", &[[0, 1]]);
    let addresses = [at(&sample, 43, 0), node_port("10.200.0.1", &sample), format!("[{}]:80", sample.ips(201, 0)[1])];
    // These begin before there are any rules for them.
    let mut flows = addresses
        .each_ref()
        .map(|address| places.outside.enter(|| Talk::open("UDP", address.parse().unwrap()).unwrap()));
    let mut await_all = |wanted: Option<([usize; 2], u16)>| {
        for flow in &mut flows {
            eventually("a flow to move", || {
                let answer = flow.ask().ok().map(|answer| (answer.from, answer.port));
                (answer == wanted).then_some(()).ok_or(format!("{answer:?}"))
            });
        }
    };
    await_all(None);
    for (at, port) in
        [(Some([0, 1]), 8080), (Some([1, 1]), 8080), (Some([1, 1]), 8081), (None, 8081), (Some([0, 0]), 8081)]
    {
        sample = Sample { target_port: port, ..Sample::load_balancer(37, "UDP", at.as_slice()) };
        cluster.put(std::slice::from_ref(&sample));
        await_all(at.map(|at| (at, port)));
    }
    ours.sh(&format!("kubectl delete service {}", sample.name(0)));
    await_all(None);
}

pub fn a_changed_rule_is_put_right(cluster @ Cluster { nodes: [ours, _], places, .. }: &Cluster) {
    let sample = Sample::load_balancer(38, "TCP", &[[1, 0]]);
    cluster.put(std::slice::from_ref(&sample));
    reach(&places.outside, "TCP", &at(&sample, 201, 0), [1, 0]);
    ours.sh("nft flush map inet coracle-services address-endpoints-tcp-ip; nft add chain inet coracle-services stray");
    reach(&places.outside, "TCP", &at(&sample, 201, 0), [1, 0]);
    ours.until("! nft list chain inet coracle-services stray", "");
    assert_eq!(ours.sh("cat /proc/sys/net/netfilter/nf_conntrack_tcp_timeout_close_wait"), "3600");
    assert_holds(&ours.sh("curl -sSf http://127.0.0.1:10256/healthz"), &["\"healthy\":true"]);
}

pub fn switching_keeps_connections_open(cluster @ Cluster { nodes: [server, agent], places, .. }: &Cluster) {
    let sample = Sample::load_balancer(39, "TCP", &[[1, 0]]);
    cluster.put(std::slice::from_ref(&sample));
    let clients = [(&places.outside, at(&sample, 201, 1)), (&places.of_nodes[1][0], at(&sample, 43, 1))];
    let mut open = Vec::new();
    let kube_proxys = "table ip kube-proxy table ip6 kube-proxy";
    for (flags, tables) in [("", "table inet coracle-services"), ("--kube-proxy-arg v=1", kube_proxys)] {
        open.extend(clients.iter().map(|(client, address)| reach(client, "TCP", address, [0, 0])));
        agent.stop();
        agent.start(&format!("{} {flags}", join_command(server, "10.200.0.1")));
        assert_eq!(agent.sh(TABLES), tables);
        assert_eq!(agent.child("kube-proxy").is_ok(), tables == kube_proxys);
        open.iter_mut().for_each(|talk| assert_eq!(talk.ask().unwrap().from, [0, 0]));
    }
    let by_service = format!("echo | socat -T 1 - TCP:{},connect-timeout=1", clients[1].1);
    agent.until("cat /run/coracle/rules/ip-kube-proxy", &sample.name(1));
    agent.sh("nft flush ruleset");
    agent.until(&by_service, "0 0 8080");
}
