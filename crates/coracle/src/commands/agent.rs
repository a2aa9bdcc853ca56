//! `coracle agent`: a node of a cluster whose servers are elsewhere.

use std::process::ExitCode;

use anyhow::ensure;
use coracle_agent::{Joined, Joiner, Node};
use coracle_components::{Components, Program};
use coracle_config::{Loader, Role, Settings};
use coracle_host::checks::{self, Severity};

use super::daemon::{self, Daemon, NODE_COMPONENTS, heed};
use super::status::Phase;

pub fn run(loader: &Loader) -> anyhow::Result<ExitCode> {
    let loaded = super::config::load(loader, Role::Agent)?;
    daemon::run(&loaded, Role::Agent, async |daemon| start(daemon, &loaded.settings).await)
}

async fn start(daemon: &mut Daemon, settings: &Settings) -> anyhow::Result<()> {
    heed(checks::system(coracle_agent::overlay_dir(settings).as_deref(), &[])?)?;
    let keys = settings.paths.server_dir().join("tls");
    ensure!(
        !keys.exists(),
        "{} holds a server's keys. Remedy: run `coracle server`, or `coracle reset` first",
        keys.display()
    );
    let joiner = Joiner::new(settings)?;
    daemon.claim(&settings.paths).await?;

    let mut joined = joiner.join_or_resume().await?;
    loop {
        joined = run_node(daemon, &joiner, joined).await?;
        tracing::info!(
            "the cluster's settings or its record of this node have changed; restarting the node, but not its pods"
        );
        daemon.reporter.set_phase(Phase::Starting, joiner.name());
        daemon.tasks.clone().stop().await;
    }
}

/// Returns only if a server tells the node something else than it has started with.
async fn run_node(daemon: &Daemon, joiner: &Joiner, joined: Joined) -> anyhow::Result<Joined> {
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
    heed(checks::firewall(Some(&programs.program(Program::Nft)), pod_ranges))?;
    let supervisor = daemon.supervisor(&settings, &uplink, &programs);
    let node = Node::new(settings.clone(), uplink, programs, daemon.tasks.clone(), supervisor)?;
    node.link_to_servers(api_servers)?;

    let news = async || {
        let again = joiner.join().await?;
        if again.changed { anyhow::Ok(again) } else { std::future::pending().await }
    };
    let running = async {
        node.start_runtime().await?;
        node.assemble_images(node.components_from_servers())?;
        node.start().await?;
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
