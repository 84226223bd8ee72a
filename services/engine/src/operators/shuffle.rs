//! The way into a keyed operator's sort.

use thawline_core::Result;
use thawline_core::codec::AFTER_ALL;
use thawline_core::sort::{Record, Sorted, Sorter, Spill};
use thawline_state::layout;

/// The order of a record that only brings its key up, for a timer. It sorts last.
pub const WAKE: &[u8] = &[AFTER_ALL];

pub struct Shuffle {
    sorter: Sorter,
    is_hashed: bool,
    /// Put before each record's order, so that a log's changes are applied one by one.
    pub tick: Vec<u8>,
    /// The rows that were left out for coming after their watermark.
    pub late_rows: u64,
}

impl Shuffle {
    pub fn new(spill: &Spill, is_hashed: bool) -> Self {
        Self { sorter: Sorter::new(spill), is_hashed, tick: Vec::new(), late_rows: 0 }
    }

    /// An operator later sees each key's records sorted by `order`.
    #[inline]
    pub fn push(
        &mut self,
        key: impl FnOnce(&mut Vec<u8>),
        order: impl FnOnce(&mut Vec<u8>),
        value: impl FnOnce(&mut Vec<u8>),
    ) -> Result<()> {
        let key = |out: &mut Vec<u8>| {
            if self.is_hashed { layout::write_hashed(out, key) } else { key(out) }
        };
        let order = |out: &mut Vec<u8>| {
            if !self.tick.is_empty() {
                out.extend_from_slice(&self.tick);
            }
            order(out);
        };
        self.sorter.push_with(key, order, value)
    }

    pub fn wake(&mut self, stored_key: &[u8]) -> Result<()> {
        self.sorter.push(Record { key: stored_key, order: WAKE, value: &[] })
    }

    pub fn bytes(&self) -> usize {
        self.sorter.buffered_bytes()
    }

    pub fn finish(self) -> Result<Sorted> {
        self.sorter.finish()
    }
}
