//! Gathers a query's result, keeping no more rows than the page and those before it need.

use thawline_core::codec::{ColumnEncoder, RowEncoder};
use thawline_core::{Result, bail};
use thawline_sql::plan::SortKey;

use super::Limits;
use crate::changes::Changes;

pub struct Collector {
    /// Empty when rows arrive in their final order.
    order: Vec<SortKey>,
    width: usize,
    wanted: usize,
    /// A full join emits a padded row and may take it back, so nothing is final until the end.
    may_retract: bool,
    pub limits: Limits,
    /// The sort key and then the row, where the row starts, and its weight.
    rows: Vec<(Vec<u8>, usize, i64)>,
    bytes: usize,
    /// Rows that sort after this cannot make the cut.
    cutoff: Option<Vec<u8>>,
}

const ROW_OVERHEAD: usize = 48;

impl Collector {
    /// Keeps the first `wanted` rows of the first `width` columns.
    pub fn new(
        order: Vec<SortKey>,
        width: usize,
        wanted: usize,
        may_retract: bool,
        limits: Limits,
    ) -> Self {
        Self { order, width, wanted, may_retract, limits, rows: Vec::new(), bytes: 0, cutoff: None }
    }

    pub fn take_as_ordered(&mut self) {
        self.order.clear();
    }

    fn sorts(&self) -> bool {
        self.may_retract || !self.order.is_empty()
    }

    /// Fails with `cancelled` once no further row can matter.
    pub fn add(&mut self, changes: &Changes) -> Result<()> {
        let columns = changes.batch.columns();
        let (shown, mut entry) = (RowEncoder::new(&columns[..self.width]), Vec::new());
        let order: Vec<_> = self
            .order
            .iter()
            .filter_map(|key| Some((ColumnEncoder::new(&columns[key.expr.as_column()?]), key)))
            .collect();
        for row in 0..changes.rows() {
            entry.clear();
            order.iter().for_each(|(column, key)| {
                column.write_sort_key(row, key.descending, key.nulls_first, &mut entry)
            });
            let row_start = entry.len();
            shown.write(row, &mut entry);
            if self.cutoff.as_ref().is_none_or(|cutoff| entry <= *cutoff) {
                self.bytes += entry.len() + ROW_OVERHEAD;
                self.rows.push((entry.clone(), row_start, changes.weight(row)));
            }
        }
        if !self.sorts() && self.rows.len() >= self.wanted {
            bail!(Cancelled, "the page is full");
        }
        if !self.may_retract && self.rows.len() / 2 > self.wanted {
            self.cutoff = Some(self.rows.select_nth_unstable(self.wanted).1.0.clone());
            self.rows.truncate(self.wanted);
            self.bytes = self.rows.iter().map(|(entry, ..)| entry.len() + ROW_OVERHEAD).sum();
        }
        if self.bytes > self.limits.memory_bytes {
            bail!(
                LimitExceeded,
                "ordering the result needs more memory than query_memory, which is {} MiB",
                self.limits.memory_bytes >> 20
            );
        }
        Ok(())
    }

    /// Each copy of each row, in order.
    pub fn rows(&mut self) -> impl Iterator<Item = &[u8]> {
        if self.sorts() {
            self.rows.sort_unstable();
        }
        self.rows.chunk_by(|a, b| a.0 == b.0).flat_map(|same| {
            let (entry, row_start, _) = &same[0];
            std::iter::repeat_n(
                &entry[*row_start..],
                same.iter().map(|(.., weight)| weight).sum::<i64>().max(0) as usize,
            )
        })
    }
}
