//! HOP and CUMULATE aggregates, at a cost per row that does not depend on how many windows overlap.
//!
//! A key has one running aggregate. Rows are added to it at the end of their first open window, and
//! taken out after their last. Both changes are combined with others of the same step.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, Int64Array};
use thawline_core::window::Grid;
use thawline_core::{Kind, Result, codec, column};
use thawline_expr::{Expr, Zone};
use thawline_sql::plan::{self, AggregateCall};
use thawline_state::KeyState;

use super::agenda::{Agenda, add_weights};
use super::{HEAD, Input, read_numbers};
use crate::changes::Changes;
use crate::operators::aggregate::{Combiner, Totals};
use crate::operators::{Group, Operator, Shuffle};
use crate::output::Emit;

pub struct Sliding {
    input: Input,
    grid: Grid,
    combiner: Combiner,
    totals: Totals,
    agenda: Agenda,
    row: Vec<u8>,
}

impl Sliding {
    pub fn new(input: Input, grid: Grid, calls: &[AggregateCall]) -> Result<Self> {
        // The combiner's rows are the values, the keys, and the time at which the change is due.
        let types =
            input.step.keys.iter().map(|key| key.ty.clone()).chain([Kind::BigInt.not_null()]);
        let keys =
            types.zip(input.values.len()..).map(|(ty, column)| Expr::column(column, &ty)).collect();
        let totals = Totals::new(calls, true, false);
        let combiner = Combiner::new(
            &plan::Aggregate { keys, calls: calls.to_vec(), ttl_ms: None },
            &totals,
            true,
            Zone::default(),
        )?;
        Ok(Self { input, grid, combiner, totals, agenda: Agenda::default(), row: Vec::new() })
    }

    /// Applies the changes that are due at the end of one window.
    fn apply_step(&mut self, due_ms: i64, group: &mut Group, state: &mut KeyState) -> Result<()> {
        while self.agenda.peek(group) == Some(due_ms) && self.agenda.take(group, state)?.is_some() {
            let (mut sub, value) = (&self.agenda.sub[..], &self.agenda.value);
            codec::take(&mut sub);
            if sub.is_empty() {
                self.totals.add_partial(value)?;
            } else {
                self.totals.add_value(sub, read_numbers::<1>(value)[0], state)?;
            }
        }
        self.totals.settle(state)
    }
}

impl Operator for Sliding {
    fn shuffle(&mut self, _: usize, changes: &Changes, out: &mut Shuffle) -> Result<()> {
        let (Self { input, grid, .. }, rows) = (&*self, changes.rows());
        let [times, watermarks] = input.times(changes)?;
        let open_after =
            |row: usize| times.value(row).max(input.clock.of_row(watermarks.value(row)) + 1);
        let enters =
            Int64Array::from_iter_values((0..rows).map(|row| grid.end_after(open_after(row)) - 1));
        let leaves: Int64Array = times.unary(|time| grid.last_end(time) + grid.step - 1);
        let kept: BooleanArray =
            (0..rows).map(|row| enters.value(row) < leaves.value(row)).collect::<Vec<_>>().into();
        out.late_rows += (0..rows)
            .filter(|row| !kept.value(*row) && grid.last_end(times.value(*row)) > times.value(*row))
            .count() as u64;
        let columns = [changes.evaluate(&input.values)?, changes.evaluate(&input.keys)?].concat();
        for (due, sign) in [(enters, 1), (leaves, -1)] {
            let batch =
                column::batch([columns.clone(), vec![Arc::new(due) as ArrayRef]].concat(), rows)?;
            let weights =
                Some(Int64Array::from_iter_values((0..rows).map(|row| sign * changes.weight(row))));
            self.combiner.shuffle(&Changes { batch, weights }.filter(&kept)?, out)?;
        }
        Ok(())
    }

    fn flush(&mut self, out: &mut Shuffle) -> Result<()> {
        self.combiner.flush(out)
    }

    fn apply(&mut self, group: &mut Group, state: &mut KeyState, out: &mut dyn Emit) -> Result<()> {
        let now_ms = self.input.now_ms();
        self.agenda.begin(now_ms, state)?;
        // When the next window with rows closes.
        let before_ms = state.get(HEAD)?.map(|stored| read_numbers::<1>(stored)[0]);
        let (mut next_ms, mut is_loaded) = (before_ms, false);
        while let Some(due_ms) = next_ms.map_or_else(
            || self.agenda.peek(group),
            |next_ms| (next_ms <= now_ms).then_some(next_ms),
        ) {
            if !std::mem::replace(&mut is_loaded, true) {
                self.totals.load(state)?;
            }
            self.apply_step(due_ms, group, state)?;
            next_ms = (self.totals.rows > 0).then_some(due_ms + self.grid.step);
            if self.totals.rows > 0 {
                self.row.clear();
                codec::write_int(due_ms + 1, &mut self.row);
                self.totals.write_result(state, &mut self.row)?;
                out.row(&[group.key(), &self.row], 1)?;
            }
        }
        if is_loaded {
            self.totals.save(state)?;
            state.set(
                HEAD,
                next_ms.map(|next_ms| thawline_core::Value::Int(next_ms).encoded()).as_deref(),
            )?;
        }
        let totals = &mut self.totals;
        self.agenda.finish((group, state), next_ms, |sub, values, out| {
            match codec::values(sub).nth(1) {
                Some(_) => add_weights(sub, values, out),
                None => totals.merge_partials(values, out),
            }
        })
    }
}
