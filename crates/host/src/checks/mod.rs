//! Whether this host can run a node: facts are observed, then judged by pure functions. Nothing is changed.

mod firewall;
mod requirements;

use std::fmt;
use std::io::ErrorKind;
use std::net::{SocketAddr, TcpListener};
use std::path::Path;

use ipnet::IpNet;

pub use self::firewall::{Needs, examine as firewall};
pub use self::requirements::for_kube_proxy;
use crate::cgroups::Cgroups;
use crate::fs::FileError;
use crate::memory::{self, MIB};

/// How much a finding matters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    /// Nothing is wrong.
    Fine,
    /// Something could not be examined, or works less well than it could.
    Warning,
    /// The node starts, and pods' traffic is dropped.
    Blocking,
    /// The node cannot start.
    Fatal,
}

/// The result of one check.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Finding {
    /// How much it matters.
    pub severity: Severity,
    /// What was found.
    pub summary: String,
    /// What to do about it.
    pub remedy: Option<String>,
}

impl Finding {
    fn fine(summary: impl Into<String>) -> Self {
        Self { severity: Severity::Fine, summary: summary.into(), remedy: None }
    }

    fn problem(severity: Severity, summary: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self { severity, summary: summary.into(), remedy: Some(remedy.into()) }
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&coracle_errors::with_remedy(&self.summary, self.remedy.as_deref()))
    }
}

/// Examines the kernel, the cgroups and the programs. `overlay_dir` is where containerd will stack overlays, if it will.
pub fn system(overlay_dir: Option<&Path>, pod_ranges: &[IpNet]) -> Result<Vec<Finding>, FileError> {
    Ok(requirements::judge(&requirements::observe(overlay_dir, pod_ranges)?))
}

/// Whether the host has the `least` bytes that a `role` is known to work with.
pub fn memory(role: &str, least: u64) -> Result<Finding, FileError> {
    let total = memory::total(&Cgroups::detect()?);
    let summary = format!("the host has {} MiB of memory", total / MIB);
    // The kernel keeps up to a tenth of a small machine's for itself.
    if total >= least / 10 * 9 {
        return Ok(Finding::fine(summary));
    }
    let remedy = format!("give it {} MiB or more; with less, the node stalls and its pods are stopped", least / MIB);
    Ok(Finding::problem(Severity::Warning, format!("{summary}, which is too little for {role}"), remedy))
}

/// Tries each TCP address, given with the program that will listen there.
pub fn ports(listeners: &[(SocketAddr, &str)]) -> Vec<Finding> {
    let problem = |(address, user): &(SocketAddr, &str)| {
        let error = TcpListener::bind(address).err()?.kind();
        let remedy = match error {
            ErrorKind::AddrInUse => format!("stop the program that `ss -ltnp sport = :{}` names", address.port()),
            _ => "choose an address that this host has".to_owned(),
        };
        Some(Finding::problem(Severity::Fatal, format!("{user} cannot listen on {address}: {error}"), remedy))
    };
    let problems: Vec<_> = listeners.iter().filter_map(problem).collect();
    if problems.is_empty() { vec![Finding::fine("the ports are free")] } else { problems }
}
