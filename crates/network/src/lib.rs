//! The pod network of one node: interfaces, routes and firewall rules.
//!
//! Each pod has a routed veth of its own, never a port on a bridge, so it can be held to its own source address.
//! All that is set up here lives in the kernel, and carries on while Coracle is stopped.

pub mod cni;
mod conntrack;
mod host_ports;
mod kube_proxy;
mod listeners;
mod netlink;
mod nft;
mod peers;
mod pod_network;
mod policy;
mod rules;
mod taken_ports;
mod teardown;
mod uplink;
mod vxlan;

use std::net::IpAddr;

pub use self::kube_proxy::remove_emptied_chains;
pub use self::peers::{Member, Topology};
pub use self::pod_network::PodNetwork;
pub use self::policy::Enforcer;
pub use self::taken_ports::TakenPorts;
pub use self::teardown::tear_down;
pub use self::uplink::Uplink;

/// A bridge without ports. It holds the pods' gateway address, and swallows cluster traffic that has no better route.
const SINK: &str = "coracle0";
/// The interface group of pods' veths. Their names do not tell them from Docker's.
const POD_GROUP: u32 = 0xC07A;

/// How nft names the protocol of an address.
fn nft_family(address: IpAddr) -> &'static str {
    if address.is_ipv4() { "ip" } else { "ip6" }
}

/// The first of `addresses` in the family of `like`.
fn in_family(addresses: impl IntoIterator<Item = IpAddr>, like: IpAddr) -> Option<IpAddr> {
    addresses.into_iter().find(|address| address.is_ipv4() == like.is_ipv4())
}

/// An address whose family only its length tells.
fn ip_from_bytes(bytes: &[u8]) -> Option<IpAddr> {
    let v4 = <[u8; 4]>::try_from(bytes).map(IpAddr::from);
    v4.or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from)).ok()
}

/// Why the network could not be examined or changed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "the messages say it")]
pub enum Error {
    #[error("cannot {action}")]
    Netlink { action: String, source: std::io::Error },
    #[error("nft refused the rules: {0}")]
    Nft(String),
    #[error("this host has no {0} address for the node. Remedy: give an interface one, or name one with --node-ip")]
    NoAddress(&'static str),
    #[error(
        "flannel-iface {0:?} is no interface of this host with an {1} address. Remedy: name one that `ip address` lists"
    )]
    ForeignInterface(String, &'static str),
    #[error("node-ip {0} is on no interface of this host. Remedy: name one that `ip address` lists")]
    ForeignAddress(IpAddr),
    #[error(
        "the cluster's range {range} holds {address}, an address of {interface}. \
         Remedy: choose another --cluster-cidr or --service-cidr"
    )]
    Overlap { range: ipnet::IpNet, address: IpAddr, interface: String },
    #[error(transparent)]
    File(#[from] coracle_host::fs::FileError),
}
