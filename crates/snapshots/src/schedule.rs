//! Takes snapshots when they are due, on machines whose clocks jump.

use std::sync::Arc;
use std::time::Duration;

use coracle_config::snapshots::Schedule;
use coracle_host::error_chain;
use tokio::time::{Instant, sleep, sleep_until};

use crate::folder::Folder;
use crate::job::Job;
use crate::{Error, Snapshots, blocking, now};

/// How soon a change of the clock is noticed.
const LOOK_SECONDS: i64 = 30;
/// Keeps the servers of a cluster from all being busy in the same moment.
const MAX_JITTER_MS: u64 = 5000;

impl Snapshots {
    /// Returns at once if there is no schedule.
    pub(crate) async fn follow_schedule(self: Arc<Self>) {
        if let Err(error) = self.sweep_folder().await {
            tracing::warn!("cannot remove unfinished snapshots: {}", error_chain(&error));
        }
        let Some(schedule) = &self.settings.schedule else { return };
        let mut last = Instant::now();
        loop {
            match schedule {
                Schedule::Every(distance) => sleep_until(last + *distance).await,
                Schedule::Calendar { .. } => wait_by_clock(schedule).await,
            }
            last = Instant::now();
            let job = Job::of(&self.settings, &self.paths);
            // A save logs its own failure.
            let _ = self.clone().detached(|this| async move { this.save(&job, &this.settings.name).await }).await;
        }
    }

    async fn sweep_folder(&self) -> Result<(), Error> {
        let _turn = self.turn.lock().await;
        let (folder, owner) = (Folder::new(&self.settings.dir, &self.paths), self.owner().await?);
        blocking(move || Ok(folder.sweep(&owner)?)).await
    }
}

async fn wait_by_clock(schedule: &Schedule) {
    let mut due = i64::MAX;
    while let Some(seconds) = step(schedule, &mut due, now()) {
        sleep(Duration::from_secs(seconds.unsigned_abs())).await;
    }
    sleep(Duration::from_millis(fastrand::u64(..MAX_JITTER_MS))).await;
}

/// How long to sleep before the next look at the clock, or `None` if a snapshot is due.
///
/// A jump forward over many due times brings one snapshot. A jump back does not wait for the time that was planned.
fn step(schedule: &Schedule, due: &mut i64, now: i64) -> Option<i64> {
    if now >= *due {
        return None;
    }
    *due = schedule.next_after(now).map_or(*due, |next| next.min(*due));
    Some((*due - now).clamp(1, LOOK_SECONDS))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The seconds that pass until an hourly snapshot is due, if the clock jumps after the first look.
    fn wait(jump: i64) -> i64 {
        const START: i64 = 1_800_000_000;
        let (schedule, mut due, mut passed) = ("TZ=UTC @hourly".parse().unwrap(), i64::MAX, 0);
        while let Some(seconds) = step(&schedule, &mut due, START + passed + if passed > 0 { jump } else { 0 }) {
            passed += seconds;
        }
        passed
    }

    #[test]
    fn a_jump_of_the_clock_neither_stops_nor_delays_the_schedule() {
        assert_eq!([0, 600, 365 * 86_400, -365 * 86_400].map(wait), [3600, 3000, LOOK_SECONDS, 3600]);
    }
}
