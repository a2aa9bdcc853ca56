//! How the host's control groups are arranged.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use crate::fs::{self, FileError};
use crate::mounts::{self, Mount};

pub(crate) const ROOT: &str = "/sys/fs/cgroup";

/// What the kubelet and the container runtime need to know about control groups.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cgroups {
    unified: bool,
    systemd: bool,
    controllers: BTreeSet<String>,
    hierarchies: Vec<PathBuf>,
}

impl Cgroups {
    /// Looks at this host.
    pub fn detect() -> Result<Self, FileError> {
        let controllers = fs::read_optional(&Path::new(ROOT).join("cgroup.controllers"))?.unwrap_or_default();
        let systemd = crate::systemd::is_running();
        Ok(Self::from_mounts(&mounts::table()?, &String::from_utf8_lossy(&controllers), systemd))
    }

    /// Interprets a recorded `/proc/self/mountinfo` and `cgroup.controllers`.
    pub fn from_recording(mountinfo: &str, v2_controllers: &str, systemd_is_running: bool) -> Self {
        Self::from_mounts(&mounts::parse(mountinfo.as_bytes()), v2_controllers, systemd_is_running)
    }

    fn from_mounts(mounts: &[Mount], v2_controllers: &str, systemd: bool) -> Self {
        let ours =
            || mounts.iter().filter(|mount| mount.point.starts_with(ROOT) && mount.filesystem.starts_with("cgroup"));
        // On a hybrid host cgroup2 is mounted further down, and has no controllers.
        let unified =
            mounts.iter().rfind(|mount| mount.point == Path::new(ROOT)).is_some_and(|m| m.filesystem == "cgroup2");
        let controllers = if unified {
            v2_controllers.split_whitespace().map(str::to_owned).collect()
        } else {
            ours().flat_map(|mount| mount.options.clone()).collect()
        };
        Self { unified, systemd, controllers, hierarchies: ours().map(|mount| mount.point.clone()).collect() }
    }

    /// 1 for a legacy or hybrid host, 2 for a unified one.
    pub fn version(&self) -> u8 {
        if self.unified { 2 } else { 1 }
    }

    /// Whether groups must be made through systemd, which expects to be the only writer of a unified tree.
    pub fn managed_by_systemd(&self) -> bool {
        self.unified && self.systemd
    }

    /// Whether a controller such as `memory` can be used.
    pub fn has(&self, controller: &str) -> bool {
        self.controllers.contains(controller)
    }

    /// The top-level groups in which a kubelet keeps pods, one for each hierarchy that has one.
    pub fn pod_groups(&self) -> Vec<PathBuf> {
        let candidates = self.hierarchies.iter().flat_map(|root| [root.join("kubepods"), root.join("kubepods.slice")]);
        candidates.filter(|group| group.is_dir()).collect()
    }
}

/// A group and all groups below it, each before its parent.
pub fn leaves_first(group: &Path) -> Result<Vec<PathBuf>, FileError> {
    let mut groups = Vec::new();
    for child in fs::list_dir(group)?.iter().filter(|entry| entry.is_dir()) {
        groups.extend(leaves_first(child)?);
    }
    groups.push(group.to_owned());
    Ok(groups)
}

#[cfg(test)]
mod tests {
    use super::*;

    const UNIFIED: &str = "29 23 0:26 / /sys/fs/cgroup rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate\n";
    const HYBRID: &str = "\
30 23 0:26 / /sys/fs/cgroup ro shared:9 - tmpfs tmpfs ro,mode=755
31 30 0:27 / /sys/fs/cgroup/unified rw shared:10 - cgroup2 cgroup2 rw,nsdelegate
35 30 0:31 / /sys/fs/cgroup/cpu,cpuacct rw shared:15 - cgroup cgroup rw,cpu,cpuacct
36 30 0:32 / /sys/fs/cgroup/memory rw shared:16 - cgroup cgroup rw,memory
";

    #[test]
    fn a_unified_host_uses_systemd_only_where_it_runs() {
        let with_systemd = Cgroups::from_recording(UNIFIED, "cpuset cpu io hugetlb pids\n", true);
        assert_eq!((with_systemd.version(), with_systemd.managed_by_systemd()), (2, true));
        assert!(with_systemd.has("hugetlb") && with_systemd.has("pids") && !with_systemd.has("memory"));
        assert!(!Cgroups::from_recording(UNIFIED, "cpu", false).managed_by_systemd());
    }

    #[test]
    fn a_hybrid_host_counts_as_version_1() {
        let hybrid = Cgroups::from_recording(HYBRID, "", true);
        assert_eq!((hybrid.version(), hybrid.managed_by_systemd()), (1, false));
        assert!(hybrid.has("cpu") && hybrid.has("cpuacct") && hybrid.has("memory") && !hybrid.has("pids"));
    }
}
