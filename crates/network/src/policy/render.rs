//! The rules as scripts for nft: the whole table, or what has changed in it.
//!
//! The hooks come after the service proxy's translation, so traffic through a Service is judged by the pod that it goes to.
//! What a node sends to its own pods passes no hook of ours, as the API demands.

use std::collections::BTreeSet;
use std::fmt::{self, Display, Formatter};

use coracle_protocol::addresses::comma_list;

use super::TABLE;
use super::ruleset::{Direction, Element, Family, Kind, Peers, Ports, Rule, Ruleset, Set};
use crate::POD_GROUP;
use crate::nft::{chain, regular_chain, replacement};

pub(super) fn whole(rules: &Ruleset) -> String {
    let known = "ct state established,related accept".to_owned();
    // A pod may always reach itself, also by way of a Service.
    let to_itself = Family::BOTH.map(|family| format!("{family} saddr . {family} daddr @{} accept", family.loops()));
    let forward = |last: String| [known.clone()].into_iter().chain(to_itself.clone()).chain([last]);
    let leaving = format!("iifgroup {POD_GROUP} jump from-pods");
    let neighbours = "icmpv6 type { nd-neighbor-solicit, nd-neighbor-advert } accept".to_owned();
    let dispatch = |direction: Direction| {
        let look_up = |family| format!("{family} {} vmap @{}", fields(direction).0, direction.verdicts(family));
        regular_chain(
            &format!("{}-pods", direction.word()),
            Family::BOTH.map(look_up).into_iter().chain(["drop".into()]),
        )
    };
    // Accepting ends only one hook's chain, so a packet between two pods must pass both.
    let hooks = [
        chain("passing", "filter hook forward priority filter", forward(leaving.clone())),
        chain("arriving", "filter hook forward priority filter", forward(format!("oifgroup {POD_GROUP} jump to-pods"))),
        chain("to-node", "filter hook input priority filter", [known.clone(), neighbours, leaving]),
    ];
    let own = Changes::between(&Ruleset::default(), rules).additions;
    replacement(TABLE.name, &[own, Direction::BOTH.map(dispatch).concat(), hooks.concat()].concat())
}

/// What makes `new` of a table that has `old`.
pub(super) fn difference(old: &Ruleset, new: &Ruleset) -> String {
    let Changes { removals, additions, deletions } = Changes::between(old, new);
    format!("{removals}table {} {{\n{additions}}}\n{deletions}", TABLE.name)
}

/// In the order in which they must be made.
#[derive(Default)]
struct Changes {
    /// Of rules and elements.
    removals: String,
    additions: String,
    /// Of the chains and sets that nothing then refers to.
    deletions: String,
}

impl Changes {
    fn between(old: &Ruleset, new: &Ruleset) -> Self {
        let mut changes = Self::default();
        changes.of_sets(old, new);
        changes.of_chains(old, new);
        changes
    }

    fn of_sets(&mut self, old: &Ruleset, new: &Ruleset) {
        let table = TABLE.name;
        let none = BTreeSet::new();
        for (name, set) in new.sets.iter().filter(|(name, set)| old.sets.get(*name) != Some(set)) {
            let before = old.sets.get(name).map_or(&none, |set| &set.elements);
            let key = |element: &Element| match element {
                Element::Verdict(address, _) => address.to_string(),
                other => other.to_string(),
            };
            if let Some(gone) = braced(before.difference(&set.elements).map(key)) {
                self.removals += &format!("delete element {table} {name} {gone}\n");
            }
            let added = braced(set.elements.difference(before)).map(|added| format!(" elements = {added};"));
            if added.is_some() || !old.sets.contains_key(name) {
                let (keyword, declaration) = declaration(set);
                self.additions +=
                    &format!("    {keyword} {name} {{ type {declaration};{} }}\n", added.unwrap_or_default());
            }
        }
        for name in old.sets.keys().filter(|name| !new.sets.contains_key(*name)) {
            self.deletions += &format!("delete set {table} {name}\n");
        }
    }

    /// A single rule can be deleted only by a handle that nft would have to look up, so its chain is written anew.
    fn of_chains(&mut self, old: &Ruleset, new: &Ruleset) {
        let table = TABLE.name;
        let none = BTreeSet::new();
        for (name, rules) in old.chains.iter() {
            if new.chains.get(name).is_none_or(|now| !rules.is_subset(now)) {
                self.removals += &format!("flush chain {table} {name}\n");
            }
            if !new.chains.contains_key(name) {
                self.deletions += &format!("delete chain {table} {name}\n");
            }
        }
        for (name, rules) in new.chains.iter().filter(|(name, rules)| old.chains.get(*name) != Some(rules)) {
            let kept = old.chains.get(name).filter(|before| before.is_subset(rules)).unwrap_or(&none);
            self.additions += &regular_chain(name, rules.difference(kept).map(Rule::to_string));
        }
    }
}

fn declaration(set: &Set) -> (&'static str, String) {
    let address = set.family.address_type();
    match set.kind {
        Kind::Addresses => ("set", address.to_owned()),
        Kind::Ranges => ("set", format!("{address}; flags interval")),
        Kind::Ports => ("set", format!("{address} . inet_service")),
        Kind::Loops => ("set", format!("{address} . {address}")),
        Kind::Verdicts => ("map", format!("{address} : verdict")),
    }
}

/// Where a packet has the local pod's address, and where its peer's.
fn fields(direction: Direction) -> (&'static str, &'static str) {
    if direction == Direction::Ingress { ("daddr", "saddr") } else { ("saddr", "daddr") }
}

impl Display for Element {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        match self {
            Self::Address(address) => address.fmt(f),
            Self::Range(first, last) => f.write_str(&range(first, last)),
            Self::Port(address, port) => write!(f, "{address} . {port}"),
            Self::Loop(address) => write!(f, "{address} . {address}"),
            Self::Verdict(address, Some(chain)) => write!(f, "{address} : jump {chain}"),
            Self::Verdict(address, None) => write!(f, "{address} : accept"),
        }
    }
}

impl Display for Rule {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let (peer, peers, ports) = match self {
            Self::Consult { direction, family, subjects, chain } => {
                return write!(f, "{family} {} @{subjects} jump {chain}", fields(*direction).0);
            }
            Self::Allow { direction, peers, ports } => (fields(*direction).1, peers, ports),
        };
        match peers {
            Peers::Any => {}
            Peers::Range(first, last) => write!(f, "{} {peer} {} ", Family::of(*first), range(first, last))?,
            Peers::In(family, set) => write!(f, "{family} {peer} @{set} ")?,
        }
        match ports {
            Ports::Any => {}
            Ports::Range(protocol, first, last) => write!(f, "{protocol} dport {} ", range(first, last))?,
            Ports::In(protocol, family, set) => write!(f, "{family} daddr . {protocol} dport @{set} ")?,
        }
        f.write_str("accept")
    }
}

fn range<T: PartialEq + Display>(first: T, last: T) -> String {
    if first == last { first.to_string() } else { format!("{first}-{last}") }
}

/// nft refuses empty braces.
fn braced(items: impl Iterator<Item = impl Display>) -> Option<String> {
    Some(comma_list(items)).filter(|list| !list.is_empty()).map(|list| format!("{{ {list} }}"))
}
