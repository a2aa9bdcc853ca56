//! Pods' host ports: one table, made anew from the records of all pods.
//!
//! The host keeps its way to its own programs on loopback, and to its own name servers on any address.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};
use std::path::Path;

use coracle_protocol::ports::Protocol;

use crate::family::Family;
use crate::nft::{self, chain};
use crate::pods::{Mapping, Pod, Pods};
use crate::table::Table;
use crate::{Error, listeners};

pub(crate) const TABLE: Table = Table { name: "inet coracle-host-ports", telltale: "returning" };
const DNS: u16 = 53;

pub(crate) async fn apply(nft: &Path, run_dir: &Path) -> Result<(), Error> {
    TABLE.set(nft, run_dir, || script(run_dir)).await
}

/// Writes the table again if a program of the host has begun or ceased to listen where a host port would be in its way.
pub async fn spare_host_listeners(nft: &Path, run_dir: &Path) -> Result<(), Error> {
    let is_current = TABLE.kept(run_dir)? == Some(script(run_dir)?);
    if is_current { Ok(()) } else { apply(nft, run_dir).await }
}

fn script(run_dir: &Path) -> Result<String, Error> {
    let mut pods = Pods::new(run_dir).all()?;
    pods.retain(|pod| !pod.host_ports.is_empty());
    let listeners = if pods.is_empty() { Vec::new() } else { listeners::all()? };
    Ok(render(&pods, &listeners))
}

fn render(pods: &[Pod], listeners: &[(SocketAddr, Protocol)]) -> String {
    let mut translations = Vec::new();
    let mut returns = Vec::new();
    for pod in pods {
        for &address in &pod.addresses {
            translations.extend(pod.host_ports.iter().filter_map(|mapping| translation(mapping, address)));
            // The pod could not answer itself or the host's loopback by the way that the request came.
            let ip = Family::of(address);
            let loopback = if address.is_ipv4() { ", 127.0.0.0/8" } else { "" };
            returns.push(format!("{ip} daddr {address} {ip} saddr {{ {address}{loopback} }} masquerade"));
        }
    }
    if translations.is_empty() {
        return nft::removal(TABLE.name);
    }
    let is_mapped = |(address, protocol): &&(SocketAddr, Protocol)| {
        let mut mappings = pods.iter().flat_map(|pod| &pod.host_ports);
        mappings.any(|mapping| mapping.host_port == address.port() && mapping.protocol == *protocol)
    };
    let spared: BTreeSet<_> = listeners.iter().filter(is_mapped).filter_map(exception).collect();
    // After the service proxy, whose priority is -100, so that a Service's port wins as it does in K3s.
    let chains = [
        chain("arriving", "nat hook prerouting priority -99", translations.clone()),
        chain("from-host", "nat hook output priority -99", spared.into_iter().chain(translations)),
        chain("returning", "nat hook postrouting priority srcnat + 1", returns),
    ];
    nft::replacement(TABLE.name, &chains.concat())
}

/// The rule that keeps the host's own traffic to one of its listeners from being translated.
fn exception(&(listener, protocol): &(SocketAddr, Protocol)) -> Option<String> {
    let ip = listener.ip();
    let port = listener.port();
    let destination = match ip {
        _ if ip.is_unspecified() && port == DNS => "fib daddr type local".to_owned(),
        _ if ip.is_unspecified() => "ip daddr 127.0.0.0/8".to_owned(),
        _ if ip.is_loopback() || port == DNS => format!("{} daddr {ip}", Family::of(ip)),
        _ => return None,
    };
    Some(format!("{destination} {protocol} dport {port} accept"))
}

fn translation(mapping: &Mapping, pod: IpAddr) -> Option<String> {
    let ip = Family::of(pod);
    let target = SocketAddr::new(pod, mapping.container_port);
    let host: Option<IpAddr> = if mapping.host_ip.is_empty() { None } else { Some(mapping.host_ip.parse().ok()?) };
    let destination = match host {
        Some(host) if host.is_ipv4() != pod.is_ipv4() => return None,
        Some(host) if !host.is_unspecified() => format!("{ip} daddr {host}"),
        // A stub such as 127.0.0.53 keeps its address even before it listens, and while it restarts.
        _ if pod.is_ipv4() && mapping.host_port == DNS => "ip daddr != 127.0.0.2-127.255.255.255".to_owned(),
        _ if pod.is_ipv4() => "meta nfproto ipv4".to_owned(),
        // IPv6 has no route_localnet.
        _ => "ip6 daddr != ::1".to_owned(),
    };
    let protocol = mapping.protocol;
    let port = mapping.host_port;
    Some(format!("{destination} {protocol} dport {port} fib daddr type local dnat {ip} to {target}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rule(host_ip: &str, pod: &str) -> Option<String> {
        let mapping = Mapping { host_port: 80, container_port: 8080, protocol: Protocol::Udp, host_ip: host_ip.into() };
        translation(&mapping, pod.parse().unwrap())
    }

    #[test]
    fn the_host_keeps_its_listeners_on_loopback_and_its_name_servers() {
        let mapping =
            |host_port| Mapping { host_port, container_port: 1, protocol: Protocol::Udp, host_ip: String::new() };
        let addresses = vec![[10, 42, 0, 2].into()];
        let pods = [Pod {
            namespace: "/".into(),
            link: None,
            addresses,
            host_ports: [53, 80].map(mapping).into(),
            object: None,
        }];
        for (listener, protocol, expected) in [
            ("127.0.0.1:80", Protocol::Udp, Some("ip daddr 127.0.0.1 udp dport 80 accept")),
            ("[::]:80", Protocol::Udp, Some("ip daddr 127.0.0.0/8 udp dport 80 accept")),
            ("10.200.0.1:53", Protocol::Udp, Some("ip daddr 10.200.0.1 udp dport 53 accept")),
            ("0.0.0.0:53", Protocol::Udp, Some("fib daddr type local udp dport 53 accept")),
            ("10.200.0.1:80", Protocol::Udp, None),
            ("127.0.0.1:80", Protocol::Tcp, None),
            ("127.0.0.1:81", Protocol::Udp, None),
        ] {
            let script = render(&pods, &[(listener.parse().unwrap(), protocol)]);
            let rule = script.lines().map(str::trim).find(|line| line.contains("dport") && line.ends_with("accept"));
            assert_eq!(rule, expected, "{listener}");
        }
    }

    #[test]
    fn a_host_address_narrows_a_port_to_its_family_and_text_is_never_a_rule() {
        let narrowed = "ip daddr 10.200.0.1 udp dport 80 fib daddr type local dnat ip to 10.42.0.2:8080";
        assert_eq!(rule("10.200.0.1", "10.42.0.2").unwrap(), narrowed);
        assert!(rule("", "fd00:42::2").unwrap().ends_with("dnat ip6 to [fd00:42::2]:8080"));
        assert_eq!(rule("0.0.0.0", "fd00:42::2"), None);
        assert_eq!(rule("10.200.0.1 accept; flush ruleset", "10.42.0.2"), None);
    }
}
