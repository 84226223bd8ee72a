//! Builds a job's first state in a scratch directory, and publishes it with one rename.
//!
//! The work goes in rounds, and is saved after each. Ending a round leaves cores idle for a moment,
//! so rounds grow longer for as long as the process lives.

mod gauge;
mod journal;

use std::fs;
use std::time::{Duration, Instant};

pub use gauge::{Gauge, Phase};
use journal::Journal;
use thawline_core::parallel::Round;
use thawline_core::sort::Spill;
use thawline_core::{Code, Error, Result, bail, error};
use thawline_engine::Engine;
use thawline_hybrid::{Lake, Pin, Reading};
use thawline_state::{BulkLoad, Epoch};

use crate::control::Thread;
use crate::definition::Version;
use crate::stored::{self, Progress};
use crate::{Job, now_ms, time};

/// Saving syncs every file, which a short bootstrap should not pay for.
const FIRST_ROUND: Duration = Duration::from_secs(30);
const FIRST_ROUND_AFTER_A_KILL: Duration = Duration::from_millis(250);
const LONGEST_ROUND: Duration = Duration::from_secs(60);

struct Bootstrap<'a> {
    job: &'a Job,
    spill: Spill,
    version: Version,
    is_resumed: bool,
}

pub fn run(job: &Job) -> Result<()> {
    let spill = job.node.spill.saving_in(&job.scratch_directory("bootstrap"));
    let mut bootstrap = Bootstrap { job, spill, version: job.version()?, is_resumed: false };
    match bootstrap.build() {
        Err(error) if matches!(error.code, Code::Unavailable | Code::Cancelled) => Err(error),
        outcome => {
            stored::remove_directory(&bootstrap.spill.directory)?;
            outcome.or_else(|error| bootstrap.start_over_or_fail(error))
        }
    }
}

impl Bootstrap<'_> {
    /// Some failures are only the attempt's own.
    fn start_over_or_fail(&mut self, error: Error) -> Result<()> {
        let (job, pins) = (self.job, &mut self.version.pins);
        let (mut is_stale, needs_rebuild) =
            (self.is_resumed && error.code == Code::Storage, job.needs_rebuild());
        for (pin, table) in pins.iter_mut().zip(&job.tables) {
            let is_lost =
                matches!(error.code, Code::NotFound | Code::Storage) && pin.has_expired(table)?;
            if is_lost || needs_rebuild {
                pin.forget_snapshot();
            }
            is_stale |= is_lost
                || needs_rebuild
                || error.code == Code::SeamGap
                    && job.tables.iter().all(|table| table.starts_at_earliest());
        }
        if !is_stale {
            return Err(error);
        }
        job.node
            .registry
            .edit_version(&job.name, &job.generation, |version| version.pins.clone_from(pins))?;
        Err(error.with_code(Code::Unavailable).with_hint("The bootstrap starts over."))
    }

    /// Fixes what is read, for this bootstrap and any other of the same version.
    fn pin(&mut self) -> Result<(Vec<Option<Lake>>, Vec<Reading>)> {
        let (job, mut pins) = (self.job, self.version.pins.clone());
        pins.resize_with(job.tables.len(), Pin::default);
        let (mut lakes, mut readings) = (Vec::new(), Vec::new());
        for (scan, (table, pin)) in job.tables.iter().zip(&mut pins).enumerate() {
            lakes.push(pin.open_lake(table)?);
            for mut standing in pin.standings(table, scan)? {
                job.source(&standing)?
                    .topic
                    .iter()
                    .try_for_each(|topic| pin.place(table, topic, &mut standing))?;
                readings.push(Reading::new(standing));
            }
        }
        if pins != self.version.pins {
            job.node.registry.edit_version(&job.name, &job.generation, |version| {
                if version.pins == self.version.pins {
                    version.pins.clone_from(&pins);
                }
            })?;
            self.version = job.version()?;
        }
        if pins != self.version.pins {
            bail!(Unavailable, "another replica has just changed the job");
        }
        Ok((lakes, readings))
    }

    fn fingerprint(&self) -> u64 {
        let inputs =
            (env!("CARGO_PKG_VERSION"), &self.job.plan, &self.version.pins, &self.version.skipped);
        xxhash_rust::xxh3::xxh3_64(&stored::encode(&inputs))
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
        let (lakes, readings) = self.pin()?;
        let rows = readings
            .iter()
            .filter_map(|reading| lakes[reading.standing.scan].as_ref())
            .map(|lake| lake.rows)
            .sum();
        stored::remove_directory(&self.spill.directory)?;
        fs::create_dir(&self.spill.directory)?;
        let mut journal = Journal::new(self.fingerprint(), readings, rows);
        journal.save(engine, &self.spill).map(|()| (lakes, journal))
    }

    fn build(&mut self) -> Result<()> {
        let (job, started) = (self.job, Instant::now());
        *job.gauge.lock() = Gauge::default();
        let mut engine = Engine::new(&job.plan, self.spill.clone())?;
        let (lakes, mut journal) = self.open(&mut engine)?;
        job.note_trouble(Thread::Worker, None);
        let (rows, total_rows) = journal.rows;
        *job.gauge.lock() =
            Gauge { phase: Phase::Reading, started: Some(started), rows, total_rows };

        let staging = self.spill.directory.join("state");
        stored::remove_directory(&staging)?;
        let load = BulkLoad::new(
            job.node.storage.open(&staging)?,
            &self.spill.directory,
            journal.sst_files.clone(),
        );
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
        let store = load.finish()?;
        let epoch = Epoch::new(&store, usize::MAX);
        stored::put_plan(&epoch, &job.plan);
        progress.put(&epoch);
        epoch.commit()?;
        drop(store);
        // Two bootstraps may end at different offsets, and only one's rows can be published.
        if !job.plan.sinks.is_empty() && !job.control.flags().is_owner {
            return Err(error!(Unavailable, "another replica has taken the bootstrap over"));
        }
        job.adopt_state(&staging)?;
        tracing::info!(job = job.name, rows = progress.records, took = ?started.elapsed(), "history is loaded");
        Ok(())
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
            engine.feed(job.scan_node(scan), |sinks| {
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
        journal.watermarks_ms = time::watermarks_ms(
            job,
            &tables,
            &time::idle_in_history(job, &tables),
            thawline_core::table::END_OF_TIME,
        );
        engine.advance_to(&journal.watermarks_ms);
        engine.load(load, &mut journal.loading, round, now_ms(), &|stage| {
            job.gauge.lock().phase = Phase::Building(stage);
            job.control.wait_to_work()
        })
    }
}
