//! The contract between the planner and a table's reader.
//!
//! To the engine every table is an append-only log. What a record does to the table, and where it
//! stands in the log, are columns that a plan asks for when it needs them.

use arrow::array::{Int64Array, RecordBatch};
use serde::{Deserialize, Serialize};

use crate::options::Options;
use crate::{Error, Field, Kind, Location, Result, Type};

/// A `CREATE TABLE`, less what the planner computes itself.
#[derive(Clone)]
pub struct TableDefinition {
    pub name: String,
    pub location: Location,
    /// The columns that records hold.
    pub columns: Vec<Field>,
    pub primary_key: Vec<usize>,
    /// The names given to metadata, under which a lake may hold it too.
    pub metadata_names: Vec<(Metadata, String)>,
    pub options: Options,
}

/// How a table's records change it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ChangeMode {
    /// A lake table with no live side: rows in no order.
    Static,
    Append,
    /// Each record replaces or deletes the row of its key.
    Upsert,
    /// Each record holds the row before and the row after.
    Retract,
}

impl TableDefinition {
    pub fn change_mode(&self) -> ChangeMode {
        let is = |key, value: &str| {
            self.options.get(key).is_some_and(|s| s.value.trim().eq_ignore_ascii_case(value))
        };
        if is("connector", "iceberg") {
            ChangeMode::Static
        } else if is("connector", "upsert-kafka") {
            ChangeMode::Upsert
        } else if ["debezium-json", "debezium-avro-confluent"]
            .iter()
            .any(|format| is("format", format) || is("value.format", format))
        {
            ChangeMode::Retract
        } else {
            ChangeMode::Append
        }
    }
}

#[derive(Clone)]
pub struct CatalogDefinition {
    pub name: String,
    pub options: Options,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    Insert = 0,
    UpdateBefore = 1,
    UpdateAfter = 2,
    Delete = 3,
}

impl Change {
    pub const ALL: [Self; 4] = [Self::Insert, Self::UpdateBefore, Self::UpdateAfter, Self::Delete];

    pub fn name(self) -> &'static str {
        ["INSERT", "UPDATE_BEFORE", "UPDATE_AFTER", "DELETE"][self as usize]
    }

    /// Whether a value of the [`SourceColumn::Change`] column takes a row away.
    pub fn removes(code: i64) -> bool {
        code % 2 == 1
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Metadata {
    Topic,
    Partition,
    Offset,
    Timestamp,
    TimestampType,
    Headers,
}

impl Metadata {
    pub const ALL: [(&str, Self); 6] = [
        ("topic", Self::Topic),
        ("partition", Self::Partition),
        ("offset", Self::Offset),
        ("timestamp", Self::Timestamp),
        ("timestamp-type", Self::TimestampType),
        ("headers", Self::Headers),
    ];

    pub fn ty(self) -> Type {
        match self {
            Self::Topic | Self::TimestampType => Kind::STRING.not_null(),
            Self::Headers => {
                Kind::Map(Kind::STRING.or_null().into(), Kind::BYTES.or_null().into()).or_null()
            }
            Self::Partition => Kind::Int.not_null(),
            Self::Offset => Kind::BigInt.not_null(),
            Self::Timestamp => Kind::TimestampLtz(3).or_null(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum SourceColumn {
    /// An index into [`TableDefinition::columns`].
    Declared(usize),
    Metadata(Metadata),
    /// A [`Change`], as its number.
    Change,
    /// See [`record_order`].
    Order,
    /// The partition's watermark as of the record before, in milliseconds.
    Watermark,
}

pub const ORDER_TYPE: Type = Kind::Decimal(38, 0).not_null();
/// Watermarks before and after every time, with room for arithmetic.
pub const NO_WATERMARK: i64 = -(1 << 60);
pub const END_OF_TIME: i64 = 1 << 60;
pub const MAX_PARTITION: i64 = (1 << 24) - 1;
pub const MAX_OFFSET: i64 = (1 << 56) - 1;

/// One number that sorts records by (largest timestamp so far in the partition, partition, offset),
/// and an update's old row before its new one.
#[inline]
pub fn record_order(max_timestamp_ms: i64, partition: i64, offset: i64, change: i64) -> i128 {
    let time = i128::from(max_timestamp_ms.clamp(0, (1 << 45) - 1));
    let is_after = i128::from(change != Change::UpdateBefore as i64);
    time << 81 | i128::from(partition) << 57 | i128::from(offset) << 1 | is_after
}

/// An inclusive range that a column must lie in for a row to matter. The plan checks it again, so a
/// reader may use it to skip what it can.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ColumnRange {
    /// An index into [`TableDefinition::columns`].
    pub column: usize,
    /// Encoded values.
    pub low: Option<Vec<u8>>,
    pub high: Option<Vec<u8>>,
}

/// What a job reads of one table.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Scan {
    pub table: String,
    pub columns: Vec<SourceColumn>,
    /// A row matters if it lies in every range of any one entry.
    pub wanted: Vec<Vec<ColumnRange>>,
}

/// Takes the rows that a reader yields, with the columns of its [`Scan`]. Each worker has one.
pub trait Sink: Send {
    /// `describe` says where a row came from, should that row make an expression fail.
    fn accept(&mut self, batch: RecordBatch, describe: &dyn Fn(usize) -> String) -> Result<()>;

    /// The rows that `accept` would fail on. It takes none of them.
    fn rejects(&mut self, batch: &RecordBatch) -> Result<Vec<(usize, Error)>>;

    /// The watermark that each row gives rise to, for a scan of [`SourceColumn::Watermark`].
    fn watermarks(
        &mut self,
        batch: &RecordBatch,
        describe: &dyn Fn(usize) -> String,
    ) -> Result<Int64Array>;
}
