//! The service proxy: nftables rules that send a Service's traffic to its endpoints.
//!
//! Nothing is written until Services and EndpointSlices have both been listed. Each change is one transaction. The
//! rules stay as they are while Coracle or the API is away.

mod facts;
mod frame;
mod health;
mod ledger;
mod observe;
mod plan;
mod script;
#[cfg(test)]
mod tests;
mod writer;

use std::convert::Infallible;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::Path;
use std::time::{Duration, Instant};

use coracle_config::PodBackend;
use coracle_host::backoff::Backoff;
use coracle_host::tasks::{Tasks, Trouble};
use coracle_kube::api::Object;
use coracle_kube::watch::{Change, Summaries, Watch, each_change, summarize};
use ipnet::IpNet;
use k8s_openapi::api::core::v1::Node;
use k8s_openapi::api::networking::v1::ServiceCIDR;
use kube::runtime::watcher;
use kube::{Api, Client, ResourceExt};
use tokio::sync::{mpsc, watch};
use tokio::time::sleep_until;
use tokio_util::sync::CancellationToken;

use self::frame::Frame;
use self::health::Health;
use self::ledger::Ledger;
use self::observe::{HEADLESS_SLICES, OTHERS_SERVICES, Service, Slice};
use self::plan::Site;
pub use self::writer::SYSCTLS;
use self::writer::{StrayFlows, Writer};
use crate::conntrack::Flows;
use crate::netlink::Netlink;
use crate::table::Table;
use crate::{Error, PodNetwork, nft};

pub(crate) const TABLE: Table = Table { name: "inet coracle-services", telltale: "from-host" };
/// How soon single rules that someone has changed are put right, and a new listener on loopback is spared.
const INSPECTION_INTERVAL: Duration = Duration::from_secs(30);
/// A large table is inspected seldom enough to take one part in this many of the time, since changes wait meanwhile.
const INSPECTION_SHARE: u32 = 200;
/// Whole objects are held one page at a time.
const PAGE_SIZE: u32 = 200;
const PAGE_TIME: Duration = Duration::from_secs(30);
const LONGEST_REST: Duration = Duration::from_millis(250);

/// What the proxy follows of its own Node.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct OwnNode {
    /// From its label.
    pub zone: Option<String>,
    /// Whether it is being deleted, or is about to be.
    pub is_leaving: bool,
}

impl OwnNode {
    /// Reads the object.
    pub fn of(node: &Node) -> Self {
        let mut taints = node.spec.iter().flat_map(|spec| &spec.taints).flatten();
        Self {
            zone: node.labels().get("topology.kubernetes.io/zone").cloned(),
            is_leaving: node.metadata.deletion_timestamp.is_some()
                || taints.any(|taint| taint.key == "ToBeDeletedByClusterAutoscaler"),
        }
    }
}

/// One node's service proxy.
pub struct Proxy {
    /// The node's network.
    pub network: PodNetwork,
    /// The node's name.
    pub node: String,
    /// It may list and watch Services, EndpointSlices and ServiceCIDRs.
    pub client: Client,
    /// The node's own object.
    pub own_node: watch::Receiver<OwnNode>,
    /// Tells when the table has been put back from its copy.
    pub outdated: watch::Receiver<()>,
    /// Where it answers `/healthz` and `/livez`.
    pub health_address: SocketAddr,
}

struct Inputs {
    services: mpsc::Receiver<Change<Service>>,
    slices: mpsc::Receiver<Change<Slice>>,
    ranges: Summaries<Vec<IpNet>>,
    configured_ranges: Vec<IpNet>,
    own_node: watch::Receiver<OwnNode>,
    outdated: watch::Receiver<()>,
}

/// Fails if the host's nft or kernel cannot take the proxy's rules. It changes nothing.
pub async fn check_support(network: &PodNetwork) -> Result<(), Error> {
    nft::check(&network.nft, &Ledger::new(site(network)).whole(&Frame::default()).replacement()).await
}

/// For a node on which something else has come to serve the Services.
pub async fn remove_rules(nft: &Path, run_dir: &Path) -> Result<(), Error> {
    TABLE.set(nft, run_dir, || Ok(nft::removal(TABLE.name))).await
}

fn site(PodNetwork { cluster, uplink, .. }: &PodNetwork) -> Site {
    let knows_all_pods = cluster.flannel_backend != PodBackend::None;
    Site { node_ips: uplink.node_ips.clone(), zone: None, pod_ranges: cluster.cluster_cidrs.clone(), knows_all_pods }
}

impl Proxy {
    /// The result turns true once the rules have been written.
    pub fn start(self, tasks: &Tasks) -> watch::Receiver<bool> {
        let Self { network, node, client, own_node, outdated, health_address } = self;
        let ranges = |object: &ServiceCIDR| {
            object.spec.iter().flat_map(|spec| &spec.cidrs).flatten().filter_map(|range| range.parse().ok()).collect()
        };
        let inputs = Inputs {
            services: each_change(tasks, all_but(&client, OTHERS_SERVICES), Service::of),
            slices: each_change(tasks, all_but(&client, HEADLESS_SLICES), move |slice| Slice::of(slice, &node)),
            ranges: summarize(tasks, Api::all(client), Default::default(), ranges),
            configured_ranges: network.cluster.service_cidrs.clone(),
            own_node,
            outdated,
        };
        let (health, told) = watch::channel(Health { behind_since: Some(Instant::now()), ..Health::default() });
        let has_ipv6 = network.uplink.node_ips.iter().any(IpAddr::is_ipv6);
        let wildcard = if has_ipv6 { Ipv6Addr::UNSPECIFIED.into() } else { Ipv4Addr::UNSPECIFIED.into() };
        tasks.spawn_loop("the service proxy's health", health::serve(told, health_address, wildcard));
        let flows = watch::Sender::default();
        tasks.spawn_loop("the flows to past endpoints", end_stray_flows(flows.clone()));
        let writer = Writer::new(Ledger::new(site(&network)), network, health.clone(), flows);
        let (is_written, has_written) = watch::channel(false);
        tasks.spawn("the service proxy", |stop| inputs.keep(writer, health, is_written, stop));
        has_written
    }
}

