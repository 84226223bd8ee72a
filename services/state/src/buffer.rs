//! The entries of one key that have been read or written, in order.
//!
//! Most keys have one or two, and operators mostly write in ascending order, so this is a sorted
//! vector over one arena. It splits into chunks to keep a hot key's other insertions cheap.

use std::cmp::Ordering;
use std::ops::Range;

const CHUNK_ENTRIES: usize = 256;

pub struct Entry {
    /// Most comparisons need no more than this.
    prefix: u64,
    sub: Range<u32>,
    /// `None` when deleted or known to be absent.
    value: Option<Range<u32>>,
    /// The length of the value underneath, if there is one.
    pub stored_bytes: Option<u32>,
    pub is_dirty: bool,
}

/// A chunk and a place in it.
pub type Place = (usize, usize);

pub struct Buffer {
    arena: Vec<u8>,
    chunks: Vec<Vec<Entry>>,
}

impl Default for Buffer {
    fn default() -> Self {
        Self { arena: Vec::new(), chunks: vec![Vec::new()] }
    }
}

/// The first eight bytes, padded with zeros.
#[inline]
fn prefix(sub: &[u8]) -> u64 {
    match sub.first_chunk() {
        Some(first) => u64::from_be_bytes(*first),
        None => sub
            .iter()
            .enumerate()
            .fold(0, |prefix, (at, byte)| prefix | u64::from(*byte) << (56 - 8 * at)),
    }
}

impl Buffer {
    #[inline]
    fn slice(&self, range: &Range<u32>) -> &[u8] {
        &self.arena[range.start as usize..range.end as usize]
    }

    #[inline]
    fn copy(&mut self, bytes: &[u8]) -> Range<u32> {
        let start = self.arena.len() as u32;
        thawline_core::codec::append(bytes, &mut self.arena);
        start..self.arena.len() as u32
    }

    #[inline]
    pub fn read(&self, entry: &Entry) -> (&[u8], Option<&[u8]>) {
        (self.slice(&entry.sub), entry.value.as_ref().map(|value| self.slice(value)))
    }

    #[inline]
    pub fn value(&self, (chunk, index): Place) -> Option<&[u8]> {
        self.read(&self.chunks[chunk][index]).1
    }

    pub fn bytes(&self) -> usize {
        self.arena.len() + (self.chunks.len() - 1) * CHUNK_ENTRIES * size_of::<Entry>()
    }

    /// Where `sub` is, or else where it belongs.
    #[inline]
    pub fn find(&self, sub: &[u8]) -> Result<Place, Place> {
        let wanted = prefix(sub);
        let compare = |entry: &Entry| {
            entry.prefix.cmp(&wanted).then_with(|| match entry.sub.len().min(sub.len()) {
                ..=8 => entry.sub.len().cmp(&sub.len()),
                _ => self.slice(&entry.sub).cmp(sub),
            })
        };
        let last = self.chunks.len() - 1;
        let end = self.chunks[last].len();
        match self.chunks[last].last().map(compare) {
            None | Some(Ordering::Less) => Err((last, end)),
            Some(Ordering::Equal) => Ok((last, end - 1)),
            Some(Ordering::Greater) => {
                let chunk = self.chunks[1..].partition_point(|chunk| compare(&chunk[0]).is_le());
                self.chunks[chunk]
                    .binary_search_by(compare)
                    .map(|index| (chunk, index))
                    .map_err(|index| (chunk, index))
            }
        }
    }

    /// Notes what lies underneath `sub`, at the place that [`Self::find`] gave.
    #[inline]
    pub fn insert(
        &mut self,
        (mut chunk, mut index): Place,
        sub: &[u8],
        stored: Option<&[u8]>,
    ) -> Place {
        if self.chunks[chunk].len() == CHUNK_ENTRIES {
            let split = if index == CHUNK_ENTRIES { index } else { CHUNK_ENTRIES / 2 };
            let upper = self.chunks[chunk].split_off(split);
            self.chunks.insert(chunk + 1, upper);
            if index >= split {
                (chunk, index) = (chunk + 1, index - split);
            }
        }
        let (prefix, sub, value) =
            (prefix(sub), self.copy(sub), stored.map(|stored| self.copy(stored)));
        self.chunks[chunk].insert(
            index,
            Entry {
                prefix,
                sub,
                value,
                stored_bytes: stored.map(|stored| stored.len() as u32),
                is_dirty: false,
            },
        );
        (chunk, index)
    }

    /// The same, unless something is known of `sub` already.
    #[inline]
    pub fn assume(&mut self, sub: &[u8], stored: Option<&[u8]>) {
        if let Err(place) = self.find(sub) {
            self.insert(place, sub, stored);
        }
    }

    #[inline]
    pub fn set(&mut self, (chunk, index): Place, value: Option<&[u8]>) {
        // What came and went leaves nothing for a scan to pass over.
        if value.is_none() && self.chunks[chunk][index].stored_bytes.is_none() {
            self.chunks[chunk].remove(index);
            if self.chunks[chunk].is_empty() && self.chunks.len() > 1 {
                self.chunks.remove(chunk);
            }
            return;
        }
        let range = value.map(|value| {
            match self.chunks[chunk][index].value.clone().filter(|old| old.len() >= value.len()) {
                Some(old) => {
                    self.arena[old.start as usize..][..value.len()].copy_from_slice(value);
                    old.start..old.start + value.len() as u32
                }
                None => self.copy(value),
            }
        });
        let entry = &mut self.chunks[chunk][index];
        (entry.value, entry.is_dirty) = (range, true);
    }

    /// Gives up the bytes that no entry uses any longer.
    pub fn compact(&mut self) {
        let old = std::mem::take(&mut self.arena);
        let mut keep = |range: &mut Range<u32>| {
            let start = self.arena.len() as u32;
            self.arena.extend_from_slice(&old[range.start as usize..range.end as usize]);
            *range = start..self.arena.len() as u32;
        };
        self.chunks.iter_mut().flatten().for_each(|entry| {
            std::iter::once(&mut entry.sub).chain(&mut entry.value).for_each(&mut keep)
        });
    }

    pub fn entries(&self) -> impl DoubleEndedIterator<Item = &Entry> {
        self.chunks.iter().flatten()
    }

    /// The entries from `start` up to but not including `end`.
    pub fn range(&self, start: &[u8], end: &[u8]) -> impl DoubleEndedIterator<Item = &Entry> {
        let [Ok(first) | Err(first), Ok(last) | Err(last)] = [self.find(start), self.find(end)];
        (first.0..last.0 + 1).flat_map(move |chunk| {
            let entries = &self.chunks[chunk];
            entries
                .get(
                    if chunk == first.0 { first.1 } else { 0 }..if chunk == last.0 {
                        last.1
                    } else {
                        entries.len()
                    },
                )
                .unwrap_or_default()
        })
    }

    #[inline]
    pub fn clear(&mut self) {
        self.arena.clear();
        self.chunks.truncate(1);
        self.chunks[0].clear();
    }
}
