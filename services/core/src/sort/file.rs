//! A file of sorted runs.
//!
//! Nothing is synced, since a killed process loses no writes. What a crashed machine lost is caught
//! by checksums as it is read.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use crate::{Result, bail};

pub const SUFFIX: &str = ".run";

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Extent {
    pub start: u64,
    pub length: usize,
    pub checksum: u64,
}

/// Removed when it is dropped, unless a saved sort names it.
pub struct RunFile {
    file: File,
    path: Option<PathBuf>,
    is_saved: AtomicBool,
    is_inherited: bool,
}

impl RunFile {
    pub fn create(directory: &Path, is_named: bool) -> Result<Self> {
        let (file, path) = if is_named {
            let named = tempfile::Builder::new().suffix(SUFFIX).tempfile_in(directory)?;
            named.keep().map(|(file, path)| (file, Some(path))).map_err(|failure| failure.error)?
        } else {
            (tempfile::tempfile_in(directory)?, None)
        };
        Ok(Self { file, path, is_saved: false.into(), is_inherited: false })
    }

    pub fn inherit(path: PathBuf) -> Result<Self> {
        let file = File::options().read(true).write(true).open(&path)?;
        Ok(Self { file, path: Some(path), is_saved: true.into(), is_inherited: true })
    }

    /// Gives its name.
    pub fn keep(&self) -> String {
        self.is_saved.store(true, Relaxed);
        let name = self.path.as_ref().and_then(|path| path.file_name());
        name.expect("a sort that is saved names its files").to_string_lossy().into_owned()
    }

    pub fn length(&self) -> Result<u64> {
        Ok(self.file.metadata()?.len())
    }

    pub fn write(&self, bytes: &[u8], start: u64) -> Result<()> {
        Ok(self.file.write_all_at(bytes, start)?)
    }

    pub fn append(&self, bytes: &[u8]) -> Result<Extent> {
        let extent =
            Extent { start: self.length()?, length: bytes.len(), checksum: xxh3_64(bytes) };
        self.write(bytes, extent.start).map(|()| extent)
    }

    pub fn read(&self, extent: Extent, buffer: &mut Vec<u8>) -> Result<()> {
        buffer.resize(extent.length, 0);
        self.file.read_exact_at(buffer, extent.start)?;
        if self.is_inherited && xxh3_64(buffer) != extent.checksum {
            bail!(Storage, "a saved sort is damaged");
        }
        Ok(())
    }
}

impl Drop for RunFile {
    fn drop(&mut self) {
        if let Some(path) = self.path.as_ref().filter(|_| !self.is_saved.load(Relaxed)) {
            // The owner of the directory removes what is left.
            _ = fs::remove_file(path);
        }
    }
}
