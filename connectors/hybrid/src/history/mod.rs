//! Reads a table's lake, in rounds that can be saved.

mod changes;
mod gap;
mod layout;
mod replay;
mod rows;
mod seen;
mod tally;

pub use gap::Gap;
pub use layout::{Layout, LayoutOptions, RECORD_PREFIXES};
use parking_lot::Mutex;
use replay::Replay;
pub use replay::partition_range;
pub use rows::{Rows, fields};
use serde::{Deserialize, Serialize};
use tally::Tally;
pub use tally::{Repeats, Sighting};
use thawline_core::Result;
use thawline_core::parallel::{self, Round};
use thawline_core::sort::{Sorted, Sorter, Spill};
use thawline_core::table::Sink;
use thawline_iceberg::Lake;
use thawline_kafka::Polled;

use crate::assemble::Placed;
use crate::{Fetched, Intake, Report, Standing};

pub type Work<'a> = (&'a Spill, Round, Report<'a>);
/// Takes a worker's rows as they come.
type Deliver<'a, W> = &'a (dyn Fn(&mut W, Placed) -> Result<()> + Sync);

#[derive(Default, Serialize, Deserialize)]
pub struct Scanning {
    parts_done: usize,
    pub tally: Tally,
    /// Rows that wait to be replayed in order.
    #[serde(skip)]
    pub sorted: Sorted,
}

impl Scanning {
    pub fn new(wanted: &Standing) -> Self {
        Self { tally: Tally::new(wanted), ..Self::default() }
    }

    /// Gives rows to the plan, or sorts them if it needs their order. False if the round ended first.
    pub fn feed<S: Sink>(
        &mut self,
        lake: &Lake,
        (rows, intake): (&Rows, &Intake),
        sinks: &mut [S],
        work: Work,
    ) -> Result<bool> {
        let deliver = |sink: &mut S, placed| {
            intake.deliver(placed, sink, &|placed, row| rows.describe(placed, row))
        };
        let deliver = Some(&deliver as Deliver<S>).filter(|_| !rows.need_sorting());
        self.scan(lake, (rows, intake), sinks, deliver, work)
    }

    /// Without `deliver`, rows are sorted. False if the round ended first.
    pub fn scan<W: Send>(
        &mut self,
        lake: &Lake,
        (rows, intake): (&Rows, &Intake),
        workers: &mut [W],
        deliver: Option<Deliver<W>>,
        (spill, round, report): Work,
    ) -> Result<bool> {
        let tally = Mutex::new(std::mem::take(&mut self.tally));
        let mut workers: Vec<_> = workers.iter_mut().map(|worker| (worker, None)).collect();
        let is_done = lake.read(
            &rows.request,
            &mut workers,
            (round, &mut self.parts_done),
            |(worker, sorter), batch| {
                report(batch.rows() as u64, 0)?;
                rows.read(batch, (&tally, intake), &mut |placed| match deliver {
                    Some(deliver) => deliver(worker, placed),
                    None => replay::hold(&placed, sorter.get_or_insert_with(|| Sorter::new(spill))),
                })
            },
        )?;
        self.tally = tally.into_inner();
        let sorted = Mutex::new(&mut self.sorted);
        parallel::run_tasks(
            &mut vec![(); workers.len()],
            workers.into_iter().filter_map(|(_, sorter)| sorter),
            |(), sorter| sorter.finish().map(|more| sorted.lock().absorb(more)),
        )?;
        Ok(is_done)
    }

    /// Moves each partition's position towards its seam. False if the round ended first.
    pub fn replay(
        &mut self,
        standing: &mut Standing,
        intake: &Intake,
        sinks: &mut [impl Sink],
        (spill, round, report): Work,
    ) -> Result<bool> {
        const POLL_BYTES: usize = 1 << 20;
        if !self.sorted.limit_fan_in(spill, round)? {
            return Ok(false);
        }
        let seams = self.tally.seams();
        let open: Vec<_> =
            (0..seams.len()).filter(|number| standing.position(*number) < seams[*number]).collect();
        let ahead = Mutex::new(standing);
        parallel::run_tasks(sinks, round.take(&open, &mut 0), |sink, &partition| {
            let offsets = ahead.lock().position(partition)..seams[partition];
            let mut replay = Replay::new(&self.sorted, partition, offsets)?;
            loop {
                let mut polled = Polled::default();
                replay.poll(&mut polled, POLL_BYTES)?;
                let is_last = !polled.ends.is_empty();
                let fetched = Fetched::new(polled.records, polled.ends, true, &mut ahead.lock());
                fetched.push(0..fetched.len(), intake, sink, None)?;
                if report(0, 0).map(|()| is_last || round.is_over())? {
                    return Ok(());
                }
            }
        })?;
        Ok(ahead.into_inner().has_reached(&seams))
    }
}
