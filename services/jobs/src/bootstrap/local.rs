//! Builds the state on this node's cores.
//!
//! The work goes in rounds, and is saved after each. Ending a round leaves cores idle for a moment,
//! so rounds grow longer for as long as the process lives.

use std::fs;
use std::time::{Duration, Instant};

use thawline_core::Result;
use thawline_core::parallel::Round;
use thawline_engine::Engine;
use thawline_hybrid::{Lake, Reading};
use thawline_state::BulkLoad;

use super::journal::Journal;
use super::{Bootstrap, Gauge, Phase};
use crate::control::Thread;
use crate::stored::{self, Progress};
use crate::{now_ms, time};

/// Saving syncs every file, which a short bootstrap should not pay for.
const FIRST_ROUND: Duration = Duration::from_secs(30);
const FIRST_ROUND_AFTER_A_KILL: Duration = Duration::from_millis(250);
const LONGEST_ROUND: Duration = Duration::from_secs(60);

impl Bootstrap<'_> {
    pub(super) fn build_here(&mut self) -> Result<(Progress, BulkLoad)> {
        let (job, started) = (self.job, Instant::now());
        let mut engine = Engine::new(&job.plan, self.spill.clone())?;
        let (lakes, mut journal) = self.open(&mut engine)?;
        job.note_trouble(Thread::Worker, None);
        let (rows, total_rows) = journal.rows;
        *job.gauge.lock() =
            Gauge { phase: Phase::Reading, started: Some(started), rows, total_rows };

        let load =
            BulkLoad::new(&job.node.storage, &self.spill.directory, journal.sst_files.clone());
        let mut length = if self.is_resumed { FIRST_ROUND_AFTER_A_KILL } else { FIRST_ROUND };
        while !self.work(Round::of(length), (&mut engine, &load), &lakes, &mut journal)? {
            self.save(&mut engine, &load, &mut journal)?;
            length = LONGEST_ROUND.min(2 * length);
        }
        if self.is_resumed {
            self.save(&mut engine, &load, &mut journal)?;
        }

        let progress = Progress {
            records: journal.readings.iter().map(|reading| reading.records).sum(),
            tables: journal.readings.into_iter().map(|reading| reading.standing).collect(),
            statistics: journal.loading.statistics,
            watermarks_ms: journal.watermarks_ms,
            ..Progress::default()
        };
        Ok((progress, load))
    }

    /// A lake that has been read is not opened again.
    fn open(&mut self, engine: &mut Engine) -> Result<(Vec<Option<Lake>>, Journal)> {
        if let Some(mut journal) =
            Journal::find(&self.spill).filter(|found| found.fingerprint == self.fingerprint())
        {
            tracing::info!(job = self.job.name, rows = journal.rows.0, "resuming the bootstrap");
            self.is_resumed = true;
            journal.restore(engine, &self.spill)?;
            let lakes =
                journal.readings.iter().any(Reading::needs_lake).then(|| self.pin()).transpose()?;
            return Ok((lakes.map(|(lakes, _)| lakes).unwrap_or_default(), journal));
        }
        let (lakes, standings) = self.pin()?;
        let rows = standings.iter().flat_map(|each| &lakes[each.scan]).map(|lake| lake.rows).sum();
        let readings = standings.into_iter().map(Reading::new).collect();
        stored::remove_directory(&self.spill.directory)?;
        fs::create_dir(&self.spill.directory)?;
        let mut journal = Journal::new(self.fingerprint(), readings, rows);
        journal.save(engine, &self.spill).map(|()| (lakes, journal))
    }

    fn save(&self, engine: &mut Engine, load: &BulkLoad, journal: &mut Journal) -> Result<()> {
        let gauge = self.job.gauge.lock();
        (journal.rows, journal.sst_files) = ((gauge.rows, gauge.total_rows), load.finished());
        drop(gauge);
        journal.save(engine, &self.spill)
    }

    /// False if the round ended first.
    fn work(
        &self,
        round: Round,
        (engine, load): (&mut Engine, &BulkLoad),
        lakes: &[Option<Lake>],
        journal: &mut Journal,
    ) -> Result<bool> {
        let job = self.job;
        let report = |rows, more_to_read| {
            let mut gauge = job.gauge.lock();
            (gauge.rows, gauge.total_rows) = (gauge.rows + rows, gauge.total_rows + more_to_read);
            drop(gauge);
            job.control.wait_to_work()
        };
        while let Some(reading) = journal.readings.iter_mut().find(|reading| !reading.is_done()) {
            let (scan, source) = (reading.standing.scan, job.source(&reading.standing)?);
            let lake = lakes.get(scan).and_then(Option::as_ref);
            engine.feed(job.plan.scan_node(scan), |sinks| {
                reading.read(
                    (&source, lake),
                    &self.version.skipped,
                    sinks,
                    (&self.spill, round, &report),
                )
            })?;
            if round.is_over() {
                return Ok(false);
            }
        }
        let tables: Vec<_> =
            journal.readings.iter().map(|reading| reading.standing.clone()).collect();
        journal.watermarks_ms = time::after_history((&job.plan, &job.tables), &tables);
        engine.advance_to(&journal.watermarks_ms);
        engine.load(load, &mut journal.loading, round, now_ms(), &|stage| {
            job.gauge.lock().phase = Phase::Building(stage);
            job.control.wait_to_work()
        })
    }
}
