//! Finds each partition's seam, and the rows that repeat a position.

use arrow::array::{Array, BooleanArray};
use serde::{Deserialize, Serialize};
use thawline_core::table::Change;

use super::seen::Seen;
use crate::Standing;
use crate::assemble::Placed;

#[derive(Default, Serialize, Deserialize)]
pub struct Tally {
    /// An update's old row may share its position with the new one, so each has a set.
    seen: [Seen; 2],
    /// Rows count from a partition's position here up to its bound.
    wanted: Standing,
    /// For each partition, whether a row lies at or before that position.
    pub reaches_back: Vec<bool>,
    /// Its timestamps are the largest of all rows.
    pub found: Standing,
}

impl Tally {
    pub fn new(wanted: &Standing) -> Self {
        Self { wanted: wanted.clone(), ..Self::default() }
    }

    /// Moves the seams past these rows. Says which to keep, unless that is all.
    pub fn count(&mut self, placed: &Placed, has_positions: bool) -> Option<BooleanArray> {
        let Self { seen, wanted, reaches_back, found } = self;
        if !has_positions {
            found.history_rows += placed.rows() as u64;
            return None;
        }
        let mut left_out = Vec::new();
        let positions = placed.partitions.values().iter().zip(placed.offsets.values());
        for (row, (&number, &offset)) in positions.enumerate() {
            let (index, from) = (number as usize, wanted.position(number as usize));
            if offset <= from {
                reaches_back.resize(reaches_back.len().max(index + 1), false);
                reaches_back[index] = true;
            }
            let is_old_row =
                placed.changes.values().get(row) == Some(&(Change::UpdateBefore as i64));
            let is_wanted = (from..wanted.bound(index)).contains(&offset);
            if !is_wanted || !seen[usize::from(is_old_row)].insert(number, offset) {
                found.duplicate_rows += u64::from(is_wanted);
                left_out.push(row);
                continue;
            }
            found.history_rows += u64::from(!is_old_row);
            let partition = found.partition(index);
            partition.seam = partition.seam.max(offset + 1);
            if row < placed.timestamps_ms.len() && placed.timestamps_ms.is_valid(row) {
                partition.max_timestamp_ms =
                    partition.max_timestamp_ms.max(placed.timestamps_ms.value(row));
            }
        }
        let mut kept = vec![true; left_out.first().map(|_| placed.rows())?];
        left_out.into_iter().for_each(|row| kept[row] = false);
        Some(kept.into())
    }

    /// The wanted offsets below the seams that have no row.
    pub fn missing_offsets(&self) -> u64 {
        let partitions = self.found.partitions.iter().enumerate();
        let offsets = partitions
            .map(|(number, found)| (found.seam - self.wanted.position(number)).max(0) as u64);
        offsets.sum::<u64>().saturating_sub(self.found.history_rows)
    }

    /// Gives a standing its seams and counts, and with `is_applied`, moves it to those seams.
    pub fn settle(&self, standing: &mut Standing, is_applied: bool) {
        (standing.history_rows, standing.duplicate_rows) =
            (self.found.history_rows, self.found.duplicate_rows);
        standing.missing_offsets = self.missing_offsets();
        for (number, found) in self.found.partitions.iter().enumerate() {
            let partition = standing.partition(number);
            partition.seam = found.seam;
            if is_applied {
                (partition.position, partition.max_timestamp_ms) =
                    (found.seam, found.max_timestamp_ms);
            }
        }
    }

    pub fn seams(&self) -> Vec<i64> {
        self.found.partitions.iter().map(|partition| partition.seam).collect()
    }
}
