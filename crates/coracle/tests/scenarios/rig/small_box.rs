//! A server with little memory and a slow disk, and the machine from which it is operated.

use coracle_lab::HostSpec;

use super::{Machine, Site};

const COPY_PROGRAMS: &str = r"
mkdir /var/lib/own; cd /opt/components
cp -a cni-* containerd-* helm-* kube* nft-* runc-* $MORE /usr/local/bin/coracle /var/lib/own
mount --bind /var/lib/own /opt/components; mount --bind /var/lib/own/coracle /usr/local/bin/coracle
find /var/lib/own -type f -size +100k -exec sync {} ';' -exec dd status=none iflag=nocache count=0 if={} ';'";

const SHRINK: &str = r#"
sed "s/^MemTotal:.*/MemTotal: $((MIB * 1024)) kB/" /proc/meminfo > /run/meminfo; mount --bind /run/meminfo /proc/meminfo
cd /sys/fs/cgroup
disk=$(stat -c %Hd:%Ld /var/lib); [ ! -e /sys/dev/block/$disk/partition ] || disk=$(cat /sys/dev/block/$disk/../dev)
if [ -d memory ]; then
    echo ${MIB}M > memory/memory.limit_in_bytes; echo $disk 100000000 > blkio/blkio.throttle.read_bps_device
else
    echo ${MIB}M > memory.max; echo $disk rbps=100000000 > io.max
fi"#;

impl Machine {
    /// Pages that other hosts have read would not count for this one, so it gets its own copy of the programs.
    ///
    /// `more` has patterns for the components that not every node runs.
    pub fn copy_programs(&self, more: &str) {
        self.sh(&format!("MORE='{more}'; {COPY_PROGRAMS}"));
    }

    /// Limits the memory, page cache included, and slows the disk.
    pub fn shrink(&self, mebibytes: u32) {
        self.sh(&format!("MIB={mebibytes}; {SHRINK}"));
    }
}

pub struct SmallBox {
    pub server: Machine,
    /// kubectl would take a tenth of the server's memory.
    pub desk: Machine,
}

impl SmallBox {
    pub fn new(site: &Site, as_shipped: bool) -> Self {
        let mut server = site.node(HostSpec::new("server", 1)).with_shipped_defaults();
        server.has_traefik = as_shipped;
        server.copy_programs(if as_shipped { "traefik-*" } else { "" });
        server.shrink(768);
        Self { server, desk: site.machine(HostSpec::new("desk", 9)) }
    }

    pub fn start(&self) {
        self.server.start("coracle server");
        let kubeconfig = self.server.sh("sed s/127.0.0.1/10.200.0.1/ $KUBECONFIG");
        self.desk.write("/etc/coracle/kubeconfig.yaml", kubeconfig);
    }
}
