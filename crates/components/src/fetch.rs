//! Turning one recipe into a folder: lock, download, unpack, try out, publish.

use std::collections::BTreeMap;
use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};
use std::time::Duration;

use coracle_errors::explain;
use coracle_host::fs::{FileError, PUBLIC_DIR, PathContext, create_dir};
use tokio::sync::Semaphore;

use crate::debian::{self, Mirror};
use crate::download::{Archive, Downloader};
use crate::error::Problem;
use crate::folder::{Folder, remove_tree};
use crate::lock::{Pin, Recipe};
use crate::machine::Machine;
use crate::progress::Progress;
use crate::route::Route;
use crate::threads::blocking;
use crate::version::{Range, Version};
use crate::{Component, Relay, Source, apt, c_library, launcher, probe, unpack};

const LOCK_POLL_INTERVAL: Duration = Duration::from_millis(100);

/// Bounds memory: a decompressor holds a window of up to 128 MiB.
pub(crate) static UNPACKERS: Semaphore = Semaphore::const_new(2);

/// A decided way to fetch a component.
pub(crate) struct Fetch {
    pub(crate) recipe: Recipe,
    pub(crate) route: Route,
    pub(crate) debian_mirrors: Vec<Mirror>,
    /// What the programs must report.
    pub(crate) wanted: Range,
    /// Where to get the archives, in place of the route's own mirror.
    pub(crate) relay: Option<Relay>,
}

impl Fetch {
    /// For a recipe's very pins.
    pub(crate) fn pinned(recipe: Recipe, relay: Option<Relay>) -> Self {
        let route = Route::Pinned(recipe.source);
        let wanted = recipe.version.and_later_patches();
        Self { recipe, route, debian_mirrors: Vec::new(), wanted, relay }
    }

