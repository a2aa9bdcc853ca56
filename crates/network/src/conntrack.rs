//! Ends tracked flows. A UDP flow keeps its first translation for as long as its sender goes on.

use std::cell::RefCell;
use std::collections::HashMap;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use coracle_protocol::addresses::unspecified_like;
use netlink_packet_netfilter::conntrack::{ConntrackAttribute, ConntrackMessage, IPTuple, ProtoTuple, Protocol, Tuple};
use netlink_packet_netfilter::{NetfilterMessageInner, NetfilterProtoFamily};
use rtnetlink::packet_core::{NLM_F_ACK, NLM_F_DUMP};

use crate::Error;
use crate::netfilter::Netfilter;

/// Which flows to end.
pub(crate) enum Flows {
    /// Those that any of these addresses has begun or answers.
    Of(Vec<IpAddr>),
    /// UDP flows to one of these ports at one of these addresses.
    UdpTo(Vec<IpAddr>, Vec<u16>),
    /// UDP flows to a Service that none of its serving endpoints answers.
    Astray {
        /// Each with those endpoints, in order, unless it is gone. The wildcard address stands for all in `own`.
        frontends: HashMap<SocketAddr, Option<Arc<[SocketAddr]>>>,
        own: Vec<IpAddr>,
    },
}

impl Flows {
    fn include(&self, original: &[Tuple], reply: &[Tuple]) -> bool {
        match self {
            Self::Of(addresses) => {
                addresses.iter().any(|ip| [original, reply].iter().any(|way| has_ip(way, &IPTuple::SourceAddress(*ip))))
            }
            Self::UdpTo(addresses, ports) => {
                has_proto(original, &ProtoTuple::Protocol(Protocol::Udp))
                    && ports.iter().any(|port| has_proto(original, &ProtoTuple::DestinationPort(*port)))
                    && addresses.iter().any(|ip| has_ip(original, &IPTuple::DestinationAddress(*ip)))
            }
            Self::Astray { frontends, own } => {
                let Some(([_, asked], [answering, _])) = ends(original).zip(ends(reply)) else { return false };
                let node_port =
                    own.contains(&asked.ip()).then(|| SocketAddr::new(unspecified_like(asked.ip()), asked.port()));
                let is_astray = |serving: &Option<Arc<[_]>>| match serving {
                    Some(serving) => serving.binary_search(&answering).is_err(),
                    None => answering != asked,
                };
                has_proto(original, &ProtoTuple::Protocol(Protocol::Udp))
                    && frontends.get(&asked).or_else(|| frontends.get(&node_port?)).is_some_and(is_astray)
            }
        }
    }

    pub(crate) async fn end(&self) -> Result<(), Error> {
        self.delete_all().await.map_err(|source| Error::Netlink { action: "end tracked flows".into(), source })
    }

    async fn delete_all(&self) -> io::Result<()> {
        let netfilter = Netfilter::open()?;
        let chosen = |message| {
            let NetfilterMessageInner::Conntrack(ConntrackMessage::New(flow)) = message else { return None };
            match &flow[..] {
                [first @ ConntrackAttribute::CtaTupleOrig(original), ConntrackAttribute::CtaTupleReply(reply), ..] => {
                    self.include(original, reply).then(|| first.clone())
                }
                _ => None,
            }
        };
        for family in [NetfilterProtoFamily::IPv4, NetfilterProtoFamily::IPv6] {
            for tuple in netfilter.ask(family, NLM_F_DUMP, ConntrackMessage::Get(Vec::new()), chosen).await? {
                match netfilter.ask(family, NLM_F_ACK, ConntrackMessage::Delete(vec![tuple]), |_| None::<()>).await {
                    Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
                    _ => {}
                }
            }
        }
        Ok(())
    }
}

/// How many flows each address has begun.
pub(crate) async fn by_source() -> io::Result<HashMap<IpAddr, u64>> {
    let counts = RefCell::new(HashMap::new());
    let count = |message| {
        let NetfilterMessageInner::Conntrack(ConntrackMessage::New(flow)) = message else { return None };
        let ConntrackAttribute::CtaTupleOrig(original) = flow.first()? else { return None };
        let Tuple::Ip(addresses) = original.first()? else { return None };
        let IPTuple::SourceAddress(source) = addresses.first()? else { return None };
        *counts.borrow_mut().entry(*source).or_default() += 1;
        None::<()>
    };
    Netfilter::open()?.ask(NetfilterProtoFamily::Unspec, NLM_F_DUMP, ConntrackMessage::Get(Vec::new()), count).await?;
    Ok(counts.into_inner())
}

/// The source and the destination.
fn ends(tuple: &[Tuple]) -> Option<[SocketAddr; 2]> {
    let [Tuple::Ip(addresses), Tuple::Proto(ports), ..] = tuple else { return None };
    let [IPTuple::SourceAddress(source), IPTuple::DestinationAddress(destination)] = addresses[..] else { return None };
    let [_, ProtoTuple::SourcePort(from), ProtoTuple::DestinationPort(to)] = ports[..] else { return None };
    Some([(source, from).into(), (destination, to).into()])
}

fn has_ip(tuple: &[Tuple], wanted: &IPTuple) -> bool {
    tuple.iter().any(|part| matches!(part, Tuple::Ip(fields) if fields.contains(wanted)))
}

fn has_proto(tuple: &[Tuple], wanted: &ProtoTuple) -> bool {
    tuple.iter().any(|part| matches!(part, Tuple::Proto(fields) if fields.contains(wanted)))
}
