//! SHA-256, in lower-case hexadecimal.

use std::fs::File;
use std::io::BufReader;
use std::path::Path;

use aws_lc_rs::digest::{Context, SHA256, digest};
use coracle_host::fs::{FileError, PathContext};

pub(crate) fn of_bytes(bytes: impl AsRef<[u8]>) -> String {
    hex::encode(digest(&SHA256, bytes.as_ref()))
}

/// The SHA-256 of a file, in hexadecimal.
pub fn of_file(path: &Path) -> Result<String, FileError> {
    let mut reader = BufReader::with_capacity(64 << 10, File::open(path).at("open", path)?);
    let mut tally = Tally::new();
    std::io::copy(&mut reader, &mut tally).at("read", path)?;
    Ok(tally.finish().0)
}

/// Takes the digest and the length of what is written to it.
pub(crate) struct Tally(Context, u64);

impl Tally {
    pub(crate) fn new() -> Self {
        Self(Context::new(&SHA256), 0)
    }

    pub(crate) fn finish(self) -> (String, u64) {
        (hex::encode(self.0.finish()), self.1)
    }
}

impl std::io::Write for Tally {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.0.update(bytes);
        self.1 += bytes.len() as u64;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}
