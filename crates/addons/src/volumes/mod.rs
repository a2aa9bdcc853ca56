//! The StorageClass `local-path`: volumes that are folders on one node.
//!
//! A server creates and deletes the PersistentVolumes. A node only reads them, makes and removes its own folders, and
//! says so on its Node, the one object that it can write. A report counts only for a volume of the node that makes it.

mod claims;
mod folders;
mod keeper;
mod provisioner;
mod volume;

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

pub use self::keeper::keep_folders;
pub(crate) use self::provisioner::start as start_provisioner;

pub(crate) const PROVISIONER: &str = "rancher.io/local-path";
/// On a StorageClass: `local` or `hostPath`.
pub(crate) const DEFAULT_TYPE: &str = "defaultVolumeType";

/// What a node says of its storage.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Storage {
    path: PathBuf,
    /// By the UIDs of the volumes that ask for something.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    reports: BTreeMap<String, Report>,
}

impl Storage {
    /// Holds it as JSON.
    pub const ANNOTATION: &str = "coracle.dev/local-storage";
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Report {
    Made,
    Removed,
    Failed(String),
}
