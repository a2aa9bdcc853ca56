//! What holds with no flag given.

use coracle_lab::HostSpec;

use crate::rig::workloads::web;
use crate::rig::{Machine, Site, assert_holds, secrets};

#[test]
fn a_server_as_shipped_serves_an_ingress() {
    let site = Site::new();
    let server = site.node(HostSpec::new("edge", 1)).with_shipped_defaults();
    let outside = site.machine(HostSpec::new("outside", 9));
    server.start("coracle server");
    server.apply(&web("web", ""));
    server.sh("kubectl create ingress web --rule '/*=web:80'");
    for scheme in ["http", "https"] {
        outside.until(&format!("curl -ksSf --max-time 2 {scheme}://10.200.0.1"), "web");
    }
    server.until_status(0, "is healthy");
    assert_eq!(["kube-apiserver", "kubelet"].map(|child| server.heap_growth(child)), ["100", "50"]);
    let slacks =
        ["kube-scheduler", "containerd"].map(|name| format!("/proc/{}/timerslack_ns", server.child(name).unwrap()));
    assert_eq!(server.sh(&format!("cat {}", slacks.join(" "))), "20000000\n50000");
}

/// A snapshot has been taken since the Secret was stored.
pub fn secrets_are_plain_text_in_no_file(server: &Machine) {
    server.sh("grep -qaF /registry/secrets/default/precious /var/lib/coracle/server/db/snapshots/kept-*");
    assert_eq!(secrets::files_with_plain_text(server), Vec::<String>::new());
    let status = server.sh("coracle secrets-encrypt status");
    assert_holds(&status, &["Enabled", "finished"]);
    assert!(!status.contains("Plain Text"), "{status}");
}

pub fn no_other_user_can_hold_a_lock(server: &Machine) {
    let locks = server.sh("find /run/coracle /var/lib/coracle -maxdepth 2 -name '*.lock' -printf '%m %f\\n'");
    assert_holds(&locks, &["600 coracle.lock"]);
    assert!(locks.lines().all(|lock| lock.starts_with("600 ")), "{locks}");
}

pub fn containerd_has_no_restart_monitor(server: &Machine) {
    let plugins = server.sh("coracle ctr plugins list");
    assert!(plugins.contains(" cri ") && !plugins.contains("restart"), "{plugins}");
}

pub fn cadvisor_names_containers_and_counts_their_traffic(server: &Machine) {
    let series =
        |name| format!("kubectl get --raw /api/v1/nodes/edge/proxy/metrics/cadvisor | grep '^{name}.*pod=.web-'");
    let memory = server.until(&series("container_memory_working_set_bytes"), "container=\"web\"");
    assert_holds(&memory, &["image=\"example.test/busybox:1\""]);
    server.until(&format!("{} | awk '$2 > 0'", series("container_network_receive_bytes_total")), "interface=\"eth0\"");
}
