//! The snapshots' part of the status.

use std::path::Path;
use std::sync::Arc;

use coracle_config::Paths;
use coracle_host::status::{Report, Severity, Snapshot};

use crate::folder::Folder;
use crate::{Snapshots, blocking};

/// The newest snapshot in a folder. It blocks.
pub fn latest_in(dir: &Path, paths: &Paths) -> Option<Snapshot> {
    let snapshots = Folder::new(dir, paths).list().ok()?.into_iter();
    let latest = snapshots.max_by_key(|snapshot| snapshot.origin.sequence.max(snapshot.file.time))?;
    Some(Snapshot { name: latest.file.to_string(), time: latest.file.time, bytes: latest.size })
}

pub(crate) async fn report(snapshots: Arc<Snapshots>) -> Report {
    let failure = snapshots.last_failure.borrow().clone();
    let latest = blocking(move || Ok(latest_in(&snapshots.settings.dir, &snapshots.paths))).await;
    let mut report = Report { last_snapshot: latest.ok().flatten(), ..Report::default() };
    if let Some(failure) = failure {
        report.add_problem(Severity::Degraded, &failure, "mend that cause, and run `coracle etcd-snapshot save`");
    }
    report
}
