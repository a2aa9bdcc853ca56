//! Where one Service's traffic goes, as this node sees it. No I/O happens here.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;

use coracle_protocol::addresses::unspecified_like;
use coracle_protocol::ports::Port;
use ipnet::IpNet;

use super::observe::{Endpoint, Service, ServicePort, Slice};
use crate::family::Family;

/// What decides the rules beside Services and their slices.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Site {
    pub(super) node_ips: Vec<IpAddr>,
    pub(super) zone: Option<String>,
    pub(super) pod_ranges: Vec<IpNet>,
    /// Another network plugin may give pods addresses outside those ranges.
    pub(super) knows_all_pods: bool,
}

/// What clients connect to. The wildcard address stands for all of the node's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Frontend {
    pub(crate) ip: IpAddr,
    pub(crate) port: Port,
}

/// In the order in which they win a frontend that several Services ask for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Entrance {
    ClusterIp,
    NodePort,
    Balancer,
    ExternalIp,
}

/// In order, each once.
pub(crate) type Targets = Arc<[SocketAddr]>;

/// What one frontend does with a new connection.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Route {
    pub(super) entrance: Entrance,
    /// The only sources that are let in, if there is such a limit.
    pub(super) sources: Option<Arc<[IpNet]>>,
    /// For pods and for this node. With none, their connections are dropped.
    pub(super) targets: Targets,
    /// For other clients, if those keep their address and stay on this node.
    pub(super) local_targets: Option<Targets>,
    pub(super) backends: Arc<Backends>,
}

/// What the frontends of one port of a Service have in common.
#[derive(Debug, PartialEq)]
pub(super) struct Backends {
    /// As `namespace/name`.
    pub(super) service: Arc<str>,
    pub(super) port: Port,
    pub(super) affinity_seconds: Option<i32>,
    /// As ServiceLB gives it one for each node. Each would otherwise have its own copy of the endpoints.
    pub(super) has_many_addresses: bool,
    /// If no node has one, connections are refused.
    pub(super) any_is_usable: bool,
    /// Those to which a flow may go on.
    pub(super) serving: Targets,
    /// Those that may be clients here too, and be sent to themselves.
    pub(super) nearby: Box<[IpAddr]>,
}

type Endpoints<'a> = BTreeMap<SocketAddr, &'a Endpoint>;

const FEW_ADDRESSES: usize = 4;
/// Of a Service's outer addresses, ports and endpoints. All other Services wait while those are gone through.
const MOST_COMBINATIONS: usize = 2_000_000;

pub(super) fn routes(key: &Arc<str>, service: &Service, slices: &[&Slice], site: &Site) -> Vec<(Frontend, Route)> {
    let mut routes = Vec::new();
    for &cluster_ip in &service.cluster_ips {
        let family = Family::of(cluster_ip);
        let [inner_sources, outer_sources] = sources(service, family, site);
        let addresses = Vec::from_iter(
            [(Entrance::Balancer, &service.balancer_ips), (Entrance::ExternalIp, &service.external_ips)]
                .into_iter()
                .flat_map(|(entrance, ips)| ips.iter().map(move |ip| (entrance, *ip)))
                .filter(|(_, ip)| Family::of(*ip) == family),
        );
        for port in &service.ports {
            let endpoints = endpoints(slices, port, family);
            let everywhere = of_cluster(&endpoints, site.zone.as_deref());
            let here = usable(&endpoints, |endpoint| endpoint.is_local == Some(true));
            let nearby = endpoints.values().filter(|endpoint| endpoint.is_local != Some(false));
            let backends = Arc::new(Backends {
                service: key.clone(),
                port: port.port,
                affinity_seconds: service.affinity_seconds,
                has_many_addresses: addresses.len() > FEW_ADDRESSES,
                any_is_usable: !everywhere.is_empty(),
                serving: chosen(&endpoints, |endpoint| endpoint.is_serving || endpoint.is_ready),
                nearby: nearby.map(|endpoint| endpoint.ip).collect(),
            });
            let inner = Route {
                entrance: Entrance::ClusterIp,
                sources: inner_sources.clone(),
                targets: if service.is_internally_local { here.clone() } else { everywhere.clone() },
                local_targets: None,
                backends: backends.clone(),
            };
            routes.push((Frontend { ip: cluster_ip, port: port.port }, inner));
            let outer = |entrance| Route {
                entrance,
                sources: outer_sources.clone(),
                targets: everywhere.clone(),
                local_targets: service.is_externally_local.then(|| here.clone()),
                backends: backends.clone(),
            };
            if let Some(number) = port.node_port {
                let frontend = Frontend { ip: unspecified_like(cluster_ip), port: Port(number, port.port.1) };
                routes.push((frontend, outer(Entrance::NodePort)));
            }
            // A frontend weighs as much as some twenty endpoints.
            let most = (MOST_COMBINATIONS / service.ports.len() / (endpoints.len() + 20)).max(FEW_ADDRESSES);
            if addresses.len() > most {
                tracing::warn!(
                    "the Service {key} is served on port {} at only the first {most} of its {} outer addresses. \
                     Remedy: give it fewer addresses, ports or endpoints",
                    port.port,
                    addresses.len()
                );
            }
            let served = addresses.iter().take(most);
            routes.extend(served.map(|&(entrance, ip)| (Frontend { ip, port: port.port }, outer(entrance))));
        }
    }
    routes
}

