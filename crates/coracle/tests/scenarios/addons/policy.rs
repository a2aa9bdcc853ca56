//! NetworkPolicy on real pods.

use std::collections::BTreeSet;

use super::Cluster;
use crate::rig::workloads::{echo, on};
use crate::rig::{Machine, eventually};

const PORTS: [&str; 4] = ["TCP:8080", "TCP:8081", "TCP:9000", "UDP:5000"];
/// Namespace, name and node.
const PODS: [(&str, &str, &str); 4] =
    [("shop", "front", "server"), ("shop", "db", "agent"), ("lab", "guest", "agent"), ("lab", "idle", "server")];

const POLICIES: &str = "
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: db, namespace: shop}
spec:
  podSelector: {matchLabels: {app: db}}
  ingress:
  - from: [{podSelector: {matchLabels: {app: front}}}]
    ports: [{port: first}]
  - from: [{namespaceSelector: {matchLabels: {team: lab}}, podSelector: {matchLabels: {app: guest}}}]
    ports: [{port: 8081, endPort: 9000}, {port: 5000, protocol: UDP}]
  - from:
    - ipBlock: {cidr: 10.200.0.8/29, except: [10.200.0.9/32]}
    - ipBlock: {cidr: 'fd00:200::8/125', except: ['fd00:200::9/128']}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: guest, namespace: lab}
spec:
  podSelector: {matchLabels: {app: guest}}
  policyTypes: [Egress]
  egress:
  - to: [{namespaceSelector: {matchLabels: {team: shop}}}]
    ports: [{port: 8080, endPort: 8081}, {protocol: UDP}]
  - to: [{namespaceSelector: {}, podSelector: {matchLabels: {k8s-app: kube-dns}}}]
    ports: [{port: 53, protocol: UDP}]
  - to: [{ipBlock: {cidr: 10.200.0.8/29, except: [10.200.0.9/32]}}]
";

/// The pod's first act is to fetch from the third host.
const HASTY: &str = "
{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: hasty},
 spec: {podSelector: {matchLabels: {app: hasty}}, policyTypes: [Egress]}}
---
{apiVersion: v1, kind: Pod, metadata: {name: hasty, labels: {app: hasty}}, spec: {nodeName: agent, restartPolicy: Never,
 containers: [{name: once, image: 'example.test/busybox:1', command: [nc, -w, '1', 10.200.0.9, '80']}]}}
";

pub fn start_peers(server: &Machine) {
    let start = |(namespace, name, node)| {
        format!("{}\n", echo(name, &on(node)).replace("metadata: {", &format!("metadata: {{namespace: {namespace}, ")))
    };
    server
        .sh("for team in shop lab; do kubectl create namespace $team; kubectl label namespace $team team=$team; done");
    server.apply(&String::from_iter(PODS.map(start)));
}

pub fn a_pod_is_made_while_its_rules_cannot_be_loaded(Cluster { server, agent, .. }: &Cluster) {
    server.sh("kubectl wait --timeout 100s --for condition=Ready pods -A -l 'app in (front, db, guest, idle, busy)'");
    agent.refusal("nft list table inet coracle-policy");

    // While another process owns the table, no rule can be loaded.
    agent.sh("mkfifo /tmp/commands");
    agent.background("owner", "$NFT --interactive 0<> /tmp/commands");
    agent.sh("echo 'add table inet coracle-policy { flags owner; }' > /tmp/commands");
    agent.until("nft list table inet coracle-policy", "owner");
    server.apply(HASTY);
}

pub fn that_pod_waits_for_its_rules(Cluster { server, agent, .. }: &Cluster) {
    server.until_event("FailedCreatePodSandBox", "network policies are not in place yet");
    agent.sh("echo quit > /tmp/commands");
}

/// A probe's name, and its address for socat.
type Probe = (String, String);

