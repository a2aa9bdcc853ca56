//! Which manager a cluster belongs to. It is kept in a Secret, so that any server can take the agent's part.

use coracle_protocol::api::{Failure, apply, delete};
use coracle_protocol::client::{CallError, Proof, ServerClient};
use coracle_protocol::token::{Credential, Token};
use http::Method;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::{Namespace, Secret};
use kube::api::ObjectMeta;
use kube::{Api, Client, ResourceExt};

use super::sync::WORK_TIME;
use super::{Verifier, footprint};
use crate::resources::downstream::text_in;
use crate::wire::{CONNECT, ID_HEADER, Whereabouts};

/// A cluster's place at a manager.
#[derive(Clone, PartialEq)]
pub struct Registration {
    /// The manager's `host:port`.
    pub server: String,
    /// Its name there.
    pub cluster: String,
    secret: String,
    downstream_id: String,
    pub(super) manager: Whereabouts,
}

impl Verifier {
    /// Two names, so that a Coracle server does not take up the registration of an agent beside it.
    pub(super) fn secret_name(self) -> &'static str {
        match self {
            Self::FrontDoor => "coracle-fleet",
            Self::Webhook => "coracle-fleet-agent",
        }
    }
}

pub(super) fn secrets(client: &Client) -> Api<Secret> {
    Api::namespaced(client.clone(), "kube-system")
}

impl Registration {
    /// The token for a cluster with this name and secret, at a manager with this CA.
    pub fn token(ca_bundle: &str, cluster: &str, secret: &str) -> String {
        Token::format_full(&coracle_pki::bundle_hash(ca_bundle), "fleet", &format!("{cluster}:{secret}"))
    }

    /// The stored one, and who runs its agent.
    pub async fn find(client: &Client) -> kube::Result<Option<(Verifier, Self)>> {
        for verifier in [Verifier::FrontDoor, Verifier::Webhook] {
            if let Some(secret) = secrets(client).get_opt(verifier.secret_name()).await? {
                return Ok(Some((verifier, Self::of(&secret))));
            }
        }
        Ok(None)
    }

    /// Verifies the manager by the token and the token by the manager, and stores them. The same again does neither.
    pub async fn enrol(client: &Client, verifier: Verifier, server: &str, token: &str) -> Result<Self, CallError> {
        let (unusable, failed) = (
            |problem: &str| CallError::Unusable(problem.to_owned()),
            |cause| CallError::Silent { server: "this cluster".into(), cause },
        );
        let no_token =
            || unusable("this is no registration token. Remedy: copy, whole, what `coracle fleet import` has printed");
        let Ok(Token { ca_hash: Some(hash), credential: Credential::Password(password) }) = token.parse() else {
            return Err(no_token());
        };
        let (cluster, secret) = password.split_once(':').ok_or_else(no_token)?;
        match Self::find(client).await.map_err(Failure::from).map_err(failed)? {
            Some((by, known)) if by != verifier || known.cluster != cluster => {
                let place = format!("this cluster is {} at the manager {}", known.cluster, known.server);
                return Err(CallError::Unusable(format!(
                    "{place}. Remedy: delete it there, or run `coracle fleet leave` here"
                )));
            }
            Some((_, known)) if known.secret == secret && known.server == server => return Ok(known),
            _ => {}
        }
        let own =
            Api::<Namespace>::all(client.clone()).get("kube-system").await.map_err(Failure::from).map_err(failed)?;
        let bundle = ServerClient::fetch_ca(server, Some(&hash)).await?;
        // The hash vouches only for the first certificate. The manager names the others once it is verified.
        let cas = bundle.split_inclusive("-----END CERTIFICATE-----").next().unwrap_or_default().to_owned() + "\n";
        let registration = Self {
            server: server.to_owned(),
            cluster: cluster.to_owned(),
            secret: secret.to_owned(),
            downstream_id: own.uid().unwrap_or_default(),
            manager: Whereabouts { cas, servers: Vec::new() },
        };
        registration.is_connected().await?;
        apply(&secrets(client), &registration.to_secret(verifier)).await.map_err(failed)?;
        Ok(registration)
    }

    /// Asks the manager.
    pub async fn is_connected(&self) -> Result<bool, CallError> {
        let (client, request) = self.request(&self.server)?;
        Ok(client.text(&self.server, request).await? == "connected")
    }

    /// Ends the registration without the manager, and removes all that the agent has made.
    pub async fn leave(client: &Client) -> kube::Result<()> {
        for verifier in [Verifier::FrontDoor, Verifier::Webhook] {
            delete(&secrets(client), verifier.secret_name()).await?;
        }
        // A round that is under way has ended by then.
        tokio::time::sleep(WORK_TIME * 3).await;
        footprint::remove_all(client).await
    }

    pub(super) fn request(&self, server: &str) -> Result<(ServerClient, reqwest::RequestBuilder), CallError> {
        let credential = Credential::Password(self.secret.clone());
        let client = ServerClient::trusting_all(
            &self.manager.cas,
            Proof { certificate: None, token: Some((&self.cluster, &credential)) },
        )?;
        let request = client.request(Method::GET, server, CONNECT).header(ID_HEADER, &self.downstream_id);
        Ok((client, request))
    }

    /// Whether it is the same but for what the manager has told since.
    pub(super) fn continues(&self, earlier: &Self) -> bool {
        *self == Self { manager: self.manager.clone(), ..earlier.clone() }
    }

    pub(super) fn of(stored: &Secret) -> Self {
        let [server, cluster, secret, downstream_id, cas, servers] = KEYS.map(|key| text_in(stored, key));
        let manager = Whereabouts { cas, servers: servers.split_terminator(',').map(str::to_owned).collect() };
        Self { server, cluster, secret, downstream_id, manager }
    }

    pub(super) fn to_secret(&self, verifier: Verifier) -> Secret {
        let values = [
            &self.server,
            &self.cluster,
            &self.secret,
            &self.downstream_id,
            &self.manager.cas,
            &self.manager.servers.join(","),
        ];
        let data = KEYS.into_iter().zip(values).map(|(key, value)| (key.to_owned(), ByteString(value.clone().into())));
        let metadata = ObjectMeta { name: Some(verifier.secret_name().to_owned()), ..ObjectMeta::default() };
        Secret { metadata, data: Some(data.collect()), ..Secret::default() }
    }
}

const KEYS: [&str; 6] = ["server", "cluster", "secret", "downstreamId", "cas", "servers"];
