//! Restarts the kubelet and kube-proxy when something has changed that they look at only at their start.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use coracle_host::supervisor::{ChildSpec, Supervisor, SupervisorError};
use coracle_host::tasks::Tasks;
use coracle_kube::api::Probe;
use coracle_pki::LeafFiles;
use tokio::sync::{Mutex, watch};

pub(crate) const KUBELET: &str = "kubelet";
pub(crate) const KUBE_PROXY: &str = "kube-proxy";
const INTERVAL: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub(crate) struct Children {
    supervisor: Supervisor,
    serving: LeafFiles,
    /// Locked for the whole of a restart.
    started: Arc<Mutex<Vec<Child>>>,
}

struct Child {
    name: &'static str,
    probe: Probe,
    /// The kubelet's serving certificate when this child was started.
    serving: Option<String>,
}

impl Children {
    pub(crate) fn new(supervisor: Supervisor, serving: LeafFiles) -> Self {
        Self { supervisor, serving, started: Arc::default() }
    }

    pub(crate) async fn start(&self, name: &'static str, spec: ChildSpec, probe: Probe) -> Result<(), SupervisorError> {
        let serving = self.serving.text().ok();
        let starting = self.supervisor.spawn(spec)?;
        self.started.lock().await.push(Child { name, probe: probe.clone(), serving });
        starting.ready(|| probe.check()).await
    }

    /// One after the other.
    pub(crate) async fn restart_all(&self) {
        for child in self.started.lock().await.iter_mut() {
            self.restart(child).await;
        }
    }

    /// The kubelet reloads its certificate only for clients that send a name. Scrapers come by address.
    pub(crate) fn follow_serving_certificate(self, tasks: &Tasks) {
        tasks.spawn_loop("the kubelet's certificate", async move {
            loop {
                tokio::time::sleep(INTERVAL).await;
                let mut started = self.started.lock().await;
                let present = self.serving.text().ok();
                let is_behind = |child: &&mut Child| child.name == KUBELET && child.serving != present;
                if let Some(kubelet) = started.iter_mut().find(is_behind).filter(|_| present.is_some()) {
                    tracing::info!("restarting the kubelet with its new certificate");
                    self.restart(kubelet).await;
                }
            }
        });
    }

    /// Has kube-proxy write all its rules anew whenever they may be `outdated`.
    pub(crate) fn follow_services(self, tasks: &Tasks, mut outdated: watch::Receiver<()>, nft: PathBuf) {
        tasks.spawn_finite("kube-proxy's rules", async move {
            while outdated.changed().await.is_ok() {
                if let Some(child) = self.started.lock().await.iter().find(|child| child.name == KUBE_PROXY) {
                    let paused = self.supervisor.pause(KUBE_PROXY).await;
                    coracle_network::kube_proxy::remove_emptied_chains(&nft).await;
                    paused.resume(|| child.probe.check()).await;
                }
            }
        });
    }

    async fn restart(&self, child: &mut Child) {
        child.serving = self.serving.text().ok();
        self.supervisor.restart(child.name, || child.probe.check()).await;
    }
}
