//! The bytes of a Parquet file: on the local disk, or fetched range by range.

use std::io::Read;
use std::ops::Range;
use std::sync::Arc;

use bytes::{Buf, Bytes};
use parquet::errors::{ParquetError, Result as Outcome};
use parquet::file::reader::{ChunkReader, Length};
use thawline_core::Result;

use crate::listing::File;
use crate::storage::{Storage, local_path, unreadable};

/// The end of a file that is fetched first. It holds the footer, and all of a small file.
const TAIL_BYTES: u64 = 512 << 10;

#[derive(Clone)]
pub enum Chunks {
    Local(Arc<std::fs::File>),
    /// The file's length, and each part with where it starts.
    Fetched(u64, Vec<(u64, Bytes)>),
}

impl Chunks {
    pub fn open(storage: &Storage, location: &str, bytes: u64) -> Result<Self> {
        if let Some(path) = local_path(location) {
            return std::fs::File::open(path)
                .map(|file| Self::Local(file.into()))
                .map_err(|cause| unreadable(location, cause));
        }
        let mut chunks = Self::Fetched(bytes, Vec::new());
        chunks.add(storage, location, std::iter::once(bytes.saturating_sub(TAIL_BYTES)..bytes))?;
        // A file ends with the length of its footer, and four letters.
        let ending = chunks
            .get_bytes(bytes.saturating_sub(8), 4)
            .map_err(|cause| unreadable(location, cause))?;
        let footer = bytes.saturating_sub(8 + u64::from((&ending[..]).get_u32_le()))..bytes;
        chunks.add(storage, location, std::iter::once(footer)).map(|()| chunks)
    }

    /// A copy that holds these ranges too.
    pub fn with(
        &self,
        storage: &Storage,
        file: &File,
        ranges: impl Iterator<Item = Range<u64>>,
    ) -> Result<Self> {
        let mut chunks = self.clone();
        chunks.add(storage, &file.location, ranges).map(|()| chunks)
    }

    fn add(
        &mut self,
        storage: &Storage,
        location: &str,
        ranges: impl Iterator<Item = Range<u64>>,
    ) -> Result<()> {
        let Self::Fetched(_, parts) = self else { return Ok(()) };
        let missing: Vec<_> = ranges
            .filter(|range| find(parts, range.start, (range.end - range.start) as usize).is_err())
            .collect();
        if !missing.is_empty() {
            parts.extend(
                missing.iter().map(|range| range.start).zip(storage.ranges(location, &missing)?),
            );
        }
        Ok(())
    }
}

/// All that the longest part holds from `start` on, if that is at least `length`.
fn find(parts: &[(u64, Bytes)], start: u64, length: usize) -> Outcome<Bytes> {
    let rests = parts.iter().filter_map(|(at, bytes)| {
        let skipped = start.checked_sub(*at)? as usize;
        (skipped + length <= bytes.len()).then(|| bytes.slice(skipped..))
    });
    rests
        .max_by_key(Bytes::len)
        .ok_or_else(|| ParquetError::EOF(format!("byte {start} lies outside the file's columns")))
}

impl Length for Chunks {
    fn len(&self) -> u64 {
        match self {
            Self::Local(file) => file.len(),
            Self::Fetched(length, _) => *length,
        }
    }
}

impl ChunkReader for Chunks {
    type T = Box<dyn Read + Send>;

    fn get_read(&self, start: u64) -> Outcome<Self::T> {
        Ok(match self {
            Self::Local(file) => Box::new(file.get_read(start)?),
            Self::Fetched(_, parts) => Box::new(find(parts, start, 1)?.reader()),
        })
    }

    fn get_bytes(&self, start: u64, length: usize) -> Outcome<Bytes> {
        match self {
            Self::Local(file) => file.get_bytes(start, length),
            Self::Fetched(_, parts) => find(parts, start, length).map(|rest| rest.slice(..length)),
        }
    }
}
