//! One container's OCI runtime: runc, or a program that takes its command line.

use std::ffi::OsStr;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use containerd_shim_protos::shim::oci::Options;
use coracle_host::fs::PathContext;
use serde_json::{Value, json};
use tempfile::NamedTempFile;

use crate::Error;
use crate::reaper::Reaper;

const DEFAULT_ROOT: &str = "/run/containerd/runc";

pub(crate) struct Runc {
    pub(crate) id: String,
    pub(crate) bundle: PathBuf,
    pub(crate) options: Options,
    pub(crate) namespace: String,
    pub(crate) reaper: Reaper,
}

/// One run of it.
pub(crate) struct Call<'a> {
    runc: &'a Runc,
    verb: &'static str,
    pub(crate) command: Command,
    log: NamedTempFile,
    inputs: Vec<NamedTempFile>,
}

impl Runc {
    /// Leaves in the bundle what upstream's shim needs to clean up after this one.
    pub(crate) fn leave_notes(&self) -> Result<(), Error> {
        let Options { binary_name, root, systemd_cgroup, .. } = &self.options;
        let options = json!({"binary_name": binary_name, "root": root, "systemd_cgroup": systemd_cgroup});
        for (name, text) in [("runtime", binary_name), ("options.json", &options.to_string())] {
            std::fs::write(self.bundle.join(name), text).at("write to", &self.bundle)?;
        }
        Ok(())
    }

    pub(crate) fn call(&self, verb: &'static str) -> Result<Call<'_>, Error> {
        let Options { binary_name, root, systemd_cgroup, .. } = &self.options;
        let log = self.scratch_file()?;
        let mut command = Command::new(if binary_name.is_empty() { "runc" } else { binary_name });
        command.arg("--root").arg(Path::new(if root.is_empty() { DEFAULT_ROOT } else { root }).join(&self.namespace));
        command
            .arg("--log")
            .arg(log.path())
            .args(["--log-format", "json"])
            .args(systemd_cgroup.then_some("--systemd-cgroup"));
        command.arg(verb).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).current_dir(&self.bundle);
        Ok(Call { runc: self, verb, command, log, inputs: Vec::new() })
    }

    pub(crate) async fn signal(&self, signal: u32, to_all: bool) -> Result<(), Error> {
        self.call("kill")?.with(to_all.then_some("--all")).run_before(Some(signal.to_string())).await
    }

    pub(crate) fn scratch_file(&self) -> Result<NamedTempFile, Error> {
        Ok(NamedTempFile::new_in(&self.bundle).at("write to", &self.bundle)?)
    }
}

impl Call<'_> {
    pub(crate) fn with(mut self, flags: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.command.args(flags);
        self
    }

    /// Adds a flag that names a file with `content`.
    pub(crate) fn with_file(mut self, flag: &str, content: &[u8]) -> Result<Self, Error> {
        let mut file = self.runc.scratch_file()?;
        file.write_all(content)?;
        self.command.arg(flag).arg(file.path());
        self.inputs.push(file);
        Ok(self)
    }

    pub(crate) async fn run(self) -> Result<(), Error> {
        self.run_before(None).await
    }

    async fn run_before(self, last_argument: Option<String>) -> Result<(), Error> {
        let Self { runc, verb, mut command, log, inputs: _inputs } = self;
        command.arg(&runc.id).args(last_argument);
        let status =
            runc.reaper.run(command).await.map_err(|error| Error::Runtime { verb, cause: error.to_string() })?;
        if status == 0 {
            return Ok(());
        }
        let cause = last_error(&std::fs::read_to_string(&log).unwrap_or_default());
        Err(Error::Runtime { verb, cause: cause.unwrap_or_else(|| format!("it exited with status {status}")) })
    }
}

fn last_error(log: &str) -> Option<String> {
    let mut entries = log.lines().rev().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    Some(entries.find(|entry| entry["level"] == "error")?["msg"].as_str()?.trim().to_owned())
}
