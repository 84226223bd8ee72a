//! Copies whole files, in parts of bounded size.

use std::fs::File;
use std::io::{Read, Write};
use std::path::Path;

use futures::{StreamExt, TryStreamExt};
use object_store::{ObjectStoreExt, WriteMultipart};
use thawline_core::Result;
use xxhash_rust::xxh3::Xxh3;

use crate::{Objects, block_on, failed};

const PART_BYTES: usize = 8 << 20;
const PARTS_IN_FLIGHT: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub struct Contents {
    pub bytes: u64,
    pub checksum: u64,
}

pub fn checksum_of(path: &Path) -> Result<Contents> {
    let mut hasher = Xxh3::new();
    let bytes = std::io::copy(&mut File::open(path)?, &mut hasher)?;
    Ok(Contents { bytes, checksum: hasher.digest() })
}

impl Objects {
    /// The object appears whole or not at all. An error from `keep_going` ends it.
    pub fn upload(
        &self,
        file: &Path,
        key: &str,
        keep_going: &dyn Fn() -> Result<()>,
    ) -> Result<Contents> {
        let (mut file, mut hasher) = (File::open(file)?, Xxh3::new());
        self.put_parts(key, || {
            let mut part = Vec::with_capacity(PART_BYTES);
            keep_going()?;
            (&mut file).take(PART_BYTES as u64).read_to_end(&mut part)?;
            hasher.update(&part);
            Ok(part)
        })?;
        Ok(Contents { bytes: file.metadata()?.len(), checksum: hasher.digest() })
    }

    fn put_parts(&self, key: &str, mut next_part: impl FnMut() -> Result<Vec<u8>>) -> Result<()> {
        let path = self.path(key)?;
        let mut part = next_part()?;
        if part.len() < PART_BYTES {
            return self.put(key, part).and_then(|()| self.make_durable(&path));
        }
        block_on(async {
            let upload = self.store.put_multipart(&path).await.map_err(failed)?;
            let mut writer = WriteMultipart::new_with_chunk_size(upload, PART_BYTES);
            while !part.is_empty() {
                writer.put(part.into());
                let room = writer.wait_for_capacity(PARTS_IN_FLIGHT).await.map_err(failed);
                part = match room.and_then(|()| next_part()) {
                    Ok(part) => part,
                    Err(error) => {
                        return writer.abort().await.map_err(|_| error.clone()).and(Err(error));
                    }
                };
            }
            writer.finish().await.map_err(failed).and_then(|_| self.make_durable(&path))
        })
    }

    /// Copies an object to a synced file, unless that has its contents already, and tells `report` of
    /// each part. False if the object is not what was `expected`.
    pub fn download(
        &self,
        key: &str,
        expected: Contents,
        file: &Path,
        report: &dyn Fn(u64) -> Result<()>,
    ) -> Result<bool> {
        let bytes = expected.bytes;
        if checksum_of(file).is_ok_and(|found| found == expected) {
            File::open(file)?.sync_all()?;
            return report(bytes).map(|()| true);
        }
        let (mut file, mut hasher, path) = (File::create(file)?, Xxh3::new(), self.path(key)?);
        let ranges = (0..bytes).step_by(PART_BYTES).map(|at| at..bytes.min(at + PART_BYTES as u64));
        let fetches = futures::stream::iter(ranges).map(|range| self.store.get_range(&path, range));
        let mut parts = fetches.buffered(PARTS_IN_FLIGHT);
        while let Some(part) = block_on(parts.try_next()).map_err(failed)? {
            hasher.update(&part);
            file.write_all(&part)?;
            report(part.len() as u64)?;
        }
        file.sync_all()?;
        Ok(file.metadata()?.len() == bytes && hasher.digest() == expected.checksum)
    }
}
