//! From policies and pods to the rules of this node. No I/O happens here.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::net::IpAddr;
use std::sync::Arc;

use coracle_protocol::addresses::DNS_PORT;
use coracle_protocol::ports::Protocol;

use super::digest::{self, Digest, Labels, Selection, name_for};
use super::ruleset::{Direction, Element, Family, Kind, Name, Peers, Ports, Rule, Ruleset, Set};
use super::world::{Index, World};

/// For the policies of one namespace together, on one node.
pub(super) const MAX_RULES: usize = 25_000;
pub(super) const MAX_ADDRESSES: usize = 100_000;
/// Looking at this many pods for a selector counts as one address.
const LOOKS_PER_ADDRESS: usize = 20;

/// Also returns the names of the policies that are past the limits. They isolate their pods, and allow nothing.
pub(super) fn compile(world: &World) -> (Ruleset, BTreeSet<Name>) {
    let mut compiler = Compiler {
        world,
        everywhere: Index::new(world, |_| true),
        local: Index::new(world, |pod| pod.is_local),
        dns_labels: [("k8s-app".to_owned(), "kube-dns".to_owned())].into(),
        sets: HashMap::new(),
        spent: Spent::default(),
        chains: BTreeMap::new(),
        judges: HashMap::new(),
    };
    let mut refused = BTreeSet::new();
    // The largest are the ones to be refused.
    let mut policies = world.policies.clone();
    policies.sort_by_key(|policy| (&policy.namespace, policy.size, &policy.name));
    for namespace in policies.chunk_by(|a, b| a.namespace == b.namespace) {
        compiler.spent = Spent::default();
        for policy in namespace {
            refused.extend(compiler.add(policy).is_none().then(|| policy.name.clone()));
        }
    }
    (compiler.finish(), refused)
}

struct Compiler<'a> {
    world: &'a World<'a>,
    everywhere: Index<'a>,
    local: Index<'a>,
    dns_labels: Labels,
    /// All that have been worked out, also empty and unused ones.
    sets: HashMap<Name, Arc<Set>>,
    spent: Spent,
    chains: BTreeMap<Name, BTreeSet<Rule>>,
    /// The chain for each address that is isolated.
    judges: HashMap<(Direction, IpAddr), Name>,
}

/// By the present namespace.
#[derive(Default)]
struct Spent {
    rules: usize,
    addresses: usize,
    sets: HashSet<Name>,
}

impl Spent {
    fn is_in_limits(&self) -> bool {
        self.rules <= MAX_RULES && self.addresses <= MAX_ADDRESSES
    }
}

impl<'a> Compiler<'a> {
    /// `None` if the policy is past the limits.
    fn add(&mut self, policy: &'a Digest) -> Option<()> {
        let addresses = self.local.addresses(&policy.subjects);
        if addresses.is_empty() {
            return Some(());
        }
        let judge = |direction: Direction| format!("{}-namespace-{}", direction.word(), name_for(&policy.namespace));
        let judges = Vec::from_iter(policy.rules.keys().map(|direction| Name::from(judge(*direction))));
        for (direction, judge) in policy.rules.keys().zip(&judges) {
            self.judges.extend(addresses.iter().map(|address| ((*direction, *address), judge.clone())));
            self.chains.entry(judge.clone()).or_default();
        }
        if policy.rules.values().all(Vec::is_empty) {
            return Some(());
        }
        let elements = |_: &Self| addresses.iter().copied().map(Element::Address).collect();
        let subjects = self.sets_of(&format!("subjects-{}", policy.subjects.name), Kind::Addresses, elements);
        let families = Vec::from_iter(subjects.iter().map(|(family, _)| *family));
        let chains = policy.rules.iter().map(|(direction, rules)| self.chain(*direction, rules, &families));
        let chains: Vec<_> = chains.collect::<Option<_>>()?;
        for ((direction, judge), rules) in policy.rules.keys().copied().zip(judges).zip(chains) {
            let chain = Name::from(format!("{}-policy-{}", direction.word(), policy.name));
            let consult = |(family, subjects)| Rule::Consult { direction, family, subjects, chain: chain.clone() };
            if !rules.is_empty() {
                self.chains.entry(judge).or_default().extend(subjects.iter().cloned().map(consult));
                self.chains.insert(chain, rules);
            }
        }
        Some(())
    }

