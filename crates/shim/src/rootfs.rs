//! Mounts a container's root file system, as the overlayfs and native snapshotters describe it.

use std::ffi::CString;
use std::io;
use std::path::{Path, PathBuf};

use containerd_shim_protos::api::Mount;
use coracle_host::fs::{FileError, PathContext};
use coracle_host::tasks::aside;
use rustix::mount::{MountFlags, mount, mount_remount};

/// The kernel takes one page of options.
const MAX_OPTION_BYTES: usize = 4095;
const LOWER: &str = "lowerdir=";

#[derive(Debug, PartialEq)]
struct Request {
    flags: MountFlags,
    data: String,
    /// What the layers' paths start from, if they were too long.
    base: Option<PathBuf>,
}

/// Both directions can wait for the disk, and the pod's other containers must not wait with them.
pub(crate) async fn attach(mounts: Vec<Mount>, place: PathBuf) -> Result<(), FileError> {
    aside(move || {
        mounts.iter().try_for_each(|wanted| attach_one(wanted, &place).at("mount a root file system at", &place))
    })
    .await
}

pub(crate) async fn detach(place: PathBuf) -> Result<(), FileError> {
    aside(move || coracle_host::mounts::detach(&place)).await
}

fn attach_one(wanted: &Mount, place: &Path) -> io::Result<()> {
    let Request { flags, data, base } = Request::of(&wanted.options);
    if let Some(base) = base {
        own_working_directory()?;
        std::env::set_current_dir(base)?;
    }
    let place = place.join(wanted.target.trim_start_matches('/'));
    mount(&wanted.source, &place, &wanted.type_, flags, CString::new(data)?.as_c_str())?;
    if flags.contains(MountFlags::BIND | MountFlags::RDONLY) {
        mount_remount(&place, flags, "")?;
    }
    Ok(())
}

#[expect(unsafe_code)]
fn own_working_directory() -> io::Result<()> {
    // SAFETY: only the sharing of the table of descriptors can be a hazard, and that is left as it is.
    Ok(unsafe { rustix::thread::unshare_unsafe(rustix::thread::UnshareFlags::FS) }?)
}

impl Request {
    fn of(options: &[String]) -> Self {
        let mut flags = MountFlags::empty();
        let mut data = Vec::new();
        for option in options {
            flags |= match option.as_str() {
                "bind" => MountFlags::BIND,
                "rbind" => MountFlags::BIND | MountFlags::REC,
                "ro" => MountFlags::RDONLY,
                "noatime" => MountFlags::NOATIME,
                "nodev" => MountFlags::NODEV,
                "nodiratime" => MountFlags::NODIRATIME,
                "noexec" => MountFlags::NOEXEC,
                "nosuid" => MountFlags::NOSUID,
                "relatime" => MountFlags::RELATIME,
                "rw" | "defaults" => continue,
                _ => {
                    data.push(option.clone());
                    continue;
                }
            };
        }
        let is_too_long = data.join(",").len() > MAX_OPTION_BYTES;
        let base = data.iter_mut().find(|option| is_too_long && option.starts_with(LOWER)).and_then(shorten);
        Self { flags, data: data.join(","), base }
    }
}

/// Takes out of the layers' paths the folder that they share, and returns it.
fn shorten(option: &mut String) -> Option<PathBuf> {
    let layers = Vec::from_iter(option[LOWER.len()..].split(':').map(Path::new));
    let base = layers[0].ancestors().skip(1).find(|dir| layers.iter().all(|layer| layer.starts_with(dir)))?.to_owned();
    let short = Vec::from_iter(layers.iter().filter_map(|layer| layer.strip_prefix(&base).ok()?.to_str()));
    *option = LOWER.to_owned() + &short.join(":");
    Some(base)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn flags_are_told_from_data_and_only_many_layers_get_short_paths() {
        let base = format!("/{}/snapshots", "x".repeat(80));
        let request = |layers| {
            let lower = Vec::from_iter((1..=layers).map(|layer| format!("{base}/{layer}/fs"))).join(":");
            Request::of(&["ro".to_owned(), "index=off".to_owned(), format!("{LOWER}{lower}")])
        };
        let data = format!("index=off,lowerdir={base}/1/fs");
        assert_eq!(request(1), Request { flags: MountFlags::RDONLY, data, base: None });
        let many = request(127);
        assert!(many.data.starts_with("index=off,lowerdir=1/fs:2/fs:") && many.data.ends_with(":127/fs"));
        assert_eq!(many.base, Some(base.into()));
    }
}
