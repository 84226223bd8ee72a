//! How far a job has come towards its first state.

use std::time::Instant;

use thawline_engine::StageProgress;

use crate::status::Warming;

/// The share of a bootstrap's time that reading usually takes. It only shapes the estimate.
const READING_SHARE: f64 = 0.5;
/// The same for fetching and adopting the files.
const LAST_SHARE: f64 = 0.05;

#[derive(Default)]
pub enum Phase {
    #[default]
    Starting,
    Waiting,
    /// The bytes fetched, and all of them.
    Restoring(u64, u64),
    Reading,
    Building(StageProgress),
    /// The bytes fetched of what a cluster has built, and all of them.
    Fetching(u64, u64),
}

#[derive(Default)]
pub struct Gauge {
    pub phase: Phase,
    pub started: Option<Instant>,
    pub rows: u64,
    pub total_rows: u64,
}

impl Gauge {
    pub fn start_restoring(&mut self, bytes: u64) {
        *self = Self {
            phase: Phase::Restoring(0, bytes),
            started: Some(Instant::now()),
            ..Self::default()
        };
    }

    pub fn fetched(&mut self, bytes: u64) {
        if let Phase::Restoring(done, _) | Phase::Fetching(done, _) = &mut self.phase {
            *done += bytes;
        }
    }

    pub fn shown(&self) -> Warming {
        let ratio = |done: u64, total: u64| (done as f64 / total.max(1) as f64).min(1.0);
        let (phase, fraction) = match self.phase {
            Phase::Starting => ("starting", 0.0),
            Phase::Waiting => ("waiting for another replica", 0.0),
            Phase::Restoring(done, total) => ("restoring", ratio(done, total)),
            Phase::Reading => {
                ("reading history", READING_SHARE * ratio(self.rows, self.total_rows))
            }
            Phase::Building(StageProgress { stages_done, stages, records_done, records }) => {
                let built = (stages_done as f64 + ratio(records_done, records)) / stages as f64;
                ("building state", READING_SHARE + (1.0 - READING_SHARE - LAST_SHARE) * built)
            }
            Phase::Fetching(done, total) => {
                ("fetching state", 1.0 - LAST_SHARE * (1.0 - ratio(done, total)))
            }
        };
        Warming::estimate(phase, self.rows, self.total_rows.max(self.rows), fraction, self.started)
    }
}
