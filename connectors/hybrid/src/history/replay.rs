//! Gives lake rows the order that they had in Kafka.
//!
//! A record's order and watermark depend on the records before it in its partition, and files come
//! in no order. So for plans that use either, rows are sorted by position and read again.

use thawline_core::Result;
use thawline_core::codec::{self, ColumnEncoder, RowEncoder};
use thawline_core::sort::{KeyRange, Merge, Sorted, Sorter};
use thawline_kafka::{Polled, Record};

use crate::assemble::Placed;

fn write_position((partition, offset): (i64, i64), out: &mut Vec<u8>) {
    codec::write_int(partition, out);
    codec::write_int(offset, out);
}

fn key_range(partition: usize, offsets: std::ops::Range<i64>) -> KeyRange {
    let [start, end] = [offsets.start, offsets.end].map(|offset| {
        let mut key = Vec::new();
        write_position((partition as i64, offset), &mut key);
        key
    });
    KeyRange { start, end: Some(end) }
}

/// Where a partition's rows lie among those held.
pub fn partition_range(partition: usize) -> KeyRange {
    key_range(partition, 0..i64::MAX)
}

pub fn hold(placed: &Placed, sorter: &mut Sorter) -> Result<()> {
    let (timestamps, data) =
        (ColumnEncoder::new(&placed.timestamps_ms), RowEncoder::new(&placed.data));
    let has_timestamps = !placed.timestamps_ms.is_empty();
    (0..placed.rows()).try_for_each(|row| {
        let rest = |out: &mut Vec<u8>| {
            if has_timestamps {
                timestamps.write(row, out)
            } else {
                out.push(codec::NULL)
            }
            codec::write_int(placed.changes.values().get(row).copied().unwrap_or(0), out);
            data.write(row, out);
        };
        sorter.push_with(|out| write_position(placed.position(row), out), |_| {}, rest)
    })
}

/// Some offsets of one partition.
pub struct Replay<'a> {
    merge: Merge<'a>,
    partition: usize,
    end: i64,
}

impl<'a> Replay<'a> {
    pub fn new(
        sorted: &'a Sorted,
        partition: usize,
        offsets: std::ops::Range<i64>,
    ) -> Result<Self> {
        let end = offsets.end;
        Ok(Self { merge: sorted.merge(&key_range(partition, offsets))?, partition, end })
    }

    /// Adds a record for each position, until there are about `most_bytes`.
    pub fn poll(&mut self, polled: &mut Polled, most_bytes: usize) -> Result<()> {
        let mut last_offset = None;
        while let Some(mut row) = self.merge.peek() {
            codec::take(&mut row.key);
            let (partition, offset) = (self.partition, codec::read_int(&mut row.key));
            let timestamp_ms =
                if codec::skip_null(&mut row.value) { -1 } else { codec::read_int(&mut row.value) };
            if last_offset.replace(offset) == Some(offset) {
                polled.records.extend_last(row.value);
            } else if polled.records.bytes() < most_bytes {
                polled.records.push(Record {
                    partition,
                    offset,
                    timestamp_ms,
                    value: Some(row.value),
                    ..Record::default()
                });
            } else {
                return Ok(());
            }
            self.merge.advance()?;
        }
        polled.ends.push((self.partition, self.end));
        Ok(())
    }
}
