//! `GROUP BY`.

mod accumulator;
mod combiner;
mod exact_sum;
mod totals;

pub use accumulator::Accumulator;
pub use combiner::Combiner;
use thawline_core::Result;
use thawline_expr::Zone;
use thawline_sql::plan;
use thawline_state::KeyState;
pub use totals::{MAX_COLLECTED_BYTES, Totals};

use super::{Group, Operator, Shuffle, expiry};
use crate::changes::Changes;
use crate::output::Emit;

pub struct Aggregate {
    combiner: Combiner,
    totals: Totals,
    is_lossy: bool,
    /// Before the changes and after.
    results: [Vec<u8>; 2],
    sub: Vec<u8>,
}

impl Aggregate {
    pub fn new(
        step: &plan::Aggregate,
        is_updating: bool,
        is_lossy: bool,
        zone: Zone,
    ) -> Result<Self> {
        let totals = Totals::new(&step.calls, is_updating, is_lossy);
        Ok(Self {
            combiner: Combiner::new(step, &totals, false, zone)?,
            totals,
            is_lossy,
            results: Default::default(),
            sub: Vec::new(),
        })
    }

    /// Whether there is a result.
    #[inline]
    fn write_result(&mut self, which: usize, state: &KeyState) -> Result<bool> {
        self.results[which].clear();
        if self.totals.rows > 0 {
            self.totals.write_result(state, &mut self.results[which]).map(|()| true)
        } else {
            Ok(false)
        }
    }
}

impl Operator for Aggregate {
    fn shuffle(&mut self, _: usize, changes: &Changes, out: &mut Shuffle) -> Result<()> {
        self.combiner.shuffle(changes, out)
    }

    fn flush(&mut self, out: &mut Shuffle) -> Result<()> {
        self.combiner.flush(out)
    }

    fn apply(&mut self, group: &mut Group, state: &mut KeyState, out: &mut dyn Emit) -> Result<()> {
        let is_heard = out.is_heard();
        self.totals.load(state)?;
        let existed = is_heard && self.write_result(0, state)?;
        while let Some(partial) = group.peek().filter(|record| record.order.is_empty()) {
            group.changes +=
                self.totals.add_partial(partial.value)?.unsigned_abs().saturating_sub(1);
            group.advance()?;
        }
        // Changes to the multisets follow the partial results.
        let changes = group.changes;
        while let Some(weight) = group.next_net(&mut self.sub)? {
            self.totals.add_value(&self.sub, weight, state)?;
        }
        group.changes = changes;
        self.totals.settle(state)?;
        if self.totals.rows <= 0 && self.is_lossy {
            expiry::clear(state)?
        } else {
            self.totals.save(state)?
        }
        let exists = is_heard && self.write_result(1, state)?;
        let [old, new] = &self.results;
        if existed && (!exists || old != new) {
            out.row(&[group.key(), old], -1)?;
        }
        if exists && (!existed || old != new) {
            out.row(&[group.key(), new], 1)?;
        }
        Ok(())
    }

    fn emit_stored(&mut self, key: &[u8], state: &mut KeyState, out: &mut dyn Emit) -> Result<()> {
        self.totals.load(state)?;
        if self.write_result(0, state)? { out.row(&[key, &self.results[0]], 1) } else { Ok(()) }
    }
}
