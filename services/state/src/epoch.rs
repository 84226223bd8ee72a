//! Gathers everything that one batch of records changes, and commits it as one synced write.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use parking_lot::Mutex;
use rocksdb::{WriteBatch, WriteOptions};
use thawline_core::{Result, bail};

use crate::store::Cursor;
use crate::{Page, Store, failed, layout};

/// Writes of one worker. No two workers write the same key.
#[derive(Default)]
pub(crate) struct Writes {
    pub puts: Page,
    pub deletes: Page,
    /// Nodes whose whole state goes.
    pub cleared: Vec<usize>,
}

pub struct Epoch<'a> {
    pub(crate) store: &'a Store,
    writes: Mutex<Vec<Writes>>,
    bytes: AtomicUsize,
    limit_bytes: usize,
}

impl<'a> Epoch<'a> {
    /// Writing more than `limit_bytes` fails with `limit_exceeded`.
    pub fn new(store: &'a Store, limit_bytes: usize) -> Self {
        Self { store, writes: Mutex::default(), bytes: AtomicUsize::new(0), limit_bytes }
    }

    pub(crate) fn check_room(&self, more_bytes: usize) -> Result<()> {
        if self.bytes.load(Relaxed) + more_bytes > self.limit_bytes {
            bail!(
                LimitExceeded,
                "one step would change more than {} MiB of state",
                self.limit_bytes >> 20
            );
        }
        Ok(())
    }

    pub(crate) fn add(&self, writes: Writes) {
        self.bytes.fetch_add(writes.puts.bytes() + writes.deletes.bytes(), Relaxed);
        self.writes.lock().push(writes);
    }

    pub fn put_record(&self, name: &str, value: &[u8]) {
        let mut writes = Writes::default();
        writes.puts.push(&layout::record(name), value);
        self.add(writes);
    }

    /// Removes up to `most` of a node's timers that fall in `times_ms`, and calls `wake` with the key
    /// of each. Gives the time before which none is left.
    pub fn fire_timers(
        &self,
        node: usize,
        times_ms: std::ops::Range<u64>,
        most: usize,
        mut wake: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<u64> {
        let [start, end] =
            [times_ms.start, times_ms.end].map(|at_ms| layout::timer(node, at_ms, &[]));
        let key_start = start.len();
        let mut cursor = Cursor::new(start, end, false, false, |options| {
            self.store.db.raw_iterator_opt(options)
        });
        let (mut writes, mut reached_ms) = (Writes::default(), times_ms.end);
        while let Some((timer, _)) = cursor.entry()? {
            if writes.deletes.len() == most {
                reached_ms = u64::from_be_bytes(
                    *timer[..key_start].last_chunk().expect("a timer holds its time"),
                );
                break;
            }
            wake(&timer[key_start..])?;
            writes.deletes.push(timer, &[]);
            cursor.step();
        }
        self.add(writes);
        Ok(reached_ms)
    }

    /// Takes what a node has written out of the epoch, in the order of its keys.
    pub fn take(&self, node: usize) -> Page {
        let mut writes = self.writes.lock();
        let is_own = |writes: &mut Writes| {
            writes.puts.iter().next().is_some_and(|(key, _)| key.starts_with(&layout::table(node)))
        };
        let mut parts: Vec<_> = writes.extract_if(.., is_own).map(|writes| writes.puts).collect();
        parts.sort_by(|a, b| a.get(0).0.cmp(b.get(0).0));
        let mut all = Page::default();
        parts.iter().flat_map(Page::iter).for_each(|(_, value)| all.push(&[], value));
        all
    }

    pub fn clear(&self, node: usize) {
        self.add(Writes { cleared: vec![node], ..Writes::default() });
    }

    pub fn is_empty(&self) -> bool {
        self.bytes.load(Relaxed) == 0
    }

    pub fn commit(self) -> Result<Committed> {
        let (mut batch, writes) =
            (WriteBatch::with_capacity_bytes(self.bytes.into_inner()), self.writes.into_inner());
        for Writes { puts, deletes, cleared } in &writes {
            cleared
                .iter()
                .for_each(|node| batch.delete_range(layout::table(*node), layout::table(node + 1)));
            deletes.iter().for_each(|(key, _)| batch.delete(key));
            puts.iter().for_each(|(key, value)| batch.put(key, value));
        }
        let mut options = WriteOptions::default();
        options.set_sync(true);
        self.store.db.write_opt(batch, &options).map_err(failed)?;
        Ok(Committed(writes))
    }
}

/// What an epoch wrote.
#[derive(Default)]
pub struct Committed(Vec<Writes>);

impl Committed {
    /// The keys of a view that it changed.
    pub fn keys(&self, node: usize) -> impl Iterator<Item = &[u8]> {
        let entries =
            self.0.iter().flat_map(|writes| writes.puts.iter().chain(writes.deletes.iter()));
        entries.filter_map(move |(key, _)| key.strip_prefix(&layout::table(node)))
    }
}
