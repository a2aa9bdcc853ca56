//! The content of the table, as values. It holds addresses and numbers only, and no text of a user's.
//!
//! A map sends a pod's packets to its namespace's chain, and that to the chain of each policy that selects the pod.
//! Pods are in sets and never in rules, so one that comes or goes changes only elements.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;

use coracle_protocol::ports::Protocol;

pub(super) use crate::family::Family;

pub(super) type Name = Arc<str>;

#[derive(Debug, Default, PartialEq)]
pub(super) struct Ruleset {
    pub(super) sets: BTreeMap<Name, Arc<Set>>,
    /// Rules only allow, so their order does not matter.
    pub(super) chains: BTreeMap<Name, BTreeSet<Rule>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Direction {
    Ingress,
    Egress,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Set {
    pub(super) family: Family,
    pub(super) kind: Kind,
    pub(super) elements: BTreeSet<Element>,
}

/// Which elements a set has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Addresses,
    /// Such a set is named after its content, and so never changes.
    Ranges,
    Ports,
    Loops,
    Verdicts,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Element {
    Address(IpAddr),
    Range(IpAddr, IpAddr),
    Port(IpAddr, u16),
    /// From an address to itself.
    Loop(IpAddr),
    /// The chain that judges a local address, unless no policy isolates it. One that has no verdict is closed.
    Verdict(IpAddr, Option<Name>),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Rule {
    /// Goes through a policy's chain, if the local pod is among its subjects.
    Consult {
        direction: Direction,
        family: Family,
        subjects: Name,
        chain: Name,
    },
    Allow {
        direction: Direction,
        peers: Peers,
        ports: Ports,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Peers {
    Any,
    Range(IpAddr, IpAddr),
    In(Family, Name),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Ports {
    Any,
    Range(Protocol, u16, u16),
    /// A set of destinations, each with its own number.
    In(Protocol, Family, Name),
}

impl Direction {
    pub(super) const BOTH: [Self; 2] = [Self::Ingress, Self::Egress];

    pub(super) fn word(self) -> &'static str {
        if self == Self::Ingress { "to" } else { "from" }
    }

    /// The name of the map of verdicts.
    pub(super) fn verdicts(self, family: Family) -> Name {
        format!("{}-pods-{family}", self.word()).into()
    }
}

impl Family {
    /// The name of the set of loops.
    pub(super) fn loops(self) -> Name {
        format!("loops-{self}").into()
    }
}

impl Element {
    pub(super) fn family(&self) -> Family {
        let (Self::Address(ip) | Self::Range(ip, _) | Self::Port(ip, _) | Self::Loop(ip) | Self::Verdict(ip, _)) = self;
        Family::of(*ip)
    }
}

impl Rule {
    pub(super) fn sets(&self) -> impl Iterator<Item = &Name> {
        let (of_peers, of_ports) = match self {
            Self::Consult { subjects, .. } => (Some(subjects), None),
            Self::Allow { peers, ports, .. } => (
                if let Peers::In(_, set) = peers { Some(set) } else { None },
                if let Ports::In(.., set) = ports { Some(set) } else { None },
            ),
        };
        of_peers.into_iter().chain(of_ports)
    }
}
