//! Shows one child a file of ours in place of the host's, in a mount namespace of the child's own.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::mount::{self, MountPropagationFlags, UnmountFlags};
use rustix::thread::{self, LinkNameSpaceType, UnshareFlags};

use crate::fs::{FileError, PathContext};

#[derive(Clone, Debug)]
pub(super) struct StandIn {
    pub(super) ours: PathBuf,
    pub(super) place: PathBuf,
}

impl StandIn {
    /// Where that is not allowed the child runs all the same, and [`Self::show`] says so.
    #[expect(unsafe_code)]
    pub(super) fn prepare(command: &mut tokio::process::Command) {
        let unshare = || {
            // SAFETY: only the sharing of the table of descriptors can be a hazard, and that is left as it is.
            let _ = unsafe { thread::unshare_unsafe(UnshareFlags::NEWNS) };
            Ok(())
        };
        // SAFETY: it makes one system call, and neither allocates nor locks.
        unsafe { command.pre_exec(unshare) };
    }

    /// It has to be repeated: a mount holds on to a file that was replaced, and ends if its place is.
    pub(super) fn show(&self, pid: u32) -> Result<(), FileError> {
        // A thread of its own, since it does not come back from the child's namespace.
        let outcome = std::thread::scope(|scope| {
            let mounting = std::thread::Builder::new().spawn_scoped(scope, || self.mount_for(pid))?;
            mounting.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        });
        outcome.at("mount over a child's", &self.place)
    }

    #[expect(unsafe_code)]
    fn mount_for(&self, pid: u32) -> io::Result<()> {
        let identity = |path: &Path| path.metadata().map(|found| (found.dev(), found.ino()));
        let namespace = PathBuf::from(format!("/proc/{pid}/ns/mnt"));
        if identity(&namespace)? == identity(Path::new("/proc/thread-self/ns/mnt"))? {
            return Err(io::Error::other("this host allows it no mount namespace"));
        }
        // SAFETY: as above.
        unsafe { thread::unshare_unsafe(UnshareFlags::FS) }?;
        thread::move_into_link_name_space(File::open(namespace)?.as_fd(), Some(LinkNameSpaceType::Mount))?;
        if identity(&self.ours)? != identity(&self.place)? {
            // The host's mounts still arrive here, and none leaves.
            mount::mount_change("/", MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC)?;
            // The first time there is nothing to unmount.
            let _ = mount::unmount(&self.place, UnmountFlags::DETACH);
            mount::mount_bind(&self.ours, &self.place)?;
        }
        Ok(())
    }
}
