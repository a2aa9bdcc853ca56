//! From a query to its reply, whatever the transport.
//!
//! Whatever needs no upstream is answered without awaiting, so it never queues behind a slow one.

use std::net::IpAddr;
use std::sync::{Arc, PoisonError, RwLock};

use futures::future::BoxFuture;
use hickory_proto::op::{Edns, Header, Message, MessageType, Metadata, OpCode, ResponseCode};
use hickory_proto::rr::{DNSClass, RecordType};
use hickory_proto::serialize::binary::BinDecodable;
use ipnet::IpNet;
use tokio::sync::SetOnce;

use crate::follow::LiveZone;
use crate::forward::{Forwarder, Progress, Question};
use crate::nodes::NodeNames;
use crate::throttle::Throttle;
use crate::wire::{self, MAX_UDP_PAYLOAD};

/// What a client without EDNS can receive.
const CLASSIC_UDP_PAYLOAD: u16 = 512;
/// No honest query has more besides its question: an SOA for IXFR, EDNS and a signature.
const MAX_QUERY_RECORDS: usize = 3;

pub(crate) struct Responder {
    zone: Arc<LiveZone>,
    forwarder: Arc<Forwarder>,
    pub(crate) allowed_clients: RwLock<Vec<IpNet>>,
    pub(crate) nodes: RwLock<NodeNames>,
    pub(crate) has_additions: SetOnce<()>,
    stranger_warnings: Throttle,
}

pub(crate) enum Response {
    Ready(Reply),
    Forwarded(Pending),
}

pub(crate) struct Reply {
    message: Message,
    udp_limit: u16,
    /// Whether the client asked to be told that an upstream validated the answer.
    wants_validation: bool,
    /// Whether the zone alone decides every byte: no upstream has a part, and there is nothing to shuffle.
    pub(crate) is_repeatable: bool,
}

/// A reply that waits for an upstream.
pub(crate) struct Pending {
    reply: Reply,
    answer: LaterAnswer,
}

type LaterAnswer = BoxFuture<'static, Option<Message>>;

impl Responder {
    pub(crate) fn new(zone: Arc<LiveZone>, forwarder: Arc<Forwarder>) -> Self {
        Self {
            zone,
            forwarder,
            allowed_clients: RwLock::default(),
            nodes: RwLock::default(),
            has_additions: SetOnce::new(),
            stranger_warnings: Throttle::default(),
        }
    }

    pub(crate) fn admits(&self, client: IpAddr) -> bool {
        let allowed = self
            .allowed_clients
            .read()
            .unwrap_or_else(PoisonError::into_inner)
            .iter()
            .any(|range| range.contains(&client));
        if !allowed && self.stranger_warnings.allows() {
            tracing::warn!("cluster DNS ignores queries from {client}, which is not part of the cluster");
        }
        allowed
    }

    pub(crate) fn zone_version(&self) -> u64 {
        self.zone.version()
    }

    /// `None` for bytes that are no query. Replying to a reply could start an endless exchange.
    pub(crate) fn respond(&self, client: IpAddr, packet: &[u8]) -> Option<Response> {
        let header = Header::from_bytes(packet).ok().filter(|header| header.message_type == MessageType::Query)?;
        let mut reply = Reply::to(&header);
        match self.fill(&mut reply, client, &header, packet) {
            Ok(Some(answer)) => return Some(Response::Forwarded(Pending { reply, answer })),
            Ok(None) => {}
            Err(code) => reply.message.metadata.response_code = code,
        }
        Some(Response::Ready(reply))
    }

