//! Crashes, restarts and power cuts.

use std::net::UdpSocket;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use coracle_lab::Signal;

use crate::rig::workloads::{fetch, field_of};
use crate::rig::{Machine, assert_holds, eventually};

const CHILDREN: [&str; 5] = ["containerd", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubelet"];
/// For the address of `kubernetes.default.svc.cluster.local`.
const QUERY: &[u8] = b"id\x01\0\0\x01\0\0\0\0\0\0\x0akubernetes\x07default\x03svc\x07cluster\x05local\0\0\x01\0\x01";

/// The process of the web pod, which changes if the pod is restarted.
pub fn web_process(server: &Machine) -> String {
    server.sh("pgrep --oldest --full '^httpd -f'")
}

pub fn a_second_server_is_refused(server: &Machine) {
    let pid = server.pid().to_string();
    assert_holds(&server.refusal("coracle server"), &["/var/lib/coracle", &pid]);
    assert_holds(&server.refusal("coracle server --data-dir /var/lib/other"), &["/run/coracle", &pid]);
    server.sh("test ! -e /var/lib/other; kubectl get nodes");
}

pub fn a_dead_child_is_restarted(server: &Machine) {
    let web = web_process(server);
    for name in ["containerd", "kube-apiserver"] {
        let dead = server.child(name).unwrap();
        server.sh(&format!("kill -9 {dead}"));
        server.wait_for_log(&format!("{name} was killed by signal 9; restarting it"));
        assert_ne!(eventually(name, || server.child(name)), dead);
    }
    server.until(&fetch("client", "http://web"), "web");
    assert_eq!(web_process(server), web);
    assert_holds(&server.sh("coracle status || true"), &["containerd (restarts: 1)", "kube-apiserver (restarts: 1)"]);
}

pub fn pods_outlive_a_restart(server: &Machine) {
    let address = server.sh("kubectl get service web -o jsonpath='{.spec.clusterIP}'");
    let web = web_process(server);
    let children = CHILDREN.map(|name| server.child(name).unwrap());
    server.stop();

    for pid in children {
        server.sh(&format!("test ! -e /proc/{pid}"));
    }
    assert_eq!(server.sh(&format!("curl -sS --max-time 5 http://{address}")), "web");

    server.start_again();
    server.until(&fetch("client", "http://web"), "web");
    assert_eq!(web_process(server), web);
    assert_eq!(server.sh(&field_of("web", ".status.containerStatuses[0].restartCount")), "0");
}

/// Each start runs the resolver anew from the program as it then is, so an upgrade is no other case.
pub fn no_dns_query_is_lost_in_a_stop_or_a_crash(server: &Machine) {
    let resolvers = "echo \"<$(pgrep --exact coracle-dns | xargs)>\"";
    let is_over = AtomicBool::new(false);
    let ask_once_each = || {
        let mut answered = 0;
        while !is_over.load(Ordering::Relaxed) {
            let socket = UdpSocket::bind("0.0.0.0:0").unwrap();
            socket.set_read_timeout(Some(Duration::from_secs(20))).unwrap();
            let mut reply = [0; 512];
            let length =
                socket.send_to(QUERY, "10.43.0.10:53").and_then(|_| socket.recv(&mut reply)).expect("a query is lost");
            assert!(reply[..length].ends_with(&[10, 43, 0, 1]), "{:?}", &reply[..length]);
            answered += 1;
            std::thread::sleep(Duration::from_millis(2));
        }
        answered
    };
    let outages = || {
        for signal in [Signal::TERM, Signal::KILL] {
            server.signal(signal);
            assert_eq!(
                server.sh("dig +tcp +short +tries=1 @10.43.0.10 kubernetes.default.svc.cluster.local"),
                "10.43.0.1"
            );
            server.start_again();
            server.until(
                resolvers,
                &format!("<{}>", server.sh(&format!("pgrep --parent {} --exact coracle-dns", server.pid()))),
            );
        }
    };
    std::thread::scope(|scope| {
        let host = &server.host;
        let asking = scope.spawn(|| host.in_network(ask_once_each).unwrap());
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(outages));
        is_over.store(true, Ordering::Relaxed);
        assert!(asking.join().unwrap() > 100 && outcome.is_ok());
    });
    server.sh(&format!("kill -s KILL $(pgrep --parent {} --exact coracle-dns)", server.pid()));
    server.wait_for_log("coracle-dns has ended");
    server.until(&fetch("client", "http://web"), "web");
}

pub fn the_children_of_a_killed_server_are_replaced(server: &Machine) {
    let web = web_process(server);
    let orphans = CHILDREN.map(|name| server.child(name).unwrap());
    server.signal(Signal::KILL);
    server.start_again();
    for (name, orphan) in CHILDREN.into_iter().zip(orphans) {
        assert_ne!(server.child(name).unwrap(), orphan);
        server.sh(&format!("test ! -e /proc/{orphan}"));
    }
    server.until(&fetch("client", "http://web"), "web");
    assert_eq!(web_process(server), web);
}

pub fn a_power_cut_loses_nothing_and_damaged_files_are_rebuilt(server: &Machine) {
    let identity = "cd /var/lib/coracle/server; cat token tls/server-ca.crt tls/client-ca.key";
    let before = server.sh(identity);
    server.write("/tmp/writer", "for n in $(seq 1000); do kubectl create configmap \"written-$n\" -o name; done");
    server.background("acknowledged", "sh -e /tmp/writer");
    server.until("cat /var/log/acknowledged.log", "written-10");
    server.power_cycle();

    // As if no write had reached the disk whole, but for the datastore's and that of the token's copy.
    server.sh("cd /var/lib/coracle
        truncate -s 0 server/token server/tls/serving-*.crt server/tls/client-ca.key server/cred/* server/cluster.json agent/*.kubeconfig \
            agent/etc/*.json agent/etc/containerd/config.toml agent/etc/cni/net.d/* /etc/coracle/kubeconfig.yaml /var/lib/cni/results/*
        truncate -s 100 server/tls/server-ca.crt server/tls/client-admin.key agent/client-kubelet.crt");
    server.start_again();
    assert_eq!(server.sh(identity), before);
    let stored = server.sh("kubectl get configmaps -o name");
    for name in server.sh("cat /var/log/acknowledged.log").lines() {
        assert!(stored.lines().any(|line| line == name), "{name} was acknowledged and is lost");
    }
    server.until(&fetch("client", "http://web"), "web");
}

pub fn a_pod_with_an_empty_network_cache_can_be_deleted(server: &Machine) {
    // After a power cut the status is without an address for a moment.
    let address = server.until(&field_of("web", ".status.podIP"), "10.42.");
    server.sh("truncate -s 0 /var/lib/cni/results/*; kubectl delete pods -l app=web --timeout 120s");
    server.until(&format!("test ! -e /run/coracle/addresses/coracle/{address}"), "");
    server.until(&fetch("client", "http://web"), "web");
}
