//! The way from both sides of the seam into the plan. Bad records stop here, and rows get their
//! watermarks.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{BooleanArray, RecordBatch};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use thawline_core::table::{Sink, SourceColumn};
use thawline_core::{Code, Error, Result, column, error};
use thawline_kafka::{Outgoing, Record};

use crate::assemble::{self, Placed};
use crate::clock::{Clock, Turn};
use crate::table::BadRecords;
use crate::{SkippedRecord, Source, Standing};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RecordId {
    pub topic: String,
    pub partition: i64,
    pub offset: i64,
}

impl RecordId {
    /// Reads `topic:partition:offset`.
    pub fn parse(text: &str) -> Option<Self> {
        let [topic, partition, offset] = text.trim().split(':').collect::<Vec<_>>()[..] else {
            return None;
        };
        let number = |text: &str| text.parse().ok().filter(|number| (0..i64::MAX).contains(number));
        Some(Self {
            topic: topic.to_owned(),
            partition: number(partition)?,
            offset: number(offset)?,
        })
    }
}

/// Finds the record behind a row, if it came from Kafka.
pub type Originals<'a> = &'a dyn Fn(usize) -> Option<Record<'a>>;

/// Lasts for one epoch, or for one round of a bootstrap.
pub struct Intake<'a> {
    pub(crate) source: &'a Source,
    pub(crate) clock: Clock,
    /// What an operator has stepped the job over.
    named: HashSet<(i64, i64)>,
    skipped: Mutex<Standing>,
}

impl<'a> Intake<'a> {
    pub fn new(source: &'a Source, standing: &Standing, named: &[RecordId]) -> Self {
        let named = named.iter().filter(|record| record.topic == source.topic_name());
        Self {
            source,
            clock: Clock::new(standing),
            named: named.map(|record| (record.partition, record.offset)).collect(),
            skipped: Mutex::default(),
        }
    }

    fn skips_all(&self) -> bool {
        self.source
            .table
            .stream
            .as_ref()
            .is_some_and(|stream| stream.bad_records != BadRecords::Fail)
    }

    pub(crate) fn is_named(&self, position: (i64, i64)) -> bool {
        !self.named.is_empty() && self.named.contains(&position)
    }

    /// Whether [`Self::reject`] may let an error about this row pass.
    pub(crate) fn forgives(&self, error: &Error, position: (i64, i64)) -> bool {
        error.code == Code::BadRecord && (self.skips_all() || self.is_named(position))
    }

    /// Counts a record that is left out, and sends it to the dead-letter topic if there is one.
    pub(crate) fn reject(
        &self,
        position: (i64, i64),
        error: &Error,
        original: Option<Record>,
    ) -> Result<()> {
        let ((partition, offset), message) = (position, error.message.clone());
        if let Some((writer, topic)) = &self.source.dead_letters {
            let facts = [
                ("thawline.error", message.clone()),
                ("thawline.topic", self.source.topic_name().to_owned()),
                ("thawline.partition", partition.to_string()),
                ("thawline.offset", offset.to_string()),
            ];
            let facts = facts.iter().map(|(name, value)| (name.as_bytes(), Some(value.as_bytes())));
            let headers: Vec<_> = original.iter().flat_map(Record::headers).chain(facts).collect();
            let [key, value] = original.map_or([None; 2], |record| [record.key, record.value]);
            writer.send(Outgoing { topic, key, value, headers: &headers })?;
        }
        self.skipped.lock().note_skipped(1, vec![SkippedRecord { partition, offset, message }]);
        Ok(())
    }

    /// Leaves out every row of the records that are named, or that the plan fails on.
    fn sift(&self, placed: &mut Placed, sink: &mut impl Sink, originals: Originals) -> Result<()> {
        let mut bad = match self.skips_all() {
            true => sink.rejects(&placed.batch(self.source)?)?,
            false => Vec::new(),
        };
        let named = (0..placed.rows()).filter(|row| self.is_named(placed.position(*row)));
        bad.extend(named.map(|row| (row, error!(BadRecord, "an operator stepped over it"))));
        let mut positions = HashSet::new();
        for (row, error) in bad {
            if positions.insert(placed.position(row)) {
                self.reject(placed.position(row), &error, originals(row))?;
            }
        }
        if positions.is_empty() {
            return Ok(());
        }
        let is_kept = |row| !positions.contains(&placed.position(row));
        let kept: Vec<_> = (0..placed.rows()).map(is_kept).collect();
        placed.retain(&BooleanArray::from(kept))
    }

    fn prepare(
        &self,
        placed: &mut Placed,
        sink: &mut impl Sink,
        originals: Originals,
    ) -> Result<RecordBatch> {
        if self.skips_all() || !self.named.is_empty() {
            self.sift(placed, sink, originals)?;
        }
        placed.batch(self.source)
    }

    /// For lake rows as they come, in no order. `describe` names a row that has no position.
    pub(crate) fn deliver(
        &self,
        mut placed: Placed,
        sink: &mut impl Sink,
        describe: &dyn Fn(&Placed, usize) -> String,
    ) -> Result<()> {
        let batch = self.prepare(&mut placed, sink, &|_| None)?;
        sink.accept(batch, &|row| describe(&placed, row))
    }

    /// For rows in the order of their partitions.
    pub(crate) fn deliver_in_order(
        &self,
        mut placed: Placed,
        sink: &mut impl Sink,
        originals: Originals,
        (turn, is_last): (&mut Option<Turn>, bool),
    ) -> Result<()> {
        let mut batch = self.prepare(&mut placed, sink, originals)?;
        let describe = |row| assemble::describe(self.source.topic_name(), placed.position(row));
        if let Some(at) =
            self.source.scan.columns.iter().position(|column| *column == SourceColumn::Watermark)
        {
            let mut columns = batch.columns().to_vec();
            let raised = sink.watermarks(&batch, &describe)?;
            columns[at] = Arc::new(self.clock.stamp(turn.as_ref(), &placed, &raised));
            batch = column::batch(columns, placed.rows())?;
            turn.take_if(|_| is_last);
        }
        let culprit = std::cell::Cell::new(None);
        sink.accept(batch, &|row| {
            culprit.set(Some(row));
            describe(row)
        })
        .map_err(|error| match culprit.get() {
            Some(row) => assemble::blame(self.source.topic_name(), placed.position(row), error),
            None => error,
        })
    }

    /// Waits for the dead letters, which must be stored before their offsets are.
    pub fn finish(self, standing: &mut Standing) -> Result<()> {
        let Standing { skipped_records, last_skipped, .. } = self.skipped.into_inner();
        if let Some((writer, _)) = self.source.dead_letters.as_ref().filter(|_| skipped_records > 0)
        {
            writer.flush()?;
        }
        standing.note_skipped(skipped_records, last_skipped);
        self.clock.finish(standing);
        Ok(())
    }
}
