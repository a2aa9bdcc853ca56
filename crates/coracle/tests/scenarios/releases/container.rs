//! The container image, under a containerd of the host's own.

use coracle_components::Program;
use coracle_lab::HostSpec;

use super::{CURRENT, with_releases};
use crate::rig::workloads::{place_image, web};
use crate::rig::{Site, assert_holds, shared_program};

/// What Docker would do by itself: a network, the image's volumes and the cgroups.
///
/// The container's `/proc` is new, so the sysctls that the lab keeps from the machine are covered again.
const RUN: &str = r#"
    flags="--with-ns network:/run/netns/box --with-ns cgroup: --mount type=cgroup,src=cgroup,dst=/sys/fs/cgroup,options=rw"
    for volume in /etc/coracle /var/lib/coracle /var/lib/kubelet /var/lib/cni; do
        mkdir -p $volume; flags="$flags --mount type=bind,src=$volume,dst=$volume,options=rbind"
    done
    for file in /run/lab/vm.* /run/lab/kernel.panic* /run/lab/kernel.keys.*; do
        flags="$flags --mount type=bind,src=$file,dst=/proc/sys/$(basename $file | tr . /),options=bind"
    done
    ctr run --detach --log-uri file:///var/log/coracle.log --privileged --user root $flags "$(ctr images list --quiet)" box \
        coracle server --node-name box"#;

#[test]
#[ignore = "needs the releases that `make test-dist` builds"]
fn the_image_runs_as_root_by_name_and_runs_a_pod() {
    let site = Site::new();
    let host = site.machine(with_releases(HostSpec::new("host", 1)));
    let folders = [Program::Containerd, Program::Runc].map(|program| format!("$(dirname {})", shared_program(program)));
    let path = format!("PATH={}:$PATH", folders.join(":"));
    let with_ctr = |script: &str| format!("{path}; {script}");
    let inside = |script: &str| with_ctr(&format!("ctr tasks exec --user root --exec-id $$ box {script}"));
    host.background("containerd", &format!("env {path} containerd --config /dev/null --root /var/lib/outer"));
    host.until(&with_ctr(&format!("ctr images import {CURRENT}/coracle-image.tar")), "");
    host.sh("ip netns add box; ip link add box type veth peer name eth0 netns box; ip link set box up
        ip address add 10.201.0.1/24 dev box; ip -n box address add 10.201.0.2/24 dev eth0
        ip -n box link set lo up; ip -n box link set eth0 up; ip -n box route add default via 10.201.0.1");
    place_image(&host);

    host.sh(&with_ctr(RUN));
    host.until("cat /var/log/coracle.log", "node box is ready after");
    assert_holds(&host.sh(&inside("id root")), &["uid=0(root) gid=0(root)"]);
    host.write("/etc/coracle/web.yaml", web("web", ""));
    host.until(&inside("kubectl apply -f /etc/coracle/web.yaml"), "");
    let fetch = inside("kubectl exec deployment/web -- timeout 5 wget -qO - http://web");
    host.until(&fetch, "web");
    host.until(&inside("coracle status"), "box (server) is healthy");

    host.sh(&with_ctr("ctr tasks kill box"));
    host.until(&with_ctr("ctr tasks list"), "STOPPED");
    assert_eq!(host.sh(&with_ctr("ctr tasks delete box 2>&1; ctr containers delete box")), "");
    host.sh(&with_ctr(RUN));
    host.until(&fetch, "web");
}
