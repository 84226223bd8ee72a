//! Reads a topic on from a table's standing.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use thawline_core::table::{Scan, Sink};
use thawline_core::{BATCH_BYTES, BATCH_ROWS, Error, Result};
use thawline_formats::Decoder;
use thawline_kafka::{Reader, Records};

use crate::assemble::{self, Placed};
use crate::{Standing, Table, Topic};

/// Deleting a topic, making it again and refilling it takes longer than this, so records are passed
/// on without asking for the topic's id again.
const IDENTITY_LIFETIME: Duration = Duration::from_millis(250);

/// Wakes one waiting thread. A wake that comes before the wait is not lost.
#[derive(Clone, Default)]
pub struct Signal(Arc<(Mutex<bool>, Condvar)>);

impl Signal {
    pub fn wake(&self) {
        *self.0.0.lock() = true;
        self.0.1.notify_one();
    }

    pub fn wait(&self, at_most: Duration) {
        let mut is_woken = self.0.0.lock();
        self.0.1.wait_while_for(&mut is_woken, |is_woken| !*is_woken, at_most);
        *is_woken = false;
    }
}

pub struct Follower<'a> {
    topic: &'a Topic,
    reader: Reader,
    /// Where the next poll goes on from, which may be ahead of what has been committed.
    pub(crate) ahead: Standing,
    assigned: usize,
    verified_at: Instant,
    failure: Option<Error>,
}

/// The records of one poll.
pub struct Fetched {
    records: Records,
    max_timestamps_ms: Vec<i64>,
    ends: Vec<(usize, i64)>,
}

impl<'a> Follower<'a> {
    /// `signal` wakes when there is something to poll.
    pub fn new(
        topic: &'a Topic,
        standing: &Standing,
        queue_bytes: usize,
        signal: &Signal,
    ) -> Result<Self> {
        let (partitions, signal) = (topic.check(standing)?.len(), signal.clone());
        let reader = Reader::new(&topic.connection, queue_bytes, move || signal.wake())?;
        let mut follower = Self {
            topic,
            reader,
            ahead: standing.clone(),
            assigned: 0,
            verified_at: Instant::now(),
            failure: None,
        };
        follower.cover(partitions).map(|()| follower)
    }

    /// Starts on the partitions below `partitions` that are new to it.
    pub fn cover(&mut self, partitions: usize) -> Result<()> {
        if partitions > self.assigned {
            self.ahead.partition(partitions - 1);
            self.reader.assign(
                (self.assigned..partitions)
                    .map(|partition| (partition, self.ahead.position(partition))),
            )?;
            self.assigned = partitions;
        }
        Ok(())
    }

    /// Also notices a broker that has gone away, which a reader alone would wait for in silence.
    pub(crate) fn verify_if_older(&mut self, age: Duration) -> Result<()> {
        if self.verified_at.elapsed() > age {
            self.verified_at = Instant::now();
            self.topic.verify(&self.ahead.topic_id)?;
        }
        Ok(())
    }

    /// Takes what has arrived, without waiting. `None` if nothing has.
    pub fn poll(&mut self, most_bytes: usize) -> Result<Option<Fetched>> {
        if let Some(failure) = self.failure.take() {
            // An offset out of range has a lasting cause, which the check names.
            return Err(self.topic.check(&self.ahead).err().unwrap_or(failure));
        }
        let mut polled = self.reader.poll(most_bytes);
        self.failure = polled.failure;
        polled.ends.retain(|(partition, end)| *end > self.ahead.position(*partition));
        if polled.records.is_empty() && polled.ends.is_empty() {
            return if self.failure.is_some() { self.poll(0) } else { Ok(None) };
        }
        self.verify_if_older(IDENTITY_LIFETIME)?;
        let max_timestamp = |index| {
            let record = polled.records.get(index);
            let partition = self.ahead.partition(record.partition);
            (partition.position, partition.max_timestamp_ms) =
                (record.offset + 1, partition.max_timestamp_ms.max(record.timestamp_ms));
            partition.max_timestamp_ms
        };
        let fetched = Fetched {
            max_timestamps_ms: (0..polled.records.len()).map(max_timestamp).collect(),
            records: polled.records,
            ends: polled.ends,
        };
        fetched.advance(fetched.len()..fetched.len(), &mut self.ahead);
        Ok(Some(fetched))
    }
}

impl Fetched {
    pub fn len(&self) -> usize {
        self.records.len()
    }

    pub fn is_empty(&self) -> bool {
        self.records.is_empty()
    }

    pub fn describe(&self, index: usize, table: &Table) -> String {
        let record = self.records.get(index);
        assemble::describe(
            table.topic_name().unwrap_or_default(),
            record.partition as i64,
            record.offset,
        )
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

    /// Decodes some of the records into `sink`, and counts those that the table's options skip.
    pub fn push(
        &self,
        mut records: Range<usize>,
        table: &Table,
        scan: &Scan,
        sink: &mut impl Sink,
    ) -> Result<u64> {
        let stream = table.stream.as_ref().expect("only a topic has records");
        let (topic, mut decoder) =
            (&stream.connection.topic, Decoder::new(&stream.format, &assemble::declared(scan)));
        while !records.is_empty() {
            let (mut columns, mut bytes) =
                ([(); 5].map(|()| Vec::with_capacity(records.len().min(BATCH_ROWS))), 0);
            while columns[0].len() < BATCH_ROWS
                && bytes < BATCH_BYTES
                && let Some(index) = records.next()
            {
                let record = self.records.get(index);
                let partition = record.partition as i64;
                let changes = decoder
                    .decode(record.key, record.value)
                    .map_err(|error| error.context(self.describe(index, table)))?;
                for change in changes {
                    let row = [
                        partition,
                        record.offset,
                        record.timestamp_ms,
                        self.max_timestamps_ms[index],
                        *change as i64,
                    ];
                    columns.iter_mut().zip(row).for_each(|(column, value)| column.push(value));
                }
                bytes += record.value.map_or(0, <[u8]>::len);
            }
            let [partitions, offsets, timestamps, max_timestamps_ms, changes] = columns;
            let (partitions, offsets, timestamps_ms) =
                (partitions.into(), offsets.into(), timestamps.into());
            let placed = Placed {
                topic,
                partitions,
                offsets,
                timestamps_ms,
                max_timestamps_ms: &max_timestamps_ms,
                changes: &changes,
            };
            sink.accept(placed.batch(scan, decoder.finish()?)?, &|row| placed.describe(row))?;
        }
        Ok(decoder.skipped)
    }
}
