//! The two ends of a [`Relay`]: the node that asks, and the server that supplies.

use std::path::PathBuf;
use std::sync::Arc;

use crate::bundle::Bundle;
use crate::download::Downloader;
use crate::error::{Error, Problem};
use crate::fetch::{self, Fetch};
use crate::pack::Pack;
use crate::threads::blocking;
use crate::{ARCHITECTURES, Component, Components, Relay, embedded};

/// Gives the folder, with a relay whose credentials are today's, for a component that is needed long after the start.
pub type Supply = Arc<dyn Fn() -> Components + Send + Sync>;

impl Components {
    /// Asks `relay` first for whatever is missing.
    #[must_use]
    pub fn through(self, relay: Relay) -> Self {
        Self { relay: Some(relay), ..self }
    }

    /// Those of this executable, and of any for another architecture that the operator has put into the folder.
    pub fn packs(&self) -> Vec<Pack> {
        self.carried().into_iter().map(|(pack, _)| pack).collect()
    }

    fn carried(&self) -> Vec<(Pack, Arc<Bundle>)> {
        let others = ARCHITECTURES.iter().filter_map(|name| Bundle::of(&self.dir.join(format!("coracle-{name}"))));
        let each = |bundle: Arc<Bundle>| bundle.packs().into_iter().flatten().map(move |pack| (pack, bundle.clone()));
        self.machine.bundle.clone().into_iter().chain(others.map(Arc::new)).flat_map(each).collect()
    }

    async fn copy_out(&self, pack: &Pack, bundle: Arc<Bundle>, holder: Component) -> Result<PathBuf, Problem> {
        let _lock = fetch::lock(&self.dir, holder).await?;
        let downloader = Downloader::new(&self.dir, &self.machine);
        let pin = pack.pin();
        if let Some(kept) = downloader.kept(&pin).await {
            return Ok(kept.path);
        }
        let partial = downloader.partial(&pin)?;
        let digest = pin.digest.clone();
        let to = partial.clone();
        blocking(move || bundle.extract(&digest, &to)).await?;
        Ok(downloader.admit(&partial, &pin.path, Some(&pin.digest)).await?.path)
    }

    /// The pack with this digest, or the original archive, which is downloaded now if it was not kept. `None` if neither
    /// is known.
    ///
    /// It may be for any architecture and from any source, and for an agent that lacks the operator's lock file.
    pub async fn archive(&self, digest: &str) -> Option<Result<PathBuf, Error>> {
        if let Some((pack, bundle)) = self.carried().into_iter().find(|(pack, _)| pack.sha256 == digest) {
            let is_in_it = |component: &Component| pack.folders.iter().any(|name| name.starts_with(component.name()));
            let holder = Component::ALL.into_iter().find(is_in_it)?;
            return Some(
                self.copy_out(&pack, bundle, holder).await.map_err(|problem| Error::without_remedy(holder, problem)),
            );
        }
        let locks = [&self.lock, embedded::built_in()];
        let mut recipes =
            Component::ALL.into_iter().flat_map(|component| locks.map(|lock| lock.all_recipes(component)).concat());
        let recipe = recipes.find(|recipe| recipe.archives.iter().any(|(pin, _)| pin.digest == digest))?;
        let component = recipe.component;
        let this = self.clone();
        let fetch =
            blocking(move || Fetch { debian_mirrors: this.debian(true).1, ..Fetch::pinned(recipe, None) }).await;
        let outcome = fetch.keep_archive(&self.dir, &self.machine, digest).await;
        Some(outcome.map_err(|problem| Error::without_remedy(component, problem)))
    }
}