/// How many addresses of each family are ready on this node, which a load balancer's health check is told.
pub(super) fn ready_here(service: &Service, slices: &[&Slice]) -> [usize; 2] {
    Family::BOTH.map(|family| {
        let all = service.ports.iter().flat_map(|port| endpoints(slices, port, family).into_values());
        let ready = all.filter(|endpoint| endpoint.is_ready && endpoint.is_local == Some(true));
        std::collections::BTreeSet::from_iter(ready.map(|endpoint| endpoint.ip)).len()
    })
}

/// An endpoint can be in two slices while it moves between them.
fn endpoints<'a>(slices: &[&'a Slice], wanted: &ServicePort, family: Family) -> Endpoints<'a> {
    let mut found = Endpoints::new();
    let merit = |endpoint: &Endpoint| (endpoint.is_ready, endpoint.is_serving, endpoint.is_local);
    for slice in slices {
        for (_, port) in slice.ports.iter().filter(|(name, port)| *name == wanted.name && port.1 == wanted.port.1) {
            for endpoint in slice.endpoints.iter().filter(|endpoint| Family::of(endpoint.ip) == family) {
                let known = found.entry(SocketAddr::new(endpoint.ip, port.0)).or_insert(endpoint);
                if merit(endpoint) > merit(known) {
                    *known = endpoint;
                }
            }
        }
    }
    found
}

fn chosen(endpoints: &Endpoints, is_chosen: impl Fn(&Endpoint) -> bool) -> Targets {
    endpoints.iter().filter(|(_, endpoint)| is_chosen(endpoint)).map(|(address, _)| *address).collect()
}

/// The ready ones, or for lack of those the ones that serve as they end.
fn usable(endpoints: &Endpoints, is_eligible: impl Fn(&Endpoint) -> bool) -> Targets {
    let ready = chosen(endpoints, |endpoint| is_eligible(endpoint) && endpoint.is_ready);
    if !ready.is_empty() {
        return ready;
    }
    chosen(endpoints, |endpoint| is_eligible(endpoint) && endpoint.is_serving && endpoint.is_terminating)
}

/// Hints of one kind count only if every ready endpoint has some, and if they leave this node with an endpoint.
fn of_cluster(endpoints: &Endpoints, zone: Option<&str>) -> Targets {
    let by_node = |endpoint: &Endpoint| endpoint.is_hinted_here;
    let by_zone = |endpoint: &Endpoint| {
        let zones = Some(&endpoint.hinted_zones).filter(|zones| !zones.is_empty())?;
        Some(zones.iter().any(|hinted| Some(hinted.as_str()) == zone))
    };
    let hinted = |hint: &dyn Fn(&Endpoint) -> Option<bool>| {
        let all_have_one = endpoints.values().all(|endpoint| !endpoint.is_ready || hint(endpoint).is_some());
        let targets = chosen(endpoints, |endpoint| endpoint.is_ready && hint(endpoint) == Some(true));
        Some(targets).filter(|targets| all_have_one && !targets.is_empty())
    };
    hinted(&by_node).or_else(|| hinted(&by_zone)).unwrap_or_else(|| usable(endpoints, |_| true))
}

/// Who may connect to the cluster IP, and who to the other addresses.
fn sources(service: &Service, family: Family, site: &Site) -> [Option<Arc<[IpNet]>>; 2] {
    let Some(all) = &service.source_ranges else { return [None, None] };
    let mut ranges = Vec::from_iter(all.iter().copied().filter(|range| Family::of(range.addr()) == family));
    // Charts write 0.0.0.0/0 to mean everyone, and do not think of IPv6.
    if (if ranges.is_empty() { all } else { &ranges }).iter().any(|range| range.prefix_len() == 0) {
        return [None, None];
    }
    // The node's own connections to these come from these.
    if site.node_ips.iter().any(|ip| ranges.iter().any(|range| range.contains(ip))) {
        let own = service.balancer_ips.iter().copied().chain([Ipv4Addr::LOCALHOST.into()]);
        ranges.extend(own.filter(|ip| Family::of(*ip) == family).map(IpNet::from));
    }
    let ranges: Arc<[IpNet]> = IpNet::aggregate(&ranges).into();
    [site.knows_all_pods.then(|| ranges.clone()), Some(ranges)]
}
