//! Reads views from a snapshot: by key, by index, or through a query.

mod access;
mod answer;
mod collector;
mod constraints;
mod difference;
mod evaluation;
mod query;

pub use access::{Access, Bookmark};
pub use answer::{Limits, Rows, lookup};
pub(crate) use collector::Collector;
pub use constraints::Constraints;
pub use difference::difference;
pub use query::{Arguments, Prepared};
use thawline_core::codec;

/// Which of a view's columns are in an entry's key, and which in the rest.
#[derive(Clone)]
pub(crate) struct RowLayout {
    pub key: Vec<usize>,
    pub rest: Vec<usize>,
    /// Whether the key and then the rest is the row.
    pub is_in_order: bool,
}

impl RowLayout {
    pub fn new(key: &[usize], width: usize) -> Self {
        let rest = (0..width).filter(|column| !key.contains(column)).collect();
        Self { key: key.to_vec(), rest, is_in_order: key.iter().copied().eq(0..key.len()) }
    }

    /// The encoded values of a row, in the order of its columns.
    pub fn values<'a>(&self, key: &'a [u8], rest: &'a [u8]) -> Vec<&'a [u8]> {
        let mut values = vec![&[][..]; self.key.len() + self.rest.len()];
        let stored = self
            .key
            .iter()
            .zip(codec::values(key))
            .chain(self.rest.iter().zip(codec::values(rest)));
        stored.for_each(|(column, value)| values[*column] = value);
        values
    }
}
