//! One component's folder.
//!
//! It is built under a hidden name, made durable, and only then renamed into place. Its receipt lists the size of
//! each file, so that loss or truncation shows without reading the programs.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use coracle_host::fs::{FileError, PUBLIC_DIR, PathContext, create_dir, list_dir, remove_file, sync_dir};
use serde::{Deserialize, Serialize};

use crate::lock::Recipe;
use crate::version::Version;
use crate::{digest, launcher};

const RECEIPT: &str = "receipt.json";
const RECEIPT_FORMAT: u32 = 1;
const READ_AND_RUN: u32 = 0o555;
const READ: u32 = 0o444;

/// What a folder holds, and where that came from.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Receipt {
    format: u32,
    pub(crate) version: Version,
    pub(crate) source: String,
    /// The digest of each archive, by file name.
    archives: BTreeMap<String, String>,
    sizes: BTreeMap<String, u64>,
}

#[derive(Clone, Debug)]
pub(crate) struct Folder {
    pub(crate) path: PathBuf,
    pub(crate) staging: PathBuf,
    pub(crate) files: BTreeSet<String>,
}

impl Folder {
    pub(crate) fn new(root: &Path, recipe: &Recipe) -> Self {
        Self {
            path: root.join(Self::name(recipe)),
            staging: root.join(format!(".{}.new", recipe.component)),
            files: Self::files(recipe),
        }
    }

    /// It covers all that decides the programs, so two versions of Coracle never fight over one folder.
    pub(crate) fn name(recipe: &Recipe) -> String {
        let mut content = launcher::script(recipe).map_or("", |(_, script)| script).to_owned();
        for (pin, files) in &recipe.archives {
            content.extend([&pin.digest].into_iter().chain(files.keys()).map(String::as_str));
        }
        format!("{}-{}-{}", recipe.component, recipe.version, &digest::of_bytes(content)[..8])
    }

    pub(crate) fn files(recipe: &Recipe) -> BTreeSet<String> {
        let unpacked = recipe.archives.iter().flat_map(|(_, files)| files.keys().cloned());
        unpacked.chain(launcher::script(recipe).map(|(path, _)| path.to_owned())).collect()
    }

    /// The receipt, if every file is as it says.
    pub(crate) fn receipt(&self) -> Option<Receipt> {
        let receipt: Receipt = serde_json::from_slice(&fs::read(self.path.join(RECEIPT)).ok()?).ok()?;
        let is_whole = |file: &String| {
            executable_size(&self.path.join(file)).is_some_and(|size| receipt.sizes.get(file) == Some(&size))
        };
        (receipt.format == RECEIPT_FORMAT && self.files.iter().all(is_whole)).then_some(receipt)
    }

    /// Makes an empty staging folder, in place of any that an interrupted fetch left.
    pub(crate) fn begin(&self) -> Result<(), FileError> {
        remove_tree(&self.staging)?;
        create_dir(&self.staging, PUBLIC_DIR)
    }

    /// Makes the staged files read-only, executable and durable.
    pub(crate) fn seal_files(&self) -> Result<(), FileError> {
        self.files.iter().try_for_each(|file| seal(&self.staging.join(file), READ_AND_RUN))
    }

    /// Writes the receipt and puts the staged folder in place of a damaged or absent one.
    pub(crate) fn publish(
        &self,
        version: Version,
        source: &str,
        archives: BTreeMap<String, String>,
    ) -> Result<(), FileError> {
        let mut sizes = BTreeMap::new();
        for file in &self.files {
            let path = self.staging.join(file);
            sizes.insert(file.clone(), fs::metadata(&path).at("examine", &path)?.len());
        }
        list_dir(&self.staging)?.iter().try_for_each(|subfolder| seal(subfolder, READ_AND_RUN))?;

        let receipt = Receipt { format: RECEIPT_FORMAT, version, source: source.to_owned(), archives, sizes };
        let path = self.staging.join(RECEIPT);
        fs::write(&path, serde_json::to_vec_pretty(&receipt).at("write", &path)?).at("write", &path)?;
        seal(&path, READ)?;
        seal(&self.staging, READ_AND_RUN)?;

        remove_tree(&self.path)?;
        fs::rename(&self.staging, &self.path).at("create", &self.path)?;
        self.path.parent().map_or(Ok(()), sync_dir)
    }
}

/// The size of a file, if it is a regular one that can be executed.
pub(crate) fn executable_size(path: &Path) -> Option<u64> {
    let metadata = fs::metadata(path).ok()?;
    (metadata.is_file() && metadata.permissions().mode() & 0o111 != 0).then_some(metadata.len())
}

/// Gives a file its final mode and makes it durable.
pub(crate) fn seal(path: &Path, mode: u32) -> Result<(), FileError> {
    let file = File::open(path).at("open", path)?;
    file.set_permissions(Permissions::from_mode(mode)).at("set the mode of", path)?;
    file.sync_all().at("sync", path)
}

/// Removes whatever is at `path`, read-only folders too. Links are not followed.
pub(crate) fn remove_tree(path: &Path) -> Result<(), FileError> {
    if !fs::symlink_metadata(path).is_ok_and(|metadata| metadata.is_dir()) {
        return remove_file(path);
    }
    fs::set_permissions(path, Permissions::from_mode(0o700)).at("set the mode of", path)?;
    list_dir(path)?.iter().try_for_each(|entry| remove_tree(entry))?;
    fs::remove_dir(path).at("remove", path)
}
