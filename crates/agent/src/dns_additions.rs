//! Gives the resolver what the operator's ConfigMap says.
//!
//! A mistake leaves the last good content in force, over restarts too, or private names would go to the public servers.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use coracle_dns::Additions;
use coracle_host::fs::{self, FileError};
use coracle_host::status::{Severity, Witness};
use coracle_host::tasks::{Tasks, Trouble};
use coracle_kube::events::Events;
use coracle_kube::node::DNS_CONFIG_MAP;
use coracle_kube::watch::summarize;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::runtime::watcher;
use kube::{Api, Client, Resource};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

/// How long the API has to give the ConfigMap at a start, before this node's copy stands in for it.
const PATIENCE: Duration = Duration::from_secs(2);

type Data = BTreeMap<String, String>;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Content {
    pub(crate) good: Data,
    /// The present content, if that has a mistake.
    pub(crate) mistaken: Data,
}

/// The ConfigMap as this node knows it.
pub(crate) struct Known {
    content: Content,
    file: PathBuf,
    is_stored: bool,
}

impl Known {
    /// A damaged file is written again from the ConfigMap.
    pub(crate) fn read(file: PathBuf) -> Self {
        let stored = std::fs::read(&file).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok());
        Self { file, is_stored: stored.is_some(), content: stored.unwrap_or_default() }
    }

    fn store(&self) -> Result<(), FileError> {
        fs::write_atomic(&self.file, serde_json::to_vec(&self.content).unwrap_or_default(), fs::PRIVATE_FILE).map(drop)
    }

    pub(crate) fn follow(mut self, tasks: &Tasks, reader: Client, events: Events) -> watch::Receiver<Option<Content>> {
        let (resolver, told) = watch::channel(None);
        let only_ours = watcher::Config::default().fields(&format!("metadata.name={DNS_CONFIG_MAP}"));
        let mut maps = summarize(tasks, Api::namespaced(reader, "kube-system"), only_ours, move |map: &ConfigMap| {
            let data = map.data.clone().unwrap_or_default();
            let complaint = Additions::parse(&data).err().map(|mistake| mistake.to_string());
            if let Some(complaint) = &complaint {
                tracing::warn!("{}", refusal(complaint));
                events.warn(&map.object_ref(&()), "InvalidDNSConfig", complaint);
            }
            (data, complaint)
        });
        tasks.spawn_finite("the resolver's additions", async move {
            let mut trouble = Trouble::new("keep a copy of the ConfigMap of cluster DNS");
            let mut _witness = None;
            // The copy may lack a private name that was added while the node was down.
            if tokio::time::timeout(PATIENCE, maps.wait_for(Option::is_some)).await.is_err() && self.is_stored {
                resolver.send_replace(Some(self.content.clone()));
            }
            maps.mark_changed();
            while maps.changed().await.is_ok() {
                let listed = maps.borrow().as_ref().map(|maps| maps.values().next().cloned().unwrap_or_default());
                if let Some((data, complaint)) = listed {
                    let Content { good, mistaken } = &mut self.content;
                    mistaken.clear();
                    *(if complaint.is_some() { mistaken } else { good }) = data;
                    trouble.note(self.store());
                    let remedy = "correct it. Until then its last good content holds, and its new names do not resolve";
                    _witness = complaint.map(|cause| Witness::of_problem(Severity::Degraded, &refusal(&cause), remedy));
                    resolver.send_replace(Some(self.content.clone()));
                }
            }
        });
        told
    }
}

fn refusal(complaint: &str) -> String {
    format!("cluster DNS does not take the ConfigMap {DNS_CONFIG_MAP}: {complaint}")
}
