//! What can keep a component from being ready.

use std::io;
use std::path::PathBuf;

use coracle_host::fs::FileError;

use crate::Component;
use crate::machine::DEBIAN_MIRROR;
use crate::version::{Range, Version};

/// A component is not in the folder and could not be fetched. The chain of sources gives the cause.
#[derive(Debug, thiserror::Error)]
#[error("cannot fetch {component}{}", remedy.as_ref().map(|remedy| format!(" ({remedy})")).unwrap_or_default())]
pub struct Error {
    pub(crate) component: Component,
    pub(crate) remedy: Option<String>,
    #[source]
    pub(crate) problem: Box<Problem>,
}

impl Error {
    pub(crate) fn without_remedy(component: Component, problem: Problem) -> Self {
        Self { component, remedy: None, problem: problem.into() }
    }
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum Problem {
    #[error(transparent)]
    File(#[from] FileError),
    #[error("the folder {} cannot go on a PATH; choose one without ':' in its name", .0.display())]
    UnusableFolder(PathBuf),
    #[error("this version of Coracle pins no build of it for the architecture {0}")]
    NoPins(&'static str),
    #[error("it comes from Debian's packages, and this host knows no Debian mirror; set {DEBIAN_MIRROR} to one")]
    NoSource,
    #[error("the mirror is not an http or https URL")]
    BadMirror,
    #[error("cannot set up HTTPS with the system's CA certificates")]
    Client(#[source] reqwest::Error),
    #[error("cannot download {url}")]
    Download { url: String, source: Transfer },
    #[error("{name} has the SHA-256 {actual}, not the pinned {pinned}, and was discarded; check the mirror and proxy")]
    WrongDigest { name: String, pinned: String, actual: String },
    #[error("{name} is larger than {limit} bytes, and was discarded; check the mirror and proxy")]
    TooLarge { name: String, limit: u64 },
    #[error("this executable's copy of {0} is damaged. Remedy: copy or download the executable again")]
    DamagedExecutable(String),
    #[error("apt-get {action} failed: {message}")]
    Apt { action: &'static str, message: String },
    #[error("the mirror now has {offered}, which is not of the pinned series; upgrade Coracle")]
    OtherSeries { offered: String },
    #[error("cannot unpack {name}")]
    Unpack { name: String, source: io::Error },
    #[error("{} does not run on this host: {reason}", program.display())]
    DoesNotRun { program: PathBuf, reason: String },
    #[error("{} is version {found}, not {wanted}", program.display())]
    WrongVersion { program: PathBuf, found: Version, wanted: Range },
}

/// Why one try at a download failed.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Transfer {
    #[error("the server answered {0}")]
    Status(reqwest::StatusCode),
    #[error(transparent)]
    Connection(reqwest::Error),
}

impl Problem {
    /// Whether bytes arrived that are not the pinned ones. No other source may paper over that.
    pub(crate) fn is_tampering(&self) -> bool {
        matches!(self, Self::WrongDigest { .. } | Self::TooLarge { .. } | Self::DamagedExecutable(_))
    }
}
