//! What a node needs of the kernel and the file system.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;

use ipnet::IpNet;
use procfs::{ConfigSetting, Current, KernelConfig};

use super::Finding;
use super::Severity::{Fatal, Warning};
use crate::cgroups::Cgroups;
use crate::fs::FileError;
use crate::{kernel, mounts};

/// The oldest kernel whose nftables has all that Services need.
const OLDEST_KERNEL: (u32, u32) = (5, 13);
const KERNEL_OPTIONS: [&str; 15] = [
    "NET_NS",
    "PID_NS",
    "IPC_NS",
    "UTS_NS",
    "VETH",
    "BRIDGE",
    "VXLAN",
    "NF_CONNTRACK",
    "NF_TABLES",
    "NFT_CT",
    "NFT_NAT",
    "NFT_MASQ",
    "NFT_NUMGEN",
    "NFT_REJECT",
    "NFT_FIB_INET",
];
/// The kubelet runs these.
const PROGRAMS: [&str; 2] = ["mount", "umount"];
/// containerd copies this for every pod.
const HOSTS_FILE: &str = "/etc/hosts";

#[derive(Clone, Debug)]
pub(super) struct Facts {
    root: bool,
    kernel_release: String,
    /// The options that are built in or available as modules, if the kernel says.
    kernel_options: Option<BTreeSet<String>>,
    cgroups: Cgroups,
    /// containerd's folder and the file system that it is on.
    overlay_base: Option<(PathBuf, String)>,
    missing_programs: Vec<&'static str>,
    has_hosts_file: bool,
    has_ipv6: bool,
    needs_ipv6: bool,
}

pub(super) fn observe(overlay_dir: Option<&Path>, pod_ranges: &[IpNet]) -> Result<Facts, FileError> {
    let kernel_release = rustix::system::uname().release().to_string_lossy().into_owned();
    let table = mounts::table()?;
    let filesystem_of = |dir: &Path| {
        let existing = dir.ancestors().find_map(|ancestor| ancestor.canonicalize().ok())?;
        let mounts = table.iter().filter(|mount| existing.starts_with(&mount.point));
        Some((dir.to_owned(), mounts.max_by_key(|mount| mount.point.as_os_str().len())?.filesystem.clone()))
    };
    Ok(Facts {
        root: kernel::is_root(),
        kernel_options: KernelConfig::current().ok().map(enabled_options),
        kernel_release,
        cgroups: Cgroups::detect()?,
        overlay_base: overlay_dir.and_then(filesystem_of),
        missing_programs: PROGRAMS.into_iter().filter(|name| crate::find_program(name).is_none()).collect(),
        has_hosts_file: Path::new(HOSTS_FILE).exists(),
        has_ipv6: kernel::read_sysctl("net/ipv6/conf/default/disable_ipv6").as_deref() == Some("0"),
        needs_ipv6: pod_ranges.iter().any(|range| range.addr().is_ipv6()),
    })
}

/// Without the names of protocols, nft lists them by number. kube-proxy takes those for other Services, and deletes them.
///
/// Distributions keep the names in different places, so this asks the C library, as nft does.
pub fn for_kube_proxy() -> Option<Finding> {
    const NOT_FOUND: i32 = 2;
    let answer = Command::new("getent").args(["protocols", "udp"]).output().ok()?;
    let summary = "without /etc/protocols, kube-proxy deletes the rules of all Services when it starts again";
    (answer.status.code() == Some(NOT_FOUND))
        .then(|| Finding::problem(Fatal, summary, "install the package netbase, or its counterpart"))
}

fn enabled_options(config: KernelConfig) -> BTreeSet<String> {
    let enabled = config.0.into_iter().filter(|(_, value)| matches!(value, ConfigSetting::Yes | ConfigSetting::Module));
    enabled.map(|(name, _)| name.trim_start_matches("CONFIG_").to_owned()).collect()
}

pub(super) fn judge(facts: &Facts) -> Vec<Finding> {
    let mut findings = vec![judge_kernel_version(&facts.kernel_release), judge_kernel_options(facts)];
    findings.push(judge_cgroups(&facts.cgroups));
    if !facts.root {
        findings.push(Finding::problem(Fatal, "this is not root", "run the command through sudo"));
    }
    if let Some((dir, filesystem)) = &facts.overlay_base {
        let summary = format!("{} is on {filesystem}", dir.display());
        findings.push(match filesystem.as_str() {
            "overlay" | "nfs" | "nfs4" | "ecryptfs" | "vfat" => Finding::problem(
                Fatal,
                format!("{summary}, where containerd cannot stack overlays"),
                "put --data-dir on ext4, xfs or btrfs, or use --snapshotter native",
            ),
            _ => Finding::fine(summary),
        });
    }
    if facts.needs_ipv6 && !facts.has_ipv6 {
        let remedy = "run `sysctl net.ipv6.conf.default.disable_ipv6=0`, or use IPv4 ranges only";
        findings.push(Finding::problem(Fatal, "the cluster has an IPv6 range, and IPv6 is switched off", remedy));
    }
    if !facts.has_hosts_file {
        let remedy = format!("run `echo 127.0.0.1 localhost > {HOSTS_FILE}`");
        findings.push(Finding::problem(Fatal, format!("no pod can start on a host without {HOSTS_FILE}"), remedy));
    }
    for program in &facts.missing_programs {
        let summary = format!("the kubelet needs the program `{program}`");
        findings.push(Finding::problem(Fatal, summary, "install the package mount or util-linux"));
    }
    findings
}

