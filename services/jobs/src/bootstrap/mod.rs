//! Builds a job's first state in a scratch directory, and publishes it with one rename.

mod gauge;
mod journal;
mod local;
mod remote;

use std::time::Instant;

pub use gauge::{Gauge, Phase};
use thawline_core::sort::Spill;
use thawline_core::{Code, Error, Result, bail, error};
use thawline_hybrid::{Lake, Pin, Standing};
use thawline_state::Epoch;

use crate::definition::Version;
use crate::{Job, stored};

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
    fn pin(&mut self) -> Result<(Vec<Option<Lake>>, Vec<Standing>)> {
        let (job, mut pins) = (self.job, self.version.pins.clone());
        pins.resize_with(job.tables.len(), Pin::default);
        let (mut lakes, mut standings) = (Vec::new(), Vec::new());
        for (scan, (table, pin)) in job.tables.iter().zip(&mut pins).enumerate() {
            lakes.push(pin.open_lake(table)?);
            for mut standing in pin.standings(table, scan)? {
                job.source(&standing)?
                    .topic
                    .iter()
                    .try_for_each(|topic| pin.place(table, topic, &mut standing))?;
                standings.push(standing);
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
        Ok((lakes, standings))
    }

    fn fingerprint(&self) -> u64 {
        let inputs =
            (env!("CARGO_PKG_VERSION"), &self.job.plan, &self.version.pins, &self.version.skipped);
        crate::cluster::checksum(&inputs)
    }

    fn build(&mut self) -> Result<()> {
        let (job, started) = (self.job, Instant::now());
        *job.gauge.lock() = Gauge::default();
        let (progress, load) = match &job.node.bootstrap_cluster {
            Some(address) => self.build_on_cluster(address)?,
            None => self.build_here()?,
        };
        let staging = self.spill.directory.join("state");
        stored::remove_directory(&staging)?;
        let store = load.finish(&staging)?;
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
}
