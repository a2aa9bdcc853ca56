//! What has become of a child, and what the status makes of that.

use std::path::Path;
use std::time::Instant;

use super::STABLE_AFTER;
use crate::status::{Child, Report, Severity};

#[derive(Debug, Default)]
pub(super) struct History {
    pub(super) pid: Option<u32>,
    /// How often it has ended unasked.
    pub(super) exits: u32,
    /// How and when it last did.
    pub(super) last_exit: Option<(String, Instant)>,
}

impl History {
    pub(super) fn report(&self, name: &str, log: &Path) -> Report {
        let last_exit = self.last_exit.as_ref().map(|(ending, _)| ending.clone());
        let child = Child { name: name.to_owned(), pid: self.pid, exits: self.exits, last_exit };
        let mut report = Report { children: vec![child], ..Report::default() };
        if let Some((ending, at)) = self.last_exit.as_ref().filter(|(_, at)| at.elapsed() < STABLE_AFTER) {
            let severity = if self.pid.is_some() { Severity::Degraded } else { Severity::Failing };
            let remedy = format!("look for the cause in {}; Coracle starts it again", log.display());
            report.add_problem(severity, &format!("{} s ago {name} {ending}", at.elapsed().as_secs()), &remedy);
        }
        report
    }
}
