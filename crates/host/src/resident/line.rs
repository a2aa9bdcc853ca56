//! Messages on a Unix socket, each of which may carry open sockets.
//!
//! A message is its length in four bytes, to which the sockets are attached, and then JSON. Releases must agree on that.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};

use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage, SendFlags,
    recvmsg, sendmsg,
};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncReadExt, AsyncWriteExt, Interest};
use tokio::net::UnixStream;

use super::Sockets;

const SPACE: usize = rustix::cmsg_space!(ScmRights(32));

/// Neither direction is cancel safe.
pub(super) struct Line(pub(super) UnixStream);

impl Line {
    pub(super) async fn send(&mut self, message: &impl Serialize, sockets: &Sockets) -> io::Result<()> {
        let body = serde_json::to_vec(message)?;
        let length = u32::try_from(body.len()).map_err(io::Error::other)?.to_be_bytes();
        let send = || {
            let descriptors = Vec::from_iter(sockets.values().map(AsFd::as_fd));
            let mut space = [MaybeUninit::uninit(); SPACE];
            let mut attached = SendAncillaryBuffer::new(&mut space);
            if !descriptors.is_empty() && !attached.push(SendAncillaryMessage::ScmRights(&descriptors)) {
                return Err(io::Error::other("there are too many sockets"));
            }
            Ok(sendmsg(&self.0, &[IoSlice::new(&length[..1])], &mut attached, SendFlags::NOSIGNAL)?)
        };
        self.0.async_io(Interest::WRITABLE, send).await?;
        self.0.write_all(&[&length[1..], &body].concat()).await
    }

    pub(super) async fn receive<T: DeserializeOwned>(&mut self) -> io::Result<(T, Vec<OwnedFd>)> {
        let mut length = [0; 4];
        let receive = || {
            let mut space = [MaybeUninit::uninit(); SPACE];
            let mut attached = RecvAncillaryBuffer::new(&mut space);
            recvmsg(&self.0, &mut [IoSliceMut::new(&mut length[..1])], &mut attached, RecvFlags::CMSG_CLOEXEC)?;
            let rights =
                |message| if let RecvAncillaryMessage::ScmRights(all) = message { all.collect() } else { vec![] };
            Ok(attached.drain().flat_map(rights).collect())
        };
        let descriptors = self.0.async_io(Interest::READABLE, receive).await?;
        self.0.read_exact(&mut length[1..]).await?;
        let mut body = vec![0; u32::from_be_bytes(length) as usize];
        self.0.read_exact(&mut body).await?;
        Ok((serde_json::from_slice(&body)?, descriptors))
    }
}

pub(super) fn labelled(labels: Vec<String>, descriptors: Vec<OwnedFd>) -> Sockets {
    labels.into_iter().zip(descriptors.into_iter().map(Into::into)).collect()
}
