//! The components folder: what is in it, and what to do about the rest.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::io::ErrorKind;
use std::path::PathBuf;
use std::sync::Arc;

use coracle_errors::{Diagnosis, cause, explain};
use tokio::task::JoinSet;

use crate::debian::Mirror;
use crate::error::{Error, Problem};
use crate::extraction::{self, Extraction, Origin};
use crate::fetch::Fetch;
use crate::folder::Folder;
use crate::installed::{Installed, Place};
use crate::lock::{BadLock, Lock, Recipe};
use crate::machine::Machine;
use crate::mirrors::{CONDA_MIRROR, DEBIAN_MIRROR, RELEASE_MIRROR};
use crate::probe::{self, OnHost};
use crate::route::{self, Abilities, Route};
use crate::threads::{blocking, joined};
use crate::version::Version;
use crate::{Component, Relay, Source, apt, embedded};

/// A folder of components.
#[derive(Clone)]
pub struct Components {
    pub(crate) dir: PathBuf,
    pub(crate) lock: Arc<Lock>,
    pub(crate) machine: Arc<Machine>,
    pub(crate) relay: Option<Relay>,
}

/// One line of [`Components::list`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Status {
    /// Which component this is about.
    pub component: Component,
    /// The version in use, or else the one that would be fetched.
    pub version: String,
    /// `conda-forge`, `debian`, `release`, `apt`, `built-in`, `host` or `none`.
    pub source: String,
    /// Whether it can be used.
    pub state: State,
}

/// Whether a component can be used.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum State {
    /// It is in the folder, or the host's own will do.
    Ready,
    /// It has yet to be fetched.
    Missing,
    /// A file of it is lost or truncated; it will be fetched again.
    Damaged,
    /// No source has it for this host.
    Unavailable,
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Ready => "ready",
            Self::Missing => "missing",
            Self::Damaged => "damaged",
            Self::Unavailable => "unavailable",
        })
    }
}

/// Whether the host's own programs may stand in.
#[derive(Clone, Copy, PartialEq)]
enum HostPrograms {
    Allowed,
    Ignored,
}

enum Plan {
    Use { place: Place, version: Version, source: String },
    Unpack(Extraction, Recipe),
    Fetch(Fetch),
    Impossible(Problem),
}

impl From<OnHost> for Plan {
    fn from(own: OnHost) -> Self {
        Self::Use { place: Place::Host(own.bin), version: own.version, source: "host".to_owned() }
    }
}

impl Components {
    /// Reads the mirror variables, and does not yet touch `dir`.
    pub fn new(dir: impl Into<PathBuf>) -> Self {
        Self::with(dir.into(), embedded::lock(), Machine::current())
    }

    pub(crate) fn with(dir: PathBuf, lock: Arc<Lock>, machine: Machine) -> Self {
        Self { dir: std::path::absolute(&dir).unwrap_or(dir), lock, machine: Arc::new(machine), relay: None }
    }

    /// Where it is.
    pub fn dir(&self) -> &std::path::Path {
        &self.dir
    }

    /// Takes the components that the text of another lock file names from there.
    pub fn pinned_by(self, lock: &str) -> Result<Self, BadLock> {
        Ok(Self { lock: Arc::new(self.lock.below(lock)?), ..self })
    }

    /// Fetches for an architecture such as `aarch64`. Programs that cannot run here are not tried.
    #[must_use]
    pub fn for_architecture(self, architecture: &'static str) -> Self {
        let is_native = architecture == self.machine.architecture;
        Self { machine: Arc::new(Machine { architecture, is_native, ..Machine::clone(&self.machine) }), ..self }
    }

    /// Fails unless a node could run with these pins.
    pub fn check_pins(&self) -> Result<(), BadLock> {
        self.lock.check(self.machine.architecture)
    }

    /// Makes components ready to run, fetching in parallel those that are missing or damaged.
    ///
    /// When nothing is missing it writes nothing, takes no lock and uses no network. It is safe to cancel, and to
    /// call from several processes at once. When one component fails, the others are still completed.
    pub async fn ensure(&self, components: &[Component]) -> Result<Installed, Error> {
        let places = self.provide_all(components, HostPrograms::Allowed).await?;
        Ok(Installed::new(places, &self.machine.path))
    }

