//! What a firewall's reload, a network manager or Docker does to a running node.

use std::time::Instant;

use super::{Cluster, assert_pods_talk};
use crate::rig::workloads::{fetch, field_of, on, web};
use crate::rig::{Machine, assert_holds};

const CLOSED: &str = "{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: closed},
    spec: {podSelector: {matchLabels: {app: closed}}}}";
const TABLES: &str = "nft list tables | sort | xargs";

/// Runs a script on a machine, and then waits until another passes there.
fn mended(machine: &Machine, mishap: &str, proof: &str, wanted: &str) {
    machine.sh(mishap);
    let began = Instant::now();
    machine.until(proof, wanted);
    println!("{:.1} s after `{mishap}`, `{proof:.40}` passes", began.elapsed().as_secs_f64());
}

pub fn wiped_rules_return_even_without_the_api(Cluster { server, agent, outside }: &Cluster) {
    let with_port = web("mapped", &on("agent")).replace("containerPort: 8080", "containerPort: 8080, hostPort: 8001");
    server.apply(&[&with_port, &web("closed", &on("agent")), CLOSED].concat());
    let host_port = "curl -sS --max-time 1 http://10.200.0.2:8001";
    outside.until(host_port, "mapped");
    let service = server.sh("kubectl get service closed -o jsonpath='{.spec.clusterIP}'");
    let by_service = format!("curl -sS --max-time 0.3 http://{service}");
    agent.until(&by_service, "closed");
    agent.until("grep default/closed /run/coracle/rules/inet-coracle-services", "goto way-");
    let tables = agent.sh(TABLES);
    assert_holds(&tables, &["inet coracle ", "coracle-host-ports", "coracle-policy", "coracle-services"]);

    let apiserver = server.child("kube-apiserver").unwrap();
    server.sh(&format!("kill -s STOP {apiserver}"));
    mended(agent, "nft flush ruleset", TABLES, &tables);
    let answer = agent.try_sh(&by_service);
    server.sh(&format!("kill -s CONT {apiserver}"));
    assert_eq!(answer.as_deref(), Ok("closed"));
    assert_holds(&agent.log(), &["has wiped the nftables table inet coracle-policy"]);
    outside.until(host_port, "mapped");
    assert_pods_talk(server);
    assert_holds(&server.refusal(&fetch("client-agent", "http://closed")), &["timed out"]);

    mended(agent, "nft flush table inet coracle-services", &by_service, "closed");
    server.sh("kubectl delete networkpolicy closed; kubectl delete service,deployment mapped");
    server.sh("kubectl expose deployment closed --name newer --port 80 --target-port 8080");
    server.until(&fetch("client-agent", "http://newer"), "closed");
    agent.until(&format!("{TABLES} | grep -Ev 'policy|host-ports'"), "coracle-services");
    server.sh("kubectl delete service closed newer; kubectl delete deployment closed");
}

pub fn deleted_routes_and_interfaces_return(Cluster { server, agent, .. }: &Cluster) {
    let [near, far] = ["web-agent", "web-server"].map(|app| server.sh(&field_of(app, ".status.podIP")));
    let both = format!("curl -sS --max-time 0.3 http://{near}:8080 http://{far}:8080");
    let pods_link = format!("$(ip -o route get {near} | cut -d' ' -f3)");
    for mishap in [
        "ip route flush root 10.42.0.0/15".to_owned(),
        "ip link del coracle-vxlan; ip link del coracle0".to_owned(),
        "ip link set coracle-vxlan down; ip address flush dev coracle0".to_owned(),
        format!("ip link set {pods_link} down"),
    ] {
        mended(agent, &mishap, &both, "web-agent\nweb-server");
    }
    assert_pods_talk(server);
    agent.sh(&format!("ip link del {pods_link}"));
    agent.wait_for_log("has deleted the interface of the pod default/web-agent-");
    assert_pods_talk(server);
}

pub fn a_blocked_or_narrow_way_between_nodes_is_named(Cluster { server, agent, .. }: &Cluster) {
    let dropping = |packets: &str| {
        agent.sh(&format!(
            "nft 'table ip wall; delete table ip wall
                table ip wall {{ chain in {{ type filter hook input priority -1; udp dport 8472 {packets} drop; }}; }}'"
        ))
    };
    let rows = server.until("coracle status --cluster", "healthy");
    assert_eq!(rows.lines().filter(|row| row.contains(" healthy ")).count(), 2, "{rows}");
    dropping("");
    let cut =
        server.until_status(3, "the pods of server cannot reach those of agent, over UDP port 8472 of 10.200.0.2");
    assert_holds(&cut, &["Remedy: open UDP port 8472"]);
    dropping("meta length gt 1400");
    let narrow = "agent: Degraded: packets of 1450 bytes get lost between the pods of agent and server";
    server.until("code=0; coracle status --cluster || code=$?; test $code = 3", narrow);
    agent.sh("nft delete table ip wall");
    server.until_status(0, "is healthy");
}

pub fn dockers_policy_is_passed_and_a_firewall_is_named(Cluster { server, agent, .. }: &Cluster) {
    agent.install_iptables(&["iptables-nft"]);
    let as_docker = "iptables-nft -N DOCKER-USER; iptables-nft -I FORWARD -j DOCKER-USER; iptables-nft -P FORWARD DROP";
    mended(agent, as_docker, "iptables-nft -S FORWARD", "-A FORWARD -d 10.42.0.0/16 -j ACCEPT");
    assert_pods_talk(server);
    agent.until_status(0, "is healthy");

    agent.sh("iptables-nft -F; iptables-nft -X");
    let status = agent.until_status(3, "iptables-nft drops the traffic of pods in 10.42.0.0/16");
    agent.sh(status.split('`').nth(1).unwrap());
    assert_pods_talk(server);
    agent.until_status(0, "is healthy");
}
