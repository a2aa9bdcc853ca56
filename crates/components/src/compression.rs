//! Writes one pack. The same folders give the same bytes.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::process::Command;

use coracle_host::fs::{self, FileError, PathContext};
use liblzma::stream::{Check, Filters, LzmaOptions, Stream};
use liblzma::write::XzEncoder;
use object::Object;

use crate::digest;
use crate::folder::Folder;
use crate::pack::Pack;

/// How a release is compressed.
pub struct Compression {
    /// As `uname -m` prints it.
    pub architecture: &'static str,
    /// The `strip` of binutils for that architecture.
    pub strip: String,
    /// Takes a tenth of the time, for twice the size.
    pub is_quick: bool,
}

pub(crate) struct Content {
    /// The folder's name on the hosts.
    pub(crate) name: String,
    pub(crate) folder: Folder,
}

impl Compression {
    /// It is kept in `root`, for the next release with the same components.
    pub(crate) fn pack(
        &self,
        root: &Path,
        name: &str,
        window_mib: u32,
        contents: &[Content],
    ) -> Result<(Pack, PathBuf), FileError> {
        let folders = Vec::from_iter(contents.iter().map(|content| content.name.clone()));
        let key = digest::of_bytes(format!("{folders:?} {window_mib} {}", self.is_quick));
        let path = root.join("packs").join(format!("{name}-{key:.12}.tar.xz"));
        if !path.exists() {
            tracing::info!("compressing {}", folders.join(", "));
            fs::create_dir(&root.join("packs"), fs::PUBLIC_DIR)?;
            let partial = path.with_extension("partial");
            self.write(window_mib, contents, &partial).at("write", &partial)?;
            fs::move_if_present(&partial, &path)?;
        }
        let size = path.metadata().at("examine", &path)?.len();
        Ok((Pack { name: name.to_owned(), size, sha256: digest::of_file(&path)?, folders }, path))
    }

    fn write(&self, window_mib: u32, contents: &[Content], out: &Path) -> io::Result<()> {
        let mut options = LzmaOptions::new_preset(if self.is_quick { 0 } else { 9 })?;
        if !self.is_quick {
            options.dict_size(window_mib << 20).nice_len(273);
        }
        let mut filters = Filters::new();
        // These make the targets of calls absolute, and so alike.
        if self.architecture == "aarch64" { filters.arm64() } else { filters.x86() }.lzma2(&options);
        let encoder = XzEncoder::new_stream(File::create(out)?, Stream::new_stream_encoder(&filters, Check::Crc32)?);
        let mut tar = tar::Builder::new(encoder);
        for Content { name, folder } in contents {
            let mut files = Vec::from_iter(&folder.files);
            // A program finds most of a smaller one's code in itself.
            files.sort_by_key(|file| folder.path.join(file).metadata().map_or(0, |it| it.len()));
            for file in files {
                let bytes = self.stripped(&folder.path.join(file), &out.with_extension("stripped"))?;
                let mut header = tar::Header::new_gnu();
                header.set_size(bytes.len() as u64);
                header.set_mode(0o555);
                tar.append_data(&mut header, Path::new(name).join(file), &bytes[..])?;
            }
        }
        tar.into_inner()?.finish()?.sync_all()
    }

    /// A program that has no symbols stays as its makers left it.
    fn stripped(&self, file: &Path, scratch: &Path) -> io::Result<Vec<u8>> {
        let bytes = std::fs::read(file)?;
        if object::File::parse(&*bytes).is_ok_and(|program| program.symbol_table().is_some()) {
            if !Command::new(&self.strip).arg("-o").args([scratch, file]).status()?.success() {
                return Err(io::Error::other(format!("{} has failed on {}", self.strip, file.display())));
            }
            return std::fs::read(scratch).and_then(|bytes| std::fs::remove_file(scratch).map(|()| bytes));
        }
        Ok(bytes)
    }
}
