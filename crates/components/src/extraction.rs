//! Makes components' folders from a pack.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufReader, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use coracle_host::fs::PathContext;
use tokio::sync::Mutex;

use crate::bundle::Bundle;
use crate::download::Downloader;
use crate::error::Problem;
use crate::fetch::{self, UNPACKERS};
use crate::folder::{Folder, remove_tree};
use crate::lock::{Lock, Pin, Recipe};
use crate::machine::Machine;
use crate::pack::Pack;
use crate::progress::Progress;
use crate::threads::blocking;
use crate::{Component, Relay, unpack};

/// The source of what has come out of a pack.
pub(crate) const LABEL: &str = "built-in";

pub(crate) enum Origin {
    Bundle(Arc<Bundle>),
    Relay(Relay),
}

pub(crate) struct Extraction {
    pub(crate) pack: Pack,
    pub(crate) origin: Origin,
}

impl Extraction {
    /// Returns the folder of `recipe`. One pass also makes the others in `wanted`, and all that come before them.
    pub(crate) async fn run(
        self,
        root: &Path,
        machine: &Machine,
        lock: &Lock,
        recipe: &Recipe,
        wanted: &[Component],
    ) -> Result<PathBuf, Problem> {
        static TURNS: [Mutex<()>; Component::ALL.len()] = [const { Mutex::const_new(()) }; _];
        let Self { pack, origin } = self;
        let known = Component::ALL.map(|component| lock.recipes(component, machine.architecture)).concat();
        let mut recipes = Vec::from_iter(
            pack.folders.iter().filter_map(|name| known.iter().find(|it| Folder::name(it) == *name).cloned()),
        );
        // The tasks of one process take turns without a word.
        let turn = TURNS[recipes.first().unwrap_or(recipe).component as usize].lock().await;
        let own = Folder::new(root, recipe);
        let mut locks = Vec::new();
        for recipe in &recipes {
            locks.push(fetch::lock(root, recipe.component).await?);
        }
        if own.receipt().is_some() {
            return Ok(own.path);
        }
        recipes.retain(|recipe| Folder::new(root, recipe).receipt().is_none());
        recipes
            .truncate(recipes.iter().rposition(|recipe| wanted.contains(&recipe.component)).map_or(0, |last| last + 1));
        let title = Vec::from_iter(recipes.iter().map(|recipe| recipe.component.name())).join(", ");
        let source = if matches!(origin, Origin::Relay(_)) { "the server" } else { "this executable" };
        let mut progress = Progress::titled(title, pack.size, source);
        let downloader = Downloader::new(root, machine);
        let file = downloader.path(&pack.sha256);
        if let Origin::Relay(Relay { client, url }) = &origin {
            downloader.by_digest(client.clone()).get(url, &pack.pin(), &mut progress).await?;
        }
        progress.stage("unpacking");
        let permit = UNPACKERS.acquire().await;
        let root = root.to_owned();
        let is_native = machine.is_native;
        let pin = pack.pin();
        let component = recipe.component;
        blocking(move || {
            // Unpacking outlives a cancelled caller, and so must the locks.
            let _held = (turn, locks, permit);
            let folders = Vec::from_iter(recipes.iter().map(|recipe| Folder::new(&root, recipe)));
            let outcome = stage(&pin, &origin, &file, &folders).and_then(|()| {
                let archives = BTreeMap::from([(pin.path.clone(), pin.digest.clone())]);
                let mut outcome = Ok(own.path);
                for (recipe, folder) in recipes.iter().zip(&folders) {
                    let accepted = recipe.version.and_later_patches();
                    let published = fetch::try_out(folder, recipe, accepted, is_native)
                        .and_then(|version| Ok(folder.publish(version, LABEL, archives.clone())?));
                    if recipe.component == component {
                        outcome = published.and(outcome);
                    }
                }
                outcome
            });
            folders.iter().try_for_each(|folder| remove_tree(&folder.staging))?;
            outcome
        })
        .await
    }
}

fn stage(pin: &Pin, origin: &Origin, file: &Path, folders: &[Folder]) -> Result<(), Problem> {
    coracle_host::heap::return_large_blocks_when_freed();
    folders.iter().try_for_each(Folder::begin)?;
    let read = |packed: &mut dyn Read| {
        let mut lacking = BTreeMap::from_iter(folders.iter().flat_map(|folder| {
            let name = Path::new(folder.path.file_name().unwrap_or_default());
            folder.files.iter().map(move |file| (name.join(file), folder.staging.join(file)))
        }));
        let mut tar = tar::Archive::new(liblzma::read::XzDecoder::new(packed));
        let mut entries = tar.entries()?;
        while let Some(name) = lacking.keys().next() {
            let entry =
                entries.next().ok_or_else(|| io::Error::other(format!("it has no file {}", name.display())))??;
            if let Some(destination) = lacking.remove(&*entry.path()?) {
                unpack::write_entry(entry, &destination)?;
            }
        }
        Ok(())
    };
    match origin {
        Origin::Bundle(bundle) => bundle.read(pin, read),
        Origin::Relay(_) => {
            let mut packed = BufReader::new(File::open(file).at("open", file)?);
            read(&mut packed).map_err(|source| Problem::Unpack { name: pin.path.clone(), source })
        }
    }
}
