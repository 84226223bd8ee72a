//! The keys that equality deletes name. A small filter spares most rows the probe of a large table.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::Int64Type;
use hashbrown::HashTable;
use thawline_core::codec::RowEncoder;
use xxhash_rust::xxh3::xxh3_64;

use crate::Column;

const KEYS_PER_FILTER_WORD: usize = 8;

struct Entry {
    hash: u64,
    /// Where its bytes start. No key's bytes are the beginning of another's.
    start: usize,
    /// The last commit that deleted it.
    sequence: i64,
}

/// The keys deleted by one set of columns, in one partition or in all.
pub struct Keys {
    pub columns: Vec<Column>,
    pub last_sequence: i64,
    bytes: Vec<u8>,
    table: HashTable<Entry>,
    /// A Bloom filter, whose length is a power of two.
    filter: Vec<u64>,
}

fn hashes(columns: &[ArrayRef], rows: usize) -> Vec<u64> {
    if let [only] = columns
        && let Some(integers) = only.as_primitive_opt::<Int64Type>()
    {
        let value = |row| if integers.is_null(row) { 0 } else { integers.value(row) };
        return (0..rows).map(|row| xxh3_64(&value(row).to_le_bytes())).collect();
    }
    let (encoder, mut key) = (RowEncoder::new(columns), Vec::new());
    (0..rows).map(|row| xxh3_64(encoder.encode(row, &mut key))).collect()
}

/// The word of a filter of `words`, and the bits in it.
#[inline]
fn place(hash: u64, words: usize) -> (usize, u64) {
    let bit = |shift: u32| 1 << ((hash >> shift) & 63);
    ((hash >> 18) as usize & (words - 1), bit(0) | bit(6) | bit(12))
}

impl Keys {
    pub fn new(columns: Vec<Column>) -> Self {
        Self {
            columns,
            last_sequence: 0,
            bytes: Vec::new(),
            table: HashTable::new(),
            filter: Vec::new(),
        }
    }

    pub fn add(&mut self, columns: &[ArrayRef], rows: usize, sequence: i64) {
        self.last_sequence = self.last_sequence.max(sequence);
        let (Self { bytes, table, .. }, encoder) = (self, RowEncoder::new(columns));
        let mut key = Vec::new();
        for (row, hash) in hashes(columns, rows).into_iter().enumerate() {
            let key = encoder.encode(row, &mut key);
            let is_it = |entry: &Entry| entry.hash == hash && bytes[entry.start..].starts_with(key);
            let entry = table.entry(hash, is_it, |entry| entry.hash).or_insert_with(|| {
                bytes.extend_from_slice(key);
                Entry { hash, start: bytes.len() - key.len(), sequence }
            });
            let last = &mut entry.into_mut().sequence;
            *last = sequence.max(*last);
        }
    }

    /// Call it once all keys have been added.
    pub fn seal(&mut self) {
        self.filter = vec![0; (self.table.len() / KEYS_PER_FILTER_WORD).next_power_of_two()];
        for entry in &self.table {
            let (word, bits) = place(entry.hash, self.filter.len());
            self.filter[word] |= bits;
        }
    }

    /// Unmarks the rows that a commit after `sequence` deleted.
    pub fn strike(&self, columns: &[ArrayRef], sequence: i64, kept: &mut [bool]) {
        let hashes = hashes(columns, kept.len());
        let may_hold = |row: &usize| {
            let (word, bits) = place(hashes[*row], self.filter.len());
            self.filter[word] & bits == bits
        };
        let (encoder, mut key) = (RowEncoder::new(columns), Vec::new());
        // In two passes, so that the first one's reads of memory overlap.
        for row in (0..kept.len()).filter(may_hold).collect::<Vec<_>>() {
            let is_it = |entry: &Entry| {
                entry.hash == hashes[row]
                    && self.bytes[entry.start..].starts_with(encoder.encode(row, &mut key))
            };
            kept[row] &=
                self.table.find(hashes[row], is_it).is_none_or(|entry| entry.sequence <= sequence);
        }
    }
}
