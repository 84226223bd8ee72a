//! How far a table has been read. It is committed with the state that those records made.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Standing {
    /// In hexadecimal; zero on brokers that have no ids.
    pub topic_id: String,
    pub snapshot: Option<i64>,
    pub history_rows: u64,
    /// Lake rows at a position that another row had already taken.
    pub duplicate_rows: u64,
    /// Offsets below the seam with no row in the lake. Transaction markers and compaction cause
    /// them too.
    pub missing_offsets: u64,
    pub skipped_records: u64,
    pub partitions: Vec<Partition>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Partition {
    /// The first offset that is not history.
    pub seam: i64,
    /// The first offset that has not been applied.
    pub position: i64,
    /// The largest Kafka timestamp before `position`.
    pub max_timestamp_ms: i64,
}

impl Standing {
    /// A partition that is added later starts at 0.
    pub fn partition(&mut self, number: usize) -> &mut Partition {
        if self.partitions.len() <= number {
            self.partitions.resize(number + 1, Partition::default());
        }
        &mut self.partitions[number]
    }

    pub fn position(&self, partition: usize) -> i64 {
        self.partitions.get(partition).map_or(0, |partition| partition.position)
    }

    pub fn has_reached(&self, ends: &[i64]) -> bool {
        ends.iter().enumerate().all(|(partition, end)| self.position(partition) >= *end)
    }
}
