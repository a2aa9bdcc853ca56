//! Moves pods off a Node, as their disruption budgets allow.

use k8s_openapi::api::core::v1::{Node, Pod};
use kube::api::{ListParams, Patch, PatchParams, PostParams};
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, json};

use crate::nodes::NodeState;

/// The pods that are still there.
#[derive(Default)]
pub(super) struct Remaining {
    /// Each with the refusal of its eviction.
    pub(super) blocked: Vec<String>,
    pub(super) leaving: Vec<String>,
}

/// One attempt, which waits for nothing.
pub(super) async fn drain(client: &Client, node: &Node) -> kube::Result<Remaining> {
    if node.spec.as_ref().and_then(|spec| spec.unschedulable) != Some(true) {
        let cordon = Patch::Merge(json!({"spec": {"unschedulable": true}}));
        Api::<Node>::all(client.clone()).patch(&node.name_any(), &PatchParams::default(), &cordon).await?;
    }
    // Nobody is there to confirm that a pod has ended.
    let is_lost = NodeState::of(node).conditions.get("Ready").is_none_or(|(status, _)| status == "Unknown");
    let on_node = ListParams::default().fields(&format!("spec.nodeName={}", node.name_any()));
    let mut remaining = Remaining::default();
    for pod in Api::<Pod>::all(client.clone()).list(&on_node).await?.into_iter().filter(must_move) {
        let name = format!("{}/{}", pod.namespace().unwrap_or_default(), pod.name_any());
        let evicted =
            if pod.metadata.deletion_timestamp.is_some() { Ok(()) } else { evict(client, &pod, is_lost).await };
        match evicted {
            Ok(()) => remaining.leaving.extend((!is_lost).then_some(name)),
            Err(kube::Error::Api(status)) if status.is_not_found() || status.is_conflict() => {}
            Err(kube::Error::Api(status)) => {
                let causes = status.details.iter().flat_map(|details| &details.causes).map(|cause| &*cause.message);
                let refusal: Vec<_> = [&*status.message].into_iter().chain(causes).collect();
                remaining.blocked.push(format!("the pod {name} blocks the drain: {}", refusal.join(" ")));
            }
            Err(error) => return Err(error),
        }
    }
    Ok(remaining)
}

fn must_move(pod: &Pod) -> bool {
    let has_ended =
        matches!(pod.status.as_ref().and_then(|status| status.phase.as_deref()), Some("Succeeded" | "Failed"));
    let is_daemon =
        pod.owner_references().iter().any(|owner| owner.controller == Some(true) && owner.kind == "DaemonSet");
    !has_ended && !is_daemon && !pod.annotations().contains_key("kubernetes.io/config.mirror")
}

async fn evict(client: &Client, pod: &Pod, is_lost: bool) -> kube::Result<()> {
    let eviction = json!({
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"name": pod.name_any()},
        "deleteOptions": {"preconditions": {"uid": pod.uid()}, "gracePeriodSeconds": is_lost.then_some(1)},
    });
    let pods = Api::<Pod>::namespaced(client.clone(), &pod.namespace().unwrap_or_default());
    pods.create_subresource::<_, Value>("eviction", &pod.name_any(), &PostParams::default(), &eviction).await.map(drop)
}