fn all_but<K: Object<DynamicType = ()>>(client: &Client, label: &str) -> Watch<K> {
    let config = watcher::Config::default().labels(&format!("!{label}")).page_size(PAGE_SIZE);
    Watch::new(Api::all(client.clone()), config).never_resumed(PAGE_TIME)
}

impl Inputs {
    async fn keep(
        mut self,
        mut writer: Writer,
        health: watch::Sender<Health>,
        is_written: watch::Sender<bool>,
        stop: CancellationToken,
    ) {
        let listed = stop.run_until_cancelled(async { tokio::join!(self.services.recv(), self.slices.recv()) }).await;
        let Some((Some(services), Some(slices))) = listed else { return stop.cancelled().await };
        writer.ledger.note_services(services);
        writer.ledger.note_slices(slices);
        let mut trouble = Trouble::new("write the rules of Services");
        let mut copying = Trouble::new("keep a copy of the rules of Services");
        let mut retry = Backoff::new(Duration::from_millis(250), INSPECTION_INTERVAL);
        let mut next_inspection = Instant::now();
        while !stop.is_cancelled() {
            let began = Instant::now();
            let OwnNode { zone, is_leaving } = self.own_node.borrow_and_update().clone();
            health.send_if_modified(|health| std::mem::replace(&mut health.is_leaving, is_leaving) != is_leaving);
            writer.ledger.set_zone(zone);
            let inspects = began >= next_inspection;
            if trouble.note(writer.round(self.service_ranges(), inspects).await).is_none() {
                next_inspection = Instant::now() + retry.next_delay();
            } else if inspects {
                retry.reset();
                is_written.send_replace(true);
                next_inspection = Instant::now()
                    + (began.elapsed() * INSPECTION_SHARE).clamp(INSPECTION_INTERVAL, 20 * INSPECTION_INTERVAL);
            }
            // However fast endpoints come and go, others get their turn at the CPU and at nftables.
            tokio::time::sleep(began.elapsed().min(LONGEST_REST)).await;
            if writer.copy_due.is_some_and(|due| due <= Instant::now()) {
                copying.note(writer.copy().await);
            }
            let wake = writer.copy_due.map_or(next_inspection, |due| due.min(next_inspection));
            stop.run_until_cancelled(self.take_changes(&mut writer, wake)).await;
        }
        copying.note(writer.copy().await);
    }

    /// Waits for one, or until `deadline`, and then takes all that are there.
    async fn take_changes(&mut self, writer: &mut Writer, deadline: Instant) {
        tokio::select! {
            Some(change) = self.services.recv() => writer.ledger.note_services(change),
            Some(change) = self.slices.recv() => writer.ledger.note_slices(change),
            Ok(()) = self.ranges.changed() => {}
            Ok(()) = self.own_node.changed() => {}
            Ok(()) = self.outdated.changed() => writer.distrust(),
            () = sleep_until(deadline.into()) => {}
        }
        std::iter::from_fn(|| self.services.try_recv().ok()).for_each(|change| writer.ledger.note_services(change));
        std::iter::from_fn(|| self.slices.try_recv().ok()).for_each(|change| writer.ledger.note_slices(change));
    }

    fn service_ranges(&mut self) -> Vec<IpNet> {
        let added = self.ranges.borrow_and_update();
        let added = added.iter().flat_map(|all| all.values()).flatten();
        IpNet::aggregate(&added.chain(&self.configured_ranges).copied().collect())
    }
}

/// Apart from the writing of rules, since each time takes a look at every flow of the host.
async fn end_stray_flows(pending: watch::Sender<StrayFlows>) -> Infallible {
    let mut trouble = Trouble::new("end the UDP flows to endpoints that have gone");
    let mut wake = pending.subscribe();
    loop {
        let _ = wake.wait_for(|flows| !flows.is_empty()).await;
        let began = Instant::now();
        let frontends = pending.send_replace(StrayFlows::new());
        let end = async {
            let own = Netlink::open()?.addresses().await?.iter().map(|address| address.net.addr()).collect();
            Flows::Astray {
                frontends: frontends.iter().map(|(at, serving)| ((at.ip, at.port.0).into(), serving.clone())).collect(),
                own,
            }
            .end()
            .await
        };
        let mut rest = Duration::ZERO;
        if trouble.note(end.await).is_none() {
            pending.send_modify(|newer| *newer = frontends.into_iter().chain(std::mem::take(newer)).collect());
            rest = Duration::from_secs(5);
        }
        tokio::time::sleep(rest.max(began.elapsed() * 4)).await;
    }
}
