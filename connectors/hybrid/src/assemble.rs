//! Lays rows out as a scan asks for them, whichever side of the seam they came from.

use std::sync::Arc;

use arrow::array::{ArrayRef, Decimal128Array, Int64Array, RecordBatch, StringArray};
use thawline_core::table::{Metadata, Scan, SourceColumn, record_order};
use thawline_core::types::DECIMAL_CARRIER;
use thawline_core::{Kind, Result, column, time};

/// The declared columns that a scan reads, in its order.
pub fn declared(scan: &Scan) -> Vec<usize> {
    scan.columns
        .iter()
        .filter_map(
            |column| if let SourceColumn::Declared(index) = column { Some(*index) } else { None },
        )
        .collect()
}

/// Where rows stand in their topic. An array that the scan has no use for may be empty.
pub struct Placed<'a> {
    pub topic: &'a str,
    pub partitions: Int64Array,
    pub offsets: Int64Array,
    pub timestamps_ms: Int64Array,
    /// The largest timestamp so far in each row's partition. Empty if the lake has no timestamps.
    pub max_timestamps_ms: &'a [i64],
    /// Empty if every row is an insertion.
    pub changes: &'a [i64],
}

impl Placed<'_> {
    pub fn describe(&self, row: usize) -> String {
        describe(self.topic, self.partitions.value(row), self.offsets.value(row))
    }

    /// `data` are the scan's declared columns.
    pub fn batch(&self, scan: &Scan, data: Vec<ArrayRef>) -> Result<RecordBatch> {
        let (rows, mut data) = (self.offsets.len(), data.into_iter());
        let at = |values: &[i64], row: usize| values.get(row).copied().unwrap_or(0);
        let order = |row| {
            record_order(
                at(self.max_timestamps_ms, row),
                self.partitions.value(row),
                self.offsets.value(row),
                at(self.changes, row),
            )
        };
        let column = |wanted: &SourceColumn| -> Result<ArrayRef> {
            Ok(match wanted {
                SourceColumn::Declared(_) => data.next().expect("each declared column was read"),
                SourceColumn::Metadata(Metadata::Topic) => {
                    Arc::new(StringArray::new_repeated(self.topic, rows))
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
                    (0..rows).map(|row| at(self.changes, row)),
                )),
                SourceColumn::Order => Arc::new(
                    Decimal128Array::from_iter_values((0..rows).map(order))
                        .with_data_type(DECIMAL_CARRIER),
                ),
            })
        };
        column::batch(scan.columns.iter().map(column).collect::<Result<_>>()?, rows)
    }
}

pub fn describe(topic: &str, partition: i64, offset: i64) -> String {
    format!("topic `{topic}` partition {partition} offset {offset}")
}
