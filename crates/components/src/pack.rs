//! A pack holds the folders of several components in one compressed stream, where they share what they have in common.

use serde::{Deserialize, Serialize};

use crate::folder::Folder;
use crate::lock::{Pin, Recipe};

/// Servers describe theirs to agents in this form.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pack {
    pub(crate) name: String,
    pub(crate) size: u64,
    #[serde(deserialize_with = "crate::digest::deserialize")]
    pub(crate) sha256: String,
    /// In their order in the stream. A folder's name covers the pins that it was made from.
    pub(crate) folders: Vec<String>,
}

impl Pack {
    pub(crate) fn has(&self, recipe: &Recipe) -> bool {
        self.folders.contains(&Folder::name(recipe))
    }

    pub(crate) fn pin(&self) -> Pin {
        Pin { path: format!("{}.tar.xz", self.name), size: Some(self.size), digest: self.sha256.clone() }
    }
}