fn judge_kernel_version(release: &str) -> Finding {
    let mut numbers = release.split(|c: char| !c.is_ascii_digit()).map(|number| number.parse().unwrap_or(0));
    if (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0)) >= OLDEST_KERNEL {
        return Finding::fine(format!("kernel {release}"));
    }
    let remedy = format!("upgrade to Linux {}.{} or newer", OLDEST_KERNEL.0, OLDEST_KERNEL.1);
    Finding::problem(Fatal, format!("kernel {release} is too old for the rules of Services"), remedy)
}

fn judge_kernel_options(facts: &Facts) -> Finding {
    let Some(enabled) = &facts.kernel_options else {
        return Finding::fine("the kernel does not publish its options, so they were not examined");
    };
    let wanted = KERNEL_OPTIONS.into_iter().chain(facts.overlay_base.is_some().then_some("OVERLAY_FS"));
    let missing: Vec<_> = wanted.filter(|name| !enabled.contains(*name)).map(|name| format!("CONFIG_{name}")).collect();
    if missing.is_empty() {
        return Finding::fine("the kernel has namespaces, veth, bridge, VXLAN and nftables");
    }
    // Not fatal: a module may have been built apart from the kernel.
    Finding::problem(Warning, format!("the kernel lacks {}", missing.join(", ")), "boot a kernel that has them")
}

fn judge_cgroups(cgroups: &Cgroups) -> Finding {
    let missing: Vec<_> = ["cpu", "cpuset", "memory", "pids"].into_iter().filter(|name| !cgroups.has(name)).collect();
    if missing.is_empty() {
        let driver = if cgroups.managed_by_systemd() { "systemd" } else { "cgroupfs" };
        return Finding::fine(format!("cgroup v{}, driver {driver}", cgroups.version()));
    }
    let switches: Vec<_> = missing.iter().map(|name| format!("cgroup_enable={name}")).collect();
    Finding::problem(
        Fatal,
        format!("cgroup v{} lacks the controllers {}", cgroups.version(), missing.join(", ")),
        format!(
            "add `{}` to the kernel's command line (cmdline.txt on a Raspberry Pi) and reboot; in a container, delegate them",
            switches.join(" ")
        ),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    fn options_in(config: &str) -> BTreeSet<String> {
        enabled_options(procfs::FromRead::from_read(config.as_bytes()).unwrap())
    }

    fn unified(controllers: &str) -> Cgroups {
        Cgroups::from_recording("29 23 0:26 / /sys/fs/cgroup rw - cgroup2 cgroup2 rw\n", controllers, true)
    }

    fn problems(spoil: impl FnOnce(&mut Facts)) -> Vec<String> {
        let config: String = KERNEL_OPTIONS.iter().map(|name| format!("CONFIG_{name}=m\n")).collect();
        let mut facts = Facts {
            root: true,
            kernel_release: "6.1.0-18-amd64".into(),
            kernel_options: Some(options_in(&format!("{config}CONFIG_OVERLAY_FS=y\n"))),
            cgroups: unified("cpuset cpu memory pids"),
            overlay_base: Some(("/var/lib/coracle".into(), "ext4".into())),
            missing_programs: Vec::new(),
            has_hosts_file: true,
            has_ipv6: false,
            needs_ipv6: false,
        };
        spoil(&mut facts);
        judge(&facts).iter().filter(|finding| finding.remedy.is_some()).map(Finding::to_string).collect()
    }

    #[test]
    fn a_good_host_has_no_problems() {
        assert_eq!(problems(|_| ()), [""; 0]);
    }

    #[test]
    fn each_lack_is_named_with_its_remedy() {
        type Spoil = fn(&mut Facts);
        let cases: [(Spoil, &str); 8] = [
            (|facts| facts.root = false, "sudo"),
            (|facts| facts.kernel_release = "5.4.0-42-generic".into(), "5.13 or newer"),
            (|facts| facts.cgroups = unified("cpuset cpu pids"), "`cgroup_enable=memory`"),
            (|facts| facts.overlay_base = Some(("/data".into(), "overlay".into())), "--snapshotter native"),
            (|facts| facts.needs_ipv6 = true, "disable_ipv6=0"),
            (|facts| facts.missing_programs = vec!["mount"], "util-linux"),
            (|facts| facts.has_hosts_file = false, "localhost > /etc/hosts"),
            (|facts| facts.kernel_options = Some(options_in("# CONFIG_VETH is not set")), "CONFIG_VETH"),
        ];
        for (spoil, expected) in cases {
            let problems = problems(spoil);
            assert!(problems.len() == 1 && problems[0].contains(expected), "{expected}: {problems:?}");
        }
    }
}