    /// Like [`Self::ensure`], but fetches even what the host has, so that the folder also serves other hosts.
    ///
    /// The host's own program stands in, with a warning, only where the host has no source at all.
    pub async fn fetch(&self, components: &[Component]) -> Result<Installed, Error> {
        let places = self.provide_all(components, HostPrograms::Ignored).await?;
        Ok(Installed::new(places, &self.machine.path))
    }

    /// What [`Self::ensure`] would find for each component. It writes nothing and uses no network.
    pub fn list(&self) -> Vec<Status> {
        let lacking = |recipe: &Recipe, source: &str| {
            let is_there = Folder::new(&self.dir, recipe).path.exists();
            (recipe.version.to_string(), source.to_owned(), if is_there { State::Damaged } else { State::Missing })
        };
        let status = |component| {
            let (version, source, state) = match self.plan(component, HostPrograms::Allowed) {
                Plan::Use { version, source, .. } => (version.to_string(), source, State::Ready),
                Plan::Unpack(.., recipe) => lacking(&recipe, extraction::LABEL),
                Plan::Fetch(fetch) => lacking(&fetch.recipe, fetch.label()),
                Plan::Impossible(_) => {
                    let pinned = self.lock.version(component, self.machine.architecture);
                    (pinned.map(String::from).unwrap_or_default(), "none".to_owned(), State::Unavailable)
                }
            };
            Status { component, version, source, state }
        };
        Component::ALL.map(status).into()
    }

    async fn provide_all(&self, wanted: &[Component], host: HostPrograms) -> Result<BTreeMap<Component, Place>, Error> {
        let mut tasks = JoinSet::new();
        for &component in wanted.iter().collect::<BTreeSet<_>>() {
            let this = self.clone();
            let all = wanted.to_vec();
            tasks.spawn(async move { (component, this.provide(component, &all, host).await) });
        }
        let mut outcomes = BTreeMap::new();
        while let Some(result) = tasks.join_next().await {
            let (component, outcome) = joined(result).await;
            outcomes.insert(component, outcome);
        }
        outcomes.into_iter().map(|(component, outcome)| Ok((component, outcome?))).collect()
    }

    async fn provide(self, component: Component, all: &[Component], host: HostPrograms) -> Result<Place, Error> {
        let this = self.clone();
        let own_way = match blocking(move || this.plan(component, host)).await {
            Plan::Use { place, .. } => return Ok(place),
            Plan::Impossible(problem @ Problem::UnusableFolder(_)) => {
                return Err(Error::without_remedy(component, problem));
            }
            Plan::Unpack(extraction, recipe) => {
                let folder = extraction.run(&self.dir, &self.machine, &self.lock, &recipe, all).await;
                return self.or_the_hosts(component, folder, None, host).await;
            }
            Plan::Impossible(problem) => Err(problem),
            Plan::Fetch(fetch) => Ok(fetch),
        };
        let route = own_way.as_ref().ok().map(|fetch| fetch.route);
        let fetched = async {
            if let Some(folder) = self.packed_through_relay(component, all).await? {
                return Ok(folder);
            }
            match (self.through_relay(component, route).await?, own_way) {
                (Some(folder), _) => Ok(folder),
                (None, fetch) => self.run_or_ask_the_makers(fetch?).await,
            }
        };
        let fetched = fetched.await;
        self.or_the_hosts(component, fetched, route, host).await
    }

