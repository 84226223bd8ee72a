//! One key's state as an ordered map from sub-keys to values, under either driver.
//!
//! Reads and writes go to a buffer until the key ends. Underneath it lies the job's store in a live
//! epoch, and nothing in a bulk load, unless a hot key has spilled into a scratch store.

use rocksdb::PerfStatsLevel;
use serde::{Deserialize, Serialize};
use tempfile::TempDir;
use thawline_core::codec::{self, AFTER_ALL};
use thawline_core::memory::Share;
use thawline_core::parallel::Round;
use thawline_core::sort::{KeyRange, Record, Sorter, Spill};
use thawline_core::{BATCH_BYTES, Result, bail};

use crate::buffer::{Buffer, Place};
use crate::bulk::SstWriter;
use crate::epoch::Writes;
use crate::preload::{self, Preload};
use crate::store::Cursor;
use crate::{BulkLoad, Epoch, Page, Scan, Store, failed, layout};

#[derive(Clone, Copy)]
pub enum Destination<'a> {
    Bulk(&'a BulkLoad),
    Epoch(&'a Epoch<'a>),
    /// A reader's query keeps no state. It may hold `key_bytes` for one key, and scans for as long as
    /// `keep_going` lets it.
    Nowhere {
        key_bytes: usize,
        keep_going: &'a (dyn Fn() -> Result<()> + Sync),
    },
}

/// Entries of state, and their size before compression.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Usage {
    pub rows: i64,
    pub bytes: i64,
}

/// Where a bulk load keeps a key that outgrew its share of memory.
struct Scratch {
    load: BulkLoad,
    store: Store,
    /// The greatest sub-key spilled for the current key, if it has spilled.
    last_sub: Option<Vec<u8>>,
    _directory: TempDir,
}

pub struct KeyState<'a> {
    destination: Destination<'a>,
    spill: &'a Spill,
    share: Share,
    /// The buffer's size at which to check it against its limit again.
    check_at_bytes: usize,
    compact_at_bytes: usize,
    node: usize,
    /// The table and the key, then room for a sub-key.
    path: Vec<u8>,
    key_end: usize,
    buffer: Buffer,
    /// `None` for a view, whose keys have one entry.
    preload: Option<Preload<'a>>,
    /// Whether the buffer holds all of the key's state.
    is_whole: bool,
    files: Option<SstWriter<'a>>,
    writes: Writes,
    scratch: Option<Scratch>,
    timers: Option<Sorter>,
    usage: Usage,
    usage_before_key: Usage,
}

impl<'a> KeyState<'a> {
    pub fn new(
        destination: Destination<'a>,
        spill: &'a Spill,
        node: usize,
        is_hashed: bool,
    ) -> Self {
        // Each thread starts out counting every step of every read.
        rocksdb::perf::set_perf_stats(PerfStatsLevel::Disable);
        Self {
            destination,
            spill,
            share: spill.budget.open_buffer(),
            check_at_bytes: 0,
            compact_at_bytes: 0,
            node,
            path: layout::table(node).to_vec(),
            key_end: layout::TABLE_BYTES,
            buffer: Buffer::default(),
            preload: match destination {
                Destination::Epoch(epoch) if is_hashed => Some(Preload::new(epoch.store, node)),
                _ => None,
            },
            is_whole: false,
            files: if let Destination::Bulk(load) = destination {
                Some(load.writer(is_hashed))
            } else {
                None
            },
            writes: Writes::default(),
            scratch: None,
            timers: None,
            usage: Usage::default(),
            usage_before_key: Usage::default(),
        }
    }

    /// Keys must come in ascending order.
    #[inline]
    pub fn begin(&mut self, key: &[u8]) {
        self.usage_before_key = self.usage;
        self.path.truncate(layout::TABLE_BYTES);
        codec::append(key, &mut self.path);
        (self.key_end, self.check_at_bytes, self.compact_at_bytes) = (self.path.len(), 64 << 10, 0);
        self.is_whole =
            self.preload.as_mut().is_some_and(|preload| preload.load(&self.path, &mut self.buffer));
    }

    /// The store that may hold sub-keys of the current key from `sub` on.
    #[inline]
    fn underneath(&self, sub: &[u8]) -> Option<&Store> {
        match (&self.destination, &self.scratch) {
            (Destination::Epoch(epoch), _) => (!self.is_whole).then_some(epoch.store),
            (_, Some(Scratch { store, last_sub: Some(last), .. })) if *sub <= **last => Some(store),
            _ => None,
        }
    }

    fn path_to(&self, sub: &[u8]) -> Vec<u8> {
        [&self.path[..self.key_end], sub].concat()
    }

