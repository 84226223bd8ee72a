//! Numbers the distinct keys that an operator combines before the shuffle.

use hashbrown::HashTable;
use xxhash_rust::xxh3::xxh3_64;

/// Small enough to stay in the CPU's cache.
const MAX_KEYS: usize = 1 << 15;
const MAX_BYTES: usize = 1 << 20;
/// After a table that combined little, this many rows go straight to the sort.
const BYPASS_ROWS: usize = 1 << 20;

#[derive(Default)]
pub struct Interner {
    table: HashTable<u32>,
    keys: Vec<u8>,
    ends: Vec<u32>,
    rows: usize,
    bypass_rows: usize,
}

fn key_at<'a>(keys: &'a [u8], ends: &[u32], number: usize) -> &'a [u8] {
    &keys[number.checked_sub(1).map_or(0, |before| ends[before] as usize)..ends[number] as usize]
}

impl Interner {
    /// The number of the key that `write` encodes. A new key gets the next number.
    #[inline]
    pub fn number(&mut self, write: impl FnOnce(&mut Vec<u8>)) -> usize {
        let Self { table, keys, ends, .. } = self;
        let start = keys.len();
        write(keys);
        self.rows += 1;
        let hash = xxh3_64(&keys[start..]);
        if let Some(number) =
            table.find(hash, |number| *key_at(keys, ends, *number as usize) == keys[start..])
        {
            keys.truncate(start);
            return *number as usize;
        }
        ends.push(keys.len() as u32);
        table.insert_unique(hash, ends.len() as u32 - 1, |number| {
            xxh3_64(key_at(keys, ends, *number as usize))
        });
        ends.len() - 1
    }

    pub fn key(&self, number: usize) -> &[u8] {
        key_at(&self.keys, &self.ends, number)
    }

    pub fn len(&self) -> usize {
        self.ends.len()
    }

    pub fn is_full(&self) -> bool {
        self.len() >= MAX_KEYS || self.keys.len() >= MAX_BYTES
    }

    /// Whether the next `rows` should skip combining, because it has not been paying.
    pub fn bypasses(&mut self, rows: usize) -> bool {
        let bypasses = self.bypass_rows > 0;
        self.bypass_rows = self.bypass_rows.saturating_sub(rows);
        bypasses
    }

    /// Starts over, after `written` records went to the sort for the rows seen.
    pub fn clear(&mut self, written: usize) {
        if self.rows >= MAX_KEYS && written > self.rows * 3 / 4 {
            self.bypass_rows = BYPASS_ROWS;
        }
        if !self.ends.is_empty() {
            self.table.clear();
        }
        self.keys.clear();
        self.ends.clear();
        self.rows = 0;
    }

    pub fn rows(&self) -> usize {
        self.rows
    }
}