    /// Where the archives are from.
    pub(crate) fn label(&self) -> &'static str {
        self.route.label()
    }

    /// Returns the component's folder. If cancelled, it leaves at most a partial download, which the next run continues.
    pub(crate) async fn run(self, root: &Path, machine: &Machine) -> Result<PathBuf, Problem> {
        let folder = Folder::new(root, &self.recipe);
        let lock = lock(root, self.recipe.component).await?;
        if folder.receipt().is_some() {
            return Ok(folder.path);
        }
        let source = if self.relay.is_some() { "the server" } else { self.label() };
        let mut progress = Progress::start(&self.recipe, source);
        if folder.path.exists() {
            progress.warn(&format!("{} is damaged, and will be replaced", folder.path.display()));
        }
        remove_tree(&apt::Sandbox::dir(root, &self.recipe))?;
        let archives = self.gather(root, machine, &mut progress).await?;
        progress.stage("unpacking");
        let permit = UNPACKERS.acquire().await;
        let is_native = machine.is_native;
        blocking(move || {
            // Unpacking outlives a cancelled caller, and so must the lock.
            let _held = (lock, permit);
            let installed = self.install(&folder, &archives, is_native);
            if installed.is_err() {
                let _ = remove_tree(&folder.staging);
            }
            installed.map(|()| folder.path)
        })
        .await
    }

    /// Sees to it that one of the recipe's archives is kept, and unpacks nothing.
    pub(crate) async fn keep_archive(
        mut self,
        root: &Path,
        machine: &Machine,
        digest: &str,
    ) -> Result<PathBuf, Problem> {
        self.recipe.archives.retain(|(pin, _)| pin.digest == digest);
        let downloader = Downloader::new(root, machine);
        let path = downloader.path(digest);
        // Whoever asks for it would refuse a damaged one each time.
        if self.kept(&downloader).await.is_some() {
            return Ok(path);
        }
        let _lock = lock(root, self.recipe.component).await?;
        self.gather(root, machine, &mut Progress::start(&self.recipe, self.label())).await?;
        // apt may have brought a later build instead.
        path.metadata().at("find", &path)?;
        Ok(path)
    }

    pub(crate) async fn gather(
        &self,
        root: &Path,
        machine: &Machine,
        progress: &mut Progress,
    ) -> Result<Vec<Archive>, Problem> {
        let downloader = Downloader::new(root, machine);
        if let Some(archives) = self.kept(&downloader).await {
            return Ok(archives);
        }
        if let Some(relay) = &self.relay {
            return self.download(|_| &relay.url, &downloader.by_digest(relay.client.clone()), progress).await;
        }
        let mirror = match self.route {
            Route::Pinned(Source::Conda) => machine.conda(),
            Route::Pinned(Source::Release) => machine.releases(&self.recipe),
            Route::Pinned(Source::Debian) => return self.gather_debian(root, machine, &downloader, progress).await,
            Route::Distribution => {
                progress.stage("asking apt");
                return apt::Sandbox::new(machine, root, &self.recipe, &[])?.download(&self.recipe, &downloader).await;
            }
        };
        self.download(|_| &mirror, &downloader, progress).await
    }

    async fn kept(&self, downloader: &Downloader) -> Option<Vec<Archive>> {
        let mut archives = Vec::new();
        for (pin, _) in &self.recipe.archives {
            archives.push(downloader.kept(pin).await?);
        }
        Some(archives)
    }

    async fn download<'a>(
        &self,
        mirror_of: impl Fn(&Pin) -> &'a str,
        downloader: &Downloader,
        progress: &mut Progress,
    ) -> Result<Vec<Archive>, Problem> {
        let mut archives = Vec::new();
        for (pin, _) in &self.recipe.archives {
            archives.push(downloader.get(mirror_of(pin), pin, progress).await?);
        }
        Ok(archives)
    }

    /// A direct download needs no index. apt is the way when a point release has replaced a pinned file, or when
    /// only apt can reach the mirror.
    async fn gather_debian(
        &self,
        root: &Path,
        machine: &Machine,
        downloader: &Downloader,
        progress: &mut Progress,
    ) -> Result<Vec<Archive>, Problem> {
        let is_final = |result: &Result<_, Problem>| result.as_ref().err().is_none_or(Problem::is_tampering);
        let has_apt = machine.find_program("apt-get").is_some();
        let asked = machine.clone();
        let is_direct = machine.debian_mirror.is_some() || !blocking(move || apt::has_proxy(&asked)).await;
        let mut result = Err(Problem::NoSource);
        for mirror in self.debian_mirrors.iter().filter(|mirror| is_direct && mirror.main.starts_with("http")) {
            result = self.download(|pin| mirror.of(pin), downloader, progress).await;
            if is_final(&result) {
                return result;
            }
        }
        for mirror in self.debian_mirrors.iter().filter(|_| has_apt) {
            if let Err(problem @ Problem::Download { .. }) = &result {
                progress.warn(&format!("{}; asking apt for the current build", explain(problem)));
            }
            progress.stage("asking apt");
            // Not every site mirrors that archive.
            let with_security = self.recipe.archives.iter().any(|(pin, _)| debian::is_security_update(pin));
            let sandbox = apt::Sandbox::new(machine, root, &self.recipe, &mirror.sources(&self.recipe, with_security))?;
            result = sandbox.download(&self.recipe, downloader).await;
            if is_final(&result) {
                break;
            }
        }
        result
    }

    fn install(&self, folder: &Folder, archives: &[Archive], is_native: bool) -> Result<(), Problem> {
        coracle_host::heap::return_large_blocks_when_freed();
        folder.begin()?;
        let mut digests = BTreeMap::new();
        for ((_, files), Archive { name, digest, path }) in self.recipe.archives.iter().zip(archives) {
            unpack::unpack(path, name, files, &folder.staging)?;
            digests.insert(name.clone(), digest.clone());
        }
        let bin = folder.staging.join("bin");
        if let Some((path, script)) = launcher::script(&self.recipe) {
            create_dir(&bin, PUBLIC_DIR)?;
            let path = folder.staging.join(path);
            fs::write(&path, script).at("write", &path)?;
        }
        if (self.recipe.component, self.recipe.source) == (Component::Runc, Source::Debian) {
            let runc = bin.join("runc");
            c_library::bind_to_older(&runc).at("adapt", &runc)?;
        }
        Ok(folder.publish(try_out(folder, &self.recipe, self.wanted, is_native)?, self.label(), digests)?)
    }
}

/// A host with the wrong C library fails here, with the loader's words, and not later in a restart loop.
pub(crate) fn try_out(folder: &Folder, recipe: &Recipe, wanted: Range, is_native: bool) -> Result<Version, Problem> {
    folder.seal_files()?;
    let program = recipe.component.programs().first().filter(|_| is_native);
    program.map_or(Ok(recipe.version), |&program| probe::check(&folder.staging.join("bin"), program, wanted))
}

/// Waits until no other process or task is fetching a component. The kernel unlocks when the holder dies.
pub(crate) async fn lock(root: &Path, component: Component) -> Result<File, FileError> {
    create_dir(root, PUBLIC_DIR)?;
    let path = root.join(format!(".{component}.lock"));
    let file = coracle_host::lock::open(&path).at("write to", root)?;
    let mut is_announced = false;
    loop {
        match file.try_lock() {
            Err(TryLockError::WouldBlock) => {}
            result => return result.map(|()| file).at("lock", &path),
        }
        if !std::mem::replace(&mut is_announced, true) {
            tracing::info!("waiting for another process to fetch {component}");
        }
        tokio::time::sleep(LOCK_POLL_INTERVAL).await;
    }
}
