//! Turns the partitions' watermarks into those of the plan's steps, and keeps partitions aligned.

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;
use std::time::Instant;

use thawline_core::table::{END_OF_TIME, NO_WATERMARK, SourceColumn};
use thawline_hybrid::Standing;

use crate::Job;
use crate::stored::Progress;

/// With less than this left to read, reading it in any order costs little state.
const ALIGNED_FROM_LAG: i64 = 50_000;
/// How far a partition's watermark may run ahead of one that is catching up.
const DRIFT_MS: i64 = 10_000;

/// Partitions, each with the place of its standing.
pub type Idle = BTreeSet<(usize, usize)>;

pub fn has_watermark(job: &Job, scan: usize) -> bool {
    job.plan
        .scans()
        .nth(scan)
        .is_some_and(|(_, scan)| scan.columns.contains(&SourceColumn::Watermark))
}

/// The least watermark among the partitions that are not idle, and whose it is; if all are, the greatest.
pub fn least<'a>(
    standings: impl Iterator<Item = (usize, &'a Standing)> + Clone,
    idle: &Idle,
) -> Option<(i64, Option<usize>)> {
    let all = || {
        standings.clone().flat_map(|(table, standing)| {
            (0..standing.partitions.len()).map(move |number| {
                (standing.watermark_ms(number), number, idle.contains(&(table, number)))
            })
        })
    };
    let active = all()
        .filter(|(.., is_idle)| !is_idle)
        .min()
        .map(|(at_ms, number, _)| (at_ms, Some(number)));
    active.or_else(|| all().max().map(|(at_ms, ..)| (at_ms, None)))
}

/// For each of the plan's clocked nodes. No table counts as further than `most_ms`.
pub fn watermarks_ms(job: &Job, tables: &[Standing], idle: &Idle, most_ms: i64) -> Vec<i64> {
    let of_scan = |(scan, table): (usize, &thawline_hybrid::Table)| match least(
        tables.iter().enumerate().filter(|(_, standing)| standing.scan == scan),
        idle,
    ) {
        _ if !has_watermark(job, scan) => (END_OF_TIME, false),
        Some((at_ms, holder)) => (at_ms, holder.is_none()),
        None if table.is_open() => (NO_WATERMARK, table.idle_timeout().is_some()),
        None => (END_OF_TIME, false),
    };
    let scans = job
        .tables
        .iter()
        .enumerate()
        .map(of_scan)
        .map(|(at_ms, is_idle)| (at_ms.min(most_ms), is_idle));
    job.plan.watermarks_ms(&scans.collect::<Vec<_>>())
}

/// In history, a partition is idle if its last record is a timeout older than the job's newest. Otherwise an
/// empty one would keep every window of the past open until the job had been live for that long.
pub fn idle_in_history(job: &Job, tables: &[Standing]) -> Idle {
    let (mut idle, partitions) =
        (Idle::new(), tables.iter().flat_map(|standing| &standing.partitions));
    let newest_ms = partitions.map(|partition| partition.max_timestamp_ms).max().unwrap_or(0);
    let rows: u64 = tables.iter().map(|standing| standing.history_rows).sum();
    for (table, standing) in tables.iter().enumerate() {
        let Some(timeout) = job.tables[standing.scan].idle_timeout() else { continue };
        for (number, partition) in standing.partitions.iter().enumerate() {
            let is_old = partition.max_timestamp_ms > 0
                && newest_ms - partition.max_timestamp_ms > timeout.as_millis() as i64;
            let is_empty = partition.watermark_ms.is_none() && rows > ALIGNED_FROM_LAG as u64;
            idle.extend(
                ((is_old || is_empty) && standing.bounds.is_none()).then_some((table, number)),
            );
        }
    }
    idle
}

#[derive(Default)]
pub struct Timekeeper {
    /// Each partition's position, and since when it has been at its end there.
    rested: HashMap<(usize, usize), (i64, Instant)>,
    /// The watermark past which no partition is read for now.
    horizon_ms: Option<i64>,
    /// From where to where the last epoch would have moved watermarks, at full speed.
    leap_ms: Option<Range<i64>>,
    /// Set while a leap that does not fit one epoch is taken in steps: the next of them.
    step_ms: Option<Range<i64>>,
}

