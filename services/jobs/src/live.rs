//! Follows a job's topics. Whatever has arrived becomes one epoch, which commits state, views and
//! offsets together, and is shown to readers once it is durable.

use std::ops::Range;
use std::time::{Duration, Instant};

use thawline_core::{Code, Result, parallel};
use thawline_engine::Engine;
use thawline_hybrid::{Fetched, Follower, Intake, RecordId, Standing};
use thawline_state::{Epoch, Store};

use crate::control::Thread;
use crate::publisher::{FOLLOW_INTERVAL, Publisher};
use crate::stored::Progress;
use crate::time::{Alignment, Timekeeper};
use crate::{Job, now_ms};

/// Kafka, a probe or a request wakes the job sooner.
const IDLE_WAIT: Duration = Duration::from_secs(1);
const SLOW_EPOCH: Duration = Duration::from_millis(10);
/// Connecting to a topic is mostly waiting.
const CONNECTING_AT_ONCE: usize = 8;
/// Records are decoded on several cores in shares of this many.
const SHARE_RECORDS: usize = 4096;

/// Some of the records fetched for one of the progress's tables.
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
    /// As committed, but for topics that have just been found.
    progress: Progress,
    skipped: Vec<RecordId>,
    publisher: Option<Publisher<'a>>,
    timekeeper: Timekeeper,
}

/// Ends with an error, which is `cancelled` for a pause or a stop, or when the job's owner changes.
pub fn follow(job: &Job, store: &Store) -> Result<()> {
    let published = job.published.load_full().expect("a store is published when it opens");
    let mut live = Live {
        job,
        store,
        engine: Engine::new(&job.plan, job.node.spill.clone())?,
        progress: published.progress.clone(),
        skipped: job.version()?.skipped,
        publisher: (!job.sinks.is_empty()).then(|| Publisher::new(job, &published)).transpose()?,
        timekeeper: Timekeeper::default(),
    };
    drop(published);
    let (mut followers, mut on_trial_since) = (Vec::new(), Some(Instant::now()));
    while live
        .publisher
        .as_ref()
        .is_none_or(|publisher| publisher.is_owner == job.control.flags().is_owner)
    {
        job.control.check()?;
        live.connect(&mut followers)?;
        let fetched = live.poll(&mut followers)?;
        let parts: Vec<_> = fetched
            .iter()
            .map(|(table, fetched)| Part { table: *table, fetched, records: 0..fetched.len() })
            .collect();
        let has_worked = live.apply(&parts)?;
        // A refusal to serve records comes at once, so a quiet second also ends an earlier fault.
        if on_trial_since.take_if(|since| has_worked || since.elapsed() > IDLE_WAIT).is_some() {
            job.note_trouble(Thread::Worker, None);
        }
        if !has_worked {
            let is_following = live.publisher.as_ref().is_some_and(|publisher| !publisher.is_owner);
            job.signal.wait(if is_following { FOLLOW_INTERVAL } else { IDLE_WAIT });
        }
    }
    Ok(())
}

