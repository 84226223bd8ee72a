//! Records in the order of their partitions, and their way into a plan.

use std::borrow::Borrow;
use std::ops::Range;

use arrow::array::{ArrayRef, AsArray, BooleanArray};
use arrow::datatypes::Int64Type;
use thawline_core::column::{self, Builder};
use thawline_core::table::{Metadata, Sink, SourceColumn};
use thawline_core::{BATCH_BYTES, BATCH_ROWS, Code, Error, Result, Value, codec, error, parallel};
use thawline_formats::Decoder;
use thawline_kafka::{Record, Records};

use crate::assemble::{self, Placed};
use crate::clock::Turn;
use crate::range::Seam;
use crate::{Intake, Source, Standing, history};

pub struct Fetched {
    records: Records,
    max_timestamps_ms: Vec<i64>,
    /// Partitions that were read past their last record, each with where to.
    ends: Vec<(usize, i64)>,
    /// Then each value holds a position's rows: a kind of change and the carried columns, encoded.
    is_from_lake: bool,
}

/// Gathers the carried columns of records.
enum Columns {
    Kafka(Box<Decoder>),
    Lake(Vec<Builder>),
}

impl Fetched {
    /// Moves `ahead` past the records.
    pub(crate) fn new(
        records: Records,
        ends: Vec<(usize, i64)>,
        is_from_lake: bool,
        ahead: &mut Standing,
    ) -> Self {
        let max_timestamp = |index| {
            let record = records.get(index);
            let partition = ahead.partition(record.partition);
            partition.position = record.offset + 1;
            partition.max_timestamp_ms = partition.max_timestamp_ms.max(record.timestamp_ms);
            partition.max_timestamp_ms
        };
        let max_timestamps_ms = (0..records.len()).map(max_timestamp).collect();
        let fetched = Self { records, max_timestamps_ms, ends, is_from_lake };
        fetched.advance(fetched.len()..fetched.len(), ahead);
        fetched
    }

    pub fn len(&self) -> usize {
        self.records.len()
    }

    pub fn is_empty(&self) -> bool {
        self.records.is_empty()
    }

    /// Names the record that caused an error.
    pub fn blame(&self, index: usize, source: &Source, error: Error) -> Error {
        let record = self.records.get(index);
        assemble::blame(source.topic_name(), (record.partition as i64, record.offset), error)
    }

    /// Moves a standing past some of the records, and after the last, past what followed them.
    pub fn advance(&self, records: Range<usize>, standing: &mut Standing) {
        let is_last = records.end == self.len();
        for index in records {
            let record = self.records.get(index);
            let partition = standing.partition(record.partition);
            (partition.position, partition.max_timestamp_ms) =
                (record.offset + 1, self.max_timestamps_ms[index]);
        }
        for (partition, end) in self.ends.iter().filter(|_| is_last) {
            standing.partition(*partition).position = standing.position(*partition).max(*end);
        }
    }

    /// Decodes shares of records side by side. They must come in the order in which they were fetched.
    pub fn push_all<F: Borrow<Self>>(
        shares: impl Iterator<Item = Result<(F, Range<usize>)>> + Send,
        intake: &Intake,
        sinks: &mut [impl Sink],
    ) -> Result<()> {
        let has_clock = intake.source.uses(SourceColumn::Watermark);
        parallel::run_tasks(sinks, shares.enumerate(), |sink, (number, share)| {
            let turn = has_clock.then(|| intake.clock.turn(number));
            let (fetched, records) = share?;
            fetched.borrow().push(records, intake, sink, turn)
        })
    }

    pub(crate) fn push(
        &self,
        mut records: Range<usize>,
        intake: &Intake,
        sink: &mut impl Sink,
        mut turn: Option<Turn>,
    ) -> Result<()> {
        let source = intake.source;
        let format = &source.table.stream.as_ref().expect("only a topic has records").format;
        let mut columns = Columns::new(source, self.is_from_lake)?;
        while !records.is_empty() {
            let [mut indexes, mut changes] =
                [(); 2].map(|()| Vec::with_capacity(records.len().min(BATCH_ROWS)));
            let mut bytes = 0;
            while indexes.len() < BATCH_ROWS
                && bytes < BATCH_BYTES
                && let Some(index) = records.next()
            {
                let record = self.records.get(index);
                if let Err(error) = columns.add(record, &mut changes) {
                    let position = (record.partition as i64, record.offset);
                    let is_ignored = format.ignores_errors() && error.code == Code::BadRecord;
                    if !is_ignored && !intake.forgives(&error, position) {
                        return Err(self.blame(index, source, error));
                    }
                    intake.reject(position, &error, Some(record))?;
                }
                indexes.resize(changes.len(), index as i64);
                bytes += record.value.map_or(0, <[u8]>::len);
            }
            let placed = self.place(&mut indexes, changes, &mut columns, source)?;
            let original = |row: usize| {
                Some(self.records.get(indexes[row] as usize)).filter(|_| !self.is_from_lake)
            };
            intake.deliver_in_order(placed, sink, &original, (&mut turn, records.is_empty()))?;
        }
        Ok(())
    }

