//! The container image, run by the commands of `docs/install.md` under a containerd of the host's own.

use coracle_components::Program;
use coracle_lab::HostSpec;

use super::{CURRENT, with_current};
use crate::rig::workloads::{place_image, web};
use crate::rig::{Site, assert_holds, shared_program};

const MANUAL: &str = include_str!("../../../../../docs/install.md");
/// A container's `/proc` is new, so the sysctls that the lab keeps from the machine are covered again.
const IN_THE_LAB: &str = r#"box sh -ec 'for name in $(cd /lab; ls -d vm.* kernel.panic* kernel.keys.*); do
    mount --bind /lab/$name /proc/sys/$(echo $name | tr . /); done; exec "$0" "$@"' coracle"#;

fn run(network: &str) -> String {
    let commands = MANUAL.split("```sh").find(|block| block.contains("ctr run")).unwrap().split("```").next().unwrap();
    assert_holds(commands, &["--net-host", "box coracle"]);
    let flags = format!("{network} --mount type=bind,src=/run/lab,dst=/lab,options=bind");
    format!("cd {CURRENT}{}", commands.replace("--net-host", &flags).replace("box coracle", IN_THE_LAB))
}

#[test]
#[ignore = "needs the releases that `make test-dist` builds"]
fn the_image_runs_as_root_by_name_and_runs_a_pod() {
    let site = Site::new();
    let host = site.machine(with_current(HostSpec::new("host", 1)));
    let folders = [Program::Containerd, Program::Runc].map(|program| format!("$(dirname {})", shared_program(program)));
    let path = format!("PATH={}:$PATH", folders.join(":"));
    let with_ctr = |script: &str| format!("{path}; {script}");
    let inside = |script: &str| with_ctr(&format!("ctr tasks exec --user root --exec-id $$ box {script}"));
    host.background("containerd", &format!("env {path} containerd --config /dev/null"));
    host.until(&with_ctr("ctr version"), "");
    place_image(&host);
    host.write("/var/lib/box/etc/coracle/web.yaml", web("web", ""));
    host.sh("mkdir -p /var/lib/box/var/lib; mv /var/lib/coracle /var/lib/box/var/lib");
    // As Docker would give it.
    host.sh("ip netns add box; ip link add box type veth peer name eth0 netns box; ip link set box up
        ip address add 10.201.0.1/24 dev box; ip -n box address add 10.201.0.2/24 dev eth0
        ip -n box link set lo up; ip -n box link set eth0 up; ip -n box route add default via 10.201.0.1");

    for network in ["--with-ns network:/run/netns/box", "--net-host"] {
        host.sh(&with_ctr(&run(network)));
        host.until(&inside("coracle status"), "box (server) is healthy");
        assert_holds(&host.sh(&inside("id root")), &["uid=0(root) gid=0(root)"]);
        host.until(&inside("kubectl apply -f /etc/coracle/web.yaml"), "");
        host.until(&inside("kubectl exec deployment/web -- timeout 5 wget -qO - http://web"), "web");
        // kube-proxy would read its rules back, and knows a protocol only by its name.
        let services =
            "sh -c '/var/lib/coracle/components/nft-*/bin/nft list map inet coracle-services address-ways-ip'";
        host.until(&inside(services), "10.43.0.10 . udp . 53");

        host.sh(&with_ctr("ctr tasks kill box"));
        host.until(&with_ctr("ctr tasks list"), "STOPPED");
        let complaints = host.sh(&with_ctr("ctr tasks delete box 2>&1; ctr containers delete box"));
        assert_eq!(complaints, "", "it must end with the status 0");
    }
}
