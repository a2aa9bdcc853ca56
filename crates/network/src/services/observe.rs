//! What the proxy needs of each Service and EndpointSlice.

use std::net::IpAddr;

use coracle_protocol::ports::Port;
use ipnet::IpNet;
use k8s_openapi::api::core::v1 as core;
use k8s_openapi::api::discovery::v1 as discovery;
use kube::ResourceExt;

/// Services with this label are another proxy's.
pub(super) const OTHERS_SERVICES: &str = "service.kubernetes.io/service-proxy-name";
pub(super) const HEADLESS_SLICES: &str = "service.kubernetes.io/headless";
const SERVICE_NAME: &str = "kubernetes.io/service-name";
const DEFAULT_AFFINITY_SECONDS: i32 = 10_800;

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Service {
    pub(super) created: i64,
    pub(super) cluster_ips: Vec<IpAddr>,
    pub(super) balancer_ips: Vec<IpAddr>,
    pub(super) external_ips: Vec<IpAddr>,
    pub(super) ports: Vec<ServicePort>,
    /// `None` lets everyone in. A range that cannot be read lets nobody in.
    pub(super) source_ranges: Option<Vec<IpNet>>,
    pub(super) is_internally_local: bool,
    pub(super) is_externally_local: bool,
    pub(super) affinity_seconds: Option<i32>,
    pub(super) health_port: Option<u16>,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct ServicePort {
    pub(super) name: String,
    pub(super) port: Port,
    pub(super) node_port: Option<u16>,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Slice {
    /// As `namespace/name`.
    pub(super) service: String,
    pub(super) ports: Vec<(String, Port)>,
    pub(super) endpoints: Vec<Endpoint>,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Endpoint {
    pub(super) ip: IpAddr,
    /// `None` if it names no node.
    pub(super) is_local: Option<bool>,
    pub(super) is_ready: bool,
    pub(super) is_serving: bool,
    pub(super) is_terminating: bool,
    /// `None` if it has no hints for nodes.
    pub(super) is_hinted_here: Option<bool>,
    pub(super) hinted_zones: Box<[String]>,
}

impl Service {
    /// `None` for one that has no address of its own.
    pub(super) fn of(service: &core::Service) -> Option<Self> {
        let spec = service.spec.as_ref().filter(|spec| spec.type_.as_deref() != Some("ExternalName"))?;
        let cluster_ips = addresses(spec.cluster_ips.as_deref().unwrap_or(spec.cluster_ip.as_slice()));
        let ingress = service.status.iter().flat_map(|status| &status.load_balancer).flat_map(|it| &it.ingress);
        let direct = ingress.flatten().filter(|entry| entry.ip_mode.as_deref() != Some("Proxy"));
        let number = |port: Option<i32>| u16::try_from(port?).ok().filter(|port| *port > 0);
        let port = |port: &core::ServicePort| {
            let name = port.name.clone().unwrap_or_default();
            Some(ServicePort {
                name,
                port: Port::of(port.port, port.protocol.as_deref())?,
                node_port: number(port.node_port),
            })
        };
        let ranges = spec.load_balancer_source_ranges.as_ref().filter(|ranges| !ranges.is_empty());
        let timeout =
            spec.session_affinity_config.as_ref().and_then(|config| config.client_ip.as_ref()?.timeout_seconds);
        let is_local = |policy: &Option<String>| policy.as_deref() == Some("Local");
        let service = Self {
            created: service.creation_timestamp().map_or(0, |time| time.0.as_second()),
            cluster_ips,
            balancer_ips: addresses(direct.filter_map(|entry| entry.ip.as_ref())),
            external_ips: addresses(spec.external_ips.iter().flatten()),
            ports: spec.ports.iter().flatten().filter_map(port).collect(),
            source_ranges: ranges.map(|ranges| ranges.iter().filter_map(|range| range.trim().parse().ok()).collect()),
            is_internally_local: is_local(&spec.internal_traffic_policy),
            is_externally_local: is_local(&spec.external_traffic_policy),
            affinity_seconds: (spec.session_affinity.as_deref() == Some("ClientIP"))
                .then(|| timeout.unwrap_or(DEFAULT_AFFINITY_SECONDS)),
            health_port: number(spec.health_check_node_port),
        };
        Some(service).filter(|service| !service.cluster_ips.is_empty())
    }
}

impl Slice {
    pub(super) fn of(slice: &discovery::EndpointSlice, own_node: &str) -> Option<Self> {
        let service = format!("{}/{}", slice.namespace()?, slice.labels().get(SERVICE_NAME)?);
        let port = |port: &discovery::EndpointPort| {
            Some((port.name.clone().unwrap_or_default(), Port::of(port.port?, port.protocol.as_deref())?))
        };
        let endpoints = slice.endpoints.iter().filter_map(|endpoint| Endpoint::of(endpoint, own_node));
        (slice.address_type != "FQDN").then(|| Self {
            service,
            ports: slice.ports.iter().flatten().filter_map(port).collect(),
            endpoints: endpoints.collect(),
        })
    }
}

impl Endpoint {
    fn of(endpoint: &discovery::Endpoint, own_node: &str) -> Option<Self> {
        let conditions = endpoint.conditions.clone().unwrap_or_default();
        let hints = endpoint.hints.clone().unwrap_or_default();
        let nodes = hints.for_nodes.filter(|nodes| !nodes.is_empty());
        Some(Self {
            ip: endpoint.addresses.first()?.parse().ok()?,
            is_local: endpoint.node_name.as_ref().map(|node| node == own_node),
            is_ready: conditions.ready.unwrap_or(true),
            is_serving: conditions.serving.unwrap_or(true),
            is_terminating: conditions.terminating.unwrap_or(false),
            is_hinted_here: nodes.map(|nodes| nodes.iter().any(|node| node.name == own_node)),
            hinted_zones: hints.for_zones.into_iter().flatten().map(|zone| zone.name).collect(),
        })
    }
}

/// The API lets a status name loopback, which would take the traffic of the host's own programs.
fn addresses<'a>(texts: impl IntoIterator<Item = &'a String>) -> Vec<IpAddr> {
    let all = texts.into_iter().filter_map(|text| text.parse::<IpAddr>().ok());
    all.filter(|ip| !ip.is_loopback() && !ip.is_unspecified()).collect()
}
