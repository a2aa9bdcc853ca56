//! The licences of Coracle and of the crates that are compiled into it.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::Context;
use coracle_components::Licences;
use coracle_host::fs::{PathContext, list_dir};
use serde_json::Value;

use crate::tools::output_of;

const MANIFEST: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../coracle/Cargo.toml");
const FILE_NAMES: [&str; 4] = ["LICEN", "COPYING", "NOTICE", "UNLICENSE"];
/// Debian's copyright files refer to these, and do not repeat them.
pub const COMMON_LICENCES: &str = "/usr/share/common-licenses";
const SOURCES: &str = "The components are their makers' programs, as conda-forge, Debian or the makers have built them. \
                       Each heading names the archive. The source of a Debian package is in Debian's archive under \
                       that version, and a conda package holds its recipe, which names the source.";

pub fn of_program() -> anyhow::Result<Licences> {
    let mut licences = Licences::default();
    licences.add("Coracle".to_owned(), include_bytes!("../../../LICENSE"));
    licences.add("About the components".to_owned(), SOURCES.as_bytes());
    for file in list_dir(Path::new(COMMON_LICENCES))? {
        licences.add(file.display().to_string(), &std::fs::read(&file).at("read", &file)?);
    }

    let cargo =
        |arguments: &[&str]| output_of(env!("CARGO"), [arguments, &["--locked", "--manifest-path", MANIFEST]].concat());
    let tree = cargo(&["tree", "--edges=normal", "--prefix=none", "--format={p}"])?;
    let linked: BTreeSet<Vec<_>> = tree.lines().map(|line| line.split(' ').take(2).collect()).collect();
    let metadata: Value =
        serde_json::from_str(&cargo(&["metadata", "--format-version=1", "--filter-platform=host-tuple"])?)?;
    for package in metadata["packages"].as_array().context("cargo lists no packages")? {
        let field = |name: &str| package[name].as_str().unwrap_or_default();
        if package["source"].is_null() || !linked.contains(&vec![field("name"), &format!("v{}", field("version"))]) {
            continue;
        }
        let subject = format!("crate {} {} ({})", field("name"), field("version"), field("license"));
        let is_licence = |file: &std::path::PathBuf| {
            let name = file.file_name().unwrap_or_default().to_string_lossy().to_uppercase();
            file.is_file() && FILE_NAMES.iter().any(|start| name.starts_with(start))
        };
        let mut files = list_dir(&Path::new(field("manifest_path")).with_file_name(""))?;
        files.retain(is_licence);
        if files.is_empty() {
            licences.add(subject.clone(), b"These crates name their licence, and hold no text of it.");
        }
        for file in files {
            licences.add(subject.clone(), &std::fs::read(&file).at("read", &file)?);
        }
    }
    Ok(licences)
}
