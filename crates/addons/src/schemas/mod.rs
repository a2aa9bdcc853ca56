//! The schemas of Traefik's resources. Its chart gives them to new definitions, and this to those that exist.
//!
//! The apiserver prunes what a schema lacks, so a definition keeps what it has while one of its objects does not fit.

mod misfits;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use coracle_errors::Diagnosis;
use coracle_host::tasks::{Tasks, aside, reconcile};
use coracle_kube::api::{Failure, found};
use coracle_kube::watch::{Summaries, summarize};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::api::{ListParams, PartialObjectMeta, Patch};
use kube::{Api, Client, Resource, ResourceExt};
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

use crate::context::Addons;
use crate::definitions;
use crate::documents::Document;
use crate::ownership::{OWNER, Source};

/// Written by `make schemas`.
const FILE: &str = include_str!("../../charts/traefik/schemas.json");
pub(crate) const API_VERSION: &str = "traefik.io/v1alpha1";
const RESYNC: Duration = Duration::from_secs(30);
const MAX_NAMED: usize = 10;

/// Why schemas cannot be installed, or objects do not pass them.
#[derive(Debug, thiserror::Error, Diagnosis)]
pub(crate) enum Error {
    #[error(transparent)]
    Api(#[from] Failure),
    #[error("{}", .0.join("; "))]
    #[remedy("correct or delete each. Traefik ignores an unknown field, so a route may lack its protection")]
    Obstacles(Vec<String>),
    #[error("the {kind} {name} has {complaint}; correct the chart or its values")]
    Misfit { kind: String, name: String, complaint: String },
}

pub(crate) fn of_kinds() -> Map<String, Value> {
    let file: Value = serde_json::from_str(FILE).unwrap_or_default();
    file["kinds"].as_object().cloned().unwrap_or_default()
}

pub(crate) fn definition_name(kind: &str) -> String {
    format!("{}s.traefik.io", kind.to_lowercase())
}

/// Each server does this, so that the status of each names what is in the way.
pub(crate) fn keep_installed(tasks: &Tasks, addons: Arc<Addons>) {
    let definitions = Api::<PartialObjectMeta<CustomResourceDefinition>>::all(addons.client.clone());
    let versions = summarize(tasks, definitions, Default::default(), ResourceExt::resource_version);
    tasks.spawn_loop("Traefik's schemas", install_all(addons, versions));
}

/// Reading the definitions would be a large part of an idle apiserver's work, so those in order are not read again.
async fn install_all(addons: Arc<Addons>, versions: Summaries<Option<String>>) -> Infallible {
    let in_order = tokio::sync::Mutex::new(None);
    let round = async |is_upgraded: bool| {
        let mut in_order = in_order.lock().await;
        let present = versions.borrow().clone();
        if !is_upgraded || (present.is_some() && *in_order == present) {
            return Ok(());
        }
        let mut obstacles = Vec::new();
        for (kind, schema) in of_kinds() {
            obstacles.extend(install(&addons, &kind, schema).await?);
        }
        *in_order = present.filter(|_| obstacles.is_empty());
        if obstacles.is_empty() {
            return Ok(());
        }
        obstacles.truncate(MAX_NAMED);
        Err(Error::Obstacles(obstacles))
    };
    reconcile("install Traefik's schemas", RESYNC, addons.history.clone(), |history| round(history.is_upgraded)).await
}

/// Returns a sentence for each object that prevents it.
async fn install(addons: &Addons, kind: &str, schema: Value) -> Result<Vec<String>, Failure> {
    let api = Api::<CustomResourceDefinition>::all(addons.client.clone());
    let is_ours =
        |it: &CustomResourceDefinition| it.annotations().get(OWNER) == Some(&Source::Packaged("traefik").owner());
    let definition = api.get_opt(&definition_name(kind)).await?;
    let Some(definition) = definition.filter(|it| is_ours(it) && schema_of(it) != schema) else {
        return Ok(Vec::new());
    };
    let Some(objects) = definitions::objects_of(&addons.client, &definition) else { return Ok(Vec::new()) };
    let mut obstacles = Vec::new();
    for object in objects.list(&ListParams::default()).await? {
        let Some(complaint) = misfits::complaint(&object.data, &schema) else { continue };
        obstacles.push(format!(
            "the {kind} {}/{} has {complaint}",
            object.namespace().unwrap_or_default(),
            object.name_any()
        ));
    }
    if obstacles.is_empty() {
        let mut versions = json!(definition.spec.versions);
        versions[0]["schema"] = json!({"openAPIV3Schema": schema});
        let patch = json!({"metadata": {"uid": definition.meta().uid}, "spec": {"versions": versions}});
        api.patch(&definition.name_any(), &Default::default(), &Patch::Merge(patch)).await?;
        tracing::info!("installed the schema of Traefik's {kind}");
    }
    Ok(obstacles)
}

/// Whether the cluster has Traefik's resources, ours or the operator's.
pub(crate) async fn are_served(client: &Client) -> Result<bool, Failure> {
    Ok(found(client.list_api_group_resources(API_VERSION).await)?.is_some())
}

/// Fails if one of Traefik's objects among these would lose a field.
pub(crate) async fn check(client: &Client, documents: &[Document]) -> Result<(), Error> {
    let api = Api::<CustomResourceDefinition>::all(client.clone());
    let kinds = of_kinds();
    for Document { reference, body, .. } in documents {
        if reference.api_version == API_VERSION
            && kinds.contains_key(&reference.kind)
            && let Some(definition) = api.get_opt(&definition_name(&reference.kind)).await.map_err(Failure::from)?
            && let Some(complaint) = complaint(body.clone(), schema_of(&definition)).await
        {
            return Err(Error::Misfit { kind: reference.kind.clone(), name: reference.name.clone(), complaint });
        }
    }
    Ok(())
}

async fn complaint(body: Box<RawValue>, schema: Value) -> Option<String> {
    aside(move || misfits::complaint(&serde_json::from_str(body.get()).ok()?, &schema)).await
}

fn schema_of(definition: &CustomResourceDefinition) -> Value {
    json!(definition.spec.versions.first().and_then(|version| version.schema.as_ref()?.open_api_v3_schema.as_ref()))
}

#[cfg(test)]
mod tests {
    use coracle_components::Component;
    use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::JSONSchemaProps;

    use super::*;

    #[test]
    fn the_schemas_were_checked_against_the_pinned_traefik() {
        let file: Value = serde_json::from_str(FILE).unwrap();
        assert_eq!(file["checkedAgainst"], Component::Traefik.version(), "run `make schemas`");
        assert_eq!(of_kinds().len(), 10);
    }

    #[test]
    fn a_schema_reads_back_as_it_was_written_and_so_is_installed_once() {
        for (kind, schema) in of_kinds() {
            assert_eq!(json!(serde_json::from_value::<JSONSchemaProps>(schema.clone()).unwrap()), schema, "{kind}");
        }
    }
}
