//! What the controllers follow of a Node.

use std::collections::BTreeMap;
use std::time::Duration;

use k8s_openapi::api::core::v1::Node;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;

use crate::resources::Machine;

pub(crate) type Nodes = BTreeMap<String, NodeState>;

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct NodeState {
    pub(crate) uid: String,
    /// By type: the status, and since when.
    pub(crate) conditions: BTreeMap<String, (String, Timestamp)>,
}

impl NodeState {
    pub(crate) fn of(node: &Node) -> Self {
        let conditions = node.status.iter().flat_map(|status| status.conditions.iter().flatten()).map(|condition| {
            let since = condition.last_transition_time.as_ref().map(|time| time.0).unwrap_or_default();
            (condition.type_.clone(), (condition.status.clone(), since))
        });
        Self { uid: node.uid().unwrap_or_default(), conditions: conditions.collect() }
    }

    pub(crate) fn of_machine<'a>(machine: &Machine, nodes: &'a Nodes) -> Option<&'a Self> {
        machine.node_ref().and_then(|link| nodes.get(&link.name).filter(|node| node.uid == link.uid))
    }

    /// How long the condition has had this status, if it has.
    pub(crate) fn time_in(&self, kind: &str, status: &str, now: Timestamp) -> Option<Duration> {
        let (_, since) = self.conditions.get(kind).filter(|(current, _)| current == status)?;
        Some(now.duration_since(*since).try_into().unwrap_or_default())
    }

    pub(crate) fn is_ready(&self) -> bool {
        self.conditions.get("Ready").is_some_and(|(status, _)| status == "True")
    }
}