impl Live<'_> {
    fn fetch_bytes(&self) -> usize {
        self.job.node.spill.budget.fetch_bytes() / self.progress.tables.len().max(1)
    }

    /// Gives each topic a follower, in the place of its standing.
    fn connect(&mut self, followers: &mut Vec<Option<Follower>>) -> Result<()> {
        let job = self.job;
        while let Some((scan, name)) = job.freshness.new_topic(&self.progress.tables) {
            let ordinal =
                self.progress.tables.iter().filter(|standing| standing.scan == scan).count();
            let mut standing =
                Standing { scan, topic: Some((name, ordinal)), ..Standing::default() };
            standing.topic_id = job
                .source(&standing)?
                .topic
                .as_ref()
                .map_or(Ok(String::new()), |topic| topic.identify())?;
            self.progress.tables.push(standing);
        }
        let queue_bytes = self.fetch_bytes().max(1 << 20);
        let (new, skipped) = (followers.len(), &self.skipped[..]);
        followers.resize_with(self.progress.tables.len(), || None);
        let waiting = self.progress.tables[new..].iter_mut().zip(&mut followers[new..]);
        parallel::run_tasks(&mut [(); CONNECTING_AT_ONCE], waiting, |(), (standing, follower)| {
            let source = job.source(standing)?;
            if source.topic.is_some() {
                let work = (&job.node.spill, skipped, &(|_, _| job.control.check()) as _);
                *follower =
                    Some(Follower::new(&source, standing, (queue_bytes, &job.signal), work)?);
            }
            Ok(())
        })
    }

    fn poll(&mut self, followers: &mut [Option<Follower>]) -> Result<Vec<(usize, Fetched)>> {
        let (job, mut fetched) = (self.job, Vec::new());
        self.publisher.iter_mut().try_for_each(|publisher| publisher.prepare(&self.progress))?;
        let alignment = Alignment::new(job, &mut self.progress);
        for (table, follower) in followers
            .iter_mut()
            .enumerate()
            .filter_map(|(table, each)| Some((table, each.as_mut()?)))
        {
            let (partitions, was_in_gap) = (job.freshness.ends(table).len(), follower.is_in_gap());
            follower.cover(partitions);
            let published = self
                .publisher
                .as_ref()
                .and_then(|publisher| publisher.limits(&self.progress.tables[table]));
            // A gap's partitions cannot wait for others, which are not fetched until it ends.
            let aligned =
                alignment.limits(job, &self.progress.tables[table]).filter(|_| !was_in_gap);
            let limits = published.or(aligned);
            fetched.extend(
                follower
                    .poll(self.fetch_bytes(), limits.as_deref())?
                    .map(|records| (table, records)),
            );
            if was_in_gap && !follower.is_in_gap() {
                tracing::info!(
                    job = job.name,
                    table = follower.source.table.name(),
                    "caught up from the lake"
                );
            }
        }
        Ok(fetched)
    }

    /// Halves what fails or is too large, down to one record, and then the watermark's step. So all that
    /// precedes a bad record is committed, and nothing after it. False if there was nothing to do.
    fn apply(&mut self, parts: &[Part]) -> Result<bool> {
        let is_divisible = parts.len() > 1 || parts.iter().any(|part| part.records.len() > 1);
        // One record has to be applied whole, so it may take what the cache has.
        let budget = &self.job.node.spill.budget;
        let error = match self
            .epoch(parts, if is_divisible { budget.epoch_bytes() } else { budget.cache_bytes() })
        {
            Ok(has_worked) => return Ok(self.timekeeper.speed_up() || has_worked),
            Err(error) if matches!(error.code, Code::BadRecord | Code::LimitExceeded) => error,
            Err(error) => return Err(error),
        };
        if !is_divisible {
            self.engine.reset();
            return if self.timekeeper.slow_down(!parts.is_empty()) {
                self.apply(parts)
            } else {
                Err(error)
            };
        }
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

    fn feed(
        &mut self,
        Part { table, fetched, records }: &Part,
        progress: &mut Progress,
    ) -> Result<()> {
        let standing = &mut progress.tables[*table];
        let source = self.job.source(standing)?;
        let intake = Intake::new(&source, standing, &self.skipped);
        let starts = records.clone().step_by(SHARE_RECORDS);
        let shares =
            starts.map(|start| Ok((*fetched, start..records.end.min(start + SHARE_RECORDS))));
        self.engine.feed(self.job.plan.scan_node(standing.scan), |sinks| {
            Fetched::push_all(shares, &intake, sinks)
        })?;
        fetched.advance(records.clone(), standing);
        progress.records += records.len() as u64;
        intake.finish(standing)
    }

    fn epoch(&mut self, parts: &[Part], limit_bytes: usize) -> Result<bool> {
        let (job, mut progress) = (self.job, self.progress.clone());
        let started = Instant::now();
        self.engine.rest_at(&progress.watermarks_ms);
        parts.iter().try_for_each(|part| self.feed(part, &mut progress))?;
        let dictated =
            self.publisher.as_ref().and_then(|publisher| publisher.dictated_watermarks(&progress));
        self.timekeeper.advance(job, &mut progress, dictated);
        self.engine.advance_to(&progress.watermarks_ms);
        let turns_live = progress.fresh_at_ms.is_none() && job.freshness.is_caught_up();
        let has_news = turns_live
            || !parts.is_empty()
            || progress.watermarks_ms != self.progress.watermarks_ms
            || self.publisher.as_ref().is_some_and(|publisher| publisher.has_news(&progress))
            || job
                .published
                .load()
                .as_ref()
                .is_some_and(|shown| shown.progress.tables.len() < progress.tables.len());
        if !has_news && !self.engine.has_timers() {
            return Ok(false);
        }
        let epoch = Epoch::new(self.store, limit_bytes);
        self.engine.step(&epoch, now_ms(), &mut progress.statistics).map_err(
            |error| match parts {
                [Part { table, fetched, records }]
                    if records.len() == 1
                        && let Ok(source) = job.source(&progress.tables[*table]) =>
                {
                    fetched.blame(records.start, &source, error)
                }
                _ => error,
            },
        )?;
        if !has_news && epoch.is_empty() {
            return Ok(false);
        }
        let computing = started.elapsed();
        progress.fresh_at_ms = progress.fresh_at_ms.max(job.freshness.fresh_at_ms());
        job.control.commit(|| {
            self.publisher
                .iter_mut()
                .try_for_each(|publisher| publisher.publish(&epoch, &mut progress))?;
            progress.put(&epoch);
            epoch.commit().map(|committed| job.publish(self.store, &progress, &committed))
        })?;
        if started.elapsed() > SLOW_EPOCH {
            let (records, committing) =
                (progress.records - self.progress.records, started.elapsed() - computing);
            tracing::debug!(job = job.name, records, ?computing, ?committing, "a slow epoch");
        }
        if self.progress.fresh_at_ms.is_none() && progress.fresh_at_ms.is_some() {
            tracing::info!(job = job.name, "the job is live");
            [&job.checkpoints.nudge, &job.node.takeover_nudge]
                .into_iter()
                .for_each(|signal| signal.wake());
        }
        self.progress = progress;
        Ok(true)
    }
}
