//! Keeps the kernel's table in step with the ledger.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use coracle_host::kernel::Sysctls;
use coracle_host::tasks::aside;
use ipnet::IpNet;
use tokio::sync::watch;

use super::TABLE;
use super::frame::Frame;
use super::health::{Check, Health};
use super::ledger::{Ledger, Settlement};
use super::plan::{Frontend, Targets};
use crate::table::Drift;
use crate::{Error, PodNetwork, kube_proxy, listeners, nft};

/// kube-proxy's. The kernel's own would keep a dead connection for five days, and forget a half-closed one in a minute.
pub const SYSCTLS: [(&str, &str); 2] = [
    ("net/netfilter/nf_conntrack_tcp_timeout_established", "86400"),
    ("net/netfilter/nf_conntrack_tcp_timeout_close_wait", "3600"),
];
/// Copying the table takes at most one part in this many of the time.
const COPYING_SHARE: u32 = 50;
const LEAST_COPYING_PAUSE: Duration = Duration::from_millis(500);

pub(super) type StrayFlows = BTreeMap<Frontend, Option<Targets>>;

pub(super) struct Writer {
    pub(super) ledger: Ledger,
    network: PodNetwork,
    health: watch::Sender<Health>,
    flows: watch::Sender<StrayFlows>,
    /// What waits for the rules to be written.
    unwritten_flows: StrayFlows,
    unwritten_checks: BTreeMap<Arc<str>, Option<Check>>,
    /// That of the kernel's table, if that is known to be as we left it.
    loaded: Option<Frame>,
    drift: Drift,
    /// When the kept script, which is behind, may be written.
    pub(super) copy_due: Option<Instant>,
    copying_pause: Duration,
    has_taken_over: bool,
}

impl Writer {
    pub(super) fn new(
        ledger: Ledger,
        network: PodNetwork,
        health: watch::Sender<Health>,
        flows: watch::Sender<StrayFlows>,
    ) -> Self {
        let (unwritten_flows, unwritten_checks, loaded, drift, copy_due, has_taken_over) = Default::default();
        let copying_pause = LEAST_COPYING_PAUSE;
        Self {
            ledger,
            network,
            health,
            flows,
            unwritten_flows,
            unwritten_checks,
            loaded,
            drift,
            copy_due,
            copying_pause,
            has_taken_over,
        }
    }

    /// Has the next round write all anew.
    pub(super) fn distrust(&mut self) {
        self.loaded = None;
    }

    /// Writes what has changed. If it `inspects`, it also looks at what other programs may have done.
    pub(super) async fn round(&mut self, service_ranges: Vec<IpNet>, inspects: bool) -> Result<(), Error> {
        self.set_behind(|since| since.or(Some(Instant::now())));
        let Settlement { script, flows, checks, has_new_node_port } = self.with_ledger(Ledger::settle).await;
        self.unwritten_flows.extend(flows);
        self.unwritten_checks.extend(checks);

        let mut loaded = self.loaded.take();
        if (inspects || loaded.is_none()) && self.drift.is_possible().await {
            loaded = None;
        }
        let spared = match &loaded {
            Some(frame) if !inspects && !has_new_node_port => frame.spared.clone(),
            _ => {
                let on_loopback = listeners::all()?
                    .into_iter()
                    .filter(|(address, _)| address.ip().is_unspecified() || address.ip() == Ipv4Addr::LOCALHOST);
                let ports =
                    on_loopback.map(|(address, protocol)| coracle_protocol::ports::Port(address.port(), protocol));
                ports.filter(|port| self.ledger.is_node_port(*port)).collect()
            }
        };
        let frame = Frame { service_ranges, spared };
        if loaded.as_ref() != Some(&frame) || !self.amend(script.difference()).await {
            self.write_whole(&frame).await?;
        }
        self.loaded = Some(frame);
        self.set_behind(|_| None);
        self.publish_checks();
        if !self.has_taken_over {
            self.take_over().await?;
        }
        if !self.unwritten_flows.is_empty() {
            self.flows.send_modify(|flows| flows.append(&mut self.unwritten_flows));
        }
        Ok(())
    }