    #[inline]
    fn locate(&mut self, sub: &[u8]) -> Result<Place> {
        match self.buffer.find(sub) {
            Ok(place) => Ok(place),
            Err(place) => {
                self.preload.iter().for_each(|preload| preload.count(1));
                let stored = self
                    .underneath(sub)
                    .map(|store| store.db.get(self.path_to(sub)))
                    .transpose()
                    .map_err(failed)?;
                Ok(self.buffer.insert(place, sub, stored.flatten().as_deref()))
            }
        }
    }

    #[inline]
    pub fn get(&mut self, sub: &[u8]) -> Result<Option<&[u8]>> {
        self.locate(sub).map(|place| self.buffer.value(place))
    }

    /// Says what is stored under `sub`, which spares reading it.
    #[inline]
    pub fn assume(&mut self, sub: &[u8], stored: Option<&[u8]>) {
        self.buffer.assume(sub, stored);
    }

    /// `None` deletes the entry.
    #[inline]
    pub fn set(&mut self, sub: &[u8], value: Option<&[u8]>) -> Result<()> {
        let place = self.locate(sub)?;
        self.buffer.set(place, value);
        if self.buffer.bytes() < self.check_at_bytes { Ok(()) } else { self.check_size() }
    }

    /// Fills the scan's page with up to `most` more entries; false when there are none.
    pub fn next_page(&self, scan: &mut Scan, most: usize) -> Result<bool> {
        if let Destination::Nowhere { keep_going, .. } = self.destination {
            keep_going()?;
        }
        scan.page.clear();
        if !scan.is_done {
            scan.is_done =
                self.read_range([&scan.start, &scan.end], false, most, &mut scan.page)?;
        }
        if !scan.is_done {
            scan.start.clear();
            scan.start.extend_from_slice(scan.page.get(scan.page.len() - 1).0);
            scan.start.push(0);
        }
        Ok(!scan.page.is_empty())
    }

    /// Appends up to `most` entries from `start` up to but not including `end`; true if that was all.
    pub fn read_range(
        &self,
        [start, end]: [&[u8]; 2],
        reverse: bool,
        most: usize,
        page: &mut Page,
    ) -> Result<bool> {
        self.preload.iter().for_each(|preload| preload.count(preload::SCAN_COST));
        let mut stored = self.underneath(start).map(|store| {
            Cursor::new(self.path_to(start), self.path_to(end), reverse, true, |options| {
                store.db.raw_iterator_opt(options)
            })
        });
        let mut entries = self.buffer.range(start, end).map(|entry| self.buffer.read(entry));
        let mut next_buffered = || if reverse { entries.next_back() } else { entries.next() };
        let mut buffered = next_buffered();
        while page.len() < most && page.bytes() < BATCH_BYTES {
            let below = stored
                .as_ref()
                .map(Cursor::entry)
                .transpose()?
                .flatten()
                .map(|(path, value)| (&path[self.key_end..], value));
            let (take_buffered, skip_below) = match (buffered, below) {
                (None, None) => return Ok(true),
                (Some((sub, _)), Some((other, _))) => {
                    (sub == other || (sub < other) != reverse, sub == other)
                }
                (buffered, _) => (buffered.is_some(), false),
            };
            let entry = if take_buffered {
                buffered.and_then(|(sub, value)| Some((sub, value?)))
            } else {
                below
            };
            entry.into_iter().for_each(|(sub, value)| page.push(sub, value));
            if take_buffered {
                buffered = next_buffered();
            }
            if let Some(stored) = stored.as_mut().filter(|_| skip_below || !take_buffered) {
                stored.step();
            }
        }
        Ok(false)
    }

    /// Has the driver visit this key again, with no changes, once its clock reaches `at_ms`.
    pub fn wake_at(&mut self, at_ms: u64) -> Result<()> {
        let key = layout::timer(self.node, at_ms, &self.path[layout::TABLE_BYTES..self.key_end]);
        if self.files.is_none() {
            self.writes.puts.push(&key, &[]);
            return Ok(());
        }
        self.timers.get_or_insert_with(|| Sorter::new(self.spill)).push(Record {
            key: &key,
            order: &[],
            value: &[],
        })
    }

    /// Undoes all writes to a key that had no state before.
    pub fn forget(&mut self) {
        (self.usage, self.scratch) = (self.usage_before_key, None);
        self.buffer.clear();
    }

