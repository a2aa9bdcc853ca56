//! The ports that are in use on the node's addresses. kube-proxy would take their traffic for a LoadBalancer.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::path::{Path, PathBuf};

use coracle_host::fs::{self, FileError};
use coracle_protocol::ports::{Port, Protocol};

use crate::cni::pods::Pods;
use crate::ip_from_bytes;

/// The kernel's states of a TCP socket that listens, and of a UDP socket that is not connected.
const TABLES: [(&str, Protocol, &str); 4] = [
    ("tcp", Protocol::Tcp, "0A"),
    ("tcp6", Protocol::Tcp, "0A"),
    ("udp", Protocol::Udp, "07"),
    ("udp6", Protocol::Udp, "07"),
];
const FIRST_EPHEMERAL: u16 = 32768;

/// Looks at the host's sockets and at pods' host ports.
pub struct TakenPorts {
    run_dir: PathBuf,
    addresses: Vec<IpAddr>,
    last_seen: BTreeSet<Port>,
}

impl TakenPorts {
    /// Sockets that are bound to another address than these do not count.
    pub fn new(run_dir: PathBuf, addresses: Vec<IpAddr>) -> Self {
        Self { run_dir, addresses, last_seen: BTreeSet::new() }
    }

    /// A high port counts from its second look on, since most such sockets are clients'.
    pub fn look(&mut self) -> Result<BTreeSet<Port>, FileError> {
        let mut seen = BTreeSet::new();
        for (table, protocol, state) in TABLES {
            let table = fs::read_optional(&Path::new("/proc/net").join(table))?.unwrap_or_default();
            let is_ours = |(ip, _): &(IpAddr, u16)| ip.is_unspecified() || self.addresses.contains(ip);
            seen.extend(
                sockets(&String::from_utf8_lossy(&table), state).filter(is_ours).map(|(_, port)| Port(port, protocol)),
            );
        }
        let before = std::mem::replace(&mut self.last_seen, seen.clone());
        seen.retain(|port| port.0 < FIRST_EPHEMERAL || before.contains(port));
        let of_pods = Pods::new(&self.run_dir).all()?.into_iter().flat_map(|pod| pod.host_ports);
        seen.extend(of_pods.map(|mapping| Port(mapping.host_port, mapping.protocol)));
        Ok(seen)
    }
}

fn sockets(table: &str, state: &str) -> impl Iterator<Item = (IpAddr, u16)> {
    table.lines().filter_map(move |line| {
        let mut fields = line.split_whitespace();
        let (address, port) = fields.nth(1)?.split_once(':').filter(|_| fields.nth(1) == Some(state))?;
        // An address is written as words of 32 bits, each in the host's byte order.
        let word =
            |index: usize| Some(u32::from_str_radix(address.get(index * 8..index * 8 + 8)?, 16).ok()?.to_ne_bytes());
        let bytes: Vec<u8> = (0..4).map_while(word).flatten().collect();
        Some((ip_from_bytes(&bytes)?.to_canonical(), u16::from_str_radix(port, 16).ok()?))
    })
}

#[cfg(test)]
mod tests {
    use std::net::{TcpListener, UdpSocket};

    use super::*;

    #[test]
    fn sockets_count_on_the_nodes_addresses_only() {
        let (tcp, udp) = (TcpListener::bind("[::1]:0").unwrap(), UdpSocket::bind("127.0.0.9:0").unwrap());
        let ports = [
            Port(tcp.local_addr().unwrap().port(), Protocol::Tcp),
            Port(udp.local_addr().unwrap().port(), Protocol::Udp),
        ];
        let run_dir = tempfile::tempdir().unwrap();
        for (address, expected) in [("::1", [true, false]), ("127.0.0.9", [false, true])] {
            let mut taken = TakenPorts::new(run_dir.path().to_owned(), vec![address.parse().unwrap()]);
            let second_look = taken.look().and_then(|_| taken.look()).unwrap();
            assert_eq!(ports.map(|port| second_look.contains(&port)), expected, "{address}");
        }
    }
}
