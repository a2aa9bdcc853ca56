//! A node's part: it does what its own volumes ask for, and reports that.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::time::Duration;

use coracle_host::error_chain;
use coracle_host::tasks::Tasks;
use coracle_protocol::watch::summarize;
use kube::{Api, Client};
use tokio::task::JoinSet;
use tokio::time::MissedTickBehavior;

use super::volume::{Chore, Volume};
use super::{Report, Storage, folders};

const RETRY_INTERVAL: Duration = Duration::from_secs(15);
/// An annotation's size is limited. The other volumes have their turn when the server has taken note of these.
const MAX_REPORTS: usize = 100;

/// Keeps the node's volumes in `root`. `reader` may list and watch PersistentVolumes, and `tell` is given each new state.
pub fn keep_folders(
    tasks: &Tasks,
    reader: Client,
    node: String,
    root: PathBuf,
    tell: impl Fn(&Storage) + Send + 'static,
) {
    let own = move |volume: &_| Volume::of(volume).filter(|volume| volume.node == node && volume.chore.is_some());
    let mut volumes = summarize(tasks, Api::all(reader), Default::default(), own);
    tasks.spawn_loop("the volumes' folders", async move {
        let (mut reports, mut begun, mut work) = (BTreeMap::<(String, Chore), Report>::new(), BTreeSet::new(), JoinSet::new());
        let mut retries = tokio::time::interval(RETRY_INTERVAL);
        retries.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            let due: Vec<_> = volumes.borrow().iter().flatten().filter_map(|(_, volume)| volume.clone()).collect();
            let due: BTreeMap<_, _> = due.into_iter().filter_map(|volume| Some(((volume.uid.clone(), volume.chore?), volume))).collect();
            reports.retain(|key, _| due.contains_key(key));
            begun.retain(|key| due.contains_key(key));
            // Each in a thread of its own, since a large volume takes long to remove.
            for (key, volume) in due.into_iter().filter(|(key, _)| begun.insert(key.clone())) {
                let root = root.clone();
                work.spawn_blocking(move || (perform(&root, &volume, key.1), key));
            }
            let mut told: Vec<_> = reports.iter().map(|((uid, _), report)| (uid.clone(), report.clone())).collect();
            told.sort_by_key(|(_, report)| matches!(report, Report::Failed(_)));
            tell(&Storage { path: root.clone(), reports: told.into_iter().take(MAX_REPORTS).collect() });
            tokio::select! {
                Ok(()) = volumes.changed() => {}
                Some(Ok((report, key))) = work.join_next() => drop(reports.insert(key, report)),
                _ = retries.tick(), if work.is_empty() => begun.retain(|key| !matches!(reports.get(key), Some(Report::Failed(_)))),
            }
        }
    });
}

fn perform(root: &Path, Volume { name, path, .. }: &Volume, chore: Chore) -> Report {
    let outcome = match chore {
        Chore::Make => folders::make(root, name, path).map(|()| Report::Made),
        Chore::Remove => folders::remove(root, name, path).map(|()| Report::Removed),
    };
    outcome.unwrap_or_else(|error| Report::Failed(format!("{:.500}", error_chain(&error))))
}
