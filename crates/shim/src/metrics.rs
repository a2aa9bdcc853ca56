//! What containerd passes on to the kubelet of a container's use of CPU, memory and processes.

use containerd_shim_protos::cgroups::metrics as v1;
use containerd_shim_protos::cgroups_v2::metrics as v2;
use containerd_shim_protos::protobuf::MessageField;
use containerd_shim_protos::protobuf::well_known_types::any::Any;

use crate::cgroup::Cgroup;
use crate::events::packed;

/// A message whose listed fields have the counters of their names.
macro_rules! counted {
    ($message:path, $counters:expr, $($field:ident)*) => {{
        let counters = $counters;
        let mut message = <$message>::default();
        $(message.$field = counters.get(stringify!($field));)*
        message
    }};
}

pub(crate) fn of(cgroup: &Cgroup) -> Any {
    let limit = Some(cgroup.number("pids.max")).filter(|limit| *limit != u64::MAX).unwrap_or(0);
    let current = cgroup.number("pids.current");
    match cgroup {
        Cgroup::V1(_) => {
            let pids = Some(v1::PidsStat { current, limit, ..Default::default() }).into();
            packed("io.containerd.cgroups.v1", &v1::Metrics { pids, ..of_v1(cgroup) })
        }
        Cgroup::V2(_) => {
            let pids = Some(v2::PidsStat { current, limit, ..Default::default() }).into();
            packed("io.containerd.cgroups.v2", &v2::Metrics { pids, ..of_v2(cgroup) })
        }
    }
}

fn of_v1(cgroup: &Cgroup) -> v1::Metrics {
    let [total, user, kernel] = ["", "_user", "_sys"].map(|part| cgroup.number(&format!("cpuacct.usage{part}")));
    let scheduling = cgroup.counters("cpu.stat");
    let [periods, throttled_periods, throttled_time] =
        ["nr_periods", "nr_throttled", "throttled_time"].map(|name| scheduling.get(name));
    let cpu = v1::CPUStat {
        usage: Some(v1::CPUUsage { total, user, kernel, ..Default::default() }).into(),
        throttling: Some(v1::Throttle { periods, throttled_periods, throttled_time, ..Default::default() }).into(),
        ..Default::default()
    };
    let entry = |kind: &str| {
        let files = ["limit_in_bytes", "usage_in_bytes", "max_usage_in_bytes", "failcnt"];
        let [limit, usage, max, failcnt] = files.map(|file| cgroup.number(&format!("{kind}.{file}")));
        MessageField::some(v1::MemoryEntry { limit, usage, max, failcnt, ..Default::default() })
    };
    let counters = cgroup.counters("memory.stat");
    let memory = v1::MemoryStat {
        usage: entry("memory"),
        swap: entry("memory.memsw"),
        kernel: entry("memory.kmem"),
        total_pg_fault: counters.get("total_pgfault"),
        total_pg_maj_fault: counters.get("total_pgmajfault"),
        ..counted!(v1::MemoryStat, &counters, cache rss mapped_file inactive_file active_file hierarchical_memory_limit
            total_cache total_rss total_mapped_file total_inactive_anon total_active_anon total_inactive_file total_active_file)
    };
    let memory_oom_control =
        counted!(v1::MemoryOomControl, cgroup.counters("memory.oom_control"), oom_kill_disable under_oom oom_kill);
    v1::Metrics {
        cpu: Some(cpu).into(),
        memory: Some(memory).into(),
        memory_oom_control: Some(memory_oom_control).into(),
        ..Default::default()
    }
}

fn of_v2(cgroup: &Cgroup) -> v2::Metrics {
    let cpu = v2::CPUStat {
        psi: pressure(&cgroup.read("cpu.pressure")),
        ..counted!(v2::CPUStat, cgroup.counters("cpu.stat"), usage_usec user_usec system_usec nr_periods nr_throttled throttled_usec)
    };
    let memory = v2::MemoryStat {
        usage: cgroup.number("memory.current"),
        usage_limit: cgroup.number("memory.max"),
        max_usage: cgroup.number("memory.peak"),
        swap_usage: cgroup.number("memory.swap.current"),
        swap_limit: cgroup.number("memory.swap.max"),
        psi: pressure(&cgroup.read("memory.pressure")),
        ..counted!(v2::MemoryStat, cgroup.counters("memory.stat"), anon file kernel_stack slab sock shmem file_mapped file_dirty
            file_writeback inactive_anon active_anon inactive_file active_file unevictable pgfault pgmajfault)
    };
    v2::Metrics {
        cpu: Some(cpu).into(),
        memory: Some(memory).into(),
        io: Some(v2::IOStat { psi: pressure(&cgroup.read("io.pressure")), ..Default::default() }).into(),
        memory_events: Some(counted!(v2::MemoryEvents, cgroup.counters("memory.events"), low high max oom oom_kill))
            .into(),
        ..Default::default()
    }
}

fn pressure(text: &str) -> MessageField<v2::PSIStats> {
    let line = |kind| {
        let fields = text.lines().find_map(|line| line.strip_prefix(kind))?.split_whitespace();
        let values = Vec::from_iter(fields.filter_map(|field| field.split_once('=')?.1.parse().ok()));
        let [avg10, avg60, avg300, total] = values[..] else { return None };
        Some(v2::PSIData { avg10, avg60, avg300, total: total as u64, ..Default::default() })
    };
    (!text.is_empty())
        .then(|| v2::PSIStats { some: line("some").into(), full: line("full").into(), ..Default::default() })
        .into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_files_of_version_2_fill_what_the_kubelet_reads() {
        let dir = tempfile::tempdir().unwrap();
        for (file, text) in [
            ("cpu.stat", "usage_usec 70\nnr_throttled 2\n"),
            ("cpu.pressure", "some avg10=1.50 avg60=0.00 avg300=0.00 total=12\n"),
            ("memory.stat", "anon 5\nanon_thp 9\ninactive_file 3\n"),
            ("memory.current", "8\n"),
            ("memory.max", "max\n"),
        ] {
            std::fs::write(dir.path().join(file), text).unwrap();
        }
        let v2::Metrics { cpu, memory, .. } = of_v2(&Cgroup::V2(dir.path().to_owned()));
        assert_eq!((cpu.usage_usec, cpu.nr_throttled, cpu.psi.some.avg10, cpu.psi.some.total), (70, 2, 1.5, 12));
        assert_eq!([memory.anon, memory.inactive_file, memory.usage, memory.usage_limit], [5, 3, 8, u64::MAX]);
    }
}