    async fn or_the_hosts(
        self,
        component: Component,
        fetched: Result<PathBuf, Problem>,
        route: Option<Route>,
        host: HostPrograms,
    ) -> Result<Place, Error> {
        let problem = match fetched {
            Ok(folder) => return Ok(Place::Fetched(folder)),
            Err(problem) => problem,
        };
        let mut remedies = Vec::from_iter(remedy(&problem, route));
        if let Some(wanted) = self.lock.host_range(component)
            && (host == HostPrograms::Allowed || matches!(problem, Problem::NoSource))
            && !problem.is_tampering()
        {
            match blocking(move || probe::on_host(&self.machine, component, wanted)).await {
                Some(Ok(own)) => {
                    tracing::warn!("using the host's {component} {}: {}", own.version, explain(&problem));
                    return Ok(Place::Host(own.bin));
                }
                Some(Err(unfit)) => remedies.push(format!("the host's own cannot stand in, as {}", cause(&unfit))),
                None => remedies.push(format!("the host's own would do if you install version {wanted}")),
            }
        }
        Err(Error { component, remedy: (!remedies.is_empty()).then(|| remedies.join("; ")), problem: problem.into() })
    }

    /// Debian's testing suite drops a series as soon as it has the next, while the makers keep every release.
    async fn run_or_ask_the_makers(&self, fetch: Fetch) -> Result<PathBuf, Problem> {
        let recipes = self.lock.recipes(fetch.recipe.component, self.machine.architecture);
        let is_debians = fetch.recipe.source == Source::Debian;
        let makers = recipes.into_iter().find(|recipe| is_debians && recipe.source == Source::Release);
        match (fetch.run(&self.dir, &self.machine).await, makers) {
            (Err(problem), Some(makers)) if !problem.is_tampering() && !matches!(problem, Problem::File(_)) => {
                tracing::warn!("trying the makers' release of {}: {}", makers.component, cause(&problem));
                let outcome = Fetch::pinned(makers, None).run(&self.dir, &self.machine).await;
                outcome.map_err(|second| if second.is_tampering() { second } else { problem })
            }
            (outcome, _) => outcome,
        }
    }

    /// A server that runs a release has no other form. It vouches for the pack's digest.
    async fn packed_through_relay(&self, component: Component, all: &[Component]) -> Result<Option<PathBuf>, Problem> {
        let Some(relay) = &self.relay else { return Ok(None) };
        let recipes = self.lock.recipes(component, self.machine.architecture);
        let found = relay
            .packs()
            .await
            .into_iter()
            .find_map(|pack| Some((recipes.iter().find(|recipe| pack.has(recipe))?, pack)));
        let Some((recipe, pack)) = found else { return Ok(None) };
        let extraction = Extraction { pack, origin: Origin::Relay(relay.clone()) };
        match extraction.run(&self.dir, &self.machine, &self.lock, recipe, all).await {
            Err(problem) if !problem.is_tampering() => {
                tracing::warn!(
                    "the server did not supply {component}, so another source is tried: {}",
                    explain(&problem)
                );
                Ok(None)
            }
            outcome => outcome.map(Some),
        }
    }

    /// Tries each source's build through the relay, the one that this host would fetch itself first.
    async fn through_relay(&self, component: Component, own: Option<Route>) -> Result<Option<PathBuf>, Problem> {
        let Some(relay) = &self.relay else { return Ok(None) };
        let mut recipes = self.lock.recipes(component, self.machine.architecture);
        recipes.sort_by_key(|recipe| own.is_none_or(|route| route.source() != recipe.source));
        for recipe in recipes {
            let fetch = Fetch::pinned(recipe, Some(relay.clone()));
            let route = fetch.route;
            match fetch.run(&self.dir, &self.machine).await {
                Ok(folder) => return Ok(Some(folder)),
                Err(problem) if problem.is_tampering() => return Err(problem),
                Err(problem) => tracing::warn!(
                    "the server did not supply {component} from {}, so another source is tried. \
                     It may run another version of Coracle, or have no way out: {}",
                    route.label(),
                    explain(&problem)
                ),
            }
        }
        Ok(None)
    }