    /// `indexes` has the record of each row, and loses the rows that belong to the lake.
    fn place(
        &self,
        indexes: &mut Vec<i64>,
        changes: Vec<i64>,
        columns: &mut Columns,
        source: &Source,
    ) -> Result<Placed> {
        let records = || indexes.iter().map(|index| self.records.get(*index as usize));
        let numbers = |of: fn(Record) -> i64| records().map(of).collect::<Vec<_>>().into();
        let max_timestamps_ms: Vec<_> =
            indexes.iter().map(|index| self.max_timestamps_ms[*index as usize]).collect();
        let mut placed = Placed {
            partitions: numbers(|record| record.partition as i64),
            offsets: numbers(|record| record.offset),
            timestamps_ms: numbers(|record| record.timestamp_ms),
            max_timestamps_ms: max_timestamps_ms.into(),
            changes: changes.into(),
            data: Vec::new(),
        };
        let mut decoded = match columns {
            Columns::Kafka(decoder) => decoder.finish()?.into_iter(),
            Columns::Lake(builders) => {
                return Ok(Placed { data: column::finish_all(builders)?, ..placed });
            }
        };
        for column in assemble::carried(&source.scan) {
            placed.data.push(match column {
                SourceColumn::Metadata(metadata) => metadata_column(metadata, records())?,
                _ => decoded.next().expect("each declared column was decoded"),
            });
        }
        if let Some((times, Seam::Time { until, .. })) = decoded.next().zip(source.table.seam()) {
            let is_live = |time: Option<i64>| time.is_none_or(|time| time >= *until);
            let kept: Vec<_> = times.as_primitive::<Int64Type>().iter().map(is_live).collect();
            *indexes = indexes
                .iter()
                .zip(&kept)
                .filter_map(|(index, kept)| kept.then_some(*index))
                .collect();
            placed.retain(&BooleanArray::from(kept))?;
        }
        Ok(placed)
    }
}

fn metadata_column<'a>(
    metadata: Metadata,
    records: impl Iterator<Item = Record<'a>>,
) -> Result<ArrayRef> {
    let mut builder = Builder::new(&metadata.ty().kind);
    for record in records {
        builder.push(&match metadata {
            Metadata::Headers => Value::map(record.headers().map(|(name, value)| {
                (Value::Text(String::from_utf8_lossy(name)), value.map(<[u8]>::to_vec).into())
            })),
            _ => record.timestamp_type().into(),
        });
    }
    builder.finish()
}

impl Columns {
    fn new(source: &Source, is_from_lake: bool) -> Result<Self> {
        if is_from_lake {
            let fields = history::fields(source)?;
            return Ok(Self::Lake(
                fields.iter().map(|field| Builder::new(&field.ty.kind)).collect(),
            ));
        }
        let declared = source.scan.columns.iter().filter_map(|column| match column {
            SourceColumn::Declared(index) => Some(*index),
            _ => None,
        });
        let time = if let Some(Seam::Time { column, .. }) = source.table.seam() {
            Some(*column)
        } else {
            None
        };
        let stream = source
            .table
            .stream
            .as_ref()
            .ok_or_else(|| error!(Internal, "only a topic has records"))?;
        Ok(Self::Kafka(
            Decoder::new(&stream.format, &declared.chain(time).collect::<Vec<_>>()).into(),
        ))
    }

    #[inline]
    fn add(&mut self, record: Record, changes: &mut Vec<i64>) -> Result<()> {
        match self {
            Self::Kafka(decoder) => {
                let header =
                    |wanted: &[u8]| record.headers().filter(|(name, _)| *name == wanted).last()?.1;
                let rows = decoder.decode(record.key, record.value, &header)?;
                changes.extend(rows.iter().map(|change| *change as i64));
            }
            Self::Lake(builders) => {
                let mut rows = record.value.unwrap_or_default();
                while !rows.is_empty() {
                    changes.push(codec::read_int(&mut rows));
                    builders.iter_mut().for_each(|builder| builder.push_encoded(&mut rows));
                }
            }
        }
        Ok(())
    }
}