impl Timekeeper {
    /// A partition with records waiting is never idle, and no partition is while Kafka is out of reach.
    fn find_idle(&mut self, job: &Job, tables: &[Standing]) -> Idle {
        let (mut idle, fresh_at_ms) = (Idle::new(), job.freshness.probed_at_ms());
        let unknown = std::time::Duration::from_millis(crate::now_ms().saturating_sub(fresh_at_ms));
        for (table, standing) in
            tables.iter().enumerate().filter(|(_, standing)| standing.bounds.is_none())
        {
            let Some(timeout) = job.tables[standing.scan].idle_timeout() else { continue };
            for (number, end) in job.freshness.ends(table).into_iter().enumerate() {
                let now = (standing.position(number), Instant::now());
                let rested = self.rested.entry((table, number)).or_insert(now);
                if rested.0 != now.0 || now.0 < end {
                    *rested = now;
                }
                idle.extend((rested.1.elapsed() > timeout + unknown).then_some((table, number)));
            }
        }
        idle
    }

    /// A replica that follows the owner's publishing is `dictated` what idleness has added.
    pub fn advance(&mut self, job: &Job, progress: &mut Progress, dictated: Option<&[i64]>) {
        if progress.watermarks_ms.is_empty() {
            return;
        }
        let idle =
            if dictated.is_some() { Idle::new() } else { self.find_idle(job, &progress.tables) };
        let raise = |own: &mut [i64], times: &[i64]| {
            own.iter_mut().zip(times).for_each(|(own, at_ms)| *own = (*own).max(*at_ms))
        };
        let mut wanted = watermarks_ms(job, &progress.tables, &idle, END_OF_TIME);
        raise(&mut wanted, dictated.unwrap_or_default());
        let leaps = progress.watermarks_ms.iter().zip(&wanted).filter(|(own, wanted)| own < wanted);
        self.leap_ms = leaps
            .map(|(own, wanted)| *own..*wanted)
            .reduce(|a, b| a.start.min(b.start)..a.end.max(b.end));
        // Steps are in the tables' time, which an interval join's output lags, so they may pass the leap's end.
        self.step_ms.take_if(|step| self.leap_ms.is_none() || step.start >= END_OF_TIME);
        if let Some(step) = &self.step_ms {
            wanted = watermarks_ms(job, &progress.tables, &idle, step.end);
        }
        raise(&mut progress.watermarks_ms, &wanted);
        *job.freshness.idle.lock() = idle;
    }

    /// Halves the step after an epoch has failed. False if it was not for the watermark's sake. An epoch with
    /// a record is worth trying with no step at all.
    pub fn slow_down(&mut self, has_record: bool) -> bool {
        let Some(failed) = self.leap_ms.take().map(|leap| self.step_ms.take().unwrap_or(leap))
        else {
            return false;
        };
        self.step_ms = Some(failed.start..failed.start + (failed.end - failed.start) / 2);
        failed.end - failed.start > i64::from(!has_record)
    }

    /// Call it after an epoch has succeeded. True if steps are left.
    pub fn speed_up(&mut self) -> bool {
        self.leap_ms = None;
        self.step_ms = self
            .step_ms
            .take()
            .map(|step| step.end..END_OF_TIME.min(step.end + 2 * (step.end - step.start) + 1));
        self.step_ms.is_some()
    }

    /// Call it before [`Self::limits`], once for each poll.
    pub fn align(&mut self, job: &Job, progress: &mut Progress) {
        let (mut lag, mut slowest_ms) = (0, END_OF_TIME);
        let timed = progress.tables.iter_mut().enumerate().filter(|(_, standing)| {
            !progress.watermarks_ms.is_empty() && has_watermark(job, standing.scan)
        });
        for (table, standing) in timed {
            for (number, end) in job.freshness.ends(table).into_iter().enumerate() {
                // A new partition holds the watermark from now on, or its backlog would be late.
                standing.partition(number);
                let behind = end.min(standing.bound(number)) - standing.position(number);
                (lag, slowest_ms) = if behind > 0 {
                    (lag + behind, slowest_ms.min(standing.watermark_ms(number)))
                } else {
                    (lag, slowest_ms)
                };
            }
        }
        self.horizon_ms = (lag > ALIGNED_FROM_LAG).then_some(slowest_ms + DRIFT_MS);
    }

    /// Holds back the partitions that are ahead.
    pub fn limits(&self, job: &Job, standing: &Standing) -> Option<Vec<i64>> {
        let horizon_ms = self.horizon_ms.filter(|_| has_watermark(job, standing.scan))?;
        let limit = |number| {
            if standing.watermark_ms(number) > horizon_ms {
                standing.position(number)
            } else {
                i64::MAX
            }
        };
        Some((0..standing.partitions.len()).map(limit).collect())
    }
}
