//! The apiserver's own `/etc/hosts`: the host's, and the nodes' names.
//!
//! It refuses `/api/v1/nodes/NAME/proxy` unless it can resolve the kubelet's name itself, to no loopback address.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use coracle_host::fs::{self, FileError};
use coracle_host::tasks::{Tasks, reconcile};

use crate::nodes::{NodeSummary, Nodes};

pub(crate) const PLACE: &str = "/etc/hosts";
/// How soon a change of the host's file is taken up.
const INTERVAL: Duration = Duration::from_secs(10);

/// No node can take a name that is in a URL among the apiserver's `args`, such as an external etcd's.
pub(crate) fn keep(tasks: &Tasks, path: PathBuf, args: &[String], nodes: Nodes) {
    let reserved = reserved_names(args);
    let round = move |nodes: Option<BTreeMap<String, NodeSummary>>| {
        std::future::ready(write(&path, &nodes.unwrap_or_default(), &reserved))
    };
    tasks.spawn_loop("the nodes' names", reconcile("tell the apiserver the nodes' names", INTERVAL, nodes, round));
}

fn write(path: &Path, nodes: &BTreeMap<String, NodeSummary>, reserved: &BTreeSet<String>) -> Result<(), FileError> {
    let own = fs::read_optional(Path::new(PLACE))?.unwrap_or_default();
    fs::write_atomic(path, render(&String::from_utf8_lossy(&own), nodes, reserved), fs::PUBLIC_FILE).map(drop)
}

fn reserved_names(args: &[String]) -> BTreeSet<String> {
    let hosts = args.iter().flat_map(|arg| arg.split("://").skip(1)).flat_map(|url| url.split([':', '/', ',']).next());
    hosts.chain(["localhost"]).map(str::to_ascii_lowercase).collect()
}

fn render(own: &str, nodes: &BTreeMap<String, NodeSummary>, reserved: &BTreeSet<String>) -> String {
    let addresses: BTreeMap<_, _> = nodes
        .iter()
        .filter(|(name, _)| !reserved.contains(*name) && name.parse::<IpAddr>().is_err())
        .filter_map(|(name, node)| Some((name, node.internal_ips.first()?)))
        .collect();
    // Debian gives the host's own name the address 127.0.1.1.
    let without_nodes = |line: &str| {
        let words = line.split('#').next().unwrap_or_default().split_whitespace();
        let kept: Vec<_> = words.filter(|word| !addresses.contains_key(&word.to_ascii_lowercase())).collect();
        (kept.len() > 1).then(|| kept.join(" ") + "\n")
    };
    own.lines().filter_map(without_nodes).chain(addresses.iter().map(|(name, ip)| format!("{ip} {name}\n"))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nodes_replace_the_hosts_entries_except_for_what_the_apiserver_depends_on() {
        let own = "127.0.0.1\tlocalhost\r\n127.0.1.1 S1.corp S1 # this host\n127.0.1.1 a1\n\n10.0.0.9 etcd";
        let node = NodeSummary { internal_ips: vec!["10.200.0.1".parse().unwrap()], ..NodeSummary::default() };
        let nodes = ["s1", "a1", "localhost", "etcd", "127.0.0.1"].map(|name| (name.to_owned(), node.clone())).into();
        let reserved = reserved_names(&["--etcd-servers=https://s10:2379,https://Etcd:2379".to_owned()]);
        assert_eq!(
            render(own, &nodes, &reserved),
            "127.0.0.1 localhost\n127.0.1.1 S1.corp\n10.0.0.9 etcd\n10.200.0.1 a1\n10.200.0.1 s1\n"
        );
    }
}