    /// Brings the script up to date from which a wiped table is put back while the API is away.
    pub(super) async fn copy(&mut self) -> Result<(), Error> {
        let Some(frame) = self.copy_due.take().and(self.loaded.clone()) else { return Ok(()) };
        let began = Instant::now();
        let run_dir = self.network.cni.run_dir.clone();
        self.with_ledger(move |ledger| TABLE.keep(&run_dir, &ledger.whole(&frame).replacement())).await?;
        self.copying_pause = LEAST_COPYING_PAUSE.max(began.elapsed() * COPYING_SHARE);
        Ok(())
    }

    /// Only after the rules, or a load balancer would send traffic that they still drop.
    fn publish_checks(&mut self) {
        let checks = std::mem::take(&mut self.unwritten_checks);
        self.health.send_if_modified(|health| {
            let ports = |health: &Health| Vec::from_iter(checks.keys().map(|key| Some(health.checks.get(key)?.port)));
            let before = ports(health);
            for (key, check) in &checks {
                health.checks.remove(key);
                health.checks.extend(check.clone().map(|check| (key.clone(), check)));
            }
            ports(health) != before
        });
    }

    /// The listeners read this when they are asked, and need no waking.
    fn set_behind(&self, change: fn(Option<Instant>) -> Option<Instant>) {
        self.health.send_if_modified(|health| {
            health.behind_since = change(health.behind_since);
            false
        });
    }

    /// Says whether the table took it.
    async fn amend(&mut self, transactions: [String; 2]) -> bool {
        if transactions.iter().any(|script| !script.is_empty()) {
            self.copy_due.get_or_insert(Instant::now() + self.copying_pause);
        }
        self.try_to_apply(transactions).await
    }

    async fn write_whole(&mut self, frame: &Frame) -> Result<(), Error> {
        let frame = frame.clone();
        let earlier = TABLE.kept(&self.network.cni.run_dir)?.unwrap_or_default();
        let (whole, flows) = self.with_ledger(move |ledger| (ledger.whole(&frame), ledger.all_flows(&earlier))).await;
        self.unwritten_flows.extend(flows);
        let PodNetwork { nft, cni, .. } = &self.network;
        let outline = nft::outline(nft, TABLE.name).await;
        // It fails if someone has deleted a map, or if another release has made the table.
        if outline.is_empty() || !self.try_to_apply(whole.renewal(&outline)).await {
            nft::apply(nft, &whole.replacement()).await?;
        }
        self.copy_due = None;
        TABLE.keep(&cni.run_dir, &whole.replacement())
    }

    async fn try_to_apply(&self, transactions: [String; 2]) -> bool {
        for script in transactions.iter().filter(|script| !script.is_empty()) {
            if let Err(error) = nft::apply(&self.network.nft, script).await {
                tracing::warn!("writing the table {} anew, as {error}", TABLE.name);
                return false;
            }
        }
        true
    }

    /// Only now that our rules are in place. Connections keep their translation, which conntrack holds.
    async fn take_over(&mut self) -> Result<(), Error> {
        let PodNetwork { nft, cni, .. } = &self.network;
        kube_proxy::remove_rules(nft, &cni.run_dir).await?;
        self.has_taken_over = true;
        if let Err(error) = SYSCTLS.iter().try_for_each(|(name, value)| Sysctls::new(&cni.run_dir).set(name, value)) {
            tracing::warn!("conntrack keeps the host's timeouts: {}", coracle_errors::explain(&error));
        }
        Ok(())
    }

    async fn with_ledger<T: Send + 'static>(&mut self, work: impl FnOnce(&mut Ledger) -> T + Send + 'static) -> T {
        let mut ledger = std::mem::take(&mut self.ledger);
        let outcome;
        (outcome, self.ledger) = aside(move || (work(&mut ledger), ledger)).await;
        outcome
    }
}
