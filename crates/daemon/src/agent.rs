//! `coracle agent`: a node of a cluster whose servers are elsewhere.
//!
//! | Part | Waits for |
//! | --- | --- |
//! | The join | A server, unless the node has joined before |
//! | Components | The join, which says where to fetch them |
//! | Balancer and tunnels | The join |
//! | Container runtime | Components |
//! | Features, pod network, kubelet | The runtime |
//! | Cluster DNS, service proxy | The Node's pod range |
//! | Renewal of certificates | The balancer |

use coracle_agent::{Joined, Joiner, Node};
use coracle_components::{Components, Program};
use coracle_config::{Loader, Role, Settings};
use coracle_host::checks::{self, Severity};

use crate::error::Error;
use crate::features::FEATURES;
use crate::process::{self, Daemon, NODE_COMPONENTS, heed};

/// Runs until a signal comes.
pub fn run(loader: &Loader) -> Result<(), Error> {
    crate::trial::run(loader, Role::Agent, |loaded, trial| {
        process::run(loaded, trial, Role::Agent, async |daemon| start(daemon, &loaded.settings).await)
    })
}

async fn start(daemon: &mut Daemon, settings: &Settings) -> Result<(), Error> {
    heed(coracle_agent::system_findings(settings, Role::Agent, &[])?)?;
    let keys = settings.paths.server_dir().join("tls");
    if keys.exists() {
        return Err(Error::ServersKeys(keys));
    }
    let joiner = Joiner::new(settings)?;
    daemon.claim(&settings.paths).await?;

    let mut joined = joiner.join_or_resume().await?;
    coracle_operations::whereabouts::record_if_a_node(&settings.paths)?;
    loop {
        let uplink = joined.uplink.clone();
        let cluster = joined.settings.cluster.clone();
        let news = tokio::select! {
            news = run_node(daemon, &joiner, joined) => Some(news?),
            () = uplink.outdated(&settings.node, &cluster) => None,
        };
        if news.is_some() {
            tracing::info!("the cluster's settings or its record of this node have changed");
        }
        daemon.start_over(joiner.name()).await;
        joined = match news {
            Some(joined) => joined,
            None => joiner.join_or_resume().await?,
        };
    }
}

/// Returns only if a server tells the node something else than it has started with.
async fn run_node(daemon: &Daemon, joiner: &Joiner, joined: Joined) -> Result<Joined, Error> {
    let Joined { settings, uplink, server, api_servers, .. } = joined;
    let pod_ranges = &settings.cluster.cluster_cidrs;
    heed(
        checks::system(None, pod_ranges)?.into_iter().filter(|finding| finding.severity == Severity::Fatal).collect(),
    )?;
    heed(checks::ports(&coracle_agent::listeners(&settings, &uplink.node_ips, Role::Agent)))?;

    let mut components = Components::new(&settings.paths.components_dir);
    if let Some(server) = &server {
        components = components.through(joiner.relay(server)?);
    }
    let programs = components.ensure(&NODE_COMPONENTS).await?;
    daemon.unchecked.check().await?;
    coracle_components::release::Release::own().record_in(&settings.paths.data_dir)?;
    heed(checks::firewall(Some(&programs.program(Program::Nft)), &coracle_agent::firewall_needs(&settings, &uplink)))?;
    let supervisor = daemon.supervisor(&settings, &uplink, &programs);
    let node = Node::new(settings.clone(), Role::Agent, uplink, programs, daemon.tasks.clone(), supervisor)?;
    node.link_to_servers(joiner.configured_server(), api_servers)?;

    let news = async || {
        let again = joiner.join().await?;
        if again.changed { Ok::<_, Error>(again) } else { std::future::pending().await }
    };
    let running = async {
        node.start_runtime().await?;
        node.start(FEATURES, node.components_from_servers()).await?;
        let readiness = daemon.announce_ready(&settings);
        tracing::info!("{readiness}");
        // Its claim to the name may have expired if its Node was long in coming.
        news().await
    };
    tokio::select! {
        outcome = running => outcome,
        outcome = joiner.keep_fresh(&node) => Ok(outcome?),
        outcome = news(), if server.is_none() => outcome,
    }
}
