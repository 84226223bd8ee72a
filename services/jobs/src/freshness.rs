//! Knows when a job last had applied all that Kafka held.
//!
//! A probe notes the time, and then asks for the end of every partition. Once a published epoch has
//! reached those ends, the job is known to be complete as of that time.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};

use parking_lot::Mutex;
use thawline_hybrid::{Signal, Standing};

use crate::time::Idle;

/// Behind by more probes than this, the newest is replaced, so that the oldest can still be met.
const MAX_OPEN_PROBES: usize = 256;

/// For each table, the end of each partition.
type Ends = Vec<Vec<i64>>;

#[derive(Default)]
pub struct Freshness {
    open: Mutex<VecDeque<(u64, Ends)>>,
    latest: Mutex<Ends>,
    probed_at_ms: AtomicU64,
    fresh_at_ms: AtomicU64,
    pub idle: Mutex<Idle>,
    /// Whether a probe has been met since the job was started or resumed.
    is_caught_up: AtomicBool,
    /// The topics that match each scan's pattern.
    pub topics: Mutex<Vec<(usize, Vec<String>)>>,
    /// Asks for a probe now.
    pub nudge: Signal,
}

impl Freshness {
    pub fn note(&self, asked_at_ms: u64, ends: Ends) {
        self.latest.lock().clone_from(&ends);
        self.probed_at_ms.store(asked_at_ms, SeqCst);
        let mut open = self.open.lock();
        open.truncate(MAX_OPEN_PROBES - 1);
        open.push_back((asked_at_ms, ends));
    }

    /// Closes the probes that these standings, which readers can see, have met.
    pub fn settle(&self, tables: &[Standing]) {
        let mut open = self.open.lock();
        while let Some((asked_at_ms, _)) = open.pop_front_if(|(_, ends)| {
            tables.iter().zip(ends).all(|(table, ends)| table.has_reached(ends))
        }) {
            self.fresh_at_ms.fetch_max(asked_at_ms, SeqCst);
            self.is_caught_up.store(true, SeqCst);
        }
    }

    /// After a pause, the job is live again only once it has met a new probe.
    pub fn start_over(&self) {
        self.open.lock().clear();
        self.is_caught_up.store(false, SeqCst);
        self.nudge.wake();
    }

    pub fn fresh_at_ms(&self) -> Option<u64> {
        Some(self.fresh_at_ms.load(SeqCst)).filter(|at_ms| *at_ms > 0)
    }

    pub fn probed_at_ms(&self) -> u64 {
        self.probed_at_ms.load(SeqCst)
    }

    pub fn is_caught_up(&self) -> bool {
        self.is_caught_up.load(SeqCst)
    }

    /// A scan, and a topic of it that has no standing yet.
    pub fn new_topic(&self, tables: &[Standing]) -> Option<(usize, String)> {
        self.topics.lock().iter().find_map(|(scan, names)| {
            let known = || {
                tables
                    .iter()
                    .filter(|table| table.scan == *scan)
                    .filter_map(|table| table.topic.as_ref())
            };
            names
                .iter()
                .find(|name| known().all(|(known, _)| known != *name))
                .map(|name| (*scan, name.clone()))
        })
    }

    /// Empty until a probe has answered.
    pub fn ends(&self, table: usize) -> Vec<i64> {
        self.latest.lock().get(table).cloned().unwrap_or_default()
    }
}
