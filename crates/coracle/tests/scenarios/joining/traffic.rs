//! Packets between nodes.

use super::Cluster;
use crate::rig::workloads::{fetch, field_of, on};
use crate::rig::{Machine, assert_holds};

pub fn pods_reach_pods_and_services_on_other_nodes(Cluster { server, agent, .. }: &Cluster) {
    let client = server.until("kubectl get pod client-agent -o jsonpath='{.status.podIP}'", "10.42.");
    server.until(&fetch("client-agent", "http://web-server/cgi-bin/peer"), &client);
    let remote = server.sh(&field_of("web-server", ".status.podIP"));
    let service = server.sh("kubectl get service web-server -o jsonpath='{.spec.clusterIP}'");
    assert_eq!(
        agent.sh(&format!("curl -sS --max-time 5 http://{remote}:8080 http://{service}")),
        "web-server\nweb-server"
    );
    assert_eq!(server.sh("kubectl exec client-agent -- cat /sys/class/net/eth0/mtu"), "1450");
    server.sh(&format!("kubectl exec client-agent -- /bin/ping -c 1 -W 5 -s 1422 {remote}"));
    assert_eq!(
        server.sh("kubectl -n kube-system get endpointslice kube-dns-ipv4 -o jsonpath='{..nodeName}'"),
        "agent server"
    );
}

pub fn only_nodes_can_send_into_the_overlay(Cluster { server, agent, spare, .. }: &Cluster) {
    agent.sh("nft 'table ip spy { counter passed {}; chain c { type filter hook input priority 10;
        udp dport 8472 udp length 15 counter name passed; }; }'");
    let send = "bash -c 'echo marker > /dev/udp/10.200.0.2/8472'";
    spare.sh(send);
    server.sh(&format!("kubectl exec client-server -- {send}"));
    server.sh(send);
    agent.until("nft list counter ip spy passed", "packets 1 ");
    agent.sh("nft delete table ip spy");
}

/// The rule stays for the rest of the story, in which every exec on the agent takes the tunnel.
pub fn the_api_reaches_a_kubelet_that_takes_no_connections(Cluster { server, agent, .. }: &Cluster) {
    agent.sh(
        "nft 'table inet wall { chain c { type filter hook input priority 0; iifname != lo tcp dport 10250 drop; }; }'",
    );
    server.refusal("curl -ksS --max-time 1 https://10.200.0.2:10250");
    assert_holds(&server.sh("kubectl logs deployment/web-agent"), &["serving"]);

    // Nothing reads this stream.
    let stalled = server.background("stalled", "sh -c 'kubectl exec client-agent -- cat /dev/zero | sleep 600'");
    agent.until("pgrep --full '^cat /dev/zero'", "");
    assert_eq!(server.sh("kubectl exec client-agent -- head -c 5000000 /dev/zero | wc -c"), "5000000");
    let forward = server.background("forward", "kubectl port-forward deployment/web-agent 8001:8080");
    server.until("curl -sS --max-time 5 http://127.0.0.1:8001", "web-agent");
    server.sh(&format!("kill -s TERM -- -{} {}", stalled.pid(), forward.pid()));
}

pub fn the_api_proxies_to_nodes_whose_names_do_not_resolve(Cluster { server, .. }: &Cluster) {
    let ask = |node: &str| format!("kubectl get --request-timeout 2s --raw /api/v1/nodes/{node}/proxy/healthz");
    server.until(&ask("agent"), "ok");
    server.until("kubectl get --request-timeout 2s --raw /api/v1/nodes/https:server:6443/proxy/cacerts", "CERTIFICATE");
    // An editor replaces the file, which ends a mount on it.
    let hosts = server.sh("sed -i '$a 127.0.1.1 server' /etc/hosts; cat /etc/hosts");
    server.until(
        &format!("grep -x '10.200.0.1 server' /proc/{}/root/etc/hosts", server.child("kube-apiserver").unwrap()),
        "",
    );
    server.until(&ask("server"), "ok");
    assert_eq!(server.sh("cat /etc/hosts"), hosts);
    server.sh("sed -i '$d' /etc/hosts");
}

pub fn host_ports_come_and_go_with_their_pods(Cluster { server, agent, spare, .. }: &Cluster) {
    // It sends from one port throughout, so its flow is tracked before any pod is there.
    let socket = spare.host.in_network(|| std::net::UdpSocket::bind("10.200.0.3:0").unwrap()).unwrap();
    let send = || socket.send_to(b"datagram\n", "10.200.0.2:5300").unwrap();
    send();
    for generation in ["first", "second"] {
        start_listener(server, generation);
        for (caller, address) in [(spare, "10.200.0.2"), (agent, "10.200.0.2"), (agent, "127.0.0.1")] {
            caller.until(&format!("curl -sS --max-time 2 http://{address}:8000"), generation);
        }
        assert_eq!(
            server.sh(&format!("kubectl exec {generation} -- timeout 5 wget -qO- http://10.200.0.2:8000")),
            generation
        );
        crate::rig::eventually("a datagram", || {
            send();
            crate::rig::holding(
                server.try_sh(&format!(
                    "kubectl exec {generation} -- cat /proc/net/snmp | awk '/^Udp: [0-9]/ {{ print ($3 > 0) }}'"
                ))?,
                "1",
            )
        });
        server.sh(&format!("kubectl delete pod {generation}"));
        agent.until("! nft list table inet coracle-host-ports", "");
        assert_eq!(agent.sh("grep 'src=10.42.*sport=53 ' /proc/net/nf_conntrack | grep dport=5300 || true"), "");
    }
}

/// Nothing listens on its UDP port, so each datagram is counted as one for no port.
fn start_listener(server: &Machine, name: &str) {
    server.apply(&format!(
        "
apiVersion: v1
kind: Pod
metadata: {{name: {name}}}
spec:
  {}
  terminationGracePeriodSeconds: 1
  containers:
  - name: web
    image: example.test/busybox:1
    command: [sh, -c, 'echo {name} > /tmp/index.html; exec httpd -f -p 80 -h /tmp']
    ports: [{{containerPort: 80, hostPort: 8000}}, {{containerPort: 53, hostPort: 5300, protocol: UDP}}]",
        on("agent")
    ));
}
