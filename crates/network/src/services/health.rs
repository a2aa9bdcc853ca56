//! What load balancers and probes are told, at the ports and in the words of kube-proxy.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::{Duration, Instant};

use coracle_host::connections::{Limits, serve_each};
use coracle_host::tasks::Trouble;
use coracle_protocol::addresses::listen_or_explain;
use http::header::CONTENT_TYPE;
use http::{Request, Response, StatusCode};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::family::Family;

/// A change that has waited this long makes the proxy unhealthy.
const PATIENCE: Duration = Duration::from_secs(60);
const RETRY: Duration = Duration::from_secs(2);
const LIMITS: Limits = Limits { connections: 256, time: Duration::from_secs(5) };
const MAX_REQUEST_BYTES: usize = 16 << 10;

/// A Service's `healthCheckNodePort`.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Check {
    pub(super) port: u16,
    /// How many endpoints are ready here, for each family.
    pub(super) ready: [usize; 2],
}

#[derive(Default)]
pub(super) struct Health {
    /// Since when a change has waited to be written.
    pub(super) behind_since: Option<Instant>,
    /// Whether the Node is on its way out.
    pub(super) is_leaving: bool,
    /// By `namespace/name`.
    pub(super) checks: BTreeMap<Arc<str>, Check>,
}

/// Listens at `own` for the proxy itself, and at `wildcard` for each Service that has a check.
pub(super) async fn serve(mut health: watch::Receiver<Health>, own: SocketAddr, wildcard: IpAddr) -> Infallible {
    let mut trouble = Trouble::new("answer the health checks of Services");
    // Dropping a set ends its task.
    let mut listeners = BTreeMap::<SocketAddr, JoinSet<Infallible>>::new();
    loop {
        let of_services =
            Vec::from_iter(health.borrow_and_update().checks.values().map(|check| (wildcard, check.port).into()));
        let wanted = BTreeSet::from_iter(of_services.into_iter().chain([own]));
        listeners.retain(|address, _| wanted.contains(address));
        let mut outcome = Ok(());
        for &address in &wanted {
            if !listeners.contains_key(&address) {
                let listening = listen_or_explain(address).map(|listener| {
                    listeners.entry(address).or_default().spawn(accept(listener, health.clone(), address == own));
                });
                outcome = outcome.and(listening);
            }
        }
        let has_failed = trouble.note(outcome).is_none();
        tokio::select! {
            Ok(()) = health.changed() => {}
            () = tokio::time::sleep(RETRY), if has_failed => {}
            else => return std::future::pending().await,
        }
    }
}

async fn accept(listener: TcpListener, health: watch::Receiver<Health>, is_own: bool) -> Infallible {
    let converse = |stream: TcpStream| {
        let health = health.clone();
        async move {
            let local = stream.local_addr().ok()?;
            let answer = service_fn(|request: Request<_>| {
                let health = health.borrow();
                std::future::ready(if is_own {
                    health.of_proxy(request.uri().path())
                } else {
                    health.of_service(local)
                })
            });
            let mut server = http1::Builder::new();
            server
                .keep_alive(false)
                .max_buf_size(MAX_REQUEST_BYTES)
                .serve_connection(TokioIo::new(stream), answer)
                .await
                .ok()
        }
    };
    serve_each(LIMITS, || async { Ok(listener.accept().await?.0) }, converse).await
}

impl Health {
    fn is_current(&self) -> bool {
        self.behind_since.is_none_or(|since| since.elapsed() < PATIENCE)
    }

    fn of_proxy(&self, path: &str) -> http::Result<Response<String>> {
        let is_current = self.is_current();
        match path {
            "/livez" => verdict(is_current, Response::builder(), &json!({"healthy": is_current})),
            "/healthz" => {
                let is_healthy = is_current && !self.is_leaving;
                verdict(
                    is_healthy,
                    Response::builder(),
                    &json!({"healthy": is_healthy, "nodeEligible": !self.is_leaving}),
                )
            }
            _ => Response::builder().status(StatusCode::NOT_FOUND).body(String::new()),
        }
    }

    fn of_service(&self, asked_at: SocketAddr) -> http::Result<Response<String>> {
        let found = self.checks.iter().find(|(_, check)| check.port == asked_at.port());
        let (namespace, name) = found.and_then(|(key, _)| key.split_once('/')).unwrap_or_default();
        let ready = found.map_or(0, |(_, check)| check.ready[Family::of(asked_at.ip().to_canonical()) as usize]);
        let service = json!({"namespace": namespace, "name": name});
        let body = json!({"service": service, "localEndpoints": ready, "serviceProxyHealthy": self.is_current()});
        verdict(
            ready > 0 && self.is_current(),
            Response::builder().header("X-Load-Balancing-Endpoint-Weight", ready),
            &body,
        )
    }
}

fn verdict(is_good: bool, response: http::response::Builder, body: &Value) -> http::Result<Response<String>> {
    let status = if is_good { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
    response.status(status).header(CONTENT_TYPE, "application/json").body(body.to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_node_that_leaves_is_alive_and_one_that_lags_is_not() {
        let checks = BTreeMap::from([("shop/web".into(), Check { port: 30_000, ready: [2, 0] })]);
        let codes = |health: &Health| {
            let of_service =
                ["[::ffff:10.200.0.1]:30000", "[fd00:200::1]:30000"].map(|at| health.of_service(at.parse().unwrap()));
            let all = ["/livez", "/healthz"].map(|path| health.of_proxy(path)).into_iter().chain(of_service);
            Vec::from_iter(all.map(|answer| answer.unwrap().status().as_u16()))
        };
        let mut health = Health { behind_since: Some(Instant::now()), is_leaving: false, checks };
        assert_eq!(codes(&health), [200, 200, 200, 503]);
        health.is_leaving = true;
        assert_eq!(codes(&health), [200, 503, 200, 503]);
        health.behind_since = Instant::now().checked_sub(PATIENCE);
        assert_eq!(codes(&health), [503; 4]);
    }
}
