//! Which processes are our children, kept on disk for the run that follows a killed one.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::SupervisorError;
use crate::fs::{self, FileError};
use crate::process::{self, Process};

/// Short, because the datastore that they would wind up against died with their parent.
const LEFTOVER_GRACE: Duration = Duration::from_secs(2);

#[derive(Clone, Debug)]
pub(crate) struct Records {
    dir: PathBuf,
}

impl Records {
    pub(super) fn new(run_dir: &Path) -> Self {
        Self::at(&run_dir.join("children"))
    }

    pub(crate) fn at(dir: &Path) -> Self {
        Self { dir: dir.to_owned() }
    }

    pub(crate) fn remember(&self, name: &str, process: &Process) -> Result<(), FileError> {
        let record = serde_json::to_vec(process).unwrap_or_default();
        fs::write_atomic(&self.dir.join(name), record, fs::PRIVATE_FILE).map(drop)
    }

    pub(super) fn forget(&self, name: &str) {
        // A stale record is harmless: it matches no running process.
        let _ = fs::remove_file(&self.dir.join(name));
    }

    /// By name.
    pub(crate) fn running(&self) -> Result<BTreeMap<String, Process>, FileError> {
        let mut running = BTreeMap::new();
        for file in fs::list_dir(&self.dir)?.iter().filter(|file| file.is_file()) {
            let record = fs::read_optional(file)?.and_then(|bytes| serde_json::from_slice(&bytes).ok());
            let name = file.file_name().unwrap_or_default().to_string_lossy().into_owned();
            running.extend(record.filter(Process::is_running).map(|process| (name, process)));
        }
        Ok(running)
    }

    pub(super) async fn stop_all(&self) -> Result<(), SupervisorError> {
        let (names, running): (Vec<_>, Vec<_>) = self.running()?.into_iter().unzip();
        if !running.is_empty() {
            tracing::warn!("the last run was killed; stopping what it left: {}", names.join(", "));
            process::terminate(&running, LEFTOVER_GRACE).await?;
        }
        Ok(fs::list_dir(&self.dir)?.iter().try_for_each(|file| fs::remove_file(file))?)
    }
}