    fn plan(&self, component: Component, host: HostPrograms) -> Plan {
        if self.dir.as_os_str().as_encoded_bytes().contains(&b':') {
            return Plan::Impossible(Problem::UnusableFolder(self.dir.clone()));
        }
        let recipes = self.lock.recipes(component, self.machine.architecture);
        let on_host = || {
            let wanted = self.lock.host_range(component).filter(|_| host == HostPrograms::Allowed)?;
            probe::on_host(&self.machine, component, wanted)?.ok()
        };
        // An older nft can crash on rules that the host's newer one made.
        if component == Component::Nft
            && let Some(own) = on_host().filter(|own| recipes.iter().all(|recipe| own.version >= recipe.version))
        {
            return own.into();
        }
        // Any source's folder counts, so one filled on another distribution works.
        for recipe in &recipes {
            let folder = Folder::new(&self.dir, recipe);
            if let Some(receipt) = folder.receipt() {
                return Plan::Use {
                    place: Place::Fetched(folder.path),
                    version: receipt.version,
                    source: receipt.source,
                };
            }
        }
        if let Some(bundle) = &self.machine.bundle {
            for pack in bundle.packs().unwrap_or_default() {
                if let Some(recipe) = recipes.iter().find(|recipe| pack.has(recipe)) {
                    return Plan::Unpack(Extraction { pack, origin: Origin::Bundle(bundle.clone()) }, recipe.clone());
                }
            }
        }
        if recipes.is_empty() {
            return on_host().map_or(Plan::Impossible(Problem::NoPins(self.machine.architecture)), Plan::from);
        }
        match self.plan_fetch(recipes) {
            Some(fetch) if matches!(fetch.route, Route::Pinned(Source::Conda | Source::Debian)) => Plan::Fetch(fetch),
            // Release pages are often closed to a site, and asking them at every start would delay it.
            Some(fetch) => on_host().map_or(Plan::Fetch(fetch), Plan::from),
            None => on_host().map_or(Plan::Impossible(Problem::NoSource), Plan::from),
        }
    }

    pub(crate) fn plan_fetch(&self, recipes: Vec<Recipe>) -> Option<Fetch> {
        let offered: Vec<_> = recipes.iter().map(|recipe| recipe.source).collect();
        let (is_debian, debian_mirrors) = self.debian(offered.contains(&Source::Debian));
        let abilities = Abilities {
            is_debian,
            has_debian_mirror: !debian_mirrors.is_empty(),
            has_apt: self.machine.find_program("apt-get").is_some(),
        };
        let route = route::choose(&offered, abilities)?;
        let recipe = recipes.into_iter().find(|recipe| recipe.source == route.source())?;
        let wanted = match route {
            Route::Pinned(_) => recipe.version.and_later_patches(),
            Route::Distribution => self.lock.host_range(recipe.component)?,
        };
        Some(Fetch { recipe, route, debian_mirrors, wanted, relay: None })
    }

    /// Whether the host is Debian, and its mirrors. Asking apt for those takes a moment.
    pub(crate) fn debian(&self, ask_apt: bool) -> (bool, Vec<Mirror>) {
        let os_release = self.machine.read_os_release();
        let codename = route::debian_codename(&os_release);
        let mirrors = match (&self.machine.debian_mirror, codename) {
            (Some(mirror), _) => vec![Mirror::new(mirror, None)],
            (None, Some(codename)) if ask_apt => apt::mirrors(&self.machine, codename),
            (None, _) => Vec::new(),
        };
        (codename.is_some(), mirrors)
    }
}

// By hand, because a mirror's URL may hold a password.
impl fmt::Debug for Components {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Components").field("dir", &self.dir).finish_non_exhaustive()
    }
}

fn remedy(problem: &Problem, route: Option<Route>) -> Option<String> {
    let variable = route.map(|route| match route.source() {
        Source::Conda => CONDA_MIRROR,
        Source::Debian => DEBIAN_MIRROR,
        Source::Release => RELEASE_MIRROR,
    });
    match problem {
        Problem::Download { .. } | Problem::Apt { .. } => {
            Some(format!("check the network, set {}, or copy in a components folder filled elsewhere", variable?))
        }
        Problem::BadMirror => Some(format!("correct {}", variable?)),
        Problem::File(error) if matches!(error.kind(), ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem) => {
            Some("run as root, or choose a writable folder with --components-dir".to_owned())
        }
        _ => problem.remedy(),
    }
}
