//! Reads all that a source holds so far: its lake, and then its topic from the seam to the end.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use thawline_core::Result;
use thawline_core::sort::{SavedSort, Spill};
use thawline_core::table::Sink;
use thawline_iceberg::Lake;

use crate::history::{Rows, Scanning, Work};
use crate::{Fetched, Follower, Intake, RecordId, Signal, Source, Standing};

#[derive(Serialize, Deserialize)]
enum Phase {
    Scanning,
    Replaying,
    /// With the end of each partition, once that is known.
    Backlog(Option<Vec<i64>>),
    Done,
}

/// It goes round by round, and can be saved between any two.
#[derive(Serialize, Deserialize)]
pub struct Reading {
    pub standing: Standing,
    pub records: u64,
    phase: Phase,
    pub(crate) scanning: Scanning,
    pub saved: SavedSort,
    #[serde(skip)]
    follower: Option<(Follower, Signal)>,
}

impl Reading {
    pub fn new(standing: Standing) -> Self {
        let (scanning, saved) = (Scanning::new(&standing), SavedSort::default());
        Self { standing, records: 0, phase: Phase::Scanning, scanning, saved, follower: None }
    }

    pub fn save(&mut self, spill: &Spill) -> Result<()> {
        self.saved = self.scanning.sorted.save(spill)?;
        Ok(())
    }

    pub fn restore(&mut self, spill: &Spill) -> Result<()> {
        self.scanning.sorted = self.saved.open(spill)?;
        Ok(())
    }

    pub fn is_done(&self) -> bool {
        matches!(self.phase, Phase::Done)
    }

    pub fn needs_lake(&self) -> bool {
        matches!(self.phase, Phase::Scanning)
    }

    /// Goes on until the round or the phase ends. `named` are records to step over.
    pub fn read(
        &mut self,
        (source, lake): (&Arc<Source>, Option<&Lake>),
        named: &[RecordId],
        sinks: &mut [impl Sink],
        work: Work,
    ) -> Result<()> {
        let intake = Intake::new(source, &self.standing, named);
        match (&self.phase, lake) {
            (Phase::Scanning, Some(lake)) => {
                let rows = Rows::new(source, lake)?;
                if self.scanning.feed(lake, (&rows, &intake), sinks, work)? {
                    self.settle_seams(rows.need_sorting());
                }
            }
            (Phase::Scanning, None) => self.phase = Phase::Backlog(None),
            (Phase::Replaying, _) => {
                if self.scanning.replay(&mut self.standing, &intake, sinks, work)? {
                    (self.phase, self.scanning) = (Phase::Backlog(None), Scanning::default());
                }
            }
            _ => self.read_backlog(source, (&intake, named), sinks, work)?,
        }
        intake.finish(&mut self.standing)
    }

    pub(crate) fn settle_seams(&mut self, must_replay: bool) {
        self.scanning.tally.settle(&mut self.standing, !must_replay);
        self.records = self.standing.history_rows + self.standing.duplicate_rows;
        self.phase = if must_replay { Phase::Replaying } else { Phase::Backlog(None) };
        if !must_replay {
            self.scanning = Scanning::default();
        }
    }

    /// Workers take turns to poll, and decode side by side.
    fn read_backlog(
        &mut self,
        source: &Arc<Source>,
        (intake, named): (&Intake, &[RecordId]),
        sinks: &mut [impl Sink],
        (spill, round, report): Work,
    ) -> Result<()> {
        const POLL_BYTES: usize = 1 << 20;
        let (Some(topic), Phase::Backlog(ends)) = (&source.topic, &mut self.phase) else {
            self.phase = Phase::Done;
            return Ok(());
        };
        let ends = match ends {
            Some(ends) => ends,
            unknown => {
                let ends = unknown.insert(topic.ends(&self.standing.topic_id)?);
                self.standing.partition(ends.len().saturating_sub(1));
                let lag = |(partition, end): (usize, &i64)| {
                    (end - self.standing.position(partition)).max(0) as u64
                };
                report(0, ends.iter().enumerate().map(lag).sum()).map(|()| ends)?
            }
        };
        if self.standing.has_reached(ends) {
            topic.check(&self.standing)?;
            if source.table.seam().is_none() {
                self.standing.history_rows = self.records;
                self.standing
                    .partitions
                    .iter_mut()
                    .for_each(|partition| partition.seam = partition.position);
            }
            (self.phase, self.follower) = (Phase::Done, None);
            return Ok(());
        }
        let (follower, signal) = match &mut self.follower {
            Some(follower) => follower,
            none => {
                let (signal, queue_bytes) = (Signal::default(), spill.budget.fetch_bytes());
                let follower = Follower::new(
                    source,
                    &mut self.standing,
                    (queue_bytes, &signal),
                    (&spill.unsaved(), named, report),
                )?;
                none.insert((follower, signal))
            }
        };
        let before = self.records;
        let mut next = || {
            while !(follower.ahead.has_reached(ends) || self.records > before && round.is_over()) {
                if let Some(fetched) = follower.poll(POLL_BYTES, None)? {
                    self.records += fetched.len() as u64;
                    let records = 0..fetched.len();
                    return report(records.len() as u64, 0).map(|()| Some((fetched, records)));
                }
                report(0, 0).and_then(|()| follower.verify_if_older(Duration::from_secs(5)))?;
                signal.wait(Duration::from_millis(100));
            }
            Ok(None)
        };
        Fetched::push_all(std::iter::from_fn(|| next().transpose()), intake, sinks)?;
        self.standing.partitions.clone_from(&follower.ahead.partitions);
        Ok(())
    }
}
