//! All Services and slices, and the facts that follow from them. A change costs work for its own Service alone.
//!
//! The facts depend on the objects, and never on the order in which those came.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use coracle_kube::watch::Change;
use coracle_protocol::ports::{Port, Protocol};

use super::facts::{self, Fact};
use super::frame::Frame;
use super::health::Check;
use super::observe::{Service, Slice};
use super::plan::{self, Entrance, Frontend, Route, Site, Targets};
use super::script::{Script, Whole};

type Key = Arc<str>;
/// The least wins: nobody can take over a cluster IP, or an address that an older Service has.
type Rank = (Entrance, i64, Key);

#[derive(Default)]
pub(super) struct Ledger {
    site: Site,
    services: BTreeMap<Key, Service>,
    slices: BTreeMap<Key, Slice>,
    slices_by_service: BTreeSet<(Key, Key)>,
    /// The Services whose routes are yet to be planned anew.
    changed: BTreeSet<Key>,
    claims: BTreeMap<Frontend, Vec<(Rank, Route)>>,
    frontends_by_service: BTreeMap<Key, Vec<Frontend>>,
    /// How often each shared fact is needed.
    uses: BTreeMap<Fact, isize>,
}

/// What follows from the changes since the last time.
#[derive(Default)]
pub(super) struct Settlement {
    pub(super) script: Script,
    /// For each UDP frontend that has changed: where its flows may go on, unless it is gone.
    pub(super) flows: BTreeMap<Frontend, Option<Targets>>,
    pub(super) checks: BTreeMap<Key, Option<Check>>,
    pub(super) has_new_node_port: bool,
}

impl Ledger {
    pub(super) fn new(site: Site) -> Self {
        Self { site, ..Self::default() }
    }

    pub(super) fn set_zone(&mut self, zone: Option<String>) {
        if std::mem::replace(&mut self.site.zone, zone) != self.site.zone {
            self.changed.extend(self.services.keys().cloned());
        }
    }

    pub(super) fn note_services(&mut self, change: Change<Service>) {
        for (key, service) in one_by_one(change, &self.services) {
            match service {
                Some(service) => self.services.insert(key.clone(), service),
                None => self.services.remove(&key),
            };
            self.changed.insert(key);
        }
    }

    pub(super) fn note_slices(&mut self, change: Change<Slice>) {
        for (key, slice) in one_by_one(change, &self.slices) {
            if let Some(old) = self.slices.remove(&key) {
                let service = Key::from(old.service);
                self.slices_by_service.remove(&(service.clone(), key.clone()));
                self.changed.insert(service);
            }
            if let Some(slice) = slice {
                let service = Key::from(slice.service.as_str());
                self.slices_by_service.insert((service.clone(), key.clone()));
                self.changed.insert(service);
                self.slices.insert(key, slice);
            }
        }
    }

    pub(super) fn settle(&mut self) -> Settlement {
        let mut settlement = Settlement::default();
        let mut before = BTreeMap::new();
        for key in std::mem::take(&mut self.changed) {
            let check = self.replan(&key, &mut before);
            settlement.checks.insert(key, check);
        }
        let mut shared = BTreeMap::<Fact, isize>::new();
        for (frontend, old) in before {
            let new = self.route(frontend);
            if new == old.as_ref() {
                continue;
            }
            settlement.has_new_node_port |= old.is_none() && frontend.ip.is_unspecified();
            if frontend.port.1 == Protocol::Udp {
                settlement.flows.insert(frontend, new.map(|route| route.backends.serving.clone()));
            }
            let mut own = BTreeMap::new();
            for (route, step) in [(old.as_ref(), -1), (new, 1)] {
                for fact in route.into_iter().flat_map(|route| facts::of(frontend, route, &self.site)) {
                    *(if fact.is_shared() { &mut shared } else { &mut own }).entry(fact).or_default() += step;
                }
            }
            own.iter().for_each(|(fact, step)| write(&mut settlement.script, fact, *step));
        }
        for (fact, step) in shared {
            let before = self.uses.remove(&fact).unwrap_or(0);
            write(&mut settlement.script, &fact, (before + step).signum() - before.signum());
            self.uses.extend(Some((fact, before + step)).filter(|(_, uses)| *uses > 0));
        }
        settlement
    }

