//! Collects the exit status of every process that ends below the shim.

use std::collections::HashMap;
use std::io;
use std::process::Command;
use std::sync::{Arc, Mutex};

use rustix::process::{Pid, WaitOptions, getpid, set_child_subreaper, wait};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::oneshot;

use crate::lock;

/// As a shell has it.
pub(crate) type Status = u32;

#[derive(Clone, Default)]
pub(crate) struct Reaper(Arc<Mutex<Book>>);

#[derive(Default)]
struct Book {
    awaited: HashMap<Pid, oneshot::Sender<Status>>,
    /// How many processes are being started whose IDs are not known yet.
    births: usize,
    /// Those that have ended meanwhile.
    unclaimed: HashMap<Pid, Status>,
}

/// For as long as it lasts, no process's end is forgotten.
pub(crate) struct Birth(Reaper);

impl Reaper {
    /// The runtime must have one thread, so that nothing is reaped between a spawn and its entry.
    pub(crate) fn start() -> io::Result<Self> {
        set_child_subreaper(Some(getpid()))?;
        let reaper = Self::default();
        let book = reaper.0.clone();
        let mut endings = signal(SignalKind::child())?;
        tokio::spawn(async move {
            while endings.recv().await.is_some() {
                while let Ok(Some((pid, status))) = wait(WaitOptions::NOHANG) {
                    let status = status.exit_status().or(status.terminating_signal().map(|signal| 128 + signal));
                    lock(&book).note(pid, status.unwrap_or(255).cast_unsigned());
                }
            }
        });
        Ok(reaper)
    }

    pub(crate) async fn run(&self, mut command: Command) -> io::Result<Status> {
        let pid = Pid::from_child(&command.spawn()?);
        // It holds our copies of the child's pipes.
        drop(command);
        let (sender, status) = oneshot::channel();
        lock(&self.0).awaited.insert(pid, sender);
        status.await.map_err(io::Error::other)
    }

    pub(crate) fn begin_birth(&self) -> Birth {
        lock(&self.0).births += 1;
        Birth(self.clone())
    }

    /// Whether it has not been reaped, and so still has its ID.
    pub(crate) fn awaits(&self, pid: Pid) -> bool {
        lock(&self.0).awaited.contains_key(&pid)
    }
}

impl Book {
    fn note(&mut self, pid: Pid, status: Status) {
        match self.awaited.remove(&pid) {
            Some(sender) => drop(sender.send(status)),
            None if self.births > 0 => drop(self.unclaimed.insert(pid, status)),
            None => {}
        }
    }
}

impl Birth {
    pub(crate) fn of(self, pid: Pid) -> oneshot::Receiver<Status> {
        let (sender, status) = oneshot::channel();
        let mut book = lock(&self.0.0);
        book.awaited.insert(pid, sender);
        if let Some(status) = book.unclaimed.remove(&pid) {
            book.note(pid, status);
        }
        status
    }
}

impl Drop for Birth {
    fn drop(&mut self) {
        let mut book = lock(&self.0.0);
        book.births -= 1;
        if book.births == 0 {
            book.unclaimed.clear();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_process_that_ends_before_its_id_is_known_is_remembered_only_during_a_birth() {
        let reaper = Reaper::default();
        let [quick, earlier] = [7, 8].map(|pid| Pid::from_raw(pid).unwrap());
        lock(&reaper.0).note(earlier, 1);
        let [first, second] = [(); 2].map(|()| reaper.begin_birth());
        lock(&reaper.0).note(quick, 3);
        let mut with_reused_id = first.of(earlier);
        assert_eq!(second.of(quick).try_recv(), Ok(3));
        assert!(with_reused_id.try_recv().is_err() && reaper.awaits(earlier) && !reaper.awaits(quick));
    }
}
