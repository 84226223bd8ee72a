//! The watermarks of the steps that have one.

use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use thawline_core::table::{END_OF_TIME, NO_WATERMARK};
use thawline_expr::Zone;

/// Timers are stored as unsigned numbers.
pub fn timer(at_ms: i64) -> u64 {
    (at_ms.clamp(NO_WATERMARK, END_OF_TIME + 1) - NO_WATERMARK) as u64
}

/// Times are on the job's clocks if it has a zone, and instants otherwise.
pub struct Clock {
    zone: Option<Zone>,
    /// As of the last commit: results up to here have gone out.
    floor_ms: AtomicI64,
    now_ms: AtomicI64,
}

impl Clock {
    pub fn new(zone: Option<Zone>) -> Self {
        let zone = zone.filter(|zone| *zone != Zone::default());
        Self { zone, floor_ms: NO_WATERMARK.into(), now_ms: NO_WATERMARK.into() }
    }

    #[inline]
    fn local(&self, instant_ms: i64) -> i64 {
        self.zone.map_or(instant_ms, |zone| zone.passed_local_ms(instant_ms))
    }

    /// Before an epoch's rows are fed.
    pub fn rest_at(&self, instant_ms: i64) {
        [&self.floor_ms, &self.now_ms]
            .into_iter()
            .for_each(|time| time.store(self.local(instant_ms), Relaxed));
    }

    pub fn advance_to(&self, instant_ms: i64) {
        self.now_ms.fetch_max(self.local(instant_ms), Relaxed);
    }

    pub fn floor_ms(&self) -> i64 {
        self.floor_ms.load(Relaxed)
    }

    pub fn now_ms(&self) -> i64 {
        self.now_ms.load(Relaxed)
    }

    /// What a row is late by. Only a partition that was idle, or is new, can be behind the floor.
    #[inline]
    pub fn of_row(&self, watermark_ms: i64) -> i64 {
        self.local(watermark_ms).max(self.floor_ms())
    }
}
