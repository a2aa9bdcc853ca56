//! Keeps a running agent's certificates fresh, and takes it through each stage of a rotation of the CAs.

use std::time::{Duration, Instant};

use coracle_host::backoff::Backoff;
use coracle_host::tasks::Trouble;
use coracle_pki::{Defect, Holder, Leaf, Time};
use coracle_protocol::client::CallError;
use coracle_protocol::routes::CHECK_IN;
use coracle_protocol::trust::Trust;
use http::{Method, StatusCode};

use super::connection::Showing;
use super::{Joined, Joiner};
use crate::{JoinError, Node, link};

const INTERVAL: Duration = Duration::from_secs(3);
/// The certificates of a node that was deleted are refused well within this many check-ins.
const CHECK_INS_WITHOUT_NODE: u32 = 5;

impl Joiner {
    /// Returns only if the node must start anew.
    pub async fn keep_fresh(&self, node: &Node) -> Result<Joined, JoinError> {
        let client = link::as_kubelet(&self.layout)?;
        let balancer = node.balancer_address().to_string();
        let mut applied = Trust::stored_mark(&self.layout.dir);
        let mut without_node = 0;
        let mut trouble = Trouble::new("renew this node's certificates");
        let mut next_try = Instant::now();
        let mut backoff = Backoff::new(INTERVAL, Duration::from_secs(60));
        loop {
            let request = client.request(Method::POST, &balancer, CHECK_IN).timeout(INTERVAL).body(applied.clone());
            let answer = client.text(&balancer, request).await;
            // The cluster has been restored from before this node joined, and a kubelet registers only at its start.
            without_node = if answer.is_ok() && node.has_lost_its_object() { without_node + 1 } else { 0 };
            let is_forgotten = without_node >= CHECK_INS_WITHOUT_NODE;
            let is_behind = match answer {
                Ok(mark) => mark != Trust::stored_mark(&self.layout.dir),
                Err(error) => matches!(error, CallError::Refused { code: StatusCode::UNAUTHORIZED, .. }),
            };
            if (is_forgotten || is_behind || self.outdated().is_some()) && Instant::now() >= next_try {
                match trouble.note(self.renew().await) {
                    Some(joined) if joined.changed || is_forgotten => return Ok(joined),
                    Some(_) => backoff.reset(),
                    None => next_try = Instant::now() + backoff.next_delay(),
                }
            }
            let stored = Trust::stored_mark(&self.layout.dir);
            if stored == applied {
                tokio::time::sleep(INTERVAL).await;
            } else {
                tracing::info!("the cluster's CAs have changed; restarting the kubelet");
                node.restart_children().await;
                applied = stored;
            }
        }
    }

    async fn renew(&self) -> Result<Joined, JoinError> {
        let joined = self.ask_any(async |server| self.join_through(server, Showing::CertificateOnly).await).await?;
        self.outdated().map_or(Ok(joined), |defect| Err(JoinError::Clock(defect)))
    }

    fn outdated(&self) -> Option<Defect> {
        Leaf::of(Holder::Node).find_map(|leaf| self.layout.leaf(leaf).check(Time::now_utc()).err())
    }
}
