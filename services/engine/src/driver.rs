//! The two drivers. Both feed the sources and then apply each keyed node in turn, on all cores when
//! there is enough to share. They differ only in where state is read and written.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use arrow::array::{Int64Array, RecordBatch};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use thawline_core::parallel::{self, Round};
use thawline_core::sort::{KeyRange, SavedSort, Sorted, Spill};
use thawline_core::table::Sink;
use thawline_core::{Code, Error, Result};
use thawline_sql::plan::{NodeId, Plan, Step};
use thawline_state::{BulkLoad, Destination, Epoch};

use crate::changes::Changes;
use crate::clock::{Clock, timer};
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

    fn rejects(&mut self, batch: &RecordBatch) -> Result<Vec<(usize, Error)>> {
        let (mut bad, mut untried) = (Vec::new(), vec![(0, batch.num_rows())]);
        while let Some((first, rows)) = untried.pop() {
            match self.worker.rehearse(self.source, &Changes::inserts(batch.slice(first, rows))) {
                Err(error) if error.code != Code::BadRecord => return Err(error),
                Err(error) if rows == 1 => bad.push((first, error)),
                Err(_) => untried.extend([(first + rows / 2, rows - rows / 2), (first, rows / 2)]),
                Ok(()) => {}
            }
        }
        Ok(bad)
    }

    fn watermarks(
        &mut self,
        batch: &RecordBatch,
        describe: &dyn Fn(usize) -> String,
    ) -> Result<Int64Array> {
        self.worker.watermarks(self.source, batch, describe)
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

/// Where a bulk load stands between two rounds.
#[derive(Default, Serialize, Deserialize)]
pub struct Loading {
    /// The node to go on with, and the first of its keys that is left.
    next: Option<(NodeId, Vec<u8>)>,
    records_done: u64,
    pub statistics: Statistics,
}

pub struct Engine {
    flow: Arc<Dataflow>,
    workers: Vec<Worker>,
    /// The input that each keyed node has not applied yet.
    pending: BTreeMap<NodeId, Sorted>,
    /// The late rows that its statistics do not count yet.
    late_rows: BTreeMap<NodeId, u64>,
    /// For each node with a TTL, the time before which no timer is left.
    timers_from_ms: BTreeMap<NodeId, u64>,
}

impl Engine {
    pub fn new(plan: &Plan, spill: Spill) -> Result<Self> {
        let threads = parallel::cores().min(spill.budget.max_workers());
        Ok(Self::running(Dataflow::new(plan.nodes.clone(), plan.zone(), spill)?, threads))
    }

    /// For one of many tasks, each of which has a core.
    pub fn alone(plan: &Plan, spill: Spill) -> Result<Self> {
        Ok(Self::running(Dataflow::new(plan.nodes.clone(), plan.zone(), spill)?, 1))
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
            late_rows: BTreeMap::new(),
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

    pub fn feed_all_values(&mut self) -> Result<()> {
        (0..self.flow.nodes.len()).try_for_each(|node| self.feed_values(node))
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
        let gathered = Mutex::new((&mut self.pending, &mut self.late_rows));
        parallel::run_tasks(&mut threads, self.workers.iter_mut(), |(), worker| {
            for (node, late_rows, sorted) in worker.seal()? {
                let (pending, late) = &mut *gathered.lock();
                pending.entry(node).or_default().absorb(sorted);
                *late.entry(node).or_default() += late_rows;
            }
            Ok(())
        })
    }

    fn count_late_rows(&mut self, statistics: &mut Statistics) {
        std::mem::take(&mut self.late_rows)
            .into_iter()
            .for_each(|(node, rows)| statistics.entry(node).or_default().late_rows += rows);
    }

    fn clocks(&self) -> impl Iterator<Item = (NodeId, &Clock)> {
        self.flow
            .clocks
            .iter()
            .map(|clock| &**clock)
            .enumerate()
            .filter(|(node, _)| self.flow.nodes[*node].step.clock().is_some())
    }

    /// Gives the plan's clocked nodes the watermarks of the last commit. Call it before feeding an epoch.
    pub fn rest_at(&self, watermarks_ms: &[i64]) {
        self.clocks().zip(watermarks_ms).for_each(|((_, clock), at_ms)| clock.rest_at(*at_ms));
    }

    /// Call it once all has been fed.
    pub fn advance_to(&self, watermarks_ms: &[i64]) {
        self.clocks().zip(watermarks_ms).for_each(|((_, clock), at_ms)| clock.advance_to(*at_ms));
    }

    /// Applies one keyed node to all of its pending input.
    pub(crate) fn reduce(&mut self, node: NodeId, pass: Pass) -> Result<OperatorStatistics> {
        let mut change = OperatorStatistics::default();
        self.reduce_from(node, &mut Vec::new(), pass, Round::ENDLESS, &mut change).map(|_| change)
    }

    /// Applies a node to its keys from `from` on. False if the round ended first, which moves `from`.
    fn reduce_from(
        &mut self,
        node: NodeId,
        from: &mut Vec<u8>,
        pass: Pass,
        round: Round,
        statistics: &mut OperatorStatistics,
    ) -> Result<bool> {
        let sorted = self.pending.entry(node).or_default();
        if !sorted.limit_fan_in(&self.flow.spill, round)? {
            return Ok(false);
        }
        // A few ranges for each worker even out their work.
        let (bytes, threads) = (sorted.bytes(), self.workers.len() as u64);
        let count = if bytes < PARALLEL_BYTES || threads == 1 {
            1
        } else {
            threads * (bytes / (8 << 20)).clamp(1, 4)
        };
        let mut ranges = KeyRange::between(sorted.cuts(count.max(bytes / RANGE_BYTES) as usize));
        ranges.retain(|range| range.end.as_ref().is_none_or(|end| *end > *from));
        ranges[0].start.clone_from(from);
        let (statistics, mut done) = (Mutex::new(statistics), 0);
        parallel::run_tasks(&mut self.workers, round.take(&ranges, &mut done), |worker, range| {
            let change = worker.reduce(node, sorted.merge(range)?, pass)?;
            statistics.lock().add(change);
            Ok(())
        })?;
        match ranges.get(done) {
            Some(KeyRange { start, .. }) => from.clone_from(start),
            None => drop(self.pending.remove(&node)),
        }
        self.seal().map(|()| done == ranges.len())
    }

    /// Turns all that has been fed into the job's first state. False if the round ended first. An
    /// error from `progress` stops it.
    pub fn load(
        &mut self,
        load: &BulkLoad,
        loading: &mut Loading,
        round: Round,
        now_ms: u64,
        progress: &(dyn Fn(StageProgress) -> Result<()> + Sync),
    ) -> Result<bool> {
        if loading.next.is_none() {
            self.feed_all_values()?;
        }
        let (next, from) = loading.next.get_or_insert_default();
        let keyed: Vec<_> = (0..self.flow.nodes.len())
            .filter(|node| self.flow.nodes[*node].step.is_keyed())
            .collect();
        for (stages_done, &node) in keyed.iter().enumerate() {
            if node < *next {
                continue;
            }
            let records = self.pending(node).map_or(0, Sorted::records);
            let done = AtomicU64::new(loading.records_done);
            let report = |more| {
                let records_done = done.fetch_add(more, Relaxed) + more;
                progress(StageProgress { stages_done, stages: keyed.len(), records_done, records })
            };
            let pass = Pass { destination: Destination::Bulk(load), now_ms, report: &report };
            let statistics = loading.statistics.entry(node).or_default();
            if !self.reduce_from(node, from, pass, round, statistics)? {
                loading.records_done = done.into_inner();
                return Ok(false);
            }
            (*next, *from, loading.records_done) = (node + 1, Vec::new(), 0);
            if round.is_over() && stages_done + 1 < keyed.len() {
                return Ok(false);
            }
        }
        self.count_late_rows(&mut loading.statistics);
        Ok(true)
    }

    /// Loads one node's state for the keys of `input`, which must hold all of their records.
    pub fn load_node(
        &mut self,
        (node, input): (NodeId, Sorted),
        load: &BulkLoad,
        now_ms: u64,
        keep_going: &(dyn Fn() -> Result<()> + Sync),
    ) -> Result<OperatorStatistics> {
        self.pending.insert(node, input);
        let report = &|_| keep_going();
        self.reduce(node, Pass { destination: Destination::Bulk(load), now_ms, report })
    }

    /// The input that has not been applied, for other machines to apply.
    pub fn take_pending(&mut self, statistics: &mut Statistics) -> BTreeMap<NodeId, Sorted> {
        self.count_late_rows(statistics);
        std::mem::take(&mut self.pending)
    }

    /// The input that has not been applied, for [`Self::restore`] in a later process.
    pub fn save(&mut self, loading: &mut Loading) -> Result<BTreeMap<NodeId, SavedSort>> {
        self.count_late_rows(&mut loading.statistics);
        let spill = &self.flow.spill;
        self.pending.iter_mut().map(|(node, sorted)| Ok((*node, sorted.save(spill)?))).collect()
    }

    pub fn restore(&mut self, saved: &BTreeMap<NodeId, SavedSort>) -> Result<()> {
        let opened = saved.iter().map(|(node, saved)| Ok((*node, saved.open(&self.flow.spill)?)));
        self.pending = opened.collect::<Result<_>>()?;
        Ok(())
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
        let passed: Vec<_> = self
            .clocks()
            .map(|(node, clock)| (node, timer(clock.floor_ms() + 1)..timer(clock.now_ms() + 1)))
            .collect();
        for (node, times) in passed.into_iter().filter(|(_, times)| !times.is_empty()) {
            // A reader must see all that a watermark has closed, or none of it.
            epoch.fire_timers(node, times, usize::MAX, |key| {
                self.workers[0].shuffle(node).wake(key)
            })?;
        }
        self.seal()?;
        while let Some(&node) = self.pending.keys().next() {
            let change = self.reduce(
                node,
                Pass { destination: Destination::Epoch(epoch), now_ms, report: &|_| Ok(()) },
            )?;
            statistics.entry(node).or_default().add(change);
        }
        self.count_late_rows(statistics);
        Ok(())
    }
}
