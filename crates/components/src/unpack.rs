//! Copying chosen files out of an archive, as a stream.
//!
//! An archive never decides where anything is written: destinations come from the lock file, and links, devices and
//! modes are not reproduced.

use std::fs::{self, File};
use std::io::{self, BufReader, Read, Seek};
use std::path::{Component, Path};

use crate::error::Problem;
use crate::lock::Files;

const FILE_LIMIT: u64 = 1 << 30;

/// Writes `files` below `folder`. The ending of `name` tells the format.
pub(crate) fn unpack(archive: &Path, name: &str, files: &Files, folder: &Path) -> Result<(), Problem> {
    let unpacked = File::open(archive).and_then(|file| from_reader(BufReader::new(file), name, files, folder));
    unpacked.map_err(|source| Problem::Unpack { name: name.to_owned(), source })
}

fn from_reader(archive: impl Read + Seek, name: &str, files: &Files, folder: &Path) -> io::Result<()> {
    match bare_program(name, files) {
        Some(destination) => write(archive, &folder.join(destination)).map(drop),
        None => with_tar(archive, name, "pkg-", |tar| from_tar(tar, files, folder)),
    }
}

/// Where a download goes that is no archive, but the program itself.
fn bare_program<'a>(name: &str, files: &'a Files) -> Option<&'a String> {
    files.iter().find(|(_, pattern)| matches(pattern, name)).map(|(destination, _)| destination)
}

fn write(mut content: impl Read, destination: &Path) -> io::Result<u64> {
    destination.parent().map_or(Ok(()), fs::create_dir_all)?;
    let mut writer = io::BufWriter::with_capacity(64 << 10, File::create_new(destination)?);
    let size = io::copy(&mut content, &mut writer)?;
    writer.into_inner()?;
    Ok(size)
}

/// The path and the text of each licence in an archive.
pub(crate) fn licences(archive: &Path, name: &str, files: &Files) -> io::Result<Vec<(String, Vec<u8>)>> {
    const PLACES: [&str; 3] = ["info/licenses/*", "*usr/share/doc/*/copyright", "*LICENSE*"];
    let mut found = Vec::new();
    // Some builders put a conda package's licences with its description, and others with its files.
    for part in ["info-", "pkg-"].into_iter().filter(|_| bare_program(name, files).is_none()) {
        with_tar(BufReader::new(File::open(archive)?), name, part, |tar| {
            for entry in tar::Archive::new(tar).entries()? {
                let mut entry = entry?;
                let mut text = Vec::new();
                let path = entry.path()?.display().to_string();
                if entry.header().entry_type().is_file() && PLACES.iter().any(|place| matches(place, &path)) {
                    entry.read_to_end(&mut text)?;
                    found.push((path, text));
                }
            }
            Ok(())
        })?;
        if !found.is_empty() {
            break;
        }
    }
    Ok(found)
}

/// Hands over an archive's tar file. A conda package has two, of which `conda_part` begins the wanted one's name.
fn with_tar(
    archive: impl Read + Seek,
    name: &str,
    conda_part: &str,
    read: impl FnOnce(&mut dyn Read) -> io::Result<()>,
) -> io::Result<()> {
    let no_payload = || io::Error::other("it has no payload");
    match name.rsplit('.').next() {
        Some("conda") => {
            let mut zip = zip::ZipArchive::new(archive)?;
            let part = zip.file_names().flatten().find(|name| name.starts_with(conda_part));
            let part = part.ok_or_else(no_payload)?.into_owned();
            decompress(zip.by_name(&part)?, &part, read)
        }
        Some("deb") => {
            let mut members = ar::Archive::new(archive);
            while let Some(member) = members.next_entry().transpose()? {
                let name = String::from_utf8_lossy(member.header().identifier()).into_owned();
                if name.starts_with("data.tar") {
                    return decompress(member, &name, read);
                }
            }
            Err(no_payload())
        }
        _ => decompress(archive, name, read),
    }
}

fn decompress(packed: impl Read, name: &str, read: impl FnOnce(&mut dyn Read) -> io::Result<()>) -> io::Result<()> {
    match name.rsplit('.').next() {
        Some("bz2") => read(&mut bzip2::read::MultiBzDecoder::new(packed)),
        Some("gz" | "tgz") => read(&mut flate2::read::MultiGzDecoder::new(packed)),
        Some("xz") => read(&mut liblzma::read::XzDecoder::new(packed)),
        Some("zst") => read(&mut zstd::Decoder::new(packed)?),
        _ => Err(io::Error::other(format!("{name} is compressed in an unknown way"))),
    }
}

fn from_tar(reader: impl Read, files: &Files, folder: &Path) -> io::Result<()> {
    let mut wanted: Vec<_> = files.iter().collect();
    let mut tar = tar::Archive::new(reader);
    let mut entries = tar.entries()?;
    while let Some((_, lacking)) = wanted.first() {
        let entry = entries.next().ok_or_else(|| io::Error::other(format!("it has no file {lacking}")))??;
        let path = entry.path()?.into_owned();
        if !path.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir)) {
            return Err(io::Error::other(format!("its entry {path:?} leads out of the archive")));
        }
        let name = path.strip_prefix(".").unwrap_or(&path).to_string_lossy();
        let position = wanted.iter().position(|(_, pattern)| matches(pattern, &name));
        let Some(position) = position.filter(|_| entry.header().entry_type().is_file()) else { continue };
        write_entry(entry, &folder.join(wanted.swap_remove(position).0))?;
    }
    Ok(())
}

pub(crate) fn write_entry(entry: tar::Entry<impl Read>, destination: &Path) -> io::Result<()> {
    let path = entry.path()?.into_owned();
    let size = entry.size();
    if size > FILE_LIMIT {
        return Err(io::Error::other(format!("its entry {path:?} is larger than {FILE_LIMIT} bytes")));
    }
    if write(entry, destination)? != size {
        return Err(io::Error::other(format!("its entry {path:?} is cut short")));
    }
    Ok(())
}

/// Whether `name` fits a pattern in which `*` stands for any text.
fn matches(pattern: &str, name: &str) -> bool {
    let Some((start, pattern)) = pattern.split_once('*') else { return pattern == name };
    let Some(name) = name.strip_prefix(start) else { return false };
    (0..=name.len()).filter_map(|skipped| name.get(skipped..)).any(|rest| matches(pattern, rest))
}

#[cfg(test)]
mod tests {
    use super::matches;

    #[test]
    fn patterns_match_whole_names() {
        assert!(matches("*/libmd.so.0.*", "usr/lib/x86_64-linux-gnu/libmd.so.0.0.5"));
        assert!(matches("etcd-*/etcd", "etcd-v3.5.27-linux-amd64/etcd"));
        assert!(!matches("etcd-*/etcd", "etcd-v3.5.27-linux-amd64/etcdctl"));
        assert!(!matches("bin/ctr", "usr/bin/ctr"));
    }
}
