//! Runtimes that the host has besides our runc.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use coracle_config::{Engine, RUNTIMES, Settings};
use coracle_host::fs::{self, FileError};
use tokio::process::Command;
use toml::Table;

/// Where NVIDIA's and kwasm's operators, and Kata's installer, put their programs.
const OPERATORS_DIRS: [&str; 3] = ["/usr/local/nvidia/toolkit", "/opt/kwasm/bin", "/opt/kata/bin"];
pub(super) const RUNC_SHIM: &str = "io.containerd.runc.v2";
/// The first that takes containerd's configurations as they are. Debian 12 has 1.8.1.
const MODERN_CRUN: [u32; 3] = [1, 14, 3];

pub(super) enum Found {
    /// It takes runc's command line, so runc's shim drives it.
    LikeRunc(PathBuf),
    /// It is a shim itself, of this type.
    Shim(PathBuf, String),
}

/// Those of [`RUNTIMES`] in which this node can run pods. Of the host's own runtime nothing is known.
pub fn found_runtimes(settings: &Settings) -> Vec<&'static str> {
    if settings.node.runtime.engine == Engine::Containerd { on_host().into_keys().collect() } else { Vec::new() }
}

pub(super) fn on_host() -> BTreeMap<&'static str, Found> {
    among(|program| {
        let placed = OPERATORS_DIRS.iter().map(|dir| Path::new(dir).join(program)).find(|path| path.is_file());
        placed.or_else(|| coracle_host::find_program(program))
    })
}

pub(super) fn among(find: impl Fn(&str) -> Option<PathBuf>) -> BTreeMap<&'static str, Found> {
    let look_for = |name: &str| match name.strip_prefix("nvidia") {
        Some(mode) => find(&format!("nvidia-container-runtime{}", mode.replace('-', "."))).map(Found::LikeRunc),
        None if matches!(name, "crun" | "youki") => find(name).map(Found::LikeRunc),
        None => ["v2", "v1"].into_iter().find_map(|version| {
            let shim = find(&format!("containerd-shim-{name}-{version}"))?;
            Some(Found::Shim(shim, format!("io.containerd.{name}.{version}")))
        }),
    };
    RUNTIMES.into_iter().filter_map(|name| Some((name, look_for(name)?))).collect()
}

/// Puts a launcher in front of a crun that needs one. It stays afterwards, since running containers name it.
pub(super) async fn adapt(found: &mut BTreeMap<&'static str, Found>, launcher: PathBuf) -> Result<(), FileError> {
    let Some(Found::LikeRunc(crun)) = found.get_mut("crun") else { return Ok(()) };
    // Even this makes the folder for its state, unless that is one which exists.
    let answer = Command::new(&crun).env_clear().args(["--root=/", "--version"]).kill_on_drop(true).output().await;
    if answer.is_ok_and(|answer| is_old_crun(&String::from_utf8_lossy(&answer.stdout))) {
        fs::symlink_atomic(crun, &launcher.with_extension("real"))?;
        fs::write_atomic(&launcher, include_str!("../../launchers/crun.sh"), fs::PUBLIC_DIR)?;
        *crun = launcher;
    }
    Ok(())
}

fn is_old_crun(answer: &str) -> bool {
    let version = answer.split_whitespace().nth(2).unwrap_or_default();
    version.split(['.', '-']).map_while(|number| number.parse::<u32>().ok()).lt(MODERN_CRUN)
}

/// Their sections of the configuration, and runc's.
pub(super) fn table(found: &BTreeMap<&'static str, Found>, systemd: bool) -> Table {
    let like_runc = |program: &str| {
        toml::toml! {
            runtime_type = RUNC_SHIM
            [options]
            BinaryName = program
            SystemdCgroup = systemd
        }
    };
    let section = |found: &Found| match found {
        Found::LikeRunc(program) => like_runc(&program.to_string_lossy()),
        Found::Shim(program, kind) => {
            let program = program.to_string_lossy().into_owned();
            let kind = kind.as_str();
            toml::toml! {
                runtime_type = kind
                runtime_path = program
            }
        }
    };
    let sections = found.iter().map(|(name, found)| (*name, section(found))).chain([("runc", like_runc("runc"))]);
    sections.map(|(name, section)| (name.to_owned(), section.into())).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_of_crun_are_compared_by_number() {
        let are_old =
            ["1.8.1", "1.14", "1.14.3", "1.21"].map(|version| is_old_crun(&format!("crun version {version}\n")));
        assert_eq!(are_old, [true, true, false, false]);
    }

    #[test]
    fn each_kind_of_runtime_is_found_by_its_own_program() {
        let programs =
            ["nvidia-container-runtime.cdi", "containerd-shim-spin-v2", "containerd-shim-runsc-v1", "wasmtime"];
        let table = table(&among(|name| programs.contains(&name).then(|| Path::new("/bin").join(name))), false);
        assert_eq!(table.keys().collect::<Vec<_>>(), ["nvidia-cdi", "runc", "runsc", "spin"]);
        assert_eq!(table["nvidia-cdi"]["options"]["BinaryName"].as_str(), Some("/bin/nvidia-container-runtime.cdi"));
        assert_eq!(table["runsc"]["runtime_type"].as_str(), Some("io.containerd.runsc.v1"));
        assert_eq!(table["spin"]["runtime_path"].as_str(), Some("/bin/containerd-shim-spin-v2"));
    }
}
