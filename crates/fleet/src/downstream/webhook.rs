//! The TokenReview webhook, by which an apiserver that is not Coracle's verifies direct logins.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use coracle_host::connections::{Limits, serve_each};
use coracle_protocol::api::Failure;
use coracle_protocol::hop;
use http::{Method, Request, Response, StatusCode};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use k8s_openapi::api::authentication::v1::{TokenReview, TokenReviewSpec};
use kube::client::Body;
use kube::{Api, Client};
use serde_json::{Value, json};
use tokio::net::TcpListener;

use super::json_response;
use crate::{Gate, Identity, Refusal};

/// Rancher's, so that an apiserver that was set up for it needs no other file.
pub const DEFAULT_ADDRESS: &str = "127.0.0.1:6440";
const PATH: &str = "/v1/authenticate";
const LIMITS: Limits = Limits { connections: 1024, time: Duration::from_secs(15) };
const MAX_BODY_BYTES: usize = 64 << 10;
/// A token that opens nothing. Its refusal says the same, and the apiserver passes that on.
const PROBE: &str = "coracle-fleet-probe";

/// What an operator must give each kube-apiserver.
pub fn settings(address: SocketAddr) -> String {
    format!(
        "\
# For direct logins, save this as /etc/kubernetes/coracle-fleet-webhook.yaml, and restart kube-apiserver with
#   --authentication-token-webhook-config-file=/etc/kubernetes/coracle-fleet-webhook.yaml
#   --authentication-token-webhook-cache-ttl=0s
apiVersion: v1
kind: Config
clusters: [{{name: fleet, cluster: {{server: 'http://{address}{PATH}'}}}}]
contexts: [{{name: fleet, context: {{cluster: fleet}}}}]
current-context: fleet"
    )
}

/// Serves without end. It needs no manager.
pub async fn serve(listener: TcpListener, gate: Gate) {
    let gate = Arc::new(gate);
    let converse = |stream| {
        let gate = gate.clone();
        async move {
            let service = service_fn(|request| answer(&gate, request));
            http1::Builder::new().keep_alive(false).serve_connection(TokioIo::new(stream), service).await.ok()
        }
    };
    serve_each(LIMITS, || async { Ok(listener.accept().await?.0) }, converse).await;
}

async fn answer(gate: &Gate, request: Request<Incoming>) -> Result<Response<Body>, Infallible> {
    let outcome = match (request.method(), request.uri().path()) {
        (&Method::GET, "/healthcheck") => Ok(json!("ok")),
        (&Method::POST, PATH) => review(gate, request.into_body()).await,
        _ => Err(Refusal(StatusCode::NOT_FOUND, format!("POST a TokenReview to {PATH}"))),
    };
    Ok(match outcome {
        Ok(answer) => json_response(StatusCode::OK, &answer),
        Err(Refusal(code, message)) => json_response(code, &hop::failure(code, &message)),
    })
}

async fn review(gate: &Gate, body: Incoming) -> Result<Value, Refusal> {
    let review: Value = serde_json::from_slice(&super::read(body, MAX_BODY_BYTES).await?).unwrap_or_default();
    let token = review["spec"]["token"].as_str();
    let token =
        token.ok_or_else(|| Refusal(StatusCode::BAD_REQUEST, "the body must be a TokenReview with a token".into()))?;
    let status = match gate.admit(token).await? {
        Some(Identity { user, groups, .. }) => {
            json!({"authenticated": true, "user": {"username": user, "groups": groups}})
        }
        None => json!({"authenticated": false, "error": if token.starts_with(PROBE) { PROBE } else { "" }}),
    };
    Ok(json!({"apiVersion": review["apiVersion"], "kind": "TokenReview", "status": status}))
}

/// Shows that the apiserver has the settings, and reaches an agent by them.
pub(super) async fn check_it_is_asked(client: &Client) -> Result<(), Failure> {
    let spec = TokenReviewSpec { token: Some(format!("{PROBE}-{}", coracle_pki::random_hex::<8>())), audiences: None };
    let review =
        Api::all(client.clone()).create(&Default::default(), &TokenReview { spec, ..Default::default() }).await?;
    if review.status.and_then(|status| status.error).is_some_and(|error| error.contains(PROBE)) {
        return Ok(());
    }
    Err("kube-apiserver does not ask the agent about tokens. Remedy: give it the settings that `coracle fleet agent` prints".to_owned().into())
}
