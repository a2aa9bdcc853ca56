//! A handle on a program that runs in the background on a host.

use std::fmt;
use std::process::ExitStatus;
use std::sync::{Arc, OnceLock};

use rustix::process::Signal;

use crate::error::{Context, Result};
use crate::helper::Started;
use crate::sys::ProcessHandle;

/// A background process on a host. It keeps running when this is dropped.
pub struct Process {
    pid: u32,
    handle: ProcessHandle,
    status: Arc<OnceLock<Option<ExitStatus>>>,
}

impl Process {
    pub(crate) fn watch(Started { mut child, own_pid }: Started) -> Result<Self> {
        let handle = ProcessHandle::open(child.id());
        let status = Arc::new(OnceLock::new());
        // A pid namespace cannot end while one of its processes is unreaped, so this cannot be left to the caller.
        let outcome = Arc::clone(&status);
        std::thread::Builder::new().spawn(move || outcome.set(child.wait().ok())).to("start a thread")?;
        Ok(Self { pid: own_pid, handle: handle?, status })
    }

    /// Its pid as the host sees it.
    pub fn pid(&self) -> u32 {
        self.pid
    }

    /// Sends a signal to this process alone. Does nothing if it has ended.
    pub fn signal(&self, signal: Signal) -> Result<()> {
        self.handle.signal(signal)
    }

    /// How it ended, or `None` while it runs. A power cut shows as `SIGKILL`.
    pub fn try_wait(&self) -> Option<ExitStatus> {
        if self.handle.has_ended() { *self.status.wait() } else { None }
    }
}

impl fmt::Debug for Process {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Process").field("pid", &self.pid).finish_non_exhaustive()
    }
}
