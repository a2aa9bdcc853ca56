//! The ports that are in use on the host's addresses. The service proxy would take their traffic for a LoadBalancer.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::path::PathBuf;

use coracle_host::fs::FileError;
use coracle_protocol::ports::Port;

use crate::netlink::Netlink;
use crate::pods::Pods;
use crate::{Error, listeners};

const FIRST_EPHEMERAL: u16 = 32768;

/// A port, with the one address at which it is in use. `None` stands for all.
pub type TakenPort = (Option<IpAddr>, Port);

/// Looks at the host's sockets and at pods' host ports.
pub struct TakenPorts {
    run_dir: PathBuf,
    last_seen: BTreeSet<TakenPort>,
}

impl TakenPorts {
    /// It finds the pods in `run_dir`.
    pub fn new(run_dir: PathBuf) -> Self {
        Self { run_dir, last_seen: BTreeSet::new() }
    }

    /// All at which other hosts may reach this one, also second and floating ones.
    pub async fn addresses() -> Result<BTreeSet<IpAddr>, Error> {
        let all = Netlink::open()?.addresses().await?.into_iter().map(|address| address.net.addr());
        let is_link_local = |ip: &IpAddr| matches!(ip, IpAddr::V6(ip) if ip.is_unicast_link_local());
        Ok(all.filter(|ip| !ip.is_loopback() && !is_link_local(ip)).collect())
    }

    /// A high port counts from its second look on, since most such sockets are clients'.
    pub fn look(&mut self) -> Result<BTreeSet<TakenPort>, FileError> {
        let taken = |ip: Option<IpAddr>, port| (ip.filter(|ip| !ip.is_unspecified()), port);
        let listeners = listeners::all()?.into_iter();
        let mut seen: BTreeSet<_> =
            listeners.map(|(address, protocol)| taken(Some(address.ip()), Port(address.port(), protocol))).collect();
        let before = std::mem::replace(&mut self.last_seen, seen.clone());
        seen.retain(|taken @ (_, port)| port.0 < FIRST_EPHEMERAL || before.contains(taken));
        let of_pods = Pods::new(&self.run_dir).all()?.into_iter().flat_map(|pod| pod.host_ports);
        seen.extend(of_pods.map(|it| taken(it.host_ip.parse().ok(), Port(it.host_port, it.protocol))));
        Ok(seen)
    }
}

#[cfg(test)]
mod tests {
    use std::net::{TcpListener, UdpSocket};

    use coracle_protocol::ports::Protocol;

    use super::*;

    #[test]
    fn a_socket_takes_its_port_on_its_own_address_only() {
        let tcp = TcpListener::bind("[::1]:0").unwrap();
        let udp = UdpSocket::bind("127.0.0.9:0").unwrap();
        let run_dir = tempfile::tempdir().unwrap();
        let mut taken = TakenPorts::new(run_dir.path().to_owned());
        let second_look = taken.look().and_then(|_| taken.look()).unwrap();
        for (address, protocol) in
            [(tcp.local_addr().unwrap(), Protocol::Tcp), (udp.local_addr().unwrap(), Protocol::Udp)]
        {
            let port = Port(address.port(), protocol);
            assert_eq!(
                [Some(address.ip()), None].map(|ip| second_look.contains(&(ip, port))),
                [true, false],
                "{address}"
            );
        }
    }
}
