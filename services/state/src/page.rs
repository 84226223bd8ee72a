//! Copies of entries, which an operator can read while it changes the state they came from.

use thawline_core::codec::{self, AFTER_ALL};

/// Pairs of byte strings in one allocation.
#[derive(Default)]
pub struct Page {
    data: Vec<u8>,
    /// Where each pair starts, and where its second half does.
    starts: Vec<(usize, usize)>,
}

impl Page {
    #[inline]
    pub fn push(&mut self, key: &[u8], value: &[u8]) {
        self.starts.push((self.data.len(), self.data.len() + key.len()));
        codec::append(key, &mut self.data);
        codec::append(value, &mut self.data);
    }

    #[inline]
    pub fn get(&self, index: usize) -> (&[u8], &[u8]) {
        let (start, middle) = self.starts[index];
        let end = self.starts.get(index + 1).map_or(self.data.len(), |next| next.0);
        (&self.data[start..middle], &self.data[middle..end])
    }

    pub fn iter(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        (0..self.len()).map(|index| self.get(index))
    }

    pub fn len(&self) -> usize {
        self.starts.len()
    }

    pub fn is_empty(&self) -> bool {
        self.starts.is_empty()
    }

    pub fn bytes(&self) -> usize {
        self.data.len() + size_of_val(&self.starts[..])
    }

    pub fn clear(&mut self) {
        self.data.clear();
        self.starts.clear();
    }
}

/// Reads a range of one key's state a page at a time; see [`crate::KeyState::next_page`].
#[derive(Default)]
pub struct Scan {
    pub(crate) start: Vec<u8>,
    pub(crate) end: Vec<u8>,
    pub(crate) is_done: bool,
    pub page: Page,
}

impl Scan {
    /// Starts over, from the first bound up to but not including the second.
    pub fn between(&mut self, range: [&[u8]; 2]) {
        for (bound, bytes) in [&mut self.start, &mut self.end].into_iter().zip(range) {
            bound.clear();
            bound.extend_from_slice(bytes);
        }
        self.is_done = false;
    }

    /// Starts over, at the sub-keys that begin with `prefix`.
    pub fn under(&mut self, prefix: &[u8]) {
        self.between([prefix; 2]);
        self.end.push(AFTER_ALL);
    }
}
