//! Requests to the kernel's netfilter.

use std::io;

use futures::StreamExt;
use netlink_packet_netfilter::nftables::{GenAttribute, GenMessage, NfTablesMessage};
use netlink_packet_netfilter::{NetfilterHeader, NetfilterMessage, NetfilterMessageInner, NetfilterProtoFamily};
use rtnetlink::packet_core::{NLM_F_ACK, NLM_F_REQUEST, NetlinkHeader, NetlinkMessage, NetlinkPayload};
use rtnetlink::proto::ConnectionHandle;
use rtnetlink::sys::SocketAddr;
use rtnetlink::sys::protocols::NETLINK_NETFILTER;

pub(crate) struct Netfilter(ConnectionHandle<NetfilterMessage>);

impl Netfilter {
    pub(crate) fn open() -> io::Result<Self> {
        let (connection, handle, _) = rtnetlink::proto::new_connection(NETLINK_NETFILTER)?;
        // Ends when the handle is dropped.
        tokio::spawn(connection);
        Ok(Self(handle))
    }

    /// Every transaction on any table counts it up.
    pub(crate) async fn generation(&self) -> io::Result<Option<u32>> {
        let id = |answer| {
            let NetfilterMessageInner::NfTables(NfTablesMessage::NewGen(message)) = answer else { return None };
            message.attributes.iter().find_map(|it| if let GenAttribute::Id(id) = it { Some(*id) } else { None })
        };
        let request = NfTablesMessage::GetGen(GenMessage { attributes: Vec::new() });
        Ok(self.ask(NetfilterProtoFamily::Unspec, NLM_F_ACK, request, id).await?.pop())
    }

    /// Sends one request, and keeps what `pick` takes from each message in the answer.
    pub(crate) async fn ask<T>(
        &self,
        family: NetfilterProtoFamily,
        flags: u16,
        request: impl Into<NetfilterMessageInner>,
        pick: impl Fn(NetfilterMessageInner) -> Option<T>,
    ) -> io::Result<Vec<T>> {
        let payload = NetfilterMessage::new(NetfilterHeader::new(family, 0, 0), request);
        let mut message = NetlinkMessage::new(NetlinkHeader::default(), payload.into());
        message.header.flags = NLM_F_REQUEST | flags;
        let mut replies = self.0.request(message, SocketAddr::new(0, 0)).map_err(io::Error::other)?;
        let mut picked = Vec::new();
        while let Some(reply) = replies.next().await {
            match reply.payload {
                NetlinkPayload::Error(error) if error.code.is_some() => return Err(error.to_io()),
                NetlinkPayload::InnerMessage(message) => picked.extend(pick(message.inner)),
                _ => {}
            }
        }
        Ok(picked)
    }
}