    fn fill(
        &self,
        reply: &mut Reply,
        client: IpAddr,
        header: &Header,
        packet: &[u8],
    ) -> Result<Option<LaterAnswer>, ResponseCode> {
        let mut request = parse(header, packet)?;
        let query = request.queries.pop().ok_or(ResponseCode::FormErr)?;
        reply.message.queries = vec![query.clone()];
        let dnssec_ok = request.edns.as_ref().is_some_and(|edns| edns.flags().dnssec_ok);
        if let Some(theirs) = &request.edns {
            let mut ours = Edns::new();
            ours.set_max_payload(MAX_UDP_PAYLOAD).set_dnssec_ok(dnssec_ok);
            reply.message.edns = Some(ours);
            reply.udp_limit = theirs.max_payload().clamp(CLASSIC_UDP_PAYLOAD, MAX_UDP_PAYLOAD);
            reply.wants_validation |= dnssec_ok;
        }
        if request.version() > 0 {
            return Err(ResponseCode::BADVERS);
        }
        let wanted = query.query_type;
        if query.query_class != DNSClass::IN || matches!(wanted, RecordType::AXFR | RecordType::IXFR) {
            return Err(ResponseCode::Refused);
        }

        // Read before the zone, so that the zone then has their hosts.
        let has_additions = self.has_additions.initialized();
        let Some(name) = self.zone.read().answer(&query.name, wanted, &mut reply.message) else {
            reply.is_repeatable = reply.message.answers.len() <= 1;
            return Ok(None);
        };
        // The name may be a private one of theirs.
        if !has_additions {
            return Err(ResponseCode::ServFail);
        }
        let question = Question { name, wanted, dnssec_ok, checking_disabled: header.checking_disabled };
        if let Some(node) = self.nodes.read().unwrap_or_else(PoisonError::into_inner).stand_in(&question.name) {
            let forwarder = self.forwarder.clone();
            return Ok(Some(Box::pin(async move { node.answer(&forwarder, client, question).await })));
        }
        match self.forwarder.begin(client, question) {
            Progress::Waiting(ticket) => Ok(Some(Box::pin(ticket.answer()))),
            Progress::Done(answer) => {
                reply.append(answer);
                Ok(None)
            }
        }
    }
}

fn parse(header: &Header, packet: &[u8]) -> Result<Message, ResponseCode> {
    if header.op_code != OpCode::Query {
        return Err(ResponseCode::NotImp);
    }
    let counts = &header.counts;
    let records = [counts.answers, counts.authorities, counts.additionals].map(usize::from);
    if counts.queries != 1 || records.iter().sum::<usize>() > MAX_QUERY_RECORDS {
        return Err(ResponseCode::FormErr);
    }
    Message::from_vec(packet).map_err(|_| ResponseCode::FormErr)
}

impl Pending {
    pub(crate) async fn finish(mut self) -> Reply {
        self.reply.append(self.answer.await);
        self.reply
    }
}

impl Reply {
    fn to(query: &Metadata) -> Self {
        let mut message = Message::response(query.id, query.op_code);
        message.metadata = Metadata::response_from_request(query);
        message.metadata.recursion_available = true;
        Self { message, udp_limit: CLASSIC_UDP_PAYLOAD, wants_validation: query.authentic_data, is_repeatable: false }
    }

    /// Adds an upstream's answer, after any aliases that led to it.
    fn append(&mut self, upstream: Option<Message>) {
        let message = &mut self.message;
        let Some(upstream) = upstream else {
            message.metadata.response_code = ResponseCode::ServFail;
            return;
        };
        message.metadata.response_code = upstream.response_code;
        // Our own aliases are unsigned.
        message.metadata.authentic_data =
            upstream.authentic_data && self.wants_validation && message.answers.is_empty();
        message.answers.extend(upstream.answers);
        message.authorities = upstream.authorities;
        message.additionals = upstream.additionals;
    }

    pub(crate) fn encode_for_udp(self, bytes: &mut Vec<u8>) {
        let limit = self.udp_limit;
        self.encode(limit, bytes);
    }

    pub(crate) fn encode_for_tcp(self, bytes: &mut Vec<u8>) {
        self.encode(u16::MAX, bytes);
    }

    fn encode(self, limit: u16, bytes: &mut Vec<u8>) {
        let mut message = self.message;
        // Most clients take the first address, so a fixed order would send them all to one pod.
        let is_address = |kind| matches!(kind, RecordType::A | RecordType::AAAA);
        let last_other = message.answers.iter().rposition(|record| !is_address(record.record_type()));
        fastrand::shuffle(&mut message.answers[last_other.map_or(0, |index| index + 1)..]);

        if wire::encode(&message, limit, bytes).is_err() {
            // An upstream sent a record that can be read but not written.
            message.take_all_sections().for_each(drop);
            message.metadata.response_code = ResponseCode::ServFail;
            *bytes = message.to_vec().unwrap_or_default();
        }
    }
}
