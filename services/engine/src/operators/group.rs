//! The sorted records of one key after another.

use thawline_core::sort::{Merge, Record};
use thawline_core::{Result, codec};
use thawline_state::layout::HASH_BYTES;

use super::replace;
use super::shuffle::WAKE;

pub struct Group<'a> {
    merge: Merge<'a>,
    stored_key: Vec<u8>,
    hash_bytes: usize,
    /// Whether the merge stands on a record of the current key.
    is_on_key: bool,
    /// When set, only the records whose order starts with this are shown.
    tick: Vec<u8>,
    /// The clock that state expires by.
    pub now_ms: u64,
    /// The changes to the current key so far.
    pub changes: u64,
    /// The records of all keys so far.
    pub records: u64,
    pub late_rows: u64,
}

impl<'a> Group<'a> {
    pub fn new(merge: Merge<'a>, is_hashed: bool, now_ms: u64) -> Self {
        let hash_bytes = if is_hashed { HASH_BYTES } else { 0 };
        Self {
            merge,
            stored_key: Vec::new(),
            hash_bytes,
            is_on_key: false,
            tick: Vec::new(),
            now_ms,
            changes: 0,
            records: 0,
            late_rows: 0,
        }
    }

    /// Starts on the next key, and gives it as it is stored.
    #[inline]
    pub fn next_key(&mut self) -> Option<&[u8]> {
        replace(&mut self.stored_key, self.merge.peek()?.key);
        (self.is_on_key, self.changes) = (true, 0);
        Some(&self.stored_key)
    }

    /// The encoded values of the key.
    #[inline]
    pub fn key(&self) -> &[u8] {
        &self.stored_key[self.hash_bytes..]
    }

    #[inline]
    pub fn peek(&self) -> Option<Record<'_>> {
        let record = self
            .is_on_key
            .then(|| self.merge.peek())?
            .filter(|record| record.order.first() != WAKE.first())?;
        if self.tick.is_empty() {
            Some(record)
        } else {
            Some(Record { order: record.order.strip_prefix(&self.tick[..])?, ..record })
        }
    }

    /// Moves past the record that [`Self::peek`] shows.
    #[inline]
    pub fn advance(&mut self) -> Result<()> {
        self.merge.advance()?;
        self.is_on_key =
            self.merge.peek().is_some_and(|record| is_same(record.key, &self.stored_key));
        self.changes += 1;
        self.records += 1;
        Ok(())
    }

    /// Takes the next records of one order, whose values begin with weights, and copies that order
    /// into `order`. Gives the sum of the weights, passing over orders where it is zero.
    #[inline]
    pub fn next_net(&mut self, order: &mut Vec<u8>) -> Result<Option<i64>> {
        while let Some(mut record) = self.peek() {
            replace(order, record.order);
            let mut weight = codec::read_int(&mut record.value);
            self.advance()?;
            while let Some(mut same) = self.peek().filter(|next| is_same(next.order, order)) {
                weight += codec::read_int(&mut same.value);
                self.advance()?;
            }
            if weight != 0 {
                return Ok(Some(weight));
            }
        }
        Ok(None)
    }

    /// Narrows the group to the records of its next tick, and gives that tick.
    pub fn next_tick(&mut self) -> Result<Option<Vec<u8>>> {
        while !self.tick.is_empty() && self.peek().is_some() {
            self.advance()?;
        }
        self.tick.clear();
        let tick = self.peek().map(|mut record| codec::take(&mut record.order).to_vec());
        self.tick = tick.clone().unwrap_or_default();
        Ok(tick)
    }

    #[inline]
    pub fn skip_rest(&mut self) -> Result<()> {
        while self.is_on_key {
            self.advance()?;
        }
        Ok(())
    }
}

/// Most keys are short, and comparing them as two words is faster than a call to `memcmp`.
#[inline]
fn is_same(a: &[u8], b: &[u8]) -> bool {
    match a.len() {
        length if length != b.len() => false,
        4..=8 => (a.first_chunk::<4>(), a.last_chunk::<4>()) == (b.first_chunk(), b.last_chunk()),
        9..=16 => (a.first_chunk::<8>(), a.last_chunk::<8>()) == (b.first_chunk(), b.last_chunk()),
        _ => a == b,
    }
}
