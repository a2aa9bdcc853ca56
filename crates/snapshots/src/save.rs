//! Takes one snapshot: to the folder, then to S3. A store is pruned only once it has the new snapshot.

use std::time::Instant;

use bytes::Bytes;
use coracle_host::error_chain;
use futures::Stream;

use crate::folder::Folder;
use crate::job::{Job, Tally, prune_store};
use crate::name::FileName;
use crate::origin::{Origin, Owner};
use crate::records::resource::ETCDSnapshotFile;
use crate::store::{Extra, Snapshot, Store};
use crate::transfer::{self, FROM_DATASTORE};
use crate::wire::Changes;
use crate::{Error, Snapshots, blocking, content, now};

/// How far saves in quick succession may push the time in a name ahead of the clock.
const MAX_LEAD_SECONDS: i64 = 60;

impl Snapshots {
    pub(crate) async fn save(&self, job: &Job, name: &str) -> Result<Changes, Error> {
        let mut last_time = self.turn.lock().await;
        let (began, mut tally) = (Instant::now(), Tally::default());
        let (labels, local) = (self.cluster.labels().await, Store::Local(job.folder.clone()));
        *last_time = next_time(*last_time, now());
        let written = self.meters.save.local.time(self.write(job, name, *last_time, labels.extra)).await;
        let file = FileName::new(name, &self.node, *last_time, job.compress);
        match written.map_err(Error::in_folder) {
            Err(error) => self.failed(&file, Some(&local), error, &mut tally),
            Ok((owner, snapshot)) => {
                *last_time = snapshot.file.time;
                self.stored(&snapshot, local, job, &owner, &mut tally).await;
                if let Some(flags) = &job.s3 {
                    let mut s3 = None;
                    let upload = async {
                        let bucket = self.cluster.bucket(flags).await?;
                        s3 = Some(Store::S3(bucket.clone()));
                        bucket.upload(&job.folder.path(&snapshot.file), &snapshot, &labels.cluster_id).await?;
                        Ok(Store::S3(bucket))
                    };
                    match self.meters.save.s3.time(upload).await {
                        Ok(store) => self.stored(&snapshot, store, job, &owner, &mut tally).await,
                        Err(error) => self.failed(&snapshot.file, s3.as_ref(), error, &mut tally),
                    }
                }
            }
        }
        self.meters.save.whole.note(began, tally.failures.is_empty());
        let outcome = tally.finish();
        let failure = outcome.as_ref().err().map(|error| format!("a snapshot failed: {}", error_chain(error)));
        failure.iter().for_each(|failure| tracing::error!("{failure}"));
        self.last_failure.send_replace(failure);
        outcome
    }

    async fn write(&self, job: &Job, name: &str, time: i64, extra: Extra) -> Result<(Owner, Snapshot), Error> {
        let owner = self.owner().await?;
        let origin = owner.origin(name, time, (self.token_hash)());
        let snapshot = write_locally(job, &owner, origin, extra, transfer::from_datastore(self.datastore.clone()));
        Ok((owner.clone(), snapshot.await?))
    }

    async fn stored(&self, snapshot: &Snapshot, store: Store, job: &Job, owner: &Owner, tally: &mut Tally) {
        tracing::info!("saved the snapshot {}{} ({} bytes)", store.url(), snapshot.file, snapshot.size);
        tally.changes.created.push(snapshot.file.to_string());
        self.meters.last_success(&store).set(now());
        if job.prunes {
            prune_store(&store, job, owner, &snapshot.origin.name, Some(&snapshot.file), tally).await;
        }
        self.backlog.changed(store);
    }

    /// Without a store, it is S3 and its settings that failed.
    fn failed(&self, file: &FileName, store: Option<&Store>, error: Error, tally: &mut Tally) {
        self.backlog.failed(ETCDSnapshotFile::failure(file, store, &self.node, error_chain(&error)));
        tally.failures.push(error);
    }
}

/// The datastore is asked only once the folder has proved usable.
pub(crate) async fn write_locally(
    job: &Job,
    owner: &Owner,
    origin: Origin,
    extra: Extra,
    source: impl Future<Output = Result<impl Stream<Item = Result<Bytes, Error>>, Error>>,
) -> Result<Snapshot, Error> {
    let (folder, writer, compress) = (job.folder.clone(), owner.clone(), job.compress);
    let (folder, staged, file, origin) = blocking(move || {
        let staged = folder.stage(&writer)?;
        let (file, origin) = place(&folder, origin, compress)?;
        Ok((folder, staged, file, origin))
    })
    .await?;
    let written = transfer::consume(source.await?, move |incoming| {
        content::pack(incoming, FROM_DATASTORE, &staged, &file)?;
        Ok(folder.publish(staged, file, origin, extra)?)
    });
    written.await
}

/// The time for a name. Two saves in one second get different ones, in their order.
fn next_time(last: i64, now: i64) -> i64 {
    if (now..now + MAX_LEAD_SECONDS).contains(&last) { last + 1 } else { now }
}

/// A free name, and a place in the order after all of this machine's snapshots. `origin.sequence` comes as the time.
fn place(folder: &Folder, origin: Origin, compress: bool) -> Result<(FileName, Origin), Error> {
    let name_at = |time, is_zip| FileName::new(&origin.name, &origin.node, time, is_zip);
    let mut time = origin.sequence;
    // A clock that was set back comes to the same second again.
    while [true, false].iter().any(|is_zip| folder.path(&name_at(time, *is_zip)).symlink_metadata().is_ok()) {
        time += 1;
    }
    let own = folder.list()?.into_iter().filter(|other| other.origin.machine == origin.machine);
    let sequence = own.map(|other| other.origin.sequence.saturating_add(1)).fold(time, i64::max);
    Ok((name_at(time, compress), Origin { sequence, ..origin }))
}

#[cfg(test)]
mod tests {
    #[test]
    fn names_run_ahead_of_the_clock_only_a_little() {
        assert_eq!([0, 999, 1000, 1005, 9000].map(|last| super::next_time(last, 1000)), [1000, 1000, 1001, 1006, 1000]);
    }
}
