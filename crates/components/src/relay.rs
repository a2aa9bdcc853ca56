//! Archives that pass from a server to its agents, so that only the server needs a way out.
//!
//! They go by digest. That of an original archive is in the agent's own lock file, and that of a pack in the server's list.

use std::time::Duration;

use crate::pack::Pack;

const LISTING_TIME: Duration = Duration::from_secs(30);

/// A server that lists its packs at `<url>`, and hands out archives at `<url>/<sha256>/<file name>`.
#[derive(Clone)]
pub struct Relay {
    /// A client that the server accepts, and that accepts only the cluster's servers.
    pub client: reqwest::Client,
    /// Where the archives are.
    pub url: String,
}

impl Relay {
    /// Empty if it does not say.
    pub(crate) async fn packs(&self) -> Vec<Pack> {
        let list =
            async { self.client.get(&self.url).timeout(LISTING_TIME).send().await?.error_for_status()?.bytes().await };
        list.await.ok().and_then(|list| serde_json::from_slice(&list).ok()).unwrap_or_default()
    }
}
