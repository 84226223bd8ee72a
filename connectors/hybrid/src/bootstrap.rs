//! Reads all that a table holds so far: its lake, and then its topic from the seam to the end.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use thawline_core::sort::Spill;
use thawline_core::table::{Scan, Sink};
use thawline_core::{Code, Result, parallel};
use thawline_iceberg::Lake;

use crate::table::Startup;
use crate::{Follower, Signal, Standing, Table, Topic, history};

/// What "now" meant when a job was submitted, so that a bootstrap that starts over reads the same.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Pin {
    snapshot: Option<i64>,
    topic_id: Option<String>,
    starts: Option<Vec<i64>>,
}

/// Told of further rows read, and of further rows found to read. An error stops the reading.
pub type Report<'a> = &'a (dyn Fn(u64, u64) -> Result<()> + Sync);

pub struct Bootstrap<'a> {
    table: &'a Table,
    topic: Option<&'a Topic>,
    lake: Option<Lake>,
    standing: Standing,
}

impl<'a> Bootstrap<'a> {
    /// Fills in what `pin` does not fix yet.
    pub fn open(table: &'a Table, topic: Option<&'a Topic>, pin: &mut Pin) -> Result<Self> {
        let snapshot = |history: &crate::table::History| {
            pin.snapshot.map(|id| id.to_string()).or(history.snapshot.clone())
        };
        let lake = table
            .history
            .as_ref()
            .map(|history| Lake::open(&history.table, snapshot(history).as_deref()))
            .transpose()?;
        pin.snapshot = lake.as_ref().and_then(|lake| lake.snapshot);
        let mut standing = Standing { snapshot: pin.snapshot, ..Standing::default() };
        if let Some((topic, stream)) = topic.zip(table.stream.as_ref()) {
            standing.topic_id = pin.topic_id.clone().map_or_else(|| topic.identify(), Ok)?;
            pin.topic_id = Some(standing.topic_id.clone());
            if lake.is_none() {
                let starts = pin
                    .starts
                    .clone()
                    .map_or_else(|| topic.starts(&standing.topic_id, &stream.startup), Ok)?;
                starts
                    .iter()
                    .enumerate()
                    .for_each(|(partition, start)| standing.partition(partition).position = *start);
                // The earliest offset is whatever retention has left when it is read.
                pin.starts = Some(starts).filter(|_| !matches!(stream.startup, Startup::Earliest));
            }
        }
        Ok(Self { table, topic, lake, standing })
    }

    pub fn lake_rows(&self) -> u64 {
        self.lake.as_ref().map_or(0, |lake| lake.rows)
    }

    pub fn read(
        mut self,
        scan: &Scan,
        sinks: &mut [impl Sink],
        spill: &Spill,
        report: Report,
    ) -> Result<Standing> {
        if let Some(lake) = &self.lake {
            history::read(self.table, lake, scan, sinks, spill, &mut self.standing, &|rows| {
                report(rows, 0)
            })?;
        }
        let Some(topic) = self.topic else { return Ok(self.standing) };
        let starts_at_earliest = self.lake.is_none()
            && self
                .table
                .stream
                .as_ref()
                .is_some_and(|stream| matches!(stream.startup, Startup::Earliest));
        self.read_backlog(topic, scan, sinks, spill, report).map_err(|error| match error.code {
            Code::SeamGap if starts_at_earliest => error
                .with_code(Code::Unavailable)
                .with_hint("The bootstrap starts over from what is retained."),
            _ => error,
        })?;
        if self.lake.is_none() {
            self.standing
                .partitions
                .iter_mut()
                .for_each(|partition| partition.seam = partition.position);
        }
        Ok(self.standing)
    }

    /// Workers take turns to poll, and decode side by side.
    fn read_backlog(
        &mut self,
        topic: &Topic,
        scan: &Scan,
        sinks: &mut [impl Sink],
        spill: &Spill,
        report: Report,
    ) -> Result<()> {
        const POLL_BYTES: usize = 1 << 20;
        let ends = topic.check(&self.standing)?;
        self.standing.partition(ends.len().saturating_sub(1));
        if self.standing.has_reached(&ends) {
            return Ok(());
        }
        report(
            0,
            ends.iter()
                .enumerate()
                .map(|(partition, end)| (end - self.standing.position(partition)).max(0) as u64)
                .sum(),
        )?;
        let signal = Signal::default();
        let follower =
            Mutex::new(Follower::new(topic, &self.standing, spill.budget.fetch_bytes(), &signal)?);
        let next = || loop {
            let mut follower = follower.lock();
            if follower.ahead.has_reached(&ends) {
                return None;
            }
            if let Some(outcome) = report(0, 0).and_then(|()| follower.poll(POLL_BYTES)).transpose()
            {
                return Some(outcome);
            }
            if let Err(error) = follower.verify_if_older(Duration::from_secs(5)) {
                return Some(Err(error));
            }
            signal.wait(Duration::from_millis(100));
        };
        let (records, skipped) = (AtomicU64::new(0), AtomicU64::new(0));
        parallel::run_tasks(sinks, std::iter::from_fn(next), |sink, fetched| {
            let fetched = fetched?;
            skipped.fetch_add(fetched.push(0..fetched.len(), self.table, scan, sink)?, Relaxed);
            records.fetch_add(fetched.len() as u64, Relaxed);
            report(fetched.len() as u64, 0)
        })?;
        let history_rows =
            if self.lake.is_some() { self.standing.history_rows } else { records.into_inner() };
        self.standing = Standing {
            history_rows,
            skipped_records: skipped.into_inner(),
            ..follower.into_inner().ahead
        };
        Ok(())
    }
}
