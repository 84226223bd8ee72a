//! Keeps partitions together in time while a job catches up, so that few windows are open at once.

use thawline_core::table::END_OF_TIME;
use thawline_hybrid::Standing;

use super::{MANY_RECORDS, has_watermark};
use crate::Job;
use crate::stored::Progress;

/// How far a partition's watermark may run ahead of one that is catching up.
const DRIFT_MS: i64 = 10_000;

pub struct Alignment {
    /// The watermark past which no partition is read for now.
    horizon_ms: Option<i64>,
}

impl Alignment {
    /// It holds for one poll.
    pub fn new(job: &Job, progress: &mut Progress) -> Self {
        let (mut lag, mut slowest_ms) = (0, END_OF_TIME);
        let timed = progress.tables.iter_mut().enumerate().filter(|(_, standing)| {
            !progress.watermarks_ms.is_empty() && has_watermark(&job.plan, standing.scan)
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
        Self { horizon_ms: (lag > MANY_RECORDS).then_some(slowest_ms + DRIFT_MS) }
    }

    /// Holds back the partitions that are ahead.
    pub fn limits(&self, job: &Job, standing: &Standing) -> Option<Vec<i64>> {
        let horizon_ms = self.horizon_ms.filter(|_| has_watermark(&job.plan, standing.scan))?;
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
