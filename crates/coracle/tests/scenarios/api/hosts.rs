//! `coracle check-config`.

use coracle_lab::HostSpec;

use crate::rig::{Site, assert_holds};

#[test]
fn what_is_in_the_way_is_named_with_its_remedy() {
    let site = Site::new();
    let machine = site.machine(HostSpec::new("edge", 1));
    assert_holds(&machine.sh("coracle check-config"), &["the node is edge, at 10.200.0.1"]);

    // The range is let in, which does not let it through.
    let firewall =
        "flush ruleset\ntable inet site { chain pods {}; chain in { type filter hook input priority 0; policy drop;
        ip saddr 10.42.0.0/16 accept; tcp dport { 22, 2379 } accept; }
        chain on { type filter hook forward priority 0; jump pods; counter reject; }; }";
    machine.write("/etc/nftables.conf", firewall);
    let boot_and_check = "nft -f /etc/nftables.conf; CORACLE_CLUSTER_INIT=true coracle check-config";
    let findings = machine.refusal(boot_and_check);
    assert_holds(&findings, &["inet site drops the traffic of pods", "reach TCP 6443, TCP 2380, UDP 8472"]);
    findings.split('`').skip(1).step_by(2).filter(|it| it.starts_with("nft ")).for_each(|it| drop(machine.sh(it)));
    assert_holds(&machine.sh(boot_and_check), &["no firewall is in the way"]);
    machine.sh("nft flush chain inet site on");
    machine.sh("nft 'add rule inet site on jump pods; add rule inet site on drop; add rule inet site pods ip saddr 10.42.0.0/16 accept'");
    machine.sh("coracle check-config; nft flush ruleset");

    for (file, remedy) in [("/etc/hosts", "localhost > /etc/hosts"), ("/etc/protocols", "netbase")] {
        machine.sh(&format!("mv {file} /tmp/aside"));
        assert_holds(
            &machine.refusal("coracle server --service-proxy kube-proxy"),
            &[&format!("without {file}"), remedy],
        );
        machine.sh(&format!("mv /tmp/aside {file}"));
    }

    let _taken = machine.host.in_network(|| std::net::TcpListener::bind("0.0.0.0:6443").unwrap()).unwrap();
    for command in ["coracle check-config", "coracle server"] {
        assert_holds(&machine.refusal(command), &["6443", "Remedy:"]);
    }
    assert_holds(&machine.refusal("setpriv --reuid 1000 coracle server"), &["root", "sudo"]);
}