    fn chain(
        &mut self,
        direction: Direction,
        rules: &'a [digest::Rule],
        families: &[Family],
    ) -> Option<BTreeSet<Rule>> {
        let mut chain = BTreeSet::new();
        for rule in rules {
            let peers = self.peers(rule.peers.as_ref());
            let mut pairs = Vec::new();
            for given in &rule.ports {
                for ports in self.ports(direction, given) {
                    pairs.extend(peers.iter().map(|peers| (peers.clone(), ports.clone())));
                }
                self.spent.is_in_limits().then_some(())?;
            }
            if direction == Direction::Egress {
                pairs.extend(self.resolvers(rule));
            }
            pairs.retain(|(peers, ports)| families.iter().any(|family| can_match(*family, peers, ports)));
            // A rule that yields none has cost the search all the same.
            self.spent.rules += pairs.len().max(1);
            self.spent.is_in_limits().then_some(())?;
            chain.extend(pairs.into_iter().map(|(peers, ports)| Rule::Allow { direction, peers, ports }));
        }
        Some(chain)
    }

    /// A peer must match one of these.
    fn peers(&mut self, given: Option<&'a digest::Peers>) -> Vec<Peers> {
        let Some(digest::Peers { pods, ranges, .. }) = given else { return vec![Peers::Any] };
        let mut peers = Vec::from_iter(self.pods(pods).into_iter().map(|(family, set)| Peers::In(family, set)));
        for (family, (name, set)) in ranges {
            // Each set slows every run of nft on this host, whoever starts it.
            peers.push(match set.elements.first().filter(|_| set.elements.len() == 1) {
                Some(Element::Range(first, last)) => Peers::Range(*first, *last),
                _ => {
                    let name = Name::from(format!("blocks-{name}"));
                    self.sets.insert(name.clone(), set.clone());
                    self.charge(&name);
                    Peers::In(*family, name)
                }
            });
        }
        peers
    }

    fn pods(&mut self, selection: &'a Selection) -> Vec<(Family, Name)> {
        if self.spent.sets.insert(selection.name.clone()) {
            self.spent.addresses += self.everywhere.effort(selection) / LOOKS_PER_ADDRESS;
        }
        if !self.spent.is_in_limits() {
            return Vec::new();
        }
        let elements = |this: &Self| this.everywhere.addresses(selection).into_iter().map(Element::Address).collect();
        self.sets_of(&format!("peers-{}", selection.name), Kind::Addresses, elements)
    }

    /// A name stands for another number in each pod that the traffic may go to.
    fn ports(&mut self, direction: Direction, given: &digest::Ports) -> Vec<Ports> {
        let (protocol, name) = match given {
            digest::Ports::Any => return vec![Ports::Any],
            digest::Ports::Range(protocol, first, last) => return vec![Ports::Range(*protocol, *first, *last)],
            digest::Ports::Named(protocol, name) => (*protocol, name),
        };
        let elements = |this: &Self| {
            let mut elements = BTreeSet::new();
            for pod in &if direction == Direction::Ingress { &this.local } else { &this.everywhere }.all {
                for (_, port) in pod.named_ports.iter().filter(|(own, port)| own == name && port.1 == protocol) {
                    elements.extend(pod.addresses.iter().map(|address| Element::Port(*address, port.0)));
                }
            }
            elements
        };
        let sets = self.sets_of(&format!("ports-{}", name_for((direction, given))), Kind::Ports, elements);
        sets.into_iter().map(|(family, set)| Ports::In(protocol, family, set)).collect()
    }

