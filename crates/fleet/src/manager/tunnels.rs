//! Takes agents' tunnels, and opens streams through them from any of the manager's servers.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use coracle_protocol::api::{Failure, within};
use coracle_protocol::hop;
use coracle_protocol::routes::{PREFIX, TUNNEL_PROTOCOL};
use http::header::{AUTHORIZATION, CONNECTION, UPGRADE};
use http::{HeaderMap, Method, Request, Response, StatusCode};
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use kube::ResourceExt;
use kube::api::{ListParams, Patch};
use serde_json::json;
use tokio::io::{AsyncRead, AsyncWrite};

use super::{ClusterSummary, Manager};
use crate::hash::Hash;
use crate::resources::Cluster;
use crate::wire::{CONNECT, DIAL, ID_HEADER};
use crate::{LOCAL, Refusal, is_object_name};

/// An agent serves every stream itself, whatever it is addressed to.
const AGENT: SocketAddr = SocketAddr::new(std::net::IpAddr::V4(Ipv4Addr::LOCALHOST), 1);
const READ_TIME: Duration = Duration::from_secs(10);
const PIPE_BYTES: usize = 64 << 10;

pub(super) trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<S: AsyncRead + AsyncWrite + Send + Unpin> Stream for S {}

impl Manager {
    /// Answers the routes below [`super::ROUTES`]. A tunnel lasts until `dismissal` at the longest.
    ///
    /// 410 is the answer to a wrong token. It makes an agent remove all that it has made, so it is never a guess.
    pub async fn serve(
        self: &Arc<Self>,
        mut request: Request<Incoming>,
        is_from_server: bool,
        dismissal: impl Future<Output = ()> + Send + 'static,
    ) -> Result<Response<String>, Refusal> {
        let (upgrade, route) = (hyper::upgrade::on(&mut request), request.uri().path().trim_start_matches(PREFIX));
        if let Some(tunnel) = route.strip_prefix(DIAL).filter(|_| is_from_server) {
            let mut stream = self
                .hub
                .dial(tunnel, AGENT)
                .await
                .map_err(|error| Refusal(StatusCode::NOT_FOUND, error.to_string()))?;
            return Ok(hop::open_tunnel(dismissal, async move {
                tokio::io::copy_bidirectional(&mut TokioIo::new(upgrade.await.ok()?), &mut stream).await.ok().map(drop)
            }));
        }
        if route != CONNECT {
            return Err(Refusal(StatusCode::NOT_FOUND, format!("this server has no route {route} for this caller")));
        }
        let (name, summary) = self.registered(request.headers()).await?;
        if request.headers().get(UPGRADE).is_none_or(|asked| asked != TUNNEL_PROTOCOL) {
            return Ok(Response::new(if self.open(&name).await.is_ok() { "connected".into() } else { String::new() }));
        }
        if self.hub.is_connected(&summary.tunnel) {
            return Err(Refusal(StatusCode::LOCKED, "another agent of this cluster is connected".into()));
        }
        let manager = self.clone();
        Ok(hop::open_tunnel(dismissal, async move {
            let (mut clusters, connection) = (manager.clusters.clone(), TokioIo::new(upgrade.await.ok()?));
            let has_ended = || manager.summary(&name).is_none_or(|now| now.tunnel != summary.tunnel);
            let ended = async { while !has_ended() && clusters.changed().await.is_ok() {} };
            tokio::select! {
                () = manager.hub.attach(&summary.tunnel, connection) => None,
                () = ended => None,
            }
        }))
    }

    /// The cluster whose registration token this is. The first downstream cluster to show it keeps it.
    async fn registered(&self, headers: &HeaderMap) -> Result<(String, ClusterSummary), Refusal> {
        let text = |name: &str| headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
        let pair =
            text(AUTHORIZATION.as_str()).strip_prefix("Basic ").and_then(|pair| BASE64_STANDARD.decode(pair).ok());
        let (pair, id) = (String::from_utf8(pair.unwrap_or_default()).unwrap_or_default(), text(ID_HEADER));
        let (name, secret) = pair
            .split_once(':')
            .filter(|(name, _)| is_object_name(name) && (1..=64).contains(&id.len()))
            .ok_or_else(|| Refusal(StatusCode::UNAUTHORIZED, "this needs a registration token".into()))?;

        // A list fails while the kind is not defined, where a read would say that the Cluster is not found.
        let (clusters, by_name) =
            (self.api::<Cluster>(), ListParams::default().fields(&format!("metadata.name={name}")));
        let is_its_token = |cluster: &Cluster| {
            let hash = Hash::parse(&cluster.fields.status.registration_hash).filter(|hash| !hash.is_costly());
            name != LOCAL && !cluster.is_deleting() && hash.is_some_and(|hash| hash.matches(secret))
        };
        let found = within(READ_TIME, clusters.list(&by_name)).await?.items.pop().filter(is_its_token);
        let unknown = "the manager has no cluster with this token. Remedy: get one with `coracle fleet import`";
        let cluster = found.ok_or_else(|| Refusal(StatusCode::GONE, unknown.into()))?;
        match &*cluster.fields.status.downstream_id {
            known if known == id => {}
            "" => self.bind(&cluster, id).await?,
            _ => {
                let remedy =
                    format!("import this one under a name of its own, or run `coracle fleet import {name} --renew`");
                return Err(Refusal(
                    StatusCode::CONFLICT,
                    format!("another cluster has joined with this token. Remedy: {remedy}"),
                ));
            }
        }
        Ok((name.to_owned(), ClusterSummary::of(&cluster)))
    }

    async fn bind(&self, cluster: &Cluster, id: &str) -> Result<(), Refusal> {
        let own = within(READ_TIME, self.api::<k8s_openapi::api::core::v1::Namespace>().get("kube-system")).await?;
        if own.uid().as_deref() == Some(id) {
            return Err(Refusal(
                StatusCode::CONFLICT,
                format!("this is the manager, which is the cluster {LOCAL} already"),
            ));
        }
        let patch = Patch::Merge(
            json!({"metadata": {"resourceVersion": cluster.resource_version()}, "status": {"downstreamId": id}}),
        );
        within(READ_TIME, self.api::<Cluster>().patch_status(&cluster.name_any(), &Default::default(), &patch)).await?;
        Ok(())
    }

    /// A stream to the cluster's agent, through whichever server has its tunnel.
    pub(super) async fn open(&self, cluster: &str) -> Result<Box<dyn Stream>, Failure> {
        let absent = || format!("the cluster {cluster} is not connected to the manager");
        let tunnel = self.summary(cluster).ok_or_else(absent)?.tunnel;
        if cluster == LOCAL {
            let (near, far) = tokio::io::duplex(PIPE_BYTES);
            self.local.serve(far);
            return Ok(Box::new(near));
        }
        if self.hub.is_connected(&tunnel) {
            return Ok(Box::new(self.hub.dial(&tunnel, AGENT).await.map_err(|_| absent())?));
        }
        let others: Vec<_> = self
            .site
            .servers
            .borrow()
            .iter()
            .filter(|server| **server != self.site.own_address)
            .map(ToString::to_string)
            .collect();
        for server in others {
            let request = self.site.peers.request(Method::GET, &server, &format!("{DIAL}{tunnel}"));
            let request = request.header(CONNECTION, "Upgrade").header(UPGRADE, TUNNEL_PROTOCOL);
            let dialled = async { self.site.peers.send(&server, request).await.ok()?.upgrade().await.ok() };
            if let Ok(Some(stream)) = tokio::time::timeout(READ_TIME, dialled).await {
                return Ok(Box::new(stream));
            }
        }
        Err(absent().into())
    }
}
