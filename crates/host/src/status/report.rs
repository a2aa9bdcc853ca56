//! What `coracle status -o json` prints. Later releases may only add fields.

#![expect(missing_docs, reason = "docs/troubleshooting.md describes the fields")]

use serde::{Deserialize, Serialize};

/// What the parts of a machine say of themselves. Each fills in only its own fields.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Report {
    pub children: Vec<Child>,
    pub datastore: Option<Datastore>,
    pub backends: Vec<Backend>,
    pub tunnels: Vec<Tunnel>,
    pub last_snapshot: Option<Snapshot>,
    pub pending_passwords: Vec<String>,
    pub problems: Vec<Problem>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Child {
    pub name: String,
    /// `None` while it waits to be started again.
    pub pid: Option<u32>,
    /// How often it has ended unasked.
    pub exits: u32,
    pub last_exit: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Datastore {
    pub kind: String,
    pub healthy: bool,
    pub members: Vec<Member>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Member {
    pub name: String,
    pub address: String,
    pub healthy: bool,
    pub leader: bool,
    pub learner: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Backend {
    pub balancer: String,
    pub address: String,
    pub state: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Tunnel {
    /// The node that it comes from, or the server that it leads to.
    pub peer: String,
    pub incoming: bool,
    pub open: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Snapshot {
    pub name: String,
    /// In seconds since 1970.
    pub time: i64,
    pub bytes: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Problem {
    pub severity: Severity,
    pub cause: String,
    pub remedy: String,
}

/// The worst comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    /// This machine does not do its job.
    Failing,
    /// It does, and something needs attention.
    Degraded,
}

impl Report {
    /// Adds a problem. A cause that ends with a remedy of its own keeps that one.
    pub fn add_problem(&mut self, severity: Severity, cause: &str, remedy: &str) {
        let (cause, remedy) = cause.split_once(". Remedy: ").unwrap_or((cause, remedy));
        self.problems.push(Problem { severity, cause: cause.to_owned(), remedy: remedy.to_owned() });
    }

    /// A report of nothing but one problem.
    pub fn of_problem(severity: Severity, cause: &str, remedy: &str) -> Self {
        let mut report = Self::default();
        report.add_problem(severity, cause, remedy);
        report
    }

    pub(super) fn absorb(&mut self, other: Self) {
        let Self { children, datastore, backends, tunnels, last_snapshot, pending_passwords, problems } = other;
        self.children.extend(children);
        self.datastore = self.datastore.take().or(datastore);
        self.backends.extend(backends);
        self.tunnels.extend(tunnels);
        self.last_snapshot = self.last_snapshot.take().or(last_snapshot);
        self.pending_passwords.extend(pending_passwords);
        self.problems.extend(problems);
    }
}