    /// A resolver passes for a pod of CoreDNS on its one port. All its other ports are its node's.
    fn resolvers(&mut self, rule: &digest::Rule) -> Vec<(Peers, Ports)> {
        let world = self.world;
        let mut pairs = Vec::new();
        for (name, protocol) in [("dns", Protocol::Udp), ("dns-tcp", Protocol::Tcp)] {
            let has_53 = |ports: &digest::Ports| match ports {
                digest::Ports::Any => true,
                digest::Ports::Range(given, first, last) => *given == protocol && (*first..=*last).contains(&53),
                digest::Ports::Named(given, given_name) => *given == protocol && given_name == name,
            };
            if !rule.ports.iter().any(has_53) {
                continue;
            }
            let selects_dns = rule.peers.as_ref().is_none_or(|peers| {
                peers.pods.terms.iter().any(|term| term.matches(world.namespaces, "kube-system", &self.dns_labels))
            });
            let is_peer = |resolver: &IpAddr| {
                let service = world.dns_service.iter().filter(|service| service.is_ipv4() == resolver.is_ipv4());
                let is_in_a_block = |address| rule.peers.as_ref().is_some_and(|peers| peers.blocks.contains(address));
                selects_dns || service.chain([resolver]).copied().any(is_in_a_block)
            };
            let addresses = Vec::from_iter(world.resolvers.iter().copied().filter(is_peer));
            let name = if addresses == world.resolvers { "all".into() } else { name_for(&addresses) };
            let elements = |_: &Self| addresses.iter().copied().map(Element::Address).collect();
            for (family, set) in self.sets_of(&format!("resolvers-{name}"), Kind::Addresses, elements) {
                pairs.push((Peers::In(family, set), Ports::Range(protocol, DNS_PORT, DNS_PORT)));
            }
        }
        pairs
    }

    /// The set of each family that has elements. They are worked out only once.
    fn sets_of(
        &mut self,
        stem: &str,
        kind: Kind,
        elements: impl FnOnce(&Self) -> BTreeSet<Element>,
    ) -> Vec<(Family, Name)> {
        let names = Family::BOTH.map(|family| (family, Name::from(format!("{stem}-{family}"))));
        if !self.sets.contains_key(&names[0].1) {
            let elements = elements(self);
            self.sets.extend(names.iter().map(|(family, name)| (name.clone(), set_of(*family, kind, &elements))));
        }
        names.into_iter().filter(|(_, name)| self.charge(name) > 0).collect()
    }

    /// Returns the set's size.
    fn charge(&mut self, name: &Name) -> usize {
        let size = self.sets[name].elements.len();
        if self.spent.sets.insert(name.clone()) {
            self.spent.addresses += size;
        }
        size
    }

    fn finish(self) -> Ruleset {
        let used = self.chains.values().flatten().flat_map(Rule::sets);
        let mut sets = BTreeMap::from_iter(used.map(|name| (name.clone(), self.sets[name].clone())));
        let local = || self.local.all.iter().flat_map(|pod| &pod.addresses).chain(&self.world.free).copied();
        for family in Family::BOTH {
            sets.insert(family.loops(), set_of(family, Kind::Loops, &local().map(Element::Loop).collect()));
            for direction in Direction::BOTH {
                let verdict = |address| Element::Verdict(address, self.judges.get(&(direction, address)).cloned());
                sets.insert(
                    direction.verdicts(family),
                    set_of(family, Kind::Verdicts, &local().map(verdict).collect()),
                );
            }
        }
        Ruleset { sets, chains: self.chains }
    }
}

fn set_of(family: Family, kind: Kind, elements: &BTreeSet<Element>) -> Arc<Set> {
    Arc::new(Set { family, kind, elements: elements.iter().filter(|it| it.family() == family).cloned().collect() })
}

fn can_match(family: Family, peers: &Peers, ports: &Ports) -> bool {
    let of_peers = match peers {
        Peers::Any => family,
        Peers::Range(first, _) => Family::of(*first),
        Peers::In(family, _) => *family,
    };
    of_peers == family && !matches!(ports, Ports::In(_, other, _) if *other != family)
}
