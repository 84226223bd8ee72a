//! Finds each partition's seam, and the rows that repeat a position.

use arrow::array::{Array, BooleanArray};
use serde::{Deserialize, Serialize};
use thawline_core::parallel::Portion;
use thawline_core::table::Change;

use super::seen::Seen;
use crate::assemble::Placed;
use crate::{Partition, Standing};

#[derive(Default, Serialize, Deserialize)]
pub struct Tally {
    /// An update's old row may share its position with the new one, so each has a set.
    seen: [Seen; 2],
    /// Rows count from a partition's position here up to its bound.
    wanted: Standing,
    /// For each partition, whether a row lies at or before that position.
    pub reaches_back: Vec<bool>,
    /// The same for a row at or after that bound.
    #[serde(default)]
    pub passes_bound: Vec<bool>,
    /// Its timestamps are the largest of all rows.
    pub found: Standing,
}

/// What one task has found of one owner's partitions.
#[derive(Serialize, Deserialize)]
pub struct Sighting {
    pub(crate) task: usize,
    seen: [Seen; 2],
    partitions: Vec<(usize, Partition)>,
    duplicate_rows: u64,
}

/// The positions of a task's rows that are another's to give.
#[derive(Serialize, Deserialize)]
pub struct Repeats([Seen; 2]);

fn note(flags: &mut Vec<bool>, partition: usize) {
    flags.resize(flags.len().max(partition + 1), false);
    flags[partition] = true;
}

impl Tally {
    pub fn new(wanted: &Standing) -> Self {
        Self { wanted: wanted.clone(), ..Self::default() }
    }

    /// Moves the seams past these rows. Says which to keep, unless that is all.
    pub fn count(&mut self, placed: &Placed, has_positions: bool) -> Option<BooleanArray> {
        let Self { seen, wanted, reaches_back, passes_bound, found } = self;
        if !has_positions {
            found.history_rows += placed.rows() as u64;
            return None;
        }
        let mut left_out = Vec::new();
        let positions = placed.partitions.values().iter().zip(placed.offsets.values());
        for (row, (&number, &offset)) in positions.enumerate() {
            let (index, from) = (number as usize, wanted.position(number as usize));
            if offset <= from {
                note(reaches_back, index);
            }
            let is_old_row =
                placed.changes.values().get(row) == Some(&(Change::UpdateBefore as i64));
            let is_wanted = (from..wanted.bound(index)).contains(&offset);
            if !is_wanted || !seen[usize::from(is_old_row)].insert(number, offset) {
                found.duplicate_rows += u64::from(is_wanted);
                if offset >= wanted.bound(index) {
                    note(passes_bound, index);
                }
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

    /// A sighting for each owner, from a tally of one `portion` of the files.
    pub fn split(&self, portion: Portion) -> Vec<Sighting> {
        let [new_rows, old_rows] = self.seen.each_ref().map(|seen| seen.split(portion.count));
        let sighting = |(owner, seen): (usize, (Seen, Seen))| {
            let partitions = self.found.partitions.iter().copied().enumerate();
            Sighting {
                task: portion.index,
                seen: seen.into(),
                partitions: partitions.skip(owner).step_by(portion.count).collect(),
                duplicate_rows: if owner == 0 { self.found.duplicate_rows } else { 0 },
            }
        };
        new_rows.into_iter().zip(old_rows).enumerate().map(sighting).collect()
    }

    pub fn absorb(&mut self, sighting: Sighting) -> Repeats {
        let repeats = [0, 1].map(|kind| self.seen[kind].absorb(&sighting.seen[kind]));
        self.found.history_rows += sighting.seen[0].count() - repeats[0].count();
        self.found.duplicate_rows +=
            sighting.duplicate_rows + repeats[0].count() + repeats[1].count();
        for (number, sighted) in sighting.partitions {
            let partition = self.found.partition(number);
            partition.seam = partition.seam.max(sighted.seam);
            partition.max_timestamp_ms = partition.max_timestamp_ms.max(sighted.max_timestamp_ms);
        }
        Repeats(repeats)
    }

    pub fn leave_out(&mut self, repeats: &Repeats) {
        self.seen.iter_mut().zip(&repeats.0).for_each(|(seen, repeats)| _ = seen.absorb(repeats));
    }

    /// For a tally that counts no more rows.
    pub fn forget_positions(&mut self) {
        self.seen = Default::default();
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
