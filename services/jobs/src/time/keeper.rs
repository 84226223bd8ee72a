//! Moves a live job's watermarks: past idle partitions, and in steps where one epoch is not enough.

use std::collections::HashMap;
use std::ops::Range;
use std::time::Instant;

use thawline_core::table::END_OF_TIME;
use thawline_hybrid::Standing;

use super::{Idle, watermarks_ms};
use crate::Job;
use crate::stored::Progress;

#[derive(Default)]
pub struct Timekeeper {
    /// Each partition's position, and since when it has been at its end there.
    rested: HashMap<(usize, usize), (i64, Instant)>,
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
        let mut wanted =
            watermarks_ms((&job.plan, &job.tables), &progress.tables, &idle, END_OF_TIME);
        raise(&mut wanted, dictated.unwrap_or_default());
        let leaps = progress.watermarks_ms.iter().zip(&wanted).filter(|(own, wanted)| own < wanted);
        self.leap_ms = leaps
            .map(|(own, wanted)| *own..*wanted)
            .reduce(|a, b| a.start.min(b.start)..a.end.max(b.end));
        // Steps are in the tables' time, which an interval join's output lags, so they may pass the leap's end.
        self.step_ms.take_if(|step| self.leap_ms.is_none() || step.start >= END_OF_TIME);
        if let Some(step) = &self.step_ms {
            wanted = watermarks_ms((&job.plan, &job.tables), &progress.tables, &idle, step.end);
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
}
