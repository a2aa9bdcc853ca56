//! The components that an executable carries.
//!
//! They follow the program as a zip file, which the loader ignores and `unzip` reads:
//!
//! ```text
//! components.lock.toml   takes the place of the one that was compiled in
//! packs.json             which folders are in which pack
//! packs/<digest>
//! LICENCES.txt
//! ```

use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use coracle_errors::Diagnosis;
use coracle_host::fs::{self, FileError, PathContext};
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

use crate::digest::Tally;
use crate::error::Problem;
use crate::lock::Pin;
use crate::pack::Pack;

/// It still leads to the running program after an upgrade has replaced the file.
const OWN_EXECUTABLE: &str = "/proc/self/exe";
const LOCK: &str = "components.lock.toml";
const PACKS: &str = "packs.json";
const LICENCES: &str = "LICENCES.txt";
/// The zip file's comment, and so the end of the executable, is this and the program's size.
const MARK: &str = "coracle components, format 1, after byte ";
const SIZE_DIGITS: usize = 12;

#[derive(Debug)]
pub(crate) struct Bundle {
    executable: PathBuf,
    program_size: u64,
}

impl Bundle {
    pub(crate) fn own() -> Option<&'static Arc<Self>> {
        static OWN: LazyLock<Option<Arc<Bundle>>> =
            LazyLock::new(|| Bundle::of(Path::new(OWN_EXECUTABLE)).map(Arc::new));
        OWN.as_ref()
    }

    pub(crate) fn of(executable: &Path) -> Option<Self> {
        let file = File::open(executable).ok()?;
        let mut end = [0; MARK.len() + SIZE_DIGITS];
        let offset = file.metadata().ok()?.len().checked_sub(end.len() as u64)?;
        file.read_exact_at(&mut end, offset).ok()?;
        let program_size = str::from_utf8(&end).ok()?.strip_prefix(MARK)?.parse().ok()?;
        Some(Self { executable: executable.to_owned(), program_size })
    }

    /// Writes `program` and all that it is to carry. The same input gives the same bytes.
    pub(crate) fn write(
        program: &Path,
        (lock, licences): (&str, &str),
        packs: &[(Pack, PathBuf)],
        mut out: File,
    ) -> io::Result<()> {
        let bare = Self::of(program).map_or(u64::MAX, |earlier| earlier.program_size);
        let program_size = io::copy(&mut File::open(program)?.take(bare), &mut out)?;
        let mut zip = ZipWriter::new(out);
        let list = serde_json::to_string(&Vec::from_iter(packs.iter().map(|(pack, _)| pack)))?;
        for (name, text) in [(LOCK, lock), (PACKS, &list), (LICENCES, licences)] {
            zip.start_file(name, SimpleFileOptions::DEFAULT.compression_method(CompressionMethod::Deflated))?;
            zip.write_all(text.as_bytes())?;
        }
        for (Pack { sha256: digest, .. }, path) in packs {
            zip.start_file(entry(digest), SimpleFileOptions::DEFAULT.compression_method(CompressionMethod::Stored))?;
            io::copy(&mut BufReader::with_capacity(1 << 20, File::open(path)?), &mut zip)?;
        }
        zip.set_comment(format!("{MARK}{program_size:0SIZE_DIGITS$}"))?;
        zip.finish()?.sync_all()
    }

    pub(crate) fn lock(&self) -> io::Result<String> {
        io::read_to_string(self.open()?.by_name(LOCK)?)
    }

    pub(crate) fn packs(&self) -> io::Result<Vec<Pack>> {
        Ok(serde_json::from_reader(self.open()?.by_name(PACKS)?)?)
    }

    /// Checks a pack and has it read where it lies, so that it takes no room twice.
    pub(crate) fn read(&self, pin: &Pin, read: impl FnOnce(&mut dyn Read) -> io::Result<()>) -> Result<(), Problem> {
        let unreadable = |source| Problem::Unpack { name: pin.file_name().to_owned(), source };
        let mut zip = self.open().map_err(unreadable)?;
        let archive = zip.by_name_seek(&entry(&pin.digest)).map_err(|error| unreadable(error.into()))?;
        let mut archive = BufReader::with_capacity(64 << 10, archive);
        let mut tally = Tally::like(&pin.digest);
        io::copy(&mut archive, &mut tally).and_then(|_| archive.seek(SeekFrom::Start(0))).map_err(unreadable)?;
        if tally.finish().0 != pin.digest {
            return Err(Problem::DamagedExecutable(pin.file_name().to_owned()));
        }
        read(&mut archive).map_err(unreadable)
    }

    /// Copies a pack out, unchecked.
    pub(crate) fn extract(&self, digest: &str, to: &Path) -> Result<(), FileError> {
        let copy = || io::copy(&mut self.open()?.by_name_seek(&entry(digest))?, &mut File::create(to)?);
        copy().map(drop).at("write", to)
    }

    fn open(&self) -> io::Result<ZipArchive<BufReader<File>>> {
        Ok(ZipArchive::new(BufReader::new(File::open(&self.executable)?))?)
    }
}

fn entry(digest: &str) -> String {
    format!("packs/{digest}")
}

/// The licences of all that this executable carries. `None` if it carries no components.
pub fn licences() -> Option<io::Result<String>> {
    Bundle::own().map(|bundle| io::read_to_string(bundle.open()?.by_name(LICENCES)?))
}

/// Copies the running program without the components that it may carry.
pub fn copy_own_program(to: &Path, mode: u32) -> Result<(), FileError> {
    let size = Bundle::own().map_or(u64::MAX, |bundle| bundle.program_size);
    fs::copy_start_atomic(Path::new(OWN_EXECUTABLE), size, to, mode).map(drop)
}

#[derive(Debug, thiserror::Error, Diagnosis)]
#[error("the file is damaged ({0})")]
#[remedy("copy or download it again")]
struct DamagedBundle(io::Error);

/// Fails if this executable carries components and cannot read their list. Nothing else may be asked of it then.
pub fn check_own_executable() -> Result<(), FileError> {
    let damaged = |error| io::Error::other(DamagedBundle(error));
    let read = |bundle: &Arc<Bundle>| {
        bundle.lock().and(bundle.packs()).map(drop).map_err(damaged).at("read the components in", OWN_EXECUTABLE)
    };
    Bundle::own().map_or(Ok(()), read)
}
