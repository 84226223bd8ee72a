//! How far one topic of a table has been read. It is committed with the state that those records made.

use serde::{Deserialize, Serialize};
use thawline_core::table::{END_OF_TIME, NO_WATERMARK};

const SHOWN_SKIPS: usize = 10;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Standing {
    /// Which of the plan's scans it belongs to.
    pub scan: usize,
    /// For a table with several topics: its name, and how many of them were found before it.
    pub topic: Option<(String, usize)>,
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
    pub last_skipped: Vec<SkippedRecord>,
    pub partitions: Vec<Partition>,
    /// Where each partition ends, for a table that does.
    pub bounds: Option<Vec<i64>>,
    pub outlier: Option<Outlier>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Partition {
    /// The first offset that is not history.
    pub seam: i64,
    /// The first offset that has not been applied.
    pub position: i64,
    /// The largest Kafka timestamp before `position`.
    pub max_timestamp_ms: i64,
    /// The largest watermark before `position`, if the plan uses one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub watermark_ms: Option<i64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SkippedRecord {
    pub partition: i64,
    pub offset: i64,
    pub message: String,
}

/// The record whose watermark lies furthest ahead of its Kafka timestamp, if that is absurdly far.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Outlier {
    pub partition: i64,
    pub offset: i64,
    pub ahead_ms: i64,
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

    pub fn positions(&self) -> Vec<i64> {
        self.partitions.iter().map(|partition| partition.position).collect()
    }

    /// The first offset of a partition that is not part of the table.
    pub fn bound(&self, partition: usize) -> i64 {
        self.bounds.as_ref().map_or(i64::MAX, |bounds| bounds.get(partition).copied().unwrap_or(0))
    }

    pub fn has_reached(&self, ends: &[i64]) -> bool {
        let is_reached = |(partition, end): (usize, &i64)| {
            self.position(partition) >= self.bound(partition).min(*end)
        };
        ends.iter().enumerate().all(is_reached)
    }

    pub fn watermark_ms(&self, partition: usize) -> i64 {
        match self.partitions[partition] {
            Partition { position, .. } if position >= self.bound(partition) => END_OF_TIME,
            Partition { watermark_ms, .. } => watermark_ms.unwrap_or(NO_WATERMARK),
        }
    }

    pub(crate) fn note_skipped(&mut self, count: u64, latest: Vec<SkippedRecord>) {
        self.skipped_records += count;
        self.last_skipped.extend(latest);
        self.last_skipped.drain(..self.last_skipped.len().saturating_sub(SHOWN_SKIPS));
    }
}
