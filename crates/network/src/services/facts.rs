//! What one frontend needs in the table.
//!
//! A frontend is an element of a map, which leads to a chain that all with as many endpoints share. That chain draws a
//! number, and finds the endpoint in another map. So a change touches elements alone, and costs neither nft nor the
//! kernel a look at the other Services. Only source ranges, affinity and many addresses take chains of their own.

use std::fmt::Display;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use coracle_protocol::addresses::comma_list;
use coracle_protocol::ports::{Port, Protocol};
use ipnet::IpNet;

use super::plan::{Backends, Entrance, Frontend, Route, Site};
use crate::family::Family;

/// kube-proxy's, which other network programs know to leave alone.
pub(super) const MASQUERADE_MARK: u32 = 0x4000;
pub(super) const REFUSAL: &str = "refuse";

/// One thing in the table. Chains and sets are named after their content, and so never change.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Fact {
    /// The clients that stay with one endpoint.
    Clients(String, Family),
    Chain(String, Vec<String>),
    Element {
        map: Map,
        key: String,
        value: String,
    },
}

/// One of the sets and maps that are always there.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Map(pub(super) Purpose, pub(super) Family);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Purpose {
    Guards(Place),
    Ways(Place),
    /// nft 1.0.6 cannot add a rule for an existing map whose ports are of any protocol.
    Endpoints(Place, Protocol),
    Hairpins,
    ClusterIps,
}

/// How a frontend is recognised.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Place {
    Address,
    NodePort,
}

impl Fact {
    /// Whether several frontends can need it.
    pub(super) fn is_shared(&self) -> bool {
        !matches!(
            self,
            Self::Element { map: Map(Purpose::Guards(_) | Purpose::Ways(_) | Purpose::Endpoints(..), _), .. }
        )
    }
}

impl Place {
    pub(super) const BOTH: [Self; 2] = [Self::Address, Self::NodePort];

    /// The fields of a packet.
    pub(super) fn fields(self, family: Family) -> String {
        self.before(format!("{family} daddr")) + "meta l4proto . th dport"
    }

    /// The same for a map of endpoints, but for the number that is drawn.
    pub(super) fn fields_of(self, family: Family, protocol: Protocol) -> String {
        format!("{}{protocol} dport", self.before(format!("{family} daddr")))
    }

    /// What comes before the port in a key.
    pub(super) fn before(self, address: impl Display) -> String {
        if self == Self::Address { format!("{address} . ") } else { String::new() }
    }
}

impl Display for Map {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let place = |place| if place == Place::Address { "address" } else { "node-port" };
        let family = self.1;
        match self.0 {
            Purpose::Guards(at) => write!(f, "{}-guards-{family}", place(at)),
            Purpose::Ways(at) => write!(f, "{}-ways-{family}", place(at)),
            Purpose::Endpoints(at, protocol) => write!(f, "{}-endpoints-{protocol}-{family}", place(at)),
            Purpose::Hairpins => write!(f, "hairpins-{family}"),
            Purpose::ClusterIps => write!(f, "cluster-ips-{family}"),
        }
    }
}

/// By its number, since nft knows the names only where the host has `/etc/protocols`.
pub(super) fn port_key(port: Port) -> String {
    format!("{} . {}", port.1.number(), port.0)
}

/// Those that a script of a whole table has. It does not say of which family a node port is, so that comes for both.
pub(super) fn udp_frontends_in(script: &str) -> impl Iterator<Item = Frontend> {
    let frontends = |line: &str| {
        let key = line.split_once(" comment \"")?.0.rsplit("{ ").next()?;
        let (before, port) = key.rsplit_once(&format!("{} . ", Protocol::Udp.number()))?;
        let port = Port(port.parse().ok()?, Protocol::Udp);
        let ips = match before.strip_suffix(" . ") {
            Some(ip) => vec![ip.parse().ok()?],
            None => vec![Ipv4Addr::UNSPECIFIED.into(), Ipv6Addr::UNSPECIFIED.into()],
        };
        Some(ips.into_iter().map(move |ip| Frontend { ip, port }))
    };
    script.lines().filter_map(frontends).flatten()
}

/// A shared fact may come more than once.
pub(super) fn of(frontend: Frontend, route: &Route, site: &Site) -> Vec<Fact> {
    let family = Family::of(frontend.ip);
    let place = if route.entrance == Entrance::NodePort { Place::NodePort } else { Place::Address };
    let key = place.before(frontend.ip) + &port_key(frontend.port);
    let pods = comma_list(site.pod_ranges.iter().filter(|range| Family::of(range.addr()) == family));
    let from_pods = (!pods.is_empty()).then(|| format!("{family} saddr {pods}"));
    let mut writer = Writer { frontend, family, place, key, from_pods, backends: &route.backends, facts: Vec::new() };
    if route.entrance == Entrance::ClusterIp {
        writer.element(Purpose::ClusterIps, frontend.ip.to_string(), String::new());
    }
    if let Some(sources) = &route.sources {
        writer.guard(sources, route.entrance);
    }
    let way = if route.backends.any_is_usable { writer.way(route, site) } else { REFUSAL.to_owned() };
    let name = route.backends.service.replace(|c: char| !c.is_ascii_alphanumeric() && !"/-.".contains(c), "");
    writer.element(Purpose::Ways(place), writer.key.clone(), format!(" comment \"{name:.127}\" : goto {way}"));
    writer.facts
}

