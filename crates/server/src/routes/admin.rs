//! What only the holder of the server token may do.

use std::sync::Arc;

use bytes::Bytes;
use coracle_protocol::routes::*;
use http::{Method, StatusCode};
use serde::de::DeserializeOwned;

use super::{Refusal, Routes, certificates};
use crate::front_door::reply::{self, Reply};
use crate::names::NameError;

pub(super) enum Order {
    ListNames,
    Forget(String),
    CleanUp,
    RotateToken,
    RotateAuthorities,
    ShowAuthorities,
    ChangeEncryption,
    ShowEncryption,
    Snapshot,
}

impl Order {
    pub(super) fn of(method: &Method, path: &str) -> Option<Self> {
        Some(match (method, path.strip_prefix(PREFIX).unwrap_or(path)) {
            (&Method::GET, NODES) => Self::ListNames,
            (&Method::DELETE, route) => Self::Forget(route.strip_prefix(NODES)?.strip_prefix('/')?.to_owned()),
            (&Method::POST, NODE_CLEANUP) => Self::CleanUp,
            (&Method::PUT, TOKEN) => Self::RotateToken,
            (&Method::PUT, CA_ROTATION) => Self::RotateAuthorities,
            (&Method::GET, CA_ROTATION) => Self::ShowAuthorities,
            (&Method::PUT, ENCRYPTION_CONFIG) => Self::ChangeEncryption,
            (&Method::GET, ENCRYPTION_STATUS) => Self::ShowEncryption,
            (&Method::POST, SNAPSHOT_PATH) => Self::Snapshot,
            _ => return None,
        })
    }
}

impl Routes {
    pub(super) async fn administer(self: Arc<Self>, order: Order, body: Bytes) -> Result<Reply, Refusal> {
        Ok(match order {
            Order::ListNames => reply::json(&self.names.list().await?),
            Order::Forget(name) => {
                self.forget(&certificates::node_name(&name)?).await?;
                tracing::info!("freed the name {name} on request");
                reply::text("ok")
            }
            Order::CleanUp => reply::json(&self.cleaner.clean(&parse(&body)?).await?),
            Order::RotateToken => {
                let full_token = self.vault.rotate_token(&parse::<NewToken>(&body)?.new_token).await?;
                tracing::info!("the server token was rotated");
                reply::text(full_token)
            }
            Order::RotateAuthorities => reply::json(&self.rotations.rotate_authorities(parse(&body)?).await?),
            Order::ShowAuthorities => reply::json(&self.rotations.authorities_status().await?),
            Order::ChangeEncryption => reply::json(&self.rotations.change_encryption(parse(&body)?).await?),
            Order::ShowEncryption => reply::json(&self.rotations.encryption_status().await?),
            Order::Snapshot => {
                let elsewhere = "this server keeps no datastore. Remedy: ask a server that has one, or back up your own etcd yourself";
                let snapshots =
                    self.snapshots.clone().ok_or_else(|| Refusal(StatusCode::BAD_REQUEST, elsewhere.to_owned()))?;
                reply::json(&snapshots.handle(&body).await.map_err(|(code, message)| Refusal(code, message))?)
            }
        })
    }

    /// A server of that name also leaves the cluster, which is the way to remove one that has no Node.
    async fn forget(&self, name: &str) -> Result<(), NameError> {
        let freed = self.names.forget(name).await;
        if matches!(freed, Ok(()) | Err(NameError::Unknown(_))) {
            self.rotations.check_ins.note(name, None).await?;
            if self.directory.dismiss(name).await? {
                return Ok(());
            }
        }
        freed
    }
}

/// The error says where, and not what: a body may hold keys.
fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T, Refusal> {
    let complaint =
        |error: serde_json::Error| format!("the body is not what this route takes, at column {}", error.column());
    serde_json::from_slice(body).map_err(|error| Refusal(StatusCode::BAD_REQUEST, complaint(error)))
}
