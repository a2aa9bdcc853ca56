//! The manager's clusters.

use std::process::ExitCode;

use anyhow::ensure;
use coracle_fleet::downstream::Registration;
use coracle_fleet::resources::{CONNECTED, Cluster, ClusterFields, ClusterStatus, ENDPOINT_APPLIED, FINALIZER};
use coracle_fleet::{LOCAL, hash, kubeconfig};
use coracle_protocol::api::within;
use kube::ResourceExt;
use kube::api::Patch;
use serde_json::json;

use super::Call;
use crate::commands::admin_api::{API_TIME, server_ca};
use crate::commands::{print, print_as, table};

impl Call<'_> {
    pub async fn import(&self) -> anyhow::Result<ExitCode> {
        let (name, clusters) = (self.text("name"), self.api::<ClusterFields>());
        ensure!(name != LOCAL, "{LOCAL} is the manager's own cluster, and needs no import");
        let (known, manager, ca) =
            (self.find::<ClusterFields>(name).await?, self.manager().await?, server_ca(&self.client).await?);
        if let Some(known) = known {
            ensure!(
                known.metadata.deletion_timestamp.is_none(),
                "the cluster {name} is still being deleted; try again"
            );
            ensure!(
                known.fields.status.downstream_id.is_empty() || self.matches.get_flag("renew"),
                "a cluster has joined as {name}. Remedy: choose another name, or end its registration with --renew"
            );
        } else {
            let mut cluster = Cluster::new(name, ClusterFields::default());
            cluster.finalizers_mut().push(FINALIZER.to_owned());
            within(API_TIME, clusters.create(&Default::default(), &cluster)).await?;
        }
        let secret = hash::new_secret();
        // Nothing that an earlier holder has reported is believed any longer.
        let mut status = json!(ClusterStatus { registration_hash: hash::of(&secret), ..Default::default() });
        status["appliedSpec"] = json!(null);
        let patch = Patch::Merge(json!({"status": status}));
        within(API_TIME, clusters.patch_status(name, &Default::default(), &patch)).await?;
        print(Registration::token(&ca, name, &secret))?;
        eprintln!(
            "With this token, run on a server of {name}:\n  coracle fleet join --server https://{manager} --token TOKEN"
        );
        eprintln!(
            "If it is not Coracle's:\n  coracle fleet agent --kubeconfig FILE --server https://{manager} --token TOKEN"
        );
        Ok(ExitCode::SUCCESS)
    }

    pub async fn list_clusters(&self) -> anyhow::Result<ExitCode> {
        let clusters = self.list::<ClusterFields>(&Default::default()).await?;
        let row = |cluster: &Cluster| {
            let status = &cluster.fields.status;
            let [connection, endpoint] = [CONNECTED, ENDPOINT_APPLIED]
                .map(|kind| status.condition(kind).map_or("Unknown", |found| &found.reason).to_owned());
            let awaited = status
                .conditions
                .iter()
                .find(|condition| condition.status != "True")
                .map(|condition| condition.message.clone());
            let (version, nodes) = (status.facts.version.git_version.clone(), status.facts.node_count.to_string());
            [cluster.name_any(), connection, version, nodes, endpoint, awaited.unwrap_or_default()]
        };
        print_as(self.matches, &clusters, || {
            table(["NAME", "CONNECTION", "VERSION", "NODES", "ENDPOINT", "MESSAGE"], clusters.iter().map(row))
        })
    }

    pub async fn kubeconfig(&self) -> anyhow::Result<ExitCode> {
        let (cluster, manager, ca) = (self.cluster().await?, self.manager().await?, server_ca(&self.client).await?);
        let ClusterFields { spec, status } = &cluster.fields;
        if spec.local_cluster_auth_endpoint.enabled && status.applied_spec != *spec {
            eprintln!(
                "Warning: the cluster's endpoint is not ready, so direct contexts are missing or fail; see `coracle fleet list`"
            );
        }
        print(
            serde_saphyr::to_string(&kubeconfig::build(&cluster, &manager, &ca, &self.create_token().await?))?
                .trim_end(),
        )
    }
}
