//! Gives lake rows the order that they had in Kafka.
//!
//! A record's order depends on the largest timestamp before it in its partition, and files come in
//! no order. So for plans that use the order, rows are sorted by position and read again.

use arrow::array::{ArrayRef, Int64Array};
use thawline_core::codec::{self, ColumnEncoder, RowEncoder};
use thawline_core::column::{self, Builder};
use thawline_core::sort::{KeyRange, Sorted, Sorter};
use thawline_core::table::{Scan, Sink};
use thawline_core::{BATCH_BYTES, BATCH_ROWS, Kind, Result, Value};

use crate::assemble::Placed;

pub fn hold(placed: &Placed, data: &[ArrayRef], sorter: &mut Sorter) -> Result<()> {
    let (timestamps, data) = (ColumnEncoder::new(&placed.timestamps_ms), RowEncoder::new(data));
    (0..placed.offsets.len()).try_for_each(|row| {
        let position = |out: &mut Vec<u8>| {
            codec::write_int(placed.partitions.value(row), out);
            codec::write_int(placed.offsets.value(row), out);
        };
        let rest = |out: &mut Vec<u8>| {
            timestamps.write(row, out);
            codec::write_int(placed.changes.get(row).copied().unwrap_or(0), out);
            data.write(row, out);
        };
        sorter.push_with(position, |_| {}, rest)
    })
}

/// What is needed to read held rows back.
pub struct Replay<'a> {
    pub sorted: &'a Sorted,
    pub topic: &'a str,
    pub scan: &'a Scan,
    pub kinds: Vec<Kind>,
    pub keep_going: &'a (dyn Fn() -> Result<()> + Sync),
}

impl Replay<'_> {
    pub fn partition(&self, partition: i64, sink: &mut impl Sink) -> Result<()> {
        let [start, end] =
            [partition, partition + 1].map(|partition| Value::Int(partition).encoded());
        let mut merge = self.sorted.merge(&KeyRange { start, end: Some(end) })?;
        let (mut builders, mut max_ms): (Vec<_>, _) =
            (self.kinds.iter().map(Builder::new).collect(), 0);
        while merge.peek().is_some() {
            let ([mut offsets, mut timestamps, mut max_timestamps_ms, mut changes], mut bytes) =
                ([(); 4].map(|()| Vec::with_capacity(BATCH_ROWS)), 0);
            while let Some(mut record) =
                merge.peek().filter(|_| offsets.len() < BATCH_ROWS && bytes < BATCH_BYTES)
            {
                bytes += record.value.len();
                codec::take(&mut record.key);
                offsets.push(codec::read_int(&mut record.key));
                let timestamp_ms = if codec::skip_null(&mut record.value) {
                    -1
                } else {
                    codec::read_int(&mut record.value)
                };
                max_ms = timestamp_ms.max(max_ms);
                timestamps.push(timestamp_ms);
                max_timestamps_ms.push(max_ms);
                changes.push(codec::read_int(&mut record.value));
                builders.iter_mut().for_each(|builder| builder.push_encoded(&mut record.value));
                merge.advance()?;
            }
            let (partitions, offsets, timestamps_ms) = (
                Int64Array::from_value(partition, offsets.len()),
                offsets.into(),
                timestamps.into(),
            );
            let placed = Placed {
                topic: self.topic,
                partitions,
                offsets,
                timestamps_ms,
                max_timestamps_ms: &max_timestamps_ms,
                changes: &changes,
            };
            sink.accept(placed.batch(self.scan, column::finish_all(&mut builders)?)?, &|row| {
                placed.describe(row)
            })?;
            (self.keep_going)()?;
        }
        Ok(())
    }
}
