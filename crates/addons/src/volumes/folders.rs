//! Making and removing a volume's folder. Neither its PersistentVolume nor what a pod has put there is trusted.

use std::ffi::{CString, OsStr};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use coracle_host::fs::{self, FileError, PathContext};
use rustix::fs::{AtFlags, Dir, Mode, OFlags, ResolveFlags, fchmod, fstat, fsync, mkdirat, openat, openat2, unlinkat};
use rustix::io::Errno;

const FOLDER: OFlags = OFlags::RDONLY.union(OFlags::DIRECTORY).union(OFlags::CLOEXEC);

/// Open to all, for pods of any user. It is `root` that keeps the host's users out.
pub(super) fn make(root: &Path, volume: &str, path: &Path) -> Result<(), FileError> {
    let name = own_name(root, volume, path).at("create", path)?;
    close(root)?;
    let create = || {
        let root = rustix::fs::open(root, FOLDER, Mode::empty())?;
        ignoring(Errno::EXIST, mkdirat(&root, name, Mode::RWXU))?;
        let folder = enter(&root, name)?;
        fchmod(&folder, Mode::RWXU | Mode::RWXG | Mode::RWXO)?;
        fsync(&folder).and_then(|()| fsync(&root))
    };
    create().map_err(explained).at("create", path)
}

/// A folder that also holds the operator's own files is left as open as it is.
fn close(root: &Path) -> Result<(), FileError> {
    let is_ours = |name: &OsStr| name.as_encoded_bytes().starts_with(b"pvc-") || name == "lost+found";
    if fs::list_dir(root)?.iter().filter_map(|entry| entry.file_name()).all(is_ours) {
        return fs::create_private_dir(root);
    }
    if root.metadata().at("read", root)?.permissions().mode() & 0o007 != 0 {
        tracing::warn!("any user of this host can write to the volumes in {}. Remedy: chmod 700 it", root.display());
    }
    Ok(())
}

pub(super) fn remove(root: &Path, volume: &str, path: &Path) -> Result<(), FileError> {
    let name = own_name(root, volume, path).at("remove", path)?;
    let delete = || {
        let root = rustix::fs::open(root, FOLDER, Mode::empty())?;
        remove_tree(
            root.try_clone().map_err(|_| Errno::MFILE)?,
            CString::new(name.as_encoded_bytes()).map_err(|_| Errno::INVAL)?,
        )?;
        fsync(&root)
    };
    let outcome = if root.exists() { delete() } else { Ok(()) };
    outcome.map_err(explained).at("remove", path)
}

/// The name ties a folder to one volume, so no volume can claim another's.
fn own_name<'a>(root: &Path, volume: &str, path: &'a Path) -> io::Result<&'a OsStr> {
    let is_own = |name: &&OsStr| {
        path.parent() == Some(root) && name.as_encoded_bytes().starts_with(format!("{volume}_").as_bytes())
    };
    path.file_name()
        .filter(is_own)
        .ok_or_else(|| io::Error::other(format!("it is not this volume's own folder in {}", root.display())))
}

/// A folder on the way down, and the entries of it that are still to go.
struct Level {
    identity: (u64, u64),
    entries: Vec<CString>,
}

/// It holds one descriptor and no recursion, since a pod can nest folders without end.
fn remove_tree(mut folder: OwnedFd, name: CString) -> Result<(), Errno> {
    let identity = |folder: &OwnedFd| fstat(folder).map(|stat| (stat.st_dev, stat.st_ino));
    let mut levels = vec![Level { identity: identity(&folder)?, entries: vec![name] }];
    while let Some(level) = levels.last_mut() {
        let Some(entry) = level.entries.last() else {
            levels.pop();
            let Some(parent) = levels.last_mut() else { break };
            folder = openat(&folder, "..", FOLDER, Mode::empty())?;
            // It has been moved meanwhile, and going on could lead out of the volume.
            if identity(&folder)? != parent.identity {
                return Err(Errno::STALE);
            }
            parent.entries.pop().map_or(Ok(()), |emptied| unlinkat(&folder, &emptied, AtFlags::REMOVEDIR))?;
            continue;
        };
        match unlinkat(&folder, entry, AtFlags::empty()) {
            Err(Errno::ISDIR) => {
                folder = enter(&folder, entry)?;
                let names = Dir::read_from(&folder)?.map(|entry| entry.map(|entry| entry.file_name().to_owned()));
                let entries =
                    names.filter(|name| !matches!(name.as_ref().map(|name| name.to_bytes()), Ok(b"." | b"..")));
                levels.push(Level { identity: identity(&folder)?, entries: entries.collect::<Result<_, _>>()? });
            }
            outcome => ignoring(Errno::NOENT, outcome).map(|()| drop(level.entries.pop()))?,
        }
    }
    Ok(())
}

fn enter(parent: &OwnedFd, name: impl rustix::path::Arg) -> Result<OwnedFd, Errno> {
    openat2(
        parent,
        name,
        FOLDER,
        Mode::empty(),
        ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS | ResolveFlags::NO_XDEV,
    )
}

fn ignoring(harmless: Errno, outcome: Result<(), Errno>) -> Result<(), Errno> {
    outcome.or_else(|error| if error == harmless { Ok(()) } else { Err(error) })
}

fn explained(error: Errno) -> io::Error {
    match error {
        Errno::XDEV | Errno::BUSY => io::Error::other("something is mounted in it; unmount that"),
        Errno::LOOP => io::Error::other("it is a link"),
        other => other.into(),
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn a_volume_is_open_in_a_closed_folder_and_its_removal_follows_no_link() {
        let dir = tempfile::tempdir().unwrap();
        let (root, outside) = (dir.path().join("storage"), dir.path().join("outside"));
        let (path, linked) = (root.join("pvc-1_shop_data"), root.join("pvc-2_shop_data"));
        fs::write_atomic(&outside.join("precious"), "", fs::PUBLIC_FILE).unwrap();
        make(&root, "pvc-1", &path).unwrap();
        assert_eq!([&root, &path].map(|dir| dir.metadata().unwrap().permissions().mode() & 0o777), [0o700, 0o777]);

        [path.join("link"), linked.clone()].iter().for_each(|link| symlink(&outside, link).unwrap());
        assert!(make(&root, "pvc-2", &linked).is_err());
        // Deeper than a path or a table of descriptors can go.
        let descend =
            |folder: OwnedFd, _| mkdirat(&folder, "deep", Mode::RWXU).and_then(|()| enter(&folder, "deep")).unwrap();
        (0..3000).fold(rustix::fs::open(&path, FOLDER, Mode::empty()).unwrap(), descend);
        for _ in 0..2 {
            remove(&root, "pvc-1", &path).and(remove(&root, "pvc-2", &linked)).unwrap();
        }
        assert!(fs::list_dir(&root).unwrap().is_empty() && outside.join("precious").exists());
    }

    #[test]
    fn a_volume_can_claim_no_path_but_its_own() {
        let dir = tempfile::tempdir().unwrap();
        let root = dir.path().join("storage");
        for path in [
            "storage",
            "storage/pvc-11_a_b",
            "storage/pvc-11_a_b/pvc-1_a_b",
            "pvc-1_a_b",
            "storage/../pvc-1_a_b",
            "storage/pvc-1_a_b/..",
        ] {
            let path = dir.path().join(path);
            std::fs::create_dir_all(&path).unwrap();
            assert!(
                remove(&root, "pvc-1", &path).is_err() && make(&root, "pvc-1", &path).is_err() && path.exists(),
                "{path:?}"
            );
        }
    }
}
