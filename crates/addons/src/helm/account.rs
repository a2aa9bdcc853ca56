//! The identity under which Helm works.

use std::time::Duration;

use coracle_protocol::api::{Failure, apply, delete};
use k8s_openapi::api::authentication::v1::{TokenRequest, TokenRequestSpec};
use k8s_openapi::api::core::v1::ServiceAccount;
use k8s_openapi::api::rbac::v1::{ClusterRoleBinding, RoleRef, Subject};
use kube::api::ObjectMeta;
use kube::{Api, Client};

use crate::SYSTEM_NAMESPACE;

const NAME: &str = "coracle-helm";
/// The API issues no token for less.
const SHORTEST_LIFE: Duration = Duration::from_secs(600);

pub(super) async fn token(client: &Client, life: Duration) -> Result<String, Failure> {
    let (accounts, metadata) = (accounts(client), ObjectMeta { name: Some(NAME.into()), ..Default::default() });
    let account = ServiceAccount {
        metadata: metadata.clone(),
        automount_service_account_token: Some(false),
        ..Default::default()
    };
    apply(&accounts, &account).await?;
    let subject = Subject {
        kind: "ServiceAccount".into(),
        name: NAME.into(),
        namespace: Some(SYSTEM_NAMESPACE.into()),
        api_group: None,
    };
    let role_ref = RoleRef {
        api_group: "rbac.authorization.k8s.io".into(),
        kind: "ClusterRole".into(),
        name: "cluster-admin".into(),
    };
    apply(&Api::all(client.clone()), &ClusterRoleBinding { metadata, role_ref, subjects: Some(vec![subject]) }).await?;

    let spec = TokenRequestSpec {
        expiration_seconds: Some(life.max(SHORTEST_LIFE).as_secs().cast_signed()),
        ..Default::default()
    };
    let issued =
        accounts.create_token_request(NAME, &Default::default(), &TokenRequest { spec, ..Default::default() }).await?;
    Ok(issued.status.map(|status| status.token).unwrap_or_default())
}

pub(super) async fn remove(client: Client) -> Result<(), Failure> {
    delete(&Api::<ClusterRoleBinding>::all(client.clone()), NAME).await?;
    Ok(delete(&accounts(&client), NAME).await?)
}

fn accounts(client: &Client) -> Api<ServiceAccount> {
    Api::namespaced(client.clone(), SYSTEM_NAMESPACE)
}
