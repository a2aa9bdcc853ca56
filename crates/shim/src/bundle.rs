//! The little that a shim reads of a container's `config.json`.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;

use coracle_host::fs::{FileError, PathContext};
use serde::Deserialize;

#[derive(Deserialize)]
pub(crate) struct Spec {
    #[serde(default)]
    annotations: BTreeMap<String, String>,
    #[serde(default)]
    linux: Linux,
}

#[derive(Default, Deserialize)]
struct Linux {
    #[serde(default)]
    namespaces: Vec<Namespace>,
}

#[derive(Deserialize)]
struct Namespace {
    r#type: String,
    #[serde(default)]
    path: String,
}

impl Spec {
    pub(crate) fn read(bundle: &Path) -> Result<Self, FileError> {
        let path = bundle.join("config.json");
        std::fs::read(&path).and_then(|text| serde_json::from_slice(&text).map_err(io::Error::from)).at("read", &path)
    }

    /// The containers of one group share a shim.
    pub(crate) fn group(&self) -> Option<&str> {
        let keys = ["io.containerd.runc.v2.group", "io.kubernetes.cri.sandbox-id"];
        keys.iter().find_map(|key| self.annotations.get(*key)).map(String::as_str)
    }

    pub(crate) fn has_user_namespace(&self) -> bool {
        self.linux.namespaces.iter().any(|namespace| namespace.r#type == "user")
    }

    /// If so, the kernel ends all its processes with the first.
    pub(crate) fn has_own_pids(&self) -> bool {
        self.linux.namespaces.iter().any(|namespace| namespace.r#type == "pid" && namespace.path.is_empty())
    }
}