struct Writer<'a> {
    frontend: Frontend,
    family: Family,
    place: Place,
    key: String,
    from_pods: Option<String>,
    backends: &'a Backends,
    facts: Vec<Fact>,
}

impl Writer<'_> {
    fn element(&mut self, purpose: Purpose, key: String, value: String) {
        self.facts.push(Fact::Element { map: Map(purpose, self.family), key, value });
    }

    fn chain(&mut self, kind: &str, rules: Vec<String>) -> String {
        let name = name_after(kind, &rules.join("\n"));
        self.facts.push(Fact::Chain(name.clone(), rules));
        name
    }

    fn guard(&mut self, sources: &[IpNet], entrance: Entrance) {
        let mut rules = Vec::new();
        if entrance == Entrance::ClusterIp {
            rules.extend(self.from_pods.iter().map(|from_pods| format!("{from_pods} return")));
            rules.push("fib saddr type local return".to_owned());
        }
        if !sources.is_empty() {
            rules.push(format!("{} saddr {{ {} }} return", self.family, comma_list(sources)));
        }
        rules.push("drop".to_owned());
        let chain = self.chain("sources", rules);
        self.element(Purpose::Guards(self.place), self.key.clone(), format!(" : jump {chain}"));
    }

    fn way(&mut self, route: &Route, site: &Site) -> String {
        for ip in &self.backends.nearby {
            self.element(Purpose::Hairpins, format!("{ip} . {ip}"), String::new());
        }
        let masquerade = format!("meta mark set meta mark | {MASQUERADE_MARK:#x}");
        let send = self.choice(&route.targets, 0);
        let mut rules = Vec::new();
        if let (Place::NodePort, Some(own)) =
            (self.place, site.stand_in_for_loopback().filter(|_| self.family == Family::V4))
        {
            rules.push(format!("ip saddr 127.0.0.1 ip saddr set {own}"));
        }
        if route.entrance == Entrance::ClusterIp || route.local_targets.is_some() {
            rules.extend(self.from_pods.iter().map(|from_pods| format!("{from_pods} {send}")));
        }
        match &route.local_targets {
            Some(local) => {
                rules.push(format!("fib saddr type local {masquerade} {send}"));
                rules.push(self.choice(local, route.targets.len()));
            }
            None => rules.push(format!("{masquerade} {send}")),
        }
        self.chain("way", rules)
    }

    /// The statement that sends a connection to one of `targets`, which get the numbers from `first` on.
    fn choice(&mut self, targets: &[SocketAddr], first: usize) -> String {
        if targets.is_empty() {
            return "drop".to_owned();
        }
        if let Some(seconds) = self.backends.affinity_seconds {
            return format!("goto {}", self.sticky_choice(targets, seconds));
        }
        let Self { frontend: Frontend { ip, port: Port(port, protocol) }, family, place, .. } = *self;
        if self.backends.has_many_addresses {
            let all =
                comma_list((0..).zip(targets).map(|(number, it)| format!("{number} : {} . {}", it.ip(), it.port())));
            let draw = format!("numgen random mod {}", targets.len());
            let send =
                format!("meta l4proto {} dnat {family} addr . port to {draw} map {{ {all} }}", protocol.number());
            return format!("goto {}", self.chain("pool", vec![send]));
        }
        for (number, target) in (first..).zip(targets) {
            let value = format!(" : {} . {}", target.ip(), target.port());
            self.element(Purpose::Endpoints(place, protocol), format!("{}{port} . {number}", place.before(ip)), value);
        }
        let map = Map(Purpose::Endpoints(place, protocol), family);
        let draw = format!("numgen random mod {} offset {first}", targets.len());
        format!("dnat {family} addr . port to {} . {draw} map @{map}", place.fields_of(family, protocol))
    }

    /// An endpoint's clients are forgotten with its set, when it leaves.
    fn sticky_choice(&mut self, targets: &[SocketAddr], seconds: i32) -> String {
        let family = self.family;
        let Backends { service, port, .. } = self.backends;
        let mut known = Vec::new();
        let mut new = Vec::new();
        for (target, left) in targets.iter().zip((1..=targets.len()).rev()) {
            let clients = name_after("clients", &format!("{service} {port} {target}"));
            self.facts.push(Fact::Clients(clients.clone(), family));
            // Two rules, so that a full set costs a client only its affinity.
            let remember = format!("update @{clients} {{ {family} saddr timeout {seconds}s }}");
            let send = format!("meta l4proto {} dnat {family} to {target}", port.1.number());
            let chain = self.chain("endpoint", vec![remember, send]);
            known.push(format!("{family} saddr @{clients} goto {chain}"));
            new.push(format!("numgen random mod {left} 0 goto {chain}"));
        }
        self.chain("affinity", [known, new].concat())
    }
}

impl Site {
    /// The kernel routes no packet from or to 127.0.0.1 off the host, unless it is told to take them from anyone. So a
    /// connection from there to a node port has this address in its packets while they are routed.
    pub(super) fn stand_in_for_loopback(&self) -> Option<IpAddr> {
        self.node_ips.iter().copied().find(IpAddr::is_ipv4)
    }
}

fn name_after(kind: &str, content: &str) -> String {
    format!("{kind}-{:.20}", coracle_pki::sha256_hex(content.as_bytes()))
}
