//! Opens a job's RocksDB, and reads it.

use std::fs::{self, File};
use std::io::{self, Read};
use std::ops::ControlFlow;
use std::path::Path;
use std::sync::Arc;
use std::thread;

use rocksdb::checkpoint::Checkpoint;
use rocksdb::{
    BlockBasedIndexType, BlockBasedOptions, Cache, DB, DBCompressionType, DBRawIterator, Env,
    LogLevel, Options, ReadOptions, SliceTransform, WriteBufferManager,
};
use thawline_core::Result;
use thawline_core::memory::Budget;
use thawline_core::parallel::{self, Duty};

use crate::{failed, layout};

/// What all of a node's stores share.
#[derive(Clone)]
pub struct Storage {
    pub budget: Budget,
    cache: Cache,
    memtables: WriteBufferManager,
    threads: Env,
}

impl Storage {
    pub fn new(budget: Budget) -> Result<Self> {
        // Compactions take what lookups and epochs leave. If that is too little, RocksDB slows the
        // writer down, which frees the cores.
        let mut threads = Env::new().map_err(failed)?;
        threads.lower_thread_pool_cpu_priority();
        let cache = Cache::new_hyper_clock_cache(budget.cache_bytes(), 0);
        let memtables = WriteBufferManager::new_write_buffer_manager_with_cache(
            budget.memtable_bytes(),
            false,
            cache.clone(),
        );
        Ok(Self { budget, cache, memtables, threads })
    }

    /// Views are read by whole key or in ranges, so their files need no filter on the prefix.
    pub(crate) fn options(&self, filters_prefixes: bool) -> Options {
        let mut table = BlockBasedOptions::default();
        table.set_block_cache(&self.cache);
        table.set_bloom_filter(10.0, false);
        // Indexes and filters are paged through the cache, so state can outgrow memory.
        table.set_index_type(BlockBasedIndexType::TwoLevelIndexSearch);
        table.set_partition_filters(true);
        table.set_cache_index_and_filter_blocks(true);
        table.set_pin_top_level_index_and_filter(true);
        let mut options = Options::default();
        options.set_block_based_table_factory(&table);
        if filters_prefixes {
            options.set_prefix_extractor(SliceTransform::create_fixed_prefix(
                layout::TABLE_BYTES + layout::HASH_BYTES,
            ));
        }
        options.create_if_missing(true);
        options.set_env(&self.threads);
        // A large file synced all at once would hold up the epochs' own syncs.
        options.set_bytes_per_sync(1 << 20);
        // Syncing a log that is written over needs no update of the file system's journal.
        options.set_recycle_log_file_num(2);
        options.set_avoid_unnecessary_blocking_io(true);
        options.set_compression_type(DBCompressionType::Lz4);
        // A negative level has LZ4 give up sooner on bytes that do not repeat.
        options.set_compression_options(0, -4, 0, 0);
        options.set_write_buffer_manager(&self.memtables);
        // A restart replays at most about this much of the log.
        options.set_write_buffer_size(32 << 20);
        options.set_memtable_prefix_bloom_ratio(0.02);
        options.set_memtable_whole_key_filtering(true);
        options.set_max_background_jobs(parallel::cores().clamp(2, 8) as i32);
        options.set_max_open_files(2048);
        // Opening must not take longer as state grows.
        options.set_skip_stats_update_on_db_open(true);
        options.set_log_level(LogLevel::Warn);
        options.set_keep_log_file_num(2);
        options.set_stats_dump_period_sec(0);
        options
    }

    /// Opens the store in `directory`, or makes an empty one.
    pub fn open(&self, directory: &Path) -> Result<Store> {
        Ok(Store { db: Arc::new(DB::open(&self.options(true), directory).map_err(failed)?) })
    }

    /// Writes nothing, so it works on a full disk.
    pub fn open_to_read(&self, directory: &Path) -> Result<Store> {
        let db = DB::open_for_read_only(&self.options(true), directory, false).map_err(failed)?;
        Ok(Store { db: Arc::new(db) })
    }

    /// Also warms the store's files in the background. RocksDB drops bulk-loaded files from the page
    /// cache, so the first live epochs would otherwise wait for the disk once for each key.
    pub fn open_to_serve(&self, directory: &Path) -> Result<Store> {
        let store = self.open(directory)?;
        let (directory, limit) = (directory.to_owned(), self.budget.read_ahead_bytes() as u64);
        // It fails if the job is deleted or a file compacted away, which costs at most latency.
        thread::Builder::new()
            .name("read-ahead".into())
            .spawn(move || read_ahead(&directory, limit))?;
        Ok(store)
    }
}

