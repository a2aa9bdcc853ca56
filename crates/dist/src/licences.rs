//! The licences of Coracle and of the crates that are compiled into it.

use std::path::Path;

use coracle_components::Licences;
use coracle_host::fs::{PathContext, list_dir};

/// Debian's copyright files refer to these, and do not repeat them.
const COMMON_LICENCES: &str = "/usr/share/common-licenses";
const SOURCES: &str = "The components are their makers' programs, as conda-forge, Debian or the makers have built them, \
                       without their symbol tables. \
                       Each heading names the archive. The source of a Debian package is in Debian's archive under \
                       that version, and a conda package holds its recipe, which names the source.";

/// `of_crates` is a text file, such as cargo-about writes from `about.hbs`.
pub fn of_program(of_crates: &Path) -> anyhow::Result<Licences> {
    let mut licences = Licences::default();
    licences.add("Coracle".to_owned(), include_bytes!("../../../LICENSE"));
    // cargo-about gathers licences only, so the notices that crates ask for are kept in ours.
    licences.add("Notices".to_owned(), include_bytes!("../../../NOTICE"));
    licences.add("About the components".to_owned(), SOURCES.as_bytes());
    for file in list_dir(Path::new(COMMON_LICENCES))? {
        licences.add(file.display().to_string(), &std::fs::read(&file).at("read", &file)?);
    }
    licences.add("The crates in the program".to_owned(), &std::fs::read(of_crates).at("read", of_crates)?);
    Ok(licences)
}
