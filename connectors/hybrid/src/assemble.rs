//! Lays rows out as a scan asks for them, whichever side of the seam they came from.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, AsArray, BooleanArray, Decimal128Array, Int64Array, RecordBatch, StringArray,
};
use arrow::compute::filter;
use thawline_core::table::{Metadata, NO_WATERMARK, Scan, SourceColumn, record_order};
use thawline_core::types::DECIMAL_CARRIER;
use thawline_core::{Code, Error, Kind, Result, column, time};

use crate::Source;

/// A table's topics each have this many partition numbers in the order of records.
const PARTITIONS_PER_TOPIC: i64 = 1 << 16;
pub const MAX_TOPICS: usize = 256;

/// The columns of a scan that come out of a record or a lake's row, rather than from its position.
pub fn carried(scan: &Scan) -> impl Iterator<Item = SourceColumn> {
    scan.columns.iter().copied().filter(|column| {
        matches!(
            column,
            SourceColumn::Declared(_)
                | SourceColumn::Metadata(Metadata::Headers | Metadata::TimestampType)
        )
    })
}

/// Rows, and where they stand in their topic. An array that the scan has no use for may be empty.
#[derive(Clone)]
pub struct Placed {
    pub partitions: Int64Array,
    pub offsets: Int64Array,
    pub timestamps_ms: Int64Array,
    /// The largest timestamp so far in each row's partition. Empty if the lake has no timestamps.
    pub max_timestamps_ms: Int64Array,
    /// Empty if every row is an insertion.
    pub changes: Int64Array,
    /// The [`carried`] columns.
    pub data: Vec<ArrayRef>,
}

impl Placed {
    pub fn at(partitions: Int64Array, offsets: Int64Array) -> Self {
        let [timestamps_ms, max_timestamps_ms, changes] = [(); 3].map(|()| Int64Array::new_null(0));
        Self { partitions, offsets, timestamps_ms, max_timestamps_ms, changes, data: Vec::new() }
    }

    pub fn rows(&self) -> usize {
        self.offsets.len()
    }

    pub fn position(&self, row: usize) -> (i64, i64) {
        (self.partitions.value(row), self.offsets.value(row))
    }

    pub fn retain(&mut self, kept: &BooleanArray) -> Result<()> {
        let Self { partitions, offsets, timestamps_ms, max_timestamps_ms, changes, data } = self;
        for numbers in [partitions, offsets, timestamps_ms, max_timestamps_ms, changes] {
            if !numbers.is_empty() {
                *numbers = filter(numbers, kept)?.as_primitive().clone();
            }
        }
        *data = data.iter().map(|column| filter(column, kept)).collect::<Result<_, _>>()?;
        Ok(())
    }

    /// Rows are never late until the clock says otherwise.
    pub fn batch(&self, source: &Source) -> Result<RecordBatch> {
        let (rows, mut data) = (self.rows(), self.data.iter().cloned());
        let at = |values: &Int64Array, row: usize| values.values().get(row).copied().unwrap_or(0);
        let order = |row| {
            let (partition, offset) = self.position(row);
            let partition = source.ordinal as i64 * PARTITIONS_PER_TOPIC + partition;
            record_order(
                at(&self.max_timestamps_ms, row),
                partition,
                offset,
                at(&self.changes, row),
            )
        };
        let column = |wanted: &SourceColumn| -> ArrayRef {
            match wanted {
                SourceColumn::Metadata(Metadata::Topic) => {
                    Arc::new(StringArray::new_repeated(source.topic_name(), rows))
                }
                SourceColumn::Metadata(Metadata::Partition) => Arc::new(self.partitions.clone()),
                SourceColumn::Metadata(Metadata::Offset) => Arc::new(self.offsets.clone()),
                SourceColumn::Metadata(Metadata::Timestamp) => {
                    let instant = |millis| {
                        (millis >= 0).then(|| {
                            time::convert(millis, 1_000_000, &Kind::TimestampLtz(3)).ok()
                        })?
                    };
                    Arc::new(
                        self.timestamps_ms.unary_opt::<_, arrow::datatypes::Int64Type>(instant),
                    )
                }
                SourceColumn::Change => Arc::new(Int64Array::from_iter_values(
                    (0..rows).map(|row| at(&self.changes, row)),
                )),
                SourceColumn::Order => Arc::new(
                    Decimal128Array::from_iter_values((0..rows).map(order))
                        .with_data_type(DECIMAL_CARRIER),
                ),
                SourceColumn::Watermark => Arc::new(Int64Array::from_value(NO_WATERMARK, rows)),
                _ => data.next().expect("each carried column was read"),
            }
        };
        column::batch(source.scan.columns.iter().map(column).collect(), rows)
    }
}

pub fn describe(topic: &str, (partition, offset): (i64, i64)) -> String {
    format!("topic `{topic}` partition {partition} offset {offset}")
}

pub fn blame(topic: &str, (partition, offset): (i64, i64), error: Error) -> Error {
    let place = describe(topic, (partition, offset));
    let error = if error.message.starts_with(&place) { error } else { error.context(place) };
    if error.code != Code::BadRecord {
        return error;
    }
    let hint = format!(
        "{} Or step over it: thawline job skip JOB {topic}:{partition}:{offset}",
        error.hint
    );
    error.with_hint(hint)
}
