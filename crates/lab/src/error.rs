//! What can go wrong in a lab.

use std::io;
use std::path::PathBuf;

use coracle_host::fs::FileError;

/// Why a lab could not do what was asked.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The caller is not root.
    #[error("a lab needs root to make namespaces and cgroups; run it through sudo")]
    NotRoot,
    /// The `ip` program is missing.
    #[error("a lab needs the program `ip`; install the package iproute2")]
    NoIproute,
    /// Neither cgroup v2 nor v1's freezer is mounted.
    #[error("a lab needs cgroups; mount cgroup v2, or v1 with its freezer, at /sys/fs/cgroup")]
    NoCgroups,
    /// An argument cannot be used. The text gives the reason and the remedy.
    #[error("{0}")]
    Invalid(String),
    /// The host is off.
    #[error("the host is off; boot it first")]
    Off,
    /// The host is on.
    #[error("the host is already on; power it off first")]
    AlreadyOn,
    /// The host is frozen.
    #[error("the host is frozen; thaw it first")]
    Frozen,
    /// The helper program does not take on the lab's roles.
    #[error("{} did not answer as a lab helper; its `main` must call `run_helper_if_asked` first", .0.display())]
    NotAHelper(PathBuf),
    /// A program that the lab ran reported a failure.
    #[error("{program} failed: {message}")]
    Program {
        /// What was run.
        program: String,
        /// What it reported.
        message: String,
    },
    /// The kernel did not finish something in time.
    #[error("gave up waiting for {0}")]
    Timeout(&'static str),
    /// A system call failed.
    #[error("cannot {action}")]
    System {
        /// What was tried.
        action: &'static str,
        /// The kernel's answer.
        source: io::Error,
    },
    /// An operation on a file failed.
    #[error(transparent)]
    File(#[from] FileError),
}

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

/// Adds the action to the error of a system call that concerns no path.
pub(crate) trait Context<T> {
    /// `action` completes "cannot …".
    fn to(self, action: &'static str) -> Result<T>;
}

impl<T, E: Into<io::Error>> Context<T> for Result<T, E> {
    fn to(self, action: &'static str) -> Result<T> {
        self.map_err(|source| Error::System { action, source: source.into() })
    }
}
