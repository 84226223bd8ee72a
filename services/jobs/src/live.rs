//! Follows a job's topics. Whatever has arrived becomes one epoch, which commits state, views and
//! offsets together, and is shown to readers once it is durable.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use thawline_core::{Code, Result, parallel};
use thawline_engine::Engine;
use thawline_hybrid::{Fetched, Follower};
use thawline_state::{Epoch, Store};

use crate::control::Thread;
use crate::runner::Topics;
use crate::stored::Progress;
use crate::{Job, now_ms};

/// Kafka, a probe or a request wakes the job sooner.
const IDLE_WAIT: Duration = Duration::from_secs(1);
/// Records are decoded on several cores in shares of this many.
const SHARE_RECORDS: usize = 4096;

/// Some of the records fetched for one table.
#[derive(Clone)]
struct Part<'a> {
    table: usize,
    fetched: &'a Fetched,
    records: Range<usize>,
}

struct Live<'a> {
    job: &'a Job,
    store: &'a Store,
    engine: Engine,
    /// As committed.
    progress: Progress,
}

/// Ends only with an error, which is `cancelled` for a pause or a stop.
pub fn follow(job: &Job, store: &Store, topics: &Topics) -> Result<()> {
    let progress =
        job.published.load().as_ref().expect("a store is published when it opens").progress.clone();
    let mut live =
        Live { job, store, engine: Engine::new(&job.plan, job.node.spill.clone())?, progress };
    let fetch_bytes = job.node.spill.budget.fetch_bytes() / topics.len().max(1);
    let mut followers = Vec::new();
    for (table, topic) in
        topics.iter().enumerate().filter_map(|(table, topic)| Some((table, topic.as_ref()?)))
    {
        followers.push((
            table,
            Follower::new(
                topic,
                &live.progress.tables[table],
                fetch_bytes.max(1 << 20),
                &job.signal,
            )?,
        ));
    }
    let mut on_trial_since = Some(Instant::now());
    loop {
        job.control.check()?;
        let mut fetched = Vec::new();
        for (table, follower) in &mut followers {
            follower.cover(job.freshness.ends(*table).len())?;
            fetched.extend(follower.poll(fetch_bytes)?.map(|records| (*table, records)));
        }
        // A refusal to serve records comes at once, so a quiet second also ends an earlier fault.
        if on_trial_since
            .take_if(|since| !fetched.is_empty() || since.elapsed() > IDLE_WAIT)
            .is_some()
        {
            job.note_trouble(Thread::Worker, None);
        }
        let parts: Vec<_> = fetched
            .iter()
            .map(|(table, fetched)| Part { table: *table, fetched, records: 0..fetched.len() })
            .collect();
        if !live.apply(&parts)? {
            job.signal.wait(IDLE_WAIT);
        }
    }
}

impl Live<'_> {
    /// Halves what fails or is too large, down to one record. So every record before a bad one is
    /// committed, and none after it. False if there was nothing to do.
    fn apply(&mut self, parts: &[Part]) -> Result<bool> {
        let is_divisible = parts.len() > 1 || parts.iter().any(|part| part.records.len() > 1);
        // One record has to be applied whole, so it may take what the cache has.
        let budget = &self.job.node.spill.budget;
        let error = match self
            .epoch(parts, if is_divisible { budget.epoch_bytes() } else { budget.cache_bytes() })
        {
            Err(error)
                if is_divisible && matches!(error.code, Code::BadRecord | Code::LimitExceeded) =>
            {
                error
            }
            outcome => return outcome,
        };
        tracing::debug!(job = self.job.name, code = ?error.code, "retrying an epoch in halves");
        self.engine.reset();
        let halves = match parts {
            [part] => {
                let middle = part.records.start.midpoint(part.records.end);
                [part.records.start..middle, middle..part.records.end]
                    .map(|records| vec![Part { records, ..*part }])
            }
            _ => [parts[..1].to_vec(), parts[1..].to_vec()],
        };
        halves.iter().try_fold(true, |_, half| self.apply(half))
    }

    fn epoch(&mut self, parts: &[Part], limit_bytes: usize) -> Result<bool> {
        let job = self.job;
        let turns_live = self.progress.fresh_at_ms.is_none() && job.freshness.is_caught_up();
        if parts.is_empty() && !turns_live && !self.engine.has_timers() {
            return Ok(false);
        }
        let mut progress = self.progress.clone();
        for Part { table, fetched, records } in parts {
            let (source, scan) = job.plan.scans().nth(*table).expect("each table has a scan");
            let shares = records
                .clone()
                .step_by(SHARE_RECORDS)
                .map(|start| start..records.end.min(start + SHARE_RECORDS));
            let skipped = AtomicU64::new(0);
            self.engine.feed(source, |sinks| {
                parallel::run_tasks(sinks, shares, |sink, share| {
                    fetched
                        .push(share, &job.tables[*table], scan, sink)
                        .map(|count| _ = skipped.fetch_add(count, Relaxed))
                })
            })?;
            fetched.advance(records.clone(), &mut progress.tables[*table]);
            progress.tables[*table].skipped_records += skipped.into_inner();
            progress.records += records.len() as u64;
        }
        let epoch = Epoch::new(self.store, limit_bytes);
        self.engine.step(&epoch, now_ms(), &mut progress.statistics).map_err(
            |error| match parts {
                [Part { table, fetched, records }] if records.len() == 1 => {
                    error.context(fetched.describe(records.start, &job.tables[*table]))
                }
                _ => error,
            },
        )?;
        if parts.is_empty() && !turns_live && epoch.is_empty() {
            return Ok(false);
        }
        progress.fresh_at_ms = progress.fresh_at_ms.max(job.freshness.fresh_at_ms());
        progress.put(&epoch);
        job.control.commit(|| {
            epoch.commit().map(|committed| job.publish(self.store, &progress, &committed))
        })?;
        if turns_live {
            tracing::info!(job = job.name, "the job is live");
        }
        self.progress = progress;
        Ok(true)
    }
}
