//! What has changed among the objects of a kind, for a part whose work must not grow with their number.

use std::collections::BTreeMap;

use coracle_host::tasks::Tasks;
use kube::runtime::watcher::Event;
use tokio::sync::mpsc;

use super::stream::Watch;
use super::summaries::key;
use crate::api::Object;

/// A part that falls this far behind holds up its watch.
const BACKLOG: usize = 4096;

/// Objects go by `namespace/name`.
#[derive(Debug)]
pub enum Change<S> {
    /// These take the place of all that was known.
    All(BTreeMap<String, S>),
    /// `None` if it is gone, or has no summary.
    One(String, Option<S>),
}

/// Tells of each change by the object's summary. The first is [`Change::All`].
pub fn each_change<K: Object, S: Send + 'static>(
    tasks: &Tasks,
    mut watch: Watch<K>,
    summary: impl Fn(&K) -> Option<S> + Send + 'static,
) -> mpsc::Receiver<Change<S>> {
    let (sender, receiver) = mpsc::channel(BACKLOG);
    tasks.spawn_finite("a watch", async move {
        let mut listed = BTreeMap::new();
        loop {
            let change = match watch.next().await {
                Event::Init => {
                    listed.clear();
                    continue;
                }
                Event::InitApply(object) => {
                    listed.extend(summary(&object).map(|summary| (key(&object), summary)));
                    continue;
                }
                Event::InitDone => Change::All(std::mem::take(&mut listed)),
                Event::Apply(object) => Change::One(key(&object), summary(&object)),
                Event::Delete(object) => Change::One(key(&object), None),
            };
            if sender.send(change).await.is_err() {
                return;
            }
        }
    });
    receiver
}
