//! Reads a key's whole state at once in a live epoch, where that pays. The keys before are the guide.
//!
//! An epoch's keys come in order. While they lie close together, one iterator *sweeps* over them all,
//! which is far cheaper than a seek or a lookup for each. Otherwise one seek still beats several
//! lookups, unless the key is large or read only once.

use std::cell::Cell;

use rocksdb::{DBRawIterator, ReadOptions};

use crate::buffer::Buffer;
use crate::{Store, layout};

/// A key with more is read piece by piece.
const MOST_ENTRIES: usize = 48;
const MOST_BYTES: usize = 32 << 10;
/// What a scan costs, in lookups.
pub const SCAN_COST: u32 = 2;
/// What a lookup costs, in steps of a sweep.
const LOOKUP_STEPS: i32 = 8;
/// A small epoch never sweeps.
const KEYS_BEFORE_A_SWEEP: u32 = 64;
const KEYS_BETWEEN_SWEEPS: u32 = 2048;

pub struct Preload<'a> {
    store: &'a Store,
    node: usize,
    /// Making an iterator costs more than moving one.
    seeker: Option<DBRawIterator<'a>>,
    seek_credit: i32,
    /// What the current key's reads cost, or would have.
    cost: Cell<u32>,
    sweep: Option<Sweep<'a>>,
    keys_until_sweep: u32,
}

struct Sweep<'a> {
    entries: DBRawIterator<'a>,
    /// The steps that it has saved of late.
    credit: i32,
}

impl<'a> Preload<'a> {
    pub fn new(store: &'a Store, node: usize) -> Self {
        let (cost, keys_until_sweep) = (Cell::new(0), KEYS_BEFORE_A_SWEEP);
        Self { store, node, seeker: None, seek_credit: 0, cost, sweep: None, keys_until_sweep }
    }

    #[inline]
    pub fn count(&self, cost: u32) {
        self.cost.set(self.cost.get().saturating_add(cost));
    }

    fn iterator(&self, is_sweep: bool) -> DBRawIterator<'a> {
        let mut options = ReadOptions::default();
        options.set_total_order_seek(is_sweep);
        options.set_prefix_same_as_start(!is_sweep);
        options.set_iterate_upper_bound(layout::table(self.node + 1));
        options.set_max_skippable_internal_keys(MOST_ENTRIES as u64);
        self.store.db.raw_iterator_opt(options)
    }

    /// True if `buffer` now holds all that is stored under `key`. A failure is left for the reads that
    /// follow to report.
    pub fn load(&mut self, key: &[u8], buffer: &mut Buffer) -> bool {
        let last_cost = self.cost.take();
        self.seek_credit =
            (self.seek_credit + if last_cost > SCAN_COST { 1 } else { -1 }).clamp(-8, 16);
        self.sweep.take_if(|sweep| sweep.credit < 0);
        if self.sweep.is_none() {
            self.keys_until_sweep -= 1;
            if self.keys_until_sweep == 0 {
                let mut entries = self.iterator(true);
                entries.seek(key);
                self.sweep = Some(Sweep { entries, credit: 8 * LOOKUP_STEPS });
                self.keys_until_sweep = KEYS_BETWEEN_SWEEPS;
            }
        }
        if let Some(sweep) = &mut self.sweep {
            return sweep.load(key, buffer, last_cost.clamp(1, SCAN_COST) as i32 * LOOKUP_STEPS);
        }
        if self.seek_credit <= 0 {
            return false;
        }
        let mut entries = self.seeker.take().unwrap_or_else(|| self.iterator(false));
        entries.seek(key);
        let count = read_key(&mut entries, key, buffer);
        self.seeker = Some(entries);
        match count {
            // Entries that are there are usually wanted.
            Some(count) => self.count(count as u32),
            None => self.seek_credit -= 4,
        }
        count.is_some()
    }
}

impl Sweep<'_> {
    /// Without it, the key would cost about `worth` steps.
    fn load(&mut self, key: &[u8], buffer: &mut Buffer, worth: i32) -> bool {
        let (entries, mut steps) = (&mut self.entries, 0);
        let is_behind = |entries: &DBRawIterator| entries.key().is_some_and(|at| at < key);
        while steps < 4 * LOOKUP_STEPS && is_behind(entries) {
            entries.next();
            steps += 1;
        }
        // It gives up among too many deleted entries.
        if is_behind(entries) || !entries.valid() && entries.status().is_err() {
            entries.seek(key);
            steps += 2 * LOOKUP_STEPS;
        }
        let is_whole = read_key(entries, key, buffer).is_some();
        let saved = if is_whole { worth } else { -(MOST_ENTRIES as i32) };
        self.credit = (self.credit + saved - steps).min(64 * LOOKUP_STEPS);
        is_whole
    }
}

/// Gives the number of entries, unless there are too many. `entries` stands on the first.
fn read_key(entries: &mut DBRawIterator, key: &[u8], buffer: &mut Buffer) -> Option<usize> {
    for count in 0..MOST_ENTRIES {
        let Some((path, value)) = entries.item() else {
            return entries.status().ok().map(|()| count);
        };
        let Some(sub) = path.strip_prefix(key) else { return Some(count) };
        if buffer.bytes() >= MOST_BYTES {
            break;
        }
        buffer.assume(sub, Some(value));
        entries.next();
    }
    None
}
