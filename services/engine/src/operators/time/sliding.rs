//! HOP and CUMULATE aggregates, at a cost per row that does not depend on how many windows overlap.
//!
//! A key has one running aggregate. Rows are added to it at the end of their first open window, and
//! taken out after their last. Both changes are combined with others of the same step.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, Int64Array};
use arrow::compute::nullif;
use thawline_core::codec::{ColumnEncoder, RowEncoder};
use thawline_core::window::Grid;
use thawline_core::{Kind, Result, codec, column};
use thawline_expr::{Expr, Zone};
use thawline_sql::plan::{self, AggregateCall, Function};
use thawline_state::KeyState;

use super::agenda::{Agenda, add_weights};
use super::{HEAD, Input, read_numbers};
use crate::changes::Changes;
use crate::operators::aggregate::{Combiner, Totals};
use crate::operators::interner::Interner;
use crate::operators::{Group, Operator, Shuffle};
use crate::output::Emit;

pub struct Sliding {
    input: Input,
    grid: Grid,
    combiner: Combiner,
    totals: Totals,
    /// The value of each MIN or MAX over rows that are never retracted, and whether it is a MAX.
    extremes: Vec<(usize, bool)>,
    peers: Interner,
    agenda: Agenda,
    row: Vec<u8>,
}

impl Sliding {
    pub fn new(
        input: Input,
        grid: Grid,
        calls: &[AggregateCall],
        is_updating: bool,
    ) -> Result<Self> {
        let (mut calls, mut extremes) = (calls.to_vec(), Vec::new());
        for call in calls.iter_mut().filter(|_| !is_updating) {
            if let (Function::Min | Function::Max, Some(arg)) = (call.function, &mut call.arg)
                && let Some(value) = arg.as_column()
            {
                *arg = Expr::column(
                    input.values.len() + input.keys.len() + 1 + extremes.len(),
                    &arg.ty.or_null(),
                );
                extremes.push((value, call.function == Function::Max));
            }
        }
        // The combiner's rows are the values, the keys, the time at which the change is due, and the extremes.
        let types =
            input.step.keys.iter().map(|key| key.ty.clone()).chain([Kind::BigInt.not_null()]);
        let keys =
            types.zip(input.values.len()..).map(|(ty, column)| Expr::column(column, &ty)).collect();
        let totals = Totals::new(&calls, true, false);
        let combiner = Combiner::new(
            &plan::Aggregate { keys, calls, ttl_ms: None },
            &totals,
            true,
            Zone::default(),
        )?;
        Ok(Self {
            input,
            grid,
            combiner,
            totals,
            extremes,
            peers: Interner::default(),
            agenda: Agenda::default(),
            row: Vec::new(),
        })
    }

    /// Of the rows that enter and leave together, only the best can ever be an extreme. The others' values
    /// become NULL, which spares remembering them.
    fn contenders(&mut self, values: &[ArrayRef], shared: &[ArrayRef]) -> Result<Vec<ArrayRef>> {
        if self.extremes.is_empty() {
            return Ok(Vec::new());
        }
        let (rows, shared) = (shared[0].len(), RowEncoder::new(shared));
        let sets: Vec<_> =
            (0..rows).map(|row| self.peers.number(|out| shared.write(row, out))).collect();
        let thin = |&(value, is_max): &(usize, bool)| {
            let (column, mut best) = (
                ColumnEncoder::new(&values[value]),
                vec![None::<(usize, Range<usize>)>; self.peers.len()],
            );
            let mut encoded = Vec::new();
            for row in (0..rows).filter(|row| !column.is_null(*row)) {
                let start = encoded.len();
                column.write(row, &mut encoded);
                match &mut best[sets[row]] {
                    Some((_, known)) if (encoded[start..] > encoded[known.clone()]) != is_max => {
                        encoded.truncate(start)
                    }
                    beaten => *beaten = Some((row, start..encoded.len())),
                }
            }
            let mut has_lost = vec![true; rows];
            best.into_iter().flatten().for_each(|(row, _)| has_lost[row] = false);
            Ok(nullif(&values[value], &has_lost.into())?)
        };
        let thinned = self.extremes.iter().map(thin).collect();
        self.peers.clear(0);
        thinned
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
        let (values, keys) = (changes.evaluate(&input.values)?, changes.evaluate(&input.keys)?);
        let dues = [enters, leaves].map(|due| Arc::new(due) as ArrayRef);
        let extremes = self.contenders(&values, &[&keys[..], &dues].concat())?;
        for (due, sign) in dues.into_iter().zip([1, -1]) {
            let batch = column::batch([&values[..], &keys, &[due], &extremes].concat(), rows)?;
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
