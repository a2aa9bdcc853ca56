//! The part of the table that no Service changes: its hooks, and the declarations of its maps.
//!
//! All is decided in NAT chains, which only a connection's first packet passes.

use std::collections::BTreeSet;

use coracle_protocol::addresses::comma_list;
use coracle_protocol::ports::{Port, Protocol};
use ipnet::IpNet;

use super::facts::{MASQUERADE_MARK, Map, Place, Purpose, REFUSAL, port_key};
use super::plan::Site;
use crate::family::Family;
use crate::nft::{chain, regular_chain};

/// What the hooks depend on.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Frame {
    pub(super) service_ranges: Vec<IpNet>,
    /// The node ports at which a program of the host listens on 127.0.0.1.
    pub(super) spared: BTreeSet<Port>,
}

/// Each with its keyword and its declaration.
pub(super) fn maps() -> impl Iterator<Item = (Map, &'static str, String)> {
    Family::BOTH.into_iter().flat_map(|family| {
        let address = family.address_type();
        let by_place = Place::BOTH.into_iter().flat_map(move |place| {
            let verdicts = format!("type {}inet_proto . inet_service : verdict", place.before(address));
            let endpoints = [Protocol::Tcp, Protocol::Udp, Protocol::Sctp].map(|protocol| {
                let key = place.fields_of(family, protocol);
                (
                    Purpose::Endpoints(place, protocol),
                    format!("typeof {key} . numgen random mod 1 : {family} daddr . {protocol} dport"),
                )
            });
            [(Purpose::Guards(place), verdicts.clone()), (Purpose::Ways(place), verdicts)].into_iter().chain(endpoints)
        });
        let sets = [
            (Purpose::Hairpins, format!("type {address} . {address}")),
            (Purpose::ClusterIps, format!("type {address}")),
        ];
        let all = by_place.map(|map| ("map", map)).chain(sets.map(|set| ("set", set)));
        all.map(move |(keyword, (purpose, declaration))| (Map(purpose, family), keyword, declaration))
    })
}

impl Frame {
    pub(super) fn chains(&self, site: &Site) -> String {
        let look_up = |place: Place, family| {
            [Purpose::Guards(place), Purpose::Ways(place)]
                .map(|map| format!("{} vmap @{}", place.fields(family), Map(map, family)))
        };
        let node_ports =
            |family, name| look_up(Place::NodePort, family).map(|rule| format!("meta nfproto {name} {rule}"));
        let addresses = Family::BOTH.into_iter().flat_map(|family| look_up(Place::Address, family));
        let services = "jump services".to_owned();
        let spared = (!self.spared.is_empty()).then(|| comma_list(self.spared.iter().copied().map(port_key)));
        let from_host = spared
            .map(|ports| format!("ip daddr 127.0.0.1 meta l4proto . th dport {{ {ports} }} accept"))
            .into_iter()
            .chain(["ip daddr 127.0.0.2-127.255.255.255 accept".to_owned(), services.clone()]);
        let masquerade = format!(
            "meta mark & {MASQUERADE_MARK:#x} != 0 meta mark set meta mark ^ {MASQUERADE_MARK:#x} masquerade fully-random"
        );
        let hairpin = |family| {
            format!(
                "ct status dnat {family} saddr . {family} daddr @{} masquerade fully-random",
                Map(Purpose::Hairpins, family)
            )
        };
        [
            chain(
                "arriving",
                "nat hook prerouting priority -100",
                ["ip daddr 127.0.0.0/8 accept".to_owned(), services],
            ),
            chain("from-host", "nat hook output priority -100", from_host),
            regular_chain(
                "services",
                addresses.chain(["ip6 daddr ::1 return", "fib daddr type local goto node-ports"].map(String::from)),
            ),
            regular_chain("node-ports", [node_ports(Family::V4, "ipv4"), node_ports(Family::V6, "ipv6")].concat()),
            chain(
                "leaving",
                "nat hook postrouting priority 100",
                [masquerade].into_iter().chain(Family::BOTH.map(hairpin)),
            ),
            // A reset is not rationed, as ICMP is.
            regular_chain(REFUSAL, ["meta l4proto 6 reject with tcp reset", "reject"].map(String::from)),
            self.unowned(),
            loopback(site),
        ]
        .concat()
    }

    /// After other programs have had their turn to translate such an address.
    fn unowned(&self) -> String {
        let refusals =
            Family::BOTH.map(|family| format!("{family} daddr @{} goto {REFUSAL}", Map(Purpose::ClusterIps, family)));
        let drops = self.service_ranges.iter().map(|range| format!("{} daddr {range} drop", Family::of(range.addr())));
        let rules = ["fib daddr type local accept".to_owned()].into_iter().chain(refusals).chain(drops);
        let hook = |hook| {
            chain(&format!("unowned-{hook}"), &format!("nat hook {hook} priority -90"), ["goto unowned".to_owned()])
        };
        [regular_chain("unowned", rules), hook("prerouting"), hook("output")].concat()
    }
}

/// Does for the later packets what a node port's chain does for the first, and undoes it for the answers.
///
/// Unlike `route_localnet`, this opens nothing to the host's neighbours, also if the table is wiped.
fn loopback(site: &Site) -> String {
    let Some(own) = site.stand_in_for_loopback() else { return String::new() };
    let translated = "ct status dnat ct status snat";
    [
        (
            "loopback-out",
            "output priority -150",
            format!("ip saddr 127.0.0.1 ct direction original {translated} ip saddr set {own}"),
        ),
        (
            "loopback-back",
            "prerouting priority -50",
            format!("ip daddr 127.0.0.1 ct direction reply {translated} ip daddr set {own}"),
        ),
        (
            "loopback-in",
            "input priority 150",
            format!("ct original ip saddr 127.0.0.1 ct direction reply {translated} ip daddr set 127.0.0.1"),
        ),
    ]
    .map(|(name, hook, rule)| chain(name, &format!("filter hook {hook}"), [rule]))
    .concat()
}
