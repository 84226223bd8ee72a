//! The two drivers. Both feed the sources and then apply each keyed node in turn, on all cores when
//! there is enough to share. They differ only in where state is read and written.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use arrow::array::RecordBatch;
use parking_lot::Mutex;
use thawline_core::Result;
use thawline_core::parallel;
use thawline_core::sort::{Sorted, Spill};
use thawline_core::table::Sink;
use thawline_sql::plan::{NodeId, Plan, Step};
use thawline_state::{BulkLoad, Destination, Epoch};

use crate::changes::Changes;
use crate::statistics::Statistics;
use crate::worker::{Dataflow, Pass, Worker};
use crate::{OperatorStatistics, stateless};

/// Less work than this is done sooner than another thread starts.
const PARALLEL_BYTES: u64 = 64 << 10;
/// A range of a bulk load becomes one SST file.
const RANGE_BYTES: u64 = 64 << 20;
const TIMERS_PER_EPOCH: usize = 50_000;

/// One worker's way in to one source.
pub struct Feed<'a> {
    worker: &'a mut Worker,
    source: NodeId,
}

impl Sink for Feed<'_> {
    fn accept(&mut self, batch: RecordBatch, describe: &dyn Fn(usize) -> String) -> Result<()> {
        self.worker.emit(self.source, &Changes::inserts(batch), describe)
    }
}

/// How far a bulk load has come with the keyed nodes.
#[derive(Clone, Copy)]
pub struct StageProgress {
    pub stages_done: usize,
    pub stages: usize,
    pub records_done: u64,
    pub records: u64,
}

pub struct Engine {
    flow: Arc<Dataflow>,
    workers: Vec<Worker>,
    /// The input that each keyed node has not applied yet.
    pending: BTreeMap<NodeId, Sorted>,
    /// For each node with a TTL, the time before which no timer is left.
    timers_from_ms: BTreeMap<NodeId, u64>,
}

impl Engine {
    pub fn new(plan: &Plan, spill: Spill) -> Result<Self> {
        let threads = parallel::cores().min(spill.budget.max_workers());
        Ok(Self::running(Dataflow::new(plan.nodes.clone(), plan.zone(), spill)?, threads))
    }

    pub(crate) fn running(flow: Arc<Dataflow>, threads: usize) -> Self {
        let timers_from_ms = (0..flow.nodes.len())
            .filter(|node| flow.nodes[*node].step.has_ttl())
            .map(|node| (node, 0))
            .collect();
        Self {
            workers: (0..threads).map(|_| Worker::new(&flow)).collect(),
            flow,
            pending: BTreeMap::new(),
            timers_from_ms,
        }
    }

    /// Forgets everything that has been fed since the last commit. Call it after any error.
    pub fn reset(&mut self) {
        *self = Self::running(self.flow.clone(), self.workers.len());
    }

    pub fn has_timers(&self) -> bool {
        !self.timers_from_ms.is_empty()
    }

    /// Lets `read` push a source's rows in, through a sink for each core.
    pub fn feed<T>(
        &mut self,
        source: NodeId,
        read: impl FnOnce(&mut [Feed]) -> Result<T>,
    ) -> Result<T> {
        let result = read(
            &mut self.workers.iter_mut().map(|worker| Feed { worker, source }).collect::<Vec<_>>(),
        )?;
        self.seal().map(|()| result)
    }

    pub(crate) fn feed_values(&mut self, node: NodeId) -> Result<()> {
        let Step::Values { rows, types } = &self.flow.nodes[node].step else { return Ok(()) };
        let changes = stateless::values(rows, types, self.flow.zone)?;
        self.workers[0].emit(node, &changes, &|row| format!("in row {} of VALUES", row + 1))?;
        self.seal()
    }

    pub(crate) fn first_worker(&mut self) -> &mut Worker {
        &mut self.workers[0]
    }

    pub(crate) fn pending(&self, node: NodeId) -> Option<&Sorted> {
        self.pending.get(&node)
    }

    pub(crate) fn seal(&mut self) -> Result<()> {
        let is_large = self
            .workers
            .iter()
            .filter(|worker| worker.buffered_bytes() as u64 > PARALLEL_BYTES)
            .count()
            > 1;
        let mut threads = vec![(); if is_large { self.workers.len() } else { 1 }];
        let pending = Mutex::new(&mut self.pending);
        parallel::run_tasks(&mut threads, self.workers.iter_mut(), |(), worker| {
            worker
                .seal()?
                .into_iter()
                .for_each(|(node, sorted)| pending.lock().entry(node).or_default().absorb(sorted));
            Ok(())
        })
    }

    /// Applies one keyed node to all of its pending input.
    pub(crate) fn reduce(&mut self, node: NodeId, pass: Pass) -> Result<OperatorStatistics> {
        let mut sorted = self.pending.remove(&node).unwrap_or_default();
        sorted.limit_fan_in(&self.flow.spill)?;
        // A few ranges for each worker even out their work.
        let (bytes, threads) = (sorted.bytes(), self.workers.len() as u64);
        let count = if bytes < PARALLEL_BYTES || threads == 1 {
            1
        } else {
            threads * (bytes / (8 << 20)).clamp(1, 4)
        };
        let total = Mutex::new(OperatorStatistics::default());
        parallel::run_tasks(
            &mut self.workers,
            sorted.ranges(count.max(bytes / RANGE_BYTES) as usize).into_iter(),
            |worker, range| {
                let change = worker.reduce(node, sorted.merge(&range)?, pass)?;
                total.lock().add(change);
                Ok(())
            },
        )?;
        drop(sorted);
        self.seal().map(|()| total.into_inner())
    }

    /// Turns all that has been fed into the job's first state. An error from `progress` stops it.
    pub fn load(
        &mut self,
        load: &BulkLoad,
        now_ms: u64,
        progress: &(dyn Fn(StageProgress) -> Result<()> + Sync),
    ) -> Result<Statistics> {
        (0..self.flow.nodes.len()).try_for_each(|node| self.feed_values(node))?;
        let keyed: Vec<_> = (0..self.flow.nodes.len())
            .filter(|node| self.flow.nodes[*node].step.is_keyed())
            .collect();
        let mut statistics = Statistics::new();
        for (stages_done, &node) in keyed.iter().enumerate() {
            let (records, done) =
                (self.pending(node).map_or(0, Sorted::records), AtomicU64::new(0));
            let report = |more| {
                progress(StageProgress {
                    stages_done,
                    stages: keyed.len(),
                    records_done: done.fetch_add(more, Relaxed) + more,
                    records,
                })
            };
            statistics.insert(
                node,
                self.reduce(
                    node,
                    Pass { destination: Destination::Bulk(load), now_ms, report: &report },
                )?,
            );
        }
        Ok(statistics)
    }

    /// Applies all that has been fed, and expires what is due, within `epoch`.
    pub fn step(&mut self, epoch: &Epoch, now_ms: u64, statistics: &mut Statistics) -> Result<()> {
        for (node, from_ms) in &mut self.timers_from_ms {
            let worker = &mut self.workers[0];
            *from_ms = epoch.fire_timers(
                *node,
                (*from_ms).min(now_ms)..now_ms,
                TIMERS_PER_EPOCH,
                |key| worker.shuffle(*node).wake(key),
            )?;
        }
        self.seal()?;
        while let Some(&node) = self.pending.keys().next() {
            let change = self.reduce(
                node,
                Pass { destination: Destination::Epoch(epoch), now_ms, report: &|_| Ok(()) },
            )?;
            statistics.entry(node).or_default().add(change);
        }
        Ok(())
    }
}
