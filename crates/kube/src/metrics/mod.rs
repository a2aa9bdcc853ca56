//! Coracle's own metrics, and those of children that listen only on loopback: for root on a socket, and for others over TLS, if RBAC allows.

mod access;

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use coracle_config::Settings;
use coracle_host::connections::{Limits, listen_privately, serve_each};
use coracle_host::fs::FileError;
use coracle_host::reload::Reloaded;
use coracle_host::tasks::Tasks;
use coracle_pki::LeafFiles;
use coracle_protocol::addresses::unspecified_like;
use http::header::CONTENT_TYPE;
use http::{Request, Response, StatusCode};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use prometheus_client::registry::Registry;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;

use self::access::Access;
use crate::api::Probe;
use crate::watch::FailingWatches;

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
/// What a child writes for a caller who asks for no format.
const PROMETHEUS_TEXT: &str = "text/plain; version=0.0.4; charset=utf-8";
const LIMITS: Limits = Limits { connections: 32, time: Duration::from_secs(10) };
const MAX_HEADER_BYTES: usize = 16 << 10;

/// Where a node with these addresses serves them to others, if it does.
pub fn address(settings: &Settings, node_ips: &[IpAddr]) -> Option<SocketAddr> {
    let widest = node_ips.iter().copied().find(IpAddr::is_ipv6).unwrap_or(node_ips[0]);
    settings.exposes_metrics.then(|| SocketAddr::new(unspecified_like(widest), settings.node.balancer_port + 1))
}

/// What the parts of one process have registered. Clones share it.
#[derive(Clone)]
pub struct Metrics {
    registry: Arc<Mutex<Registry>>,
    /// By their paths here.
    relayed: Arc<Mutex<BTreeMap<String, Probe>>>,
}

impl Default for Metrics {
    fn default() -> Self {
        let mut registry = Registry::default();
        registry.register_collector(Box::new(FailingWatches));
        Self { registry: Arc::new(Mutex::new(registry)), relayed: Arc::default() }
    }
}

impl Metrics {
    /// Adds to them.
    pub fn register(&self, add: impl FnOnce(&mut Registry)) {
        add(&mut self.registry.lock().unwrap_or_else(PoisonError::into_inner));
    }

    /// Serves the metrics of the child that `probe` leads to, at `/metrics/<name>` and to the same callers.
    pub fn relay(&self, name: &str, probe: &Probe) {
        let mut relayed = self.relayed.lock().unwrap_or_else(PoisonError::into_inner);
        relayed.insert(format!("/metrics/{name}"), probe.at("/metrics"));
    }

    /// Serves on `metrics.sock` in the run folder. That needs no API.
    pub fn serve_locally(&self, tasks: &Tasks, run_dir: &Path) -> Result<(), FileError> {
        let path = run_dir.join("metrics.sock");
        let metrics = self.clone();
        let listener = listen_privately(&path)?;
        tasks.spawn_loop("the metrics' socket", async move {
            let accept = || async { Ok(listener.accept().await?.0) };
            serve_each(LIMITS, accept, |stream| metrics.clone().converse(stream, None)).await
        });
        Ok(())
    }

    /// Serves to those whose bearer token may get `/metrics`. `client` asks the API about them.
    pub fn expose(
        &self,
        tasks: &Tasks,
        listener: TcpListener,
        serving: LeafFiles,
        client: kube::Client,
    ) -> Result<(), coracle_pki::Error> {
        let tls = Reloaded::new(serving.paths().into(), move || serving.server_config().map(TlsAcceptor::from))?;
        let metrics = self.clone();
        let access = Arc::new(Access::new(client));
        tasks.spawn_loop("the metrics", async move {
            let serve = |stream| {
                let handshake = tls.get().accept(stream);
                let metrics = metrics.clone();
                let access = access.clone();
                async move { metrics.converse(handshake.await.ok()?, Some(access)).await }
            };
            serve_each(LIMITS, || async { Ok(listener.accept().await?.0) }, serve).await
        });
        Ok(())
    }

    async fn converse(self, stream: impl AsyncRead + AsyncWrite + Unpin, access: Option<Arc<Access>>) -> Option<()> {
        let service = service_fn(|request| self.answer(request, access.as_deref()));
        let mut builder = http1::Builder::new();
        builder
            .keep_alive(false)
            .max_buf_size(MAX_HEADER_BYTES)
            .max_header_size(MAX_HEADER_BYTES)
            .serve_connection(TokioIo::new(stream), service)
            .await
            .ok()
    }

    async fn answer(&self, request: Request<Incoming>, access: Option<&Access>) -> http::Result<Response<String>> {
        if let Some(access) = access
            && let Err((status, reason)) = access.check(request.headers()).await
        {
            return Response::builder().status(status).body(format!("{reason}\n"));
        }
        let child = self.relayed.lock().unwrap_or_else(PoisonError::into_inner).get(request.uri().path()).cloned();
        if let Some(child) = child {
            return match child.read().await {
                Ok(text) => Response::builder().header(CONTENT_TYPE, PROMETHEUS_TEXT).body(text),
                Err(error) => {
                    Response::builder().status(StatusCode::BAD_GATEWAY).body(coracle_errors::cause(&error) + "\n")
                }
            };
        }
        let mut text = String::new();
        let registry = self.registry.lock().unwrap_or_else(PoisonError::into_inner);
        if request.uri().path() != "/metrics"
            || prometheus_client::encoding::text::encode(&mut text, &registry).is_err()
        {
            return Response::builder().status(StatusCode::NOT_FOUND).body(String::new());
        }
        Response::builder().header(CONTENT_TYPE, OPEN_METRICS).body(text)
    }
}
