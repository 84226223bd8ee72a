//! Writes sorted state straight into SST files, which RocksDB then adopts without rewriting them.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use parking_lot::Mutex;
use rocksdb::{IngestExternalFileOptions, Options, SstFileWriter};
use thawline_core::Result;

use crate::{Store, failed};

/// Keeps any one later compaction short.
const FILE_BYTES: usize = 128 << 20;

pub struct BulkLoad {
    pub(crate) store: Store,
    directory: PathBuf,
    /// For views, and for operator state.
    options: [Options; 2],
    next_file: AtomicUsize,
    finished: Mutex<Vec<PathBuf>>,
}

impl BulkLoad {
    /// Files wait in `directory`, which must be on the store's file system.
    pub fn new(store: Store, directory: &Path) -> Self {
        let options = [false, true].map(|filters_prefixes| store.storage.options(filters_prefixes));
        Self {
            store,
            directory: directory.to_owned(),
            options,
            next_file: AtomicUsize::new(0),
            finished: Mutex::default(),
        }
    }

    pub(crate) fn writer(&self, is_hashed: bool) -> SstWriter<'_> {
        SstWriter {
            load: self,
            options: &self.options[usize::from(is_hashed)],
            open: None,
            bytes: 0,
        }
    }

    /// Moves the files finished so far into the store.
    pub fn ingest(&self) -> Result<()> {
        let files = std::mem::take(&mut *self.finished.lock());
        let mut options = IngestExternalFileOptions::default();
        options.set_move_files(true);
        if files.is_empty() {
            Ok(())
        } else {
            self.store.db.ingest_external_file_opts(&options, files).map_err(failed)
        }
    }

    pub fn finish(self) -> Result<Store> {
        self.ingest().map(|()| self.store)
    }
}

/// Takes keys in ascending order.
pub(crate) struct SstWriter<'a> {
    load: &'a BulkLoad,
    options: &'a Options,
    open: Option<(SstFileWriter<'a>, PathBuf)>,
    bytes: usize,
}

impl SstWriter<'_> {
    /// `None` deletes the key.
    #[inline]
    pub fn write(&mut self, key: &[u8], value: Option<&[u8]>) -> Result<()> {
        let (file, _) = match &mut self.open {
            Some(open) => open,
            closed => {
                let path = self
                    .load
                    .directory
                    .join(format!("{}.sst", self.load.next_file.fetch_add(1, Relaxed)));
                let file = SstFileWriter::create(self.options);
                file.open(&path).map_err(failed)?;
                closed.insert((file, path))
            }
        };
        match value {
            Some(value) => file.put(key, value),
            None => file.delete(key),
        }
        .map_err(failed)?;
        self.bytes += key.len() + value.map_or(0, <[u8]>::len);
        if self.bytes >= FILE_BYTES { self.close() } else { Ok(()) }
    }

    pub fn close(&mut self) -> Result<()> {
        self.bytes = 0;
        if let Some((mut file, path)) = self.open.take() {
            file.finish().map_err(failed)?;
            self.load.finished.lock().push(path);
        }
        Ok(())
    }
}
