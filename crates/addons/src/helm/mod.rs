//! `HelmChart`: the server runs Helm itself, so a chart needs no pod and can bring the pod network.
//!
//! Each chart has a task of its own. Ending the term ends them all, and their Helm with them.

mod access;
mod account;
mod fetch;
mod install;
mod keeper;
mod order;
mod plan;
mod resources;
mod session;
mod source;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use coracle_host::tasks::{Changes, Tasks, repeat};
use coracle_protocol::api::Failure;
use coracle_protocol::watch::summarize;
use kube::{Api, CustomResourceExt, Resource, ResourceExt};
use tokio::sync::{Semaphore, watch};
use tokio::task::{AbortHandle, JoinSet};

use self::keeper::Keeper;
use self::resources::{HelmChart, HelmChartConfig};
use crate::{Addons, SYSTEM_NAMESPACE, definitions, manifests};

const UNMANAGED: &str = "helmcharts.helm.cattle.io/unmanaged";
/// Marks a chart that goes because its manifest is disabled.
pub(crate) const SPARE_DATA: &str = "coracle.dev/spare-data";
const RUNS_AT_ONCE: usize = 3;

/// Changes with all that is asked of an object, and not with its status.
type Version = (Option<String>, Option<i64>, bool, bool);

pub(crate) fn start(term: &Tasks, addons: Arc<Addons>) {
    if addons.settings.cluster.disable_helm_controller {
        let job = repeat("remove Helm's account", Duration::from_hours(24), move || withdraw(addons.clone()));
        return term.spawn_loop("Helm's account", job);
    }
    let watches = term.nested("the watches of HelmCharts");
    term.spawn_loop("the HelmCharts", async move {
        // Those of a Coracle that was killed.
        let _ = std::fs::remove_dir_all(sandboxes(&addons));
        for definition in [HelmChart::crd(), HelmChartConfig::crd()] {
            definitions::establish("the definitions of HelmCharts", &addons.client, &definition).await;
        }
        dispatch(&watches, addons).await;
    });
}

/// If Traefik is turned off together with Helm, uninstalling it is Helm's last job.
async fn withdraw(addons: Arc<Addons>) -> Result<(), Failure> {
    let (api, name) = (Api::<HelmChart>::namespaced(addons.client.clone(), SYSTEM_NAMESPACE), "traefik".to_owned());
    let keeper = Keeper { addons: addons.clone(), turns: Arc::new(Semaphore::new(1)), api, name };
    while addons.settings.cluster.is_disabled("traefik")
        && let Some(chart) = keeper.api.get_opt(&keeper.name).await?.filter(is_packaged)
    {
        if chart.meta().deletion_timestamp.is_some() {
            keeper.round(0).await?;
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
    account::remove(addons.client.clone()).await
}

fn is_packaged(chart: &HelmChart) -> bool {
    chart.annotations().get(manifests::OWNER) == Some(&manifests::Source::Packaged("traefik").owner())
}

async fn dispatch(watches: &Tasks, addons: Arc<Addons>) {
    let charts = summarize(watches, Api::<HelmChart>::all(addons.client.clone()), Default::default(), version_of);
    let configs =
        summarize(watches, Api::<HelmChartConfig>::all(addons.client.clone()), Default::default(), version_of);
    let mut changes = Changes::default().of(watches, &charts).of(watches, &configs).subscribe();
    let (turns, mut tasks) = (Arc::new(Semaphore::new(RUNS_AT_ONCE)), JoinSet::new());
    let mut keepers = BTreeMap::<String, (AbortHandle, watch::Sender<_>)>::new();
    while changes.changed().await.is_ok() {
        let (Some(charts), Some(configs)) = (&*charts.borrow(), &*configs.borrow()) else { continue };
        keepers.extract_if(.., |key, _| !charts.contains_key(key)).for_each(|(_, (task, _))| task.abort());
        while tasks.try_join_next().is_some() {}
        for (key, version) in charts {
            let versions = (version.clone(), configs.get(key).cloned());
            let (_, told) = keepers.entry(key.clone()).or_insert_with(|| {
                let ((namespace, name), (sender, receiver)) =
                    (key.split_once('/').unwrap_or_default(), watch::channel(versions.clone()));
                let api = Api::namespaced(addons.client.clone(), namespace);
                (
                    tasks.spawn(
                        Keeper { addons: addons.clone(), turns: turns.clone(), api, name: name.to_owned() }
                            .run(receiver),
                    ),
                    sender,
                )
            });
            told.send_if_modified(|known| std::mem::replace(known, versions) != *known);
        }
    }
}

fn version_of<K: Resource>(object: &K) -> Version {
    let meta = object.meta();
    (object.uid(), meta.generation, meta.deletion_timestamp.is_some(), object.annotations().contains_key(UNMANAGED))
}

fn sandboxes(addons: &Addons) -> PathBuf {
    addons.settings.paths.run_dir.join("helm")
}