/// Each port of a pod in both families, at its own addresses and at its Service's.
fn probes_of(server: &Machine, namespace: &str, name: &str) -> Vec<Probe> {
    let addresses = server.sh(&format!(
        "kubectl -n {namespace} get pod,service {name} -o jsonpath='{{..podIPs[*].ip}} {{..clusterIPs[*]}}'"
    ));
    assert_eq!(addresses.split(' ').count(), 4, "{addresses}");
    let probe = |address: &str, port: &str| {
        let host = if address.contains(':') { format!(":[{address}]:") } else { format!(":{address}:") };
        (format!("{name}/{port}"), port.replace(':', &host))
    };
    addresses.split(' ').flat_map(|address| PORTS.map(|port| probe(address, port))).collect()
}

/// Waits until exactly those probes are answered whose names begin with one of `open`. `place` runs a shell.
fn assert_reaches(machine: &Machine, place: &str, probes: &[Probe], open: &[&str]) {
    let is_open = |(name, _): &&Probe| open.iter().any(|start| name.starts_with(start));
    let expected: BTreeSet<_> =
        probes.iter().filter(is_open).map(|(name, target)| format!("{name}={target}")).collect();
    let probe = |(name, target): &Probe| {
        format!("echo \"{name}={target}\" | socat -t 1 - \"{target},connect-timeout=1\" 2> /dev/null &\n")
    };
    let script = format!("{place} -c '{} wait'", String::from_iter(probes.iter().map(probe)));
    eventually(place, || {
        let answered: BTreeSet<_> = machine.try_sh(&script)?.lines().map(str::to_owned).collect();
        let wrong = Vec::from_iter(answered.symmetric_difference(&expected));
        if wrong.is_empty() { Ok(()) } else { Err(format!("these are not as the policies say: {wrong:?}")) }
    });
}

pub fn policies_decide_who_reaches_whom(Cluster { server, agent, outside }: &Cluster) {
    server.until("kubectl logs hasty", "timed out");
    let probes = PODS.map(|(namespace, name, _)| probes_of(server, namespace, name)).concat();
    let from = |pod: &str, open: &[&str]| {
        let (namespace, ..) = PODS.into_iter().find(|(_, name, _)| *name == pod).unwrap();
        let others = Vec::from_iter(probes.iter().filter(|(name, _)| !name.starts_with(pod)).cloned());
        assert_reaches(server, &format!("kubectl -n {namespace} exec {pod} -- sh"), &others, open);
    };
    from("guest", &["front", "db", "idle"]);

    outside.sh("ip address add 10.200.0.10/24 dev eth0
        ip address add fd00:200::a/64 dev eth0 nodad preferred_lft 0
        ip route add 10.42.0.0/16 via 10.200.0.2; ip route add fd00:42::/56 via fd00:200::2");
    server.apply(POLICIES);
    from("guest", &["front/TCP:808", "front/UDP", "db/TCP:8081", "db/UDP"]);
    from("front", &["db/TCP:8080", "guest", "idle"]);
    from("idle", &["front", "guest"]);
    from("db", &["front", "guest", "idle"]);

    let db = Vec::from_iter(probes_of(server, "shop", "db").into_iter().take(2 * PORTS.len()));
    assert_reaches(agent, "sh", &db, &["db"]);
    let bound = |name: &str, v4: &str, v6: &str| {
        let bind = |target: &String| format!("{target},bind={}", if target.contains('[') { v6 } else { v4 });
        Vec::from_iter(db.iter().map(|(_, target)| (name.to_owned(), bind(target))))
    };
    let from_outside =
        [bound("excepted", "10.200.0.9", "[fd00:200::9]"), bound("listed", "10.200.0.10", "[fd00:200::a]")];
    assert_reaches(outside, "sh", &from_outside.concat(), &["listed"]);
    server.sh("kubectl -n lab exec guest -- sh -ec 'dig +time=1 +short db.shop.svc.cluster.local | grep 10.43.
        curl -sSf --max-time 3 http://10.200.0.10/index.yaml; ! curl -sS --max-time 1 http://10.200.0.9'");

    server.sh("kubectl label namespace lab team-");
    from("guest", &["front/TCP:808", "front/UDP"]);
    server.sh("kubectl delete pods -A -l 'app in (front, db, guest, idle, hasty)' --wait=false");
}
