//! Builds a job's first state in a scratch directory, and publishes it with one rename.

use std::time::Instant;

use thawline_core::Result;
use thawline_engine::{Engine, StageProgress};
use thawline_hybrid::Bootstrap;
use thawline_state::{BulkLoad, Committed, Epoch, Store};

use crate::control::Thread;
use crate::runner::Topics;
use crate::status::Warming;
use crate::stored::{self, Progress};
use crate::{Job, now_ms};

/// The share of a bootstrap's time that reading usually takes. It only shapes the estimate.
const READING_SHARE: f64 = 0.5;

/// How far the bootstrap has come.
#[derive(Default)]
pub struct Gauge {
    pub started: Option<Instant>,
    rows: u64,
    total_rows: u64,
    stage: Option<StageProgress>,
}

impl Gauge {
    pub fn shown(&self) -> Warming {
        let ratio = |done: u64, total: u64| (done as f64 / total.max(1) as f64).min(1.0);
        let (phase, fraction) = match self.stage {
            _ if self.started.is_none() => ("starting", 0.0),
            None => ("reading history", READING_SHARE * ratio(self.rows, self.total_rows)),
            Some(StageProgress { stages_done, stages, records_done, records }) => (
                "building state",
                READING_SHARE
                    + (1.0 - READING_SHARE) * (stages_done as f64 + ratio(records_done, records))
                        / stages as f64,
            ),
        };
        Warming::estimate(phase, self.rows, self.total_rows.max(self.rows), fraction, self.started)
    }
}

pub fn run(job: &Job, topics: &Topics) -> Result<Store> {
    *job.gauge.lock() = Gauge::default();
    let (started, node) = (Instant::now(), &job.node);
    let mut pins = job.definition.lock().pins.clone();
    pins.resize_with(job.tables.len(), Default::default);
    let opened = job
        .tables
        .iter()
        .zip(topics)
        .zip(&mut pins)
        .map(|((table, topic), pin)| Bootstrap::open(table, topic.as_ref(), pin));
    let sources = opened.collect::<Result<Vec<_>>>()?;
    job.redefine(|definition| definition.pins = pins)?;
    job.note_trouble(Thread::Worker, None);
    *job.gauge.lock() = Gauge {
        started: Some(started),
        total_rows: sources.iter().map(Bootstrap::lake_rows).sum(),
        ..Gauge::default()
    };

    let report = |rows, more_to_read| {
        let mut gauge = job.gauge.lock();
        (gauge.rows, gauge.total_rows) = (gauge.rows + rows, gauge.total_rows + more_to_read);
        drop(gauge);
        job.control.wait_to_work()
    };
    let mut engine = Engine::new(&job.plan, node.spill.clone())?;
    let mut progress = Progress::default();
    for (source, (id, scan)) in sources.into_iter().zip(job.plan.scans()) {
        progress
            .tables
            .push(engine.feed(id, |sinks| source.read(scan, sinks, &node.spill, &report))?);
    }
    progress.records = job.gauge.lock().rows;
    let read_in = started.elapsed();

    let scratch = tempfile::tempdir_in(&node.directories.scratch)?;
    let staging = scratch.path().join("state");
    let load = BulkLoad::new(node.storage.open(&staging)?, scratch.path());
    progress.statistics = engine.load(&load, now_ms(), &|stage| {
        job.gauge.lock().stage = Some(stage);
        job.control.wait_to_work()
    })?;
    let store = load.finish()?;
    let epoch = Epoch::new(&store, usize::MAX);
    stored::put_plan(&epoch, &job.plan);
    progress.put(&epoch);
    epoch.commit()?;
    drop(store);

    std::fs::rename(&staging, job.state_directory())?;
    stored::sync_directory(&node.directories.states)?;
    let store = node.storage.open_to_serve(&job.state_directory())?;
    job.publish(&store, &progress, &Committed::default());
    job.freshness.nudge.wake();
    tracing::info!(job = job.name, rows = progress.records, ?read_in, took = ?started.elapsed(), "history is loaded");
    Ok(store)
}