    /// Hands each changed entry to `write`, counts it, and empties the buffer.
    #[inline]
    fn drain(
        buffer: &mut Buffer,
        path: &mut Vec<u8>,
        key_end: usize,
        usage: &mut Usage,
        mut write: impl FnMut(&[u8], Option<&[u8]>) -> Result<()>,
    ) -> Result<()> {
        for entry in buffer.entries().filter(|entry| entry.is_dirty) {
            let (sub, value) = buffer.read(entry);
            path.truncate(key_end);
            codec::append(sub, path);
            for (sign, bytes) in
                [(-1, entry.stored_bytes.map(|bytes| bytes as usize)), (1, value.map(<[u8]>::len))]
            {
                usage.rows += bytes.map_or(0, |_| sign);
                usage.bytes += bytes.map_or(0, |bytes| sign * (path.len() + bytes) as i64);
            }
            if value.is_some() || entry.stored_bytes.is_some() {
                write(path, value)?;
            }
        }
        buffer.clear();
        Ok(())
    }

    #[cold]
    fn check_size(&mut self) -> Result<()> {
        if self.buffer.bytes() > self.compact_at_bytes {
            self.buffer.compact();
            self.compact_at_bytes = 2 * self.buffer.bytes();
        }
        let bytes = self.buffer.bytes();
        match self.destination {
            Destination::Epoch(epoch) => epoch.check_room(bytes)?,
            Destination::Nowhere { key_bytes: limit, .. } if bytes > limit => {
                bail!(
                    LimitExceeded,
                    "one key needs more memory than query_memory, which is {} MiB",
                    limit >> 20
                )
            }
            Destination::Bulk(load) if bytes > self.share.bytes() => self.spill_key(load)?,
            _ => {}
        }
        self.check_at_bytes = self.buffer.bytes() + (64 << 10);
        Ok(())
    }

    fn spill_key(&mut self, load: &BulkLoad) -> Result<()> {
        let scratch = match &mut self.scratch {
            Some(scratch) => scratch,
            none => {
                let directory = TempDir::new_in(&self.spill.directory)?;
                none.insert(Scratch {
                    load: BulkLoad::new(&load.storage, directory.path(), Vec::new()),
                    store: load.storage.open(&directory.path().join("store"))?,
                    last_sub: None,
                    _directory: directory,
                })
            }
        };
        let last =
            self.buffer.entries().next_back().map(|entry| self.buffer.read(entry).0.to_vec());
        scratch.last_sub = scratch.last_sub.take().max(last);
        let mut file = scratch.load.writer(true);
        Self::drain(
            &mut self.buffer,
            &mut self.path,
            self.key_end,
            &mut self.usage,
            |key, value| file.write(key, value),
        )?;
        file.close()?;
        scratch.load.ingest(&scratch.store)
    }

    /// Sends the current key's writes on to the destination.
    #[inline]
    pub fn end(&mut self) -> Result<()> {
        let Self { buffer, path, key_end, usage, writes, .. } = self;
        match (self.destination, &mut self.files) {
            (Destination::Bulk(load), _)
                if self.scratch.as_ref().is_some_and(|scratch| scratch.last_sub.is_some()) =>
            {
                self.end_spilled(load)
            }
            (_, Some(files)) => {
                Self::drain(buffer, path, *key_end, usage, |key, value| files.write(key, value))
            }
            (Destination::Epoch(epoch), _) => {
                Self::drain(buffer, path, *key_end, usage, |key, value| {
                    if value.is_some() { &mut writes.puts } else { &mut writes.deletes }
                        .push(key, value.unwrap_or_default());
                    Ok(())
                })?;
                epoch.check_room(writes.puts.bytes() + writes.deletes.bytes())
            }
            _ => {
                buffer.clear();
                Ok(())
            }
        }
    }

    #[cold]
    fn end_spilled(&mut self, load: &BulkLoad) -> Result<()> {
        self.spill_key(load)?;
        let (start, end) = (self.path_to(&[]), self.path_to(&[AFTER_ALL; 2]));
        let (Some(scratch), Some(files)) = (self.scratch.take(), &mut self.files) else {
            unreachable!("only a bulk load spills")
        };
        let mut cursor = Cursor::new(start, end, false, true, |options| {
            scratch.store.db.raw_iterator_opt(options)
        });
        while let Some((key, value)) = cursor.entry()? {
            files.write(key, Some(value))?;
            cursor.step();
        }
        Ok(())
    }

    /// Gives the change in the size of the state.
    pub fn finish(self) -> Result<Usage> {
        match (self.destination, self.files) {
            (Destination::Bulk(load), Some(mut files)) => {
                files.close()?;
                let mut timers = self.timers.map(Sorter::finish).transpose()?.unwrap_or_default();
                timers.limit_fan_in(self.spill, Round::ENDLESS)?;
                let (mut timers, mut file) =
                    (timers.merge(&KeyRange::default())?, load.writer(false));
                while let Some(timer) = timers.peek() {
                    file.write(timer.key, Some(&[]))?;
                    timers.advance()?;
                }
                file.close()?;
            }
            (Destination::Epoch(epoch), _) => epoch.add(self.writes),
            _ => {}
        }
        Ok(self.usage)
    }
}
