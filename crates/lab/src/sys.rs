//! Small wrappers around the kernel's interfaces.

use std::fs::{self, Permissions};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::{Duration, Instant};

use coracle_host::backoff::Backoff;
use coracle_host::fs::{PUBLIC_DIR, PathContext};
use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, Signal};
use rustix::thread::{ThreadNameSpaceType, UnshareFlags};
use serde::de::DeserializeOwned;

use crate::error::{Context, Error, Result};

/// How long to wait for what normally takes milliseconds.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Polls until `done`. `what` completes "waiting for …".
pub fn wait_for(what: &'static str, mut done: impl FnMut() -> Result<bool>) -> Result<()> {
    let deadline = Instant::now() + PATIENCE;
    let mut backoff = Backoff::new(Duration::from_millis(1), Duration::from_millis(50));
    while !done()? {
        if Instant::now() > deadline {
            return Err(Error::Timeout(what));
        }
        std::thread::sleep(backoff.next_delay());
    }
    Ok(())
}

/// A handle that never comes to mean another process, and keeps none of the process's namespaces alive.
pub struct ProcessHandle(OwnedFd);

impl ProcessHandle {
    pub fn open(pid: u32) -> Result<Self> {
        let pid = i32::try_from(pid).ok().and_then(Pid::from_raw).ok_or(Errno::SRCH);
        pid.and_then(|pid| rustix::process::pidfd_open(pid, PidfdFlags::empty())).map(Self).to("open a process")
    }

    /// Does nothing if the process has ended.
    pub fn signal(&self, signal: Signal) -> Result<()> {
        match rustix::process::pidfd_send_signal(&self.0, signal) {
            Err(Errno::SRCH) => Ok(()),
            result => result.to("signal a process"),
        }
    }

    pub fn has_ended(&self) -> bool {
        use rustix::event::{PollFd, PollFlags, Timespec, poll};
        poll(&mut [PollFd::new(&self.0, PollFlags::IN)], Some(&Timespec::default())) == Ok(1)
    }

    /// Moves the calling thread into some of the process's namespaces. A pid namespace applies to children only.
    pub fn join(&self, namespaces: ThreadNameSpaceType) -> Result<()> {
        rustix::thread::move_into_thread_name_spaces(self.0.as_fd(), namespaces).to("enter a namespace of the lab")
    }

    /// Runs `work` on a thread in the process's network namespace.
    pub fn in_network<T: Send>(&self, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        on_own_thread(|| self.join(ThreadNameSpaceType::NETWORK).and_then(|()| work()))
    }
}

/// Runs `work` on a thread that ends with it, so that it may change namespaces.
pub fn on_own_thread<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    std::thread::scope(|scope| scope.spawn(work).join()).unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

/// Gives the calling thread new namespaces.
#[expect(unsafe_code)]
pub fn unshare(namespaces: UnshareFlags) -> Result<()> {
    // SAFETY: the only hazard is a thread with a table of descriptors of its own, and that flag is masked out.
    unsafe { rustix::thread::unshare_unsafe(namespaces - UnshareFlags::FILES) }.to("create namespaces")
}

pub fn read(path: impl AsRef<Path>) -> Result<String> {
    Ok(fs::read_to_string(&path).at("read", &path)?)
}

pub fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T> {
    Ok(serde_json::from_str(&read(path)?).at("understand", path)?)
}

/// Writes in place and without a sync, as suits kernel files and those that do not outlast a lab.
pub fn write(path: impl AsRef<Path>, content: impl AsRef<[u8]>) -> Result<()> {
    Ok(fs::write(&path, content).at("write", &path)?)
}

/// Creates a folder and its missing parents, open to all whatever the umask.
pub fn make_dirs(dir: &Path) -> Result<()> {
    let missing: Vec<_> = dir.ancestors().take_while(|dir| !dir.exists()).collect();
    for dir in missing.into_iter().rev() {
        fs::create_dir(dir)
            .and_then(|()| fs::set_permissions(dir, Permissions::from_mode(PUBLIC_DIR)))
            .at("create", dir)?;
    }
    Ok(())
}

pub fn remove_tree(dir: &Path) -> Result<()> {
    match fs::remove_dir_all(dir) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        result => Ok(result.at("remove", dir)?),
    }
}

/// A random UUID in its usual form.
pub fn uuid() -> Result<String> {
    Ok(read("/proc/sys/kernel/random/uuid")?.trim().to_owned())
}