/// Reads up to `limit` bytes of the SST files in `directory`, for the operating system to cache.
fn read_ahead(directory: &Path, mut limit: u64) -> io::Result<()> {
    parallel::take_up(Duty::Query);
    for entry in fs::read_dir(directory)? {
        let path = entry?.path();
        if path.extension().is_some_and(|extension| extension == "sst") {
            limit -= io::copy(&mut File::open(path)?.take(limit), &mut io::sink())?;
        }
    }
    Ok(())
}

/// Closes when its last clone and its last snapshot are dropped.
#[derive(Clone)]
pub struct Store {
    pub(crate) db: Arc<DB>,
}

impl Store {
    /// One of the job's own records.
    pub fn record(&self, name: &str) -> Result<Option<Vec<u8>>> {
        self.db.get(layout::record(name)).map_err(failed)
    }

    /// Makes `directory` a store of its own as of the last commit, mostly out of hard links.
    pub fn fork(&self, directory: &Path) -> Result<()> {
        Checkpoint::new(&*self.db)
            .and_then(|fork| fork.create_checkpoint(directory))
            .map_err(failed)
    }

    /// Whether a clone or a snapshot still uses the store.
    pub fn is_shared(&self) -> bool {
        Arc::strong_count(&self.db) > 1
    }

    /// What has been committed so far, unchanged by later epochs.
    pub fn snapshot(&self) -> Snapshot {
        Snapshot(Pinned::new(self.db.clone(), |db| db.snapshot()))
    }
}

type Borrowed<'a> = rocksdb::Snapshot<'a>;

self_cell::self_cell!(
    struct Pinned {
        owner: Arc<DB>,
        #[covariant]
        dependent: Borrowed,
    }
);

pub struct Snapshot(Pinned);

impl Snapshot {
    pub fn get<T>(
        &self,
        node: usize,
        key: &[u8],
        read: impl FnOnce(&[u8]) -> T,
    ) -> Result<Option<T>> {
        let value = self.0.borrow_dependent().get_pinned([&layout::table(node), key].concat());
        Ok(value.map_err(failed)?.map(|value| read(&value)))
    }

    /// Visits the entries of a view or index from `start` up to but not including `end`.
    pub fn scan(
        &self,
        node: usize,
        [start, end]: [&[u8]; 2],
        reverse: bool,
        mut visit: impl FnMut(&[u8], &[u8]) -> Result<ControlFlow<()>>,
    ) -> Result<ControlFlow<()>> {
        let table = layout::table(node);
        let mut cursor = Cursor::new(
            [&table, start].concat(),
            [&table, end].concat(),
            reverse,
            false,
            |options| self.0.borrow_dependent().raw_iterator_opt(options),
        );
        while let Some((key, value)) = cursor.entry()? {
            if visit(&key[layout::TABLE_BYTES..], value)?.is_break() {
                return Ok(ControlFlow::Break(()));
            }
            cursor.step();
        }
        Ok(ControlFlow::Continue(()))
    }
}

/// Walks a range of keys in either direction.
pub(crate) struct Cursor<'a> {
    iterator: DBRawIterator<'a>,
    reverse: bool,
}

impl<'a> Cursor<'a> {
    /// `is_one_key` says that the range lies within one key's state, which the filters cover.
    pub fn new(
        start: Vec<u8>,
        end: Vec<u8>,
        reverse: bool,
        is_one_key: bool,
        open: impl FnOnce(ReadOptions) -> DBRawIterator<'a>,
    ) -> Self {
        let mut options = ReadOptions::default();
        options.set_total_order_seek(reverse || !is_one_key);
        options.set_iterate_lower_bound(start.clone());
        options.set_iterate_upper_bound(end);
        let mut iterator = open(options);
        if reverse {
            iterator.seek_to_last()
        } else {
            iterator.seek(start)
        }
        Self { iterator, reverse }
    }

    pub fn entry(&self) -> Result<Option<(&[u8], &[u8])>> {
        match self.iterator.item() {
            None => self.iterator.status().map(|()| None).map_err(failed),
            entry => Ok(entry),
        }
    }

    pub fn step(&mut self) {
        if self.reverse { self.iterator.prev() } else { self.iterator.next() }
    }
}
