//! The proxy itself, in a process of its own.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::io;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::{Arc, PoisonError, RwLock};
use std::time::Duration;

use coracle_config::yaml::Fault;
use coracle_host::resident::Duty;
use coracle_host::tasks::BoxError;
use http::header::AUTHORIZATION;
use http::{Method, Request, Response, StatusCode};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use reqwest::Body;
use rustls::pki_types::PrivatePkcs8KeyDer;
use serde::{Deserialize, Serialize};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

use super::mirror::Mirror;
use super::refusal::Refusal;
use crate::http_proxy::HttpProxies;
use crate::registries::{Plan, Source, parse};

/// Any process of the host can connect, and must not use up our descriptors.
const MAX_CONNECTIONS: usize = 256;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// Longer than containerd keeps an idle connection.
const IDLE_TIMEOUT: Duration = Duration::from_secs(60);

/// What the proxy is started with.
#[derive(Serialize, Deserialize)]
pub struct Keys {
    pub(super) certificate: Vec<u8>,
    pub(super) key: Vec<u8>,
    pub(super) authorization: String,
    pub(super) proxies: HttpProxies,
}

/// A `registries.yaml` that is known to be good.
#[derive(Clone, Serialize, Deserialize)]
pub struct Rules {
    pub(crate) text: String,
    pub(crate) dir: PathBuf,
    pub(crate) disable_default_endpoint: bool,
}

/// The resident that serves the mirrors which have rewrites.
#[derive(Clone)]
pub struct Door {
    acceptor: TlsAcceptor,
    authorization: String,
    proxies: HttpProxies,
    /// By the first part of their paths.
    mirrors: Arc<RwLock<BTreeMap<String, Arc<Mirror>>>>,
}

/// It does not depend on the order of entries, so that a pull outlives an edit.
pub(super) fn name_of(source: &Source) -> String {
    coracle_pki::sha256_hex(format!("{} {}", source.registry, source.url).as_bytes())[..16].to_owned()
}

pub(super) fn rewriting(plan: &Plan) -> impl Iterator<Item = &Source> {
    plan.routes.values().flat_map(|route| &route.mirrors).filter(|source| !source.rewrites.is_empty())
}

impl Duty for Door {
    const NAME: &'static str = "coracle-mirrors";
    type Config = Keys;
    type News = Rules;

    fn new(Keys { certificate, key, authorization, proxies }: Keys) -> Result<Self, BoxError> {
        let key = PrivatePkcs8KeyDer::from(key).into();
        let config =
            coracle_pki::tls::server().with_no_client_auth().with_single_cert(vec![certificate.into()], key)?;
        Ok(Self { acceptor: Arc::new(config).into(), authorization, proxies, mirrors: Arc::default() })
    }

    fn learn(&self, Rules { text, dir, disable_default_endpoint }: Rules) -> Result<(), BoxError> {
        let registries =
            parse::registries(&text, &dir).map_err(|Fault(line, complaint)| format!("line {line}: {complaint}"))?;
        let mirror = |source: &Source| (name_of(source), Arc::new(Mirror::new(source.clone(), self.proxies.clone())));
        let mirrors = rewriting(&Plan::new(&registries, disable_default_endpoint)).map(mirror).collect();
        *self.mirrors.write().unwrap_or_else(PoisonError::into_inner) = mirrors;
        Ok(())
    }

    /// Its successor comes with a new containerd, so it has no pull to finish.
    fn serve(
        &self,
        _: &str,
        socket: OwnedFd,
        leave: CancellationToken,
    ) -> io::Result<impl Future<Output = ()> + Send + 'static> {
        let accepting = Arc::new(self.clone()).accept(TcpListener::from_std(socket.into())?);
        Ok(async move {
            leave.run_until_cancelled(accepting).await;
        })
    }
}

impl Door {
    async fn accept(self: Arc<Self>, listener: TcpListener) -> Infallible {
        let mut connections = JoinSet::new();
        loop {
            tokio::select! {
                Some(_) = connections.join_next() => {}
                accepted = listener.accept(), if connections.len() < MAX_CONNECTIONS => match accepted {
                    Ok((stream, _)) => drop(connections.spawn(self.clone().converse(stream))),
                    Err(_) => tokio::time::sleep(Duration::from_secs(1)).await,
                },
            }
        }
    }

    async fn converse(self: Arc<Self>, stream: TcpStream) {
        let _ = stream.set_nodelay(true);
        let Ok(Ok(stream)) = tokio::time::timeout(HANDSHAKE_TIMEOUT, self.acceptor.accept(stream)).await else {
            return;
        };
        let service = service_fn(|request: Request<_>| {
            let door = self.clone();
            let request = request.map(drop);
            async move { Ok::<_, Infallible>(door.answer(request).await.unwrap_or_else(Refusal::into_response)) }
        });
        let mut server = http1::Builder::new();
        server.timer(TokioTimer::new()).header_read_timeout(IDLE_TIMEOUT);
        let _ = server.serve_connection(TokioIo::new(stream), service).await;
    }

    async fn answer(&self, request: Request<()>) -> Result<Response<Body>, Refusal> {
        let shown = request.headers().get(AUTHORIZATION).map_or(&[][..], |value| value.as_bytes());
        if !coracle_pki::same_secret(shown, self.authorization.as_bytes()) {
            return Err(Refusal(StatusCode::FORBIDDEN, "only containerd may ask here".to_owned()));
        }
        let is_read = [Method::GET, Method::HEAD].contains(request.method());
        let (name, path) = request.uri().path().trim_start_matches('/').split_once('/').unwrap_or_default();
        let mirror = self.mirrors.read().unwrap_or_else(PoisonError::into_inner).get(name).filter(|_| is_read).cloned();
        mirror.ok_or_else(Refusal::not_found)?.fetch(path, &request).await
    }
}
