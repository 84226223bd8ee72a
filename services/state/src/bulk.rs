//! Writes sorted state straight into SST files, which RocksDB then adopts without rewriting them.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use parking_lot::Mutex;
use rocksdb::{DBCompressionType, IngestExternalFileOptions, Options, SstFileWriter};
use thawline_core::Result;

use crate::{Page, Storage, Store, failed};

/// Keeps any one later compaction short.
const FILE_BYTES: usize = 128 << 20;

/// Hashes and a few numbers hardly compress. A file's first entries stand for the rest.
const SHORT_ENTRY_BYTES: usize = 40;
const SAMPLE_BYTES: usize = 16 << 10;

pub struct BulkLoad {
    pub(crate) storage: Storage,
    directory: PathBuf,
    /// For views and for operator state, each without compression and with it.
    options: [[Options; 2]; 2],
    next_file: AtomicUsize,
    finished: Mutex<Vec<usize>>,
}

impl BulkLoad {
    /// Files wait in `directory`, which must be on the store's file system. `finished` are those
    /// that an earlier load left there.
    pub fn new(storage: &Storage, directory: &Path, finished: Vec<usize>) -> Self {
        let options = [false, true].map(|filters_prefixes| {
            let mut plain = storage.options(filters_prefixes);
            plain.set_compression_type(DBCompressionType::None);
            [plain, storage.options(filters_prefixes)]
        });
        Self {
            storage: storage.clone(),
            directory: directory.to_owned(),
            options,
            next_file: AtomicUsize::new(finished.iter().max().map_or(0, |last| last + 1)),
            finished: finished.into(),
        }
    }

    pub fn finished(&self) -> Vec<usize> {
        self.finished.lock().clone()
    }

    pub fn path(&self, file: usize) -> PathBuf {
        self.directory.join(format!("{file}.sst"))
    }

    pub(crate) fn writer(&self, is_hashed: bool) -> SstWriter<'_> {
        SstWriter {
            load: self,
            options: &self.options[usize::from(is_hashed)],
            open: None,
            sample: Page::default(),
            bytes: 0,
        }
    }

    /// Links the files finished so far into the store. They stay, should the load be interrupted.
    pub fn ingest(&self, store: &Store) -> Result<()> {
        let links = tempfile::tempdir_in(&self.directory)?;
        let link = |file: usize| {
            let link = links.path().join(format!("{file}.sst"));
            std::fs::hard_link(self.path(file), &link).map(|()| link)
        };
        let files = self.finished.lock().drain(..).map(link).collect::<Result<Vec<_>, _>>()?;
        let mut options = IngestExternalFileOptions::default();
        options.set_move_files(true);
        if files.is_empty() {
            Ok(())
        } else {
            store.db.ingest_external_file_opts(&options, files).map_err(failed)
        }
    }

    /// Makes a store of the files in `directory`.
    pub fn finish(self, directory: &Path) -> Result<Store> {
        let store = self.storage.open(directory)?;
        self.ingest(&store).map(|()| store)
    }
}

/// Takes keys in ascending order.
pub(crate) struct SstWriter<'a> {
    load: &'a BulkLoad,
    options: &'a [Options; 2],
    open: Option<(SstFileWriter<'a>, usize)>,
    /// The entries that wait for the file to be opened.
    sample: Page,
    bytes: usize,
}

impl SstWriter<'_> {
    /// `None` deletes the key.
    #[inline]
    pub fn write(&mut self, key: &[u8], value: Option<&[u8]>) -> Result<()> {
        match (&mut self.open, value) {
            (Some((file, _)), Some(value)) => file.put(key, value).map_err(failed)?,
            (Some((file, _)), None) => file.delete(key).map_err(failed)?,
            (None, Some(value)) if self.bytes < SAMPLE_BYTES => self.sample.push(key, value),
            (None, _) => return self.open().and_then(|()| self.write(key, value)),
        }
        self.bytes += key.len() + value.map_or(0, <[u8]>::len);
        if self.bytes >= FILE_BYTES { self.close() } else { Ok(()) }
    }

    fn open(&mut self) -> Result<()> {
        let (sample, number) =
            (std::mem::take(&mut self.sample), self.load.next_file.fetch_add(1, Relaxed));
        let is_long = self.bytes >= SHORT_ENTRY_BYTES * sample.len();
        let mut file = SstFileWriter::create(&self.options[usize::from(is_long)]);
        file.open(self.load.path(number)).map_err(failed)?;
        sample.iter().try_for_each(|(key, value)| file.put(key, value)).map_err(failed)?;
        self.open = Some((file, number));
        Ok(())
    }

    pub fn close(&mut self) -> Result<()> {
        if !self.sample.is_empty() {
            self.open()?;
        }
        self.bytes = 0;
        if let Some((mut file, number)) = self.open.take() {
            file.finish().map_err(failed)?;
            self.load.finished.lock().push(number);
        }
        Ok(())
    }
}
