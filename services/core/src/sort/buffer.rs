//! Holds unsorted records, and sorts them eight bytes of key at a time.

use super::Record;
use crate::Result;

/// A record is framed by the lengths of its three parts: a byte each, or this byte and four each.
const LONG_FRAME: u8 = u8::MAX;
const SHORT_HEADER: usize = 3;
const LONG_HEADER: usize = 13;

/// Where the parts of a framed record end, counted from its start.
#[derive(Clone, Copy, Default)]
pub struct Frame {
    pub header: usize,
    pub key: usize,
    pub order: usize,
    pub value: usize,
}

impl Frame {
    #[inline]
    pub fn read(bytes: &[u8]) -> Self {
        let (header, [key, order, value]) = match bytes[..SHORT_HEADER] {
            [key, order, value] if key != LONG_FRAME => {
                (SHORT_HEADER, [key, order, value].map(usize::from))
            }
            _ => {
                let (words, _) = bytes[1..LONG_HEADER].as_chunks::<4>();
                (LONG_HEADER, [0, 1, 2].map(|part| u32::from_le_bytes(words[part]) as usize))
            }
        };
        Self {
            header,
            key: header + key,
            order: header + key + order,
            value: header + key + order + value,
        }
    }

    #[inline]
    pub fn record(self, bytes: &[u8]) -> Record<'_> {
        Record {
            key: &bytes[self.header..self.key],
            order: &bytes[self.key..self.order],
            value: &bytes[self.order..self.value],
        }
    }
}

/// The first eight of the `length` bytes at the front of `bytes`, padded with zeros.
#[inline]
pub fn prefix(bytes: &[u8], length: usize) -> u64 {
    match bytes.first_chunk::<8>() {
        Some(word) if length >= 8 => u64::from_be_bytes(*word),
        Some(word) => u64::from_be_bytes(*word) & !(u64::MAX >> (8 * length)),
        None => {
            let mut word = [0; 8];
            word[..length].copy_from_slice(&bytes[..length]);
            u64::from_be_bytes(word)
        }
    }
}

#[derive(Clone, Copy)]
struct Entry {
    prefix: u64,
    start: u32,
    /// The length of key and order together.
    sort_length: u32,
}

#[derive(Default)]
pub struct Buffer {
    data: Vec<u8>,
    entries: Vec<Entry>,
}

impl Buffer {
    #[inline]
    pub fn bytes(&self) -> usize {
        self.data.len() + self.entries.len() * size_of::<Entry>()
    }

    #[inline]
    pub fn push(
        &mut self,
        key: impl FnOnce(&mut Vec<u8>),
        order: impl FnOnce(&mut Vec<u8>),
        value: impl FnOnce(&mut Vec<u8>),
    ) {
        let data = &mut self.data;
        let start = data.len();
        data.extend_from_slice(&[0; SHORT_HEADER]);
        let body = data.len();
        key(data);
        let key_end = data.len();
        order(data);
        let order_end = data.len();
        value(data);
        let sort_length = order_end - body;
        let prefix = prefix(&data[body..], sort_length);
        self.entries.push(Entry { prefix, start: start as u32, sort_length: sort_length as u32 });
        let lengths = [key_end - body, order_end - key_end, data.len() - order_end];
        if lengths.iter().all(|&length| length < LONG_FRAME.into()) {
            data[start..body].copy_from_slice(&lengths.map(|length| length as u8));
        } else {
            let words = lengths.map(|length| (length as u32).to_le_bytes());
            data.splice(start..body, [&[LONG_FRAME], words.as_flattened()].concat());
        }
    }

    /// Hands over each framed record in order, and empties the buffer.
    pub fn drain_sorted(&mut self, mut emit: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        sort(&mut self.entries, &self.data, 0);
        for entries in self.entries.chunks(32) {
            // Reading the frames in a loop of their own lets their cache misses overlap.
            let mut lengths = [0; 32];
            for (length, entry) in lengths.iter_mut().zip(entries) {
                *length = Frame::read(&self.data[entry.start as usize..]).value;
            }
            for (length, entry) in lengths.into_iter().zip(entries) {
                emit(&self.data[entry.start as usize..][..length])?;
            }
        }
        self.data.clear();
        self.entries.clear();
        Ok(())
    }

    /// Gives memory back once the share has shrunk well below what was allocated.
    pub fn shrink_to(&mut self, limit_bytes: usize) {
        if self.data.capacity() > 2 * limit_bytes {
            *self = Self::default();
        }
    }
}

/// Sorts entries that agree on their first `depth` bytes. Comparing cached integers, and going back
/// to the records only for ties, avoids a cache miss per comparison.
fn sort(entries: &mut [Entry], data: &[u8], depth: usize) {
    const DEEPEST: usize = 128;
    let body = |entry: &Entry| {
        let framed = &data[entry.start as usize..];
        &framed[if framed[0] == LONG_FRAME { LONG_HEADER } else { SHORT_HEADER }..]
    };
    entries.sort_unstable_by_key(|entry| entry.prefix);
    let depth = depth + 8;
    for ties in entries.chunk_by_mut(|a, b| a.prefix == b.prefix).filter(|ties| ties.len() > 1) {
        if ties.iter().all(|entry| entry.sort_length as usize <= depth) {
            ties.sort_unstable_by_key(|entry| entry.sort_length);
        } else if depth >= DEEPEST {
            ties.sort_unstable_by_key(|entry| &body(entry)[..entry.sort_length as usize]);
        } else {
            for entry in ties.iter_mut() {
                let done = depth.min(entry.sort_length as usize);
                entry.prefix = prefix(&body(entry)[done..], entry.sort_length as usize - done);
            }
            sort(ties, data, depth);
        }
    }
}
