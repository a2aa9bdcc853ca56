//! Who took a snapshot. Its file's name cannot say: names hold dashes, change, and recur in other clusters.

use coracle_config::Paths;
use coracle_host::fs::{self, FileError};
use serde::{Deserialize, Serialize};

/// Kept with each snapshot. One that K3s has uploaded has only `node` and `token_hash`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Origin {
    /// What the file's name begins with.
    pub name: String,
    pub node: String,
    pub machine: String,
    pub cluster: String,
    /// Rises with each snapshot of one machine, even while its clock goes back.
    pub sequence: i64,
    pub token_hash: String,
}

/// This server.
#[derive(Clone, Debug)]
pub(crate) struct Owner {
    pub node: String,
    /// Outlives a change of the node's name.
    pub machine: String,
    /// Outlives the machine, and any rotation of keys.
    pub cluster: String,
}

impl Owner {
    pub fn origin(&self, name: &str, time: i64, token_hash: String) -> Origin {
        let Self { node, machine, cluster } = self.clone();
        Origin { name: name.to_owned(), node, machine, cluster, sequence: time, token_hash }
    }

    /// Gives the machine its mark if it has none.
    pub fn load(paths: &Paths, node: &str, cluster: &str) -> Result<Self, FileError> {
        let (dir, is_mark) =
            (paths.server_dir(), |text: &String| text.len() == 16 && text.bytes().all(|c| c.is_ascii_hexdigit()));
        let file = dir.join("snapshot-mark");
        let stored = fs::read_optional(&file)?.and_then(|bytes| String::from_utf8(bytes).ok()).filter(is_mark);
        let machine = stored.unwrap_or_else(coracle_pki::random_hex::<8>);
        fs::create_dir(&dir, fs::PRIVATE_DIR)?;
        fs::write_atomic(&file, &machine, fs::PRIVATE_FILE)?;
        Ok(Self { node: node.to_owned(), machine, cluster: cluster.to_owned() })
    }
}
