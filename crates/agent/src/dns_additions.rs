//! Gives the resolver the nodes' names, and what the operator's ConfigMap says.

use std::sync::Arc;

use coracle_dns::{Additions, Resolver};
use coracle_host::tasks::{Changes, Tasks};
use coracle_protocol::events::Events;
use coracle_protocol::node::DNS_CONFIG_MAP;
use coracle_protocol::watch::summarize;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::runtime::watcher;
use kube::{Api, Client, Resource};

use crate::registration::Nodes;

/// A mistake leaves the last good content in force, or private names would go to the public servers.
pub(crate) fn follow(tasks: &Tasks, resolver: Arc<Resolver>, reader: Client, nodes: Nodes, events: Events) {
    let only_ours = watcher::Config::default().fields(&format!("metadata.name={DNS_CONFIG_MAP}"));
    let maps = summarize(tasks, Api::namespaced(reader, "kube-system"), only_ours, move |map: &ConfigMap| {
        let complain = |complaint: &String| {
            tracing::warn!("cluster DNS does not take the ConfigMap {DNS_CONFIG_MAP}: {complaint}");
            events.warn(&map.object_ref(&()), "InvalidDNSConfig", complaint);
        };
        Additions::parse(&map.data.clone().unwrap_or_default()).inspect_err(complain).ok()
    });
    let mut changes = Changes::default().of(tasks, &maps).of(tasks, &nodes).subscribe();
    tasks.spawn_loop("the resolver's additions", async move {
        let mut given = Additions::default();
        changes.mark_changed();
        while changes.changed().await.is_ok() {
            match maps.borrow().iter().flatten().next() {
                Some((_, Some(good))) => given.clone_from(good),
                Some((_, None)) => {}
                None => given = Additions::default(),
            }
            let mut all = given.clone();
            nodes.borrow().iter().flatten().for_each(|(name, node)| all.add_host(name, &node.internal_ips));
            resolver.set_additions(&all);
        }
    });
}
