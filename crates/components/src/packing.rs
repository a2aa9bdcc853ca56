//! Making the executables of a release.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::{Path, PathBuf};

use coracle_host::fs::PathContext;
use coracle_host::tasks::BoxError;

use crate::bundle::Bundle;
use crate::compression::{Compression, Content};
use crate::download::Archive;
use crate::error::{Error, Problem};
use crate::folder::Folder;
use crate::lock::{Lock, Pin, Recipe};
use crate::lock_text::LockText;
use crate::pack::Pack;
use crate::progress::Progress;
use crate::{Component, Components, fetch, unpack};

/// The only one that an agent's executable carries.
const NODE_PACK: &str = "node";
/// What is used together, with the MiB of its window. A large one pays only where large programs are alike.
const PACKS: [(&str, u32, &[Component]); 4] = {
    use Component::*;
    [
        (NODE_PACK, 96, &[Nft, CniPlugins, Runc, Containerd, KubernetesNode]),
        ("server", 128, &[Kubectl, Helm, KubernetesServer]),
        ("etcd", 32, &[Etcd]),
        ("traefik", 64, &[Traefik]),
    ]
};

/// All that a release's executables carry.
pub struct Cargo {
    lock: String,
    licences: String,
    packs: Vec<(Pack, PathBuf)>,
}

impl Cargo {
    /// Writes `program` to `out` with all components, or only with those that every node runs.
    pub fn load(&self, program: &Path, is_for_agents: bool, out: &Path) -> Result<(), BoxError> {
        let packs =
            Vec::from_iter(self.packs.iter().filter(|(pack, _)| !is_for_agents || pack.name == NODE_PACK).cloned());
        let write = |file| Bundle::write(program, (&self.lock, &self.licences), &packs, file);
        Ok(File::create(out).and_then(write).at("write", out)?)
    }
}

/// Licence texts, each with all that it is the licence of.
#[derive(Debug, Default)]
pub struct Licences(BTreeMap<String, Vec<String>>);

impl Licences {
    /// Adds the licence of `subject`.
    pub fn add(&mut self, subject: String, text: &[u8]) {
        self.0.entry(String::from_utf8_lossy(text).trim().to_owned()).or_default().push(subject);
    }
}

impl std::fmt::Display for Licences {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let mut sections: Vec<_> = self.0.iter().collect();
        let rule = "=".repeat(80);
        sections.sort_by_key(|(_, subjects)| *subjects);
        sections
            .iter()
            .try_for_each(|(text, subjects)| write!(f, "{rule}\n{}\n{rule}\n{text}\n\n", subjects.join("\n")))
    }
}

impl Components {
    /// Packs the components, which must have been fetched. The archives' own licences are added to `licences`.
    ///
    /// This blocks for minutes, unless the folder has the packs from an earlier time. It is not for a node.
    pub async fn pack(&self, mut licences: Licences, compression: &Compression) -> Result<Cargo, BoxError> {
        let mut lock = LockText::parse(self.lock.text())?;
        let mut fetched = BTreeMap::new();
        for component in Component::ALL.into_iter().filter(|component| !self.lock.all_recipes(*component).is_empty()) {
            let failed = |problem: Problem| Error::without_remedy(component, problem);
            let recipes = self.lock.recipes(component, self.machine.architecture);
            // What has been fetched has been tried, and may be the makers' build where Debian has dropped its own.
            let tried = recipes.into_iter().find(|recipe| Folder::new(&self.dir, recipe).receipt().is_some());
            let fetch =
                tried.and_then(|recipe| self.plan_fetch(vec![recipe])).ok_or_else(|| failed(Problem::NoSource))?;
            let _lock = fetch::lock(&self.dir, component).await?;
            let mut progress = Progress::start(&fetch.recipe, fetch.label());
            let gathered = fetch.gather(&self.dir, &self.machine, &mut progress).await.map_err(failed)?;
            for (index, Archive { name, digest, path }) in gathered.into_iter().enumerate() {
                let (pin, files) = &fetch.recipe.archives[index];
                // apt has verified a later build, which the executable can only know by its digest.
                if digest != pin.digest {
                    let size = Some(path.metadata().at("examine", &path)?.len());
                    let later = Pin { path: pin.path_of(&name), size, digest: digest.clone() };
                    lock.set_pin(&fetch.recipe, index, &later);
                }
                for (file, text) in unpack::licences(&path, &name, files).at("read the licences in", &path)? {
                    licences.add(format!("{component}: {name}: {file}"), &text);
                }
            }
            fetched.insert(component, fetch.recipe);
        }
        let lock = lock.to_string();
        let pinned = Lock::parse(&lock)?;
        let content = |recipe: &Recipe| {
            let as_pinned = pinned
                .recipes(recipe.component, &recipe.architecture)
                .into_iter()
                .find(|it| it.source == recipe.source);
            Content { name: Folder::name(as_pinned.as_ref().unwrap_or(recipe)), folder: Folder::new(&self.dir, recipe) }
        };
        let contents = PACKS.map(|(name, window, members)| {
            (name, window, Vec::from_iter(members.iter().filter_map(|it| fetched.get(it)).map(content)))
        });
        let packs = std::thread::scope(|scope| {
            let filled = contents.iter().filter(|(.., contents)| !contents.is_empty());
            let threads =
                Vec::from_iter(filled.map(|(name, window, contents)| {
                    scope.spawn(|| compression.pack(&self.dir, name, *window, contents))
                }));
            threads
                .into_iter()
                .map(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
                .collect::<Result<_, _>>()
        })?;
        Ok(Cargo { lock, licences: licences.to_string(), packs })
    }
}