    /// As of the last [`Self::settle`].
    pub(super) fn whole(&self, frame: &Frame) -> Whole {
        let mut script = Script::default();
        self.uses.keys().for_each(|fact| script.add(fact));
        for (frontend, claims) in &self.claims {
            let all = facts::of(*frontend, &claims[0].1, &self.site);
            all.iter().filter(|fact| !fact.is_shared()).for_each(|fact| script.add(fact));
        }
        script.into_whole(&frame.chains(&self.site))
    }

    /// For when the rules may have been wrong: where the flows of each UDP frontend, and of those in `script`, may go on.
    pub(super) fn all_flows(&self, script: &str) -> BTreeMap<Frontend, Option<Targets>> {
        let present = self.claims.keys().copied().filter(|frontend| frontend.port.1 == Protocol::Udp);
        let serving = |frontend| (frontend, self.route(frontend).map(|route| route.backends.serving.clone()));
        facts::udp_frontends_in(script).chain(present).map(serving).collect()
    }

    pub(super) fn is_node_port(&self, port: Port) -> bool {
        self.claims.contains_key(&Frontend { ip: std::net::Ipv4Addr::UNSPECIFIED.into(), port })
    }

    pub(super) fn route(&self, frontend: Frontend) -> Option<&Route> {
        Some(&self.claims.get(&frontend)?.first()?.1)
    }

    /// Notes in `before` what each frontend that it touches did at first.
    fn replan(&mut self, key: &Key, before: &mut BTreeMap<Frontend, Option<Route>>) -> Option<Check> {
        let names =
            self.slices_by_service.range((key.clone(), Key::default())..).take_while(|(service, _)| service == key);
        let slices = Vec::from_iter(names.filter_map(|(_, name)| self.slices.get(name)));
        let service = self.services.get(key);
        let created = service.map_or(0, |service| service.created);
        let routes = service.map(|service| plan::routes(key, service, &slices, &self.site)).unwrap_or_default();
        let check = service
            .and_then(|service| Some(Check { port: service.health_port?, ready: plan::ready_here(service, &slices) }));

        let old = self.frontends_by_service.remove(key).unwrap_or_default();
        let new = Vec::from_iter(routes.iter().map(|(frontend, _)| *frontend));
        for frontend in old.iter().chain(&new) {
            before.entry(*frontend).or_insert_with(|| self.route(*frontend).cloned());
        }
        for frontend in &old {
            let mut others = self.claims.remove(frontend).unwrap_or_default();
            others.retain(|((.., owner), _)| owner != key);
            self.claims.extend((!others.is_empty()).then_some((*frontend, others)));
        }
        for (frontend, route) in routes {
            let claims = self.claims.entry(frontend).or_insert_with(|| Vec::with_capacity(1));
            claims.push(((route.entrance, created, key.clone()), route));
            claims.sort_by(|a, b| a.0.cmp(&b.0));
            let winner = &claims[0].0.2;
            if let Some(((.., loser), _)) =
                claims.iter().find(|((.., owner), _)| owner != winner && !old.contains(&frontend))
            {
                let Frontend { ip, port } = frontend;
                tracing::warn!("the Service {loser} gets no traffic for port {port} of {ip}, which {winner} has");
            }
        }
        self.frontends_by_service.extend((!new.is_empty()).then(|| (key.clone(), new)));
        check
    }
}

fn write(script: &mut Script, fact: &Fact, step: isize) {
    match step {
        1.. => script.add(fact),
        0 => {}
        _ => script.remove(fact),
    }
}

/// The entries of `known` that a change gives another value.
fn one_by_one<S: PartialEq>(change: Change<S>, known: &BTreeMap<Key, S>) -> Vec<(Key, Option<S>)> {
    let mut entries = match change {
        Change::One(key, value) => vec![(Key::from(key), value)],
        Change::All(all) => {
            let gone =
                Vec::from_iter(known.keys().filter(|key| !all.contains_key(&***key)).map(|key| (key.clone(), None)));
            all.into_iter().map(|(key, value)| (key.into(), Some(value))).chain(gone).collect()
        }
    };
    entries.retain(|(key, value)| known.get(key) != value.as_ref());
    entries
}
