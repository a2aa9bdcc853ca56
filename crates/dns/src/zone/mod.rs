//! The cluster's names, as version 1.1.0 of the Kubernetes DNS specification defines them. No I/O happens here.
//!
//! Records are made per query from the tables, so a change to one object touches one entry.

mod hosts;
mod names;
mod reverse;
mod tables;
#[cfg(test)]
mod tests;

use hickory_proto::op::{Message, ResponseCode};
use hickory_proto::rr::rdata::{CNAME, SOA};
use hickory_proto::rr::{Name, RData, Record, RecordType};
use ipnet::IpNet;

pub(crate) use self::hosts::{Hosts, host_records};
use self::names::child;
pub(crate) use self::tables::{Services, Slices, Table};
use crate::Error;

/// Seconds for which clients may keep an answer, or the lack of one.
const TTL: u32 = 5;
/// How many ExternalName Services one answer may pass through.
const MAX_ALIASES: usize = 8;

pub(crate) struct Zone {
    origin: Name,
    soa: SOA,
    cluster_ranges: Vec<IpNet>,
    services: Option<Services>,
    slices: Option<Slices>,
    pub(crate) hosts: Hosts,
}

/// A zone whose tables are both loaded.
#[derive(Clone, Copy)]
struct View<'a> {
    zone: &'a Zone,
    services: &'a Services,
    slices: &'a Slices,
}

/// What is known of one name and type.
enum Lookup {
    /// The name exists. There may be no data of the type.
    Found(Found),
    Alias(Name),
    NoSuchName,
}

#[derive(Default)]
struct Found {
    data: Vec<RData>,
    /// The addresses of the names that `data` points to.
    additionals: Vec<Record>,
}

/// Who answers for a name.
enum Authority {
    /// We do, in the zone made of the name's last `apex_labels` labels.
    Cluster {
        lookup: Lookup,
        apex_labels: usize,
    },
    NotSynced,
    Upstream,
}

impl Zone {
    pub(crate) fn new(cluster_domain: &str, cluster_ranges: Vec<IpNet>) -> Result<Self, Error> {
        let invalid = || Error::ClusterDomain(cluster_domain.to_owned());
        let origin = parse_name(cluster_domain).ok_or_else(invalid)?;
        let server = child(&["ns", "dns"], &origin).ok_or_else(invalid)?;
        let contact = child(&["hostmaster"], &origin).ok_or_else(invalid)?;
        // The zone is never transferred, so only the last field, the TTL of negative answers, has an effect.
        let soa = SOA::new(server, contact, 1, 7200, 1800, 86400, TTL);
        Ok(Self { origin, soa, cluster_ranges, services: None, slices: None, hosts: Hosts::default() })
    }

    /// Writes what the cluster knows of a question into `reply`.
    ///
    /// Returns the name that is left for an upstream: the one asked for, or the target of an ExternalName.
    pub(crate) fn answer(&self, name: &Name, wanted: RecordType, reply: &mut Message) -> Option<Name> {
        let mut name = name.clone();
        for _ in 0..=MAX_ALIASES {
            let (lookup, apex_labels) = match self.authority(&name, wanted) {
                Authority::Cluster { lookup, apex_labels } => (lookup, apex_labels),
                Authority::NotSynced => break,
                Authority::Upstream => return Some(name),
            };
            reply.metadata.authoritative = true;
            match lookup {
                Lookup::Alias(target) => {
                    let alias = RData::CNAME(CNAME(target.clone()));
                    reply.answers.push(record(std::mem::replace(&mut name, target), alias));
                    if !matches!(wanted, RecordType::CNAME | RecordType::ANY) {
                        continue;
                    }
                }
                Lookup::Found(Found { data, additionals }) if !data.is_empty() => {
                    reply.answers.extend(data.into_iter().map(|data| record(name.clone(), data)));
                    reply.additionals = additionals;
                }
                Lookup::Found(_) => reply.authorities.push(self.soa_record(&name, apex_labels)),
                Lookup::NoSuchName => {
                    reply.metadata.response_code = ResponseCode::NXDomain;
                    reply.authorities.push(self.soa_record(&name, apex_labels));
                }
            }
            return None;
        }
        reply.answers.clear();
        reply.metadata.authoritative = false;
        reply.metadata.response_code = ResponseCode::ServFail;
        None
    }

    fn authority(&self, name: &Name, wanted: RecordType) -> Authority {
        if !self.origin.zone_of(name) {
            return match self.reverse(name, wanted) {
                Authority::Upstream => self.hosts.authority(name, wanted),
                ours => ours,
            };
        }
        let Some(view) = self.view() else { return Authority::NotSynced };
        Authority::Cluster { lookup: view.lookup(name, wanted), apex_labels: self.origin.iter().len() }
    }

    fn view(&self) -> Option<View<'_>> {
        Some(View { zone: self, services: self.services.as_ref()?, slices: self.slices.as_ref()? })
    }

    fn soa_record(&self, name: &Name, apex_labels: usize) -> Record {
        // Search paths make NXDOMAIN in the cluster domain the most common answer, and a copy is cheaper than a trim.
        let apex = if self.origin.zone_of(name) { self.origin.clone() } else { name.trim_to(apex_labels) };
        record(apex, RData::SOA(self.soa.clone()))
    }
}

impl Lookup {
    /// A name that exists and holds `data`, of which the wanted type is kept.
    fn of(wanted: RecordType, data: impl IntoIterator<Item = RData>) -> Self {
        let data = data.into_iter().filter(|data| wanted == RecordType::ANY || data.record_type() == wanted);
        Self::Found(Found { data: data.collect(), additionals: Vec::new() })
    }

    /// A name with no records of its own, which exists only if there are names below it.
    fn parent(has_children: bool) -> Self {
        if has_children { Self::Found(Found::default()) } else { Self::NoSuchName }
    }
}

pub(crate) fn record(name: Name, data: RData) -> Record {
    Record::from_rdata(name, TTL, data)
}

pub(crate) fn parse_name(text: &str) -> Option<Name> {
    let text = text.trim().to_ascii_lowercase();
    let labels: Vec<_> = text.strip_suffix('.').unwrap_or(&text).split('.').collect();
    let is_host_name = labels.iter().flat_map(|label| label.bytes()).all(|b| b.is_ascii_alphanumeric() || b == b'-');
    child(&labels, &Name::root()).filter(|_| is_host_name)
}
