//! Runs an operator one change at a time, and appends a row for every change of its result. This is
//! what `TO_CHANGELOG` shows, so history gives the same log that live records would have.

use arrow::array::AsArray;
use arrow::datatypes::Int64Type;
use thawline_core::Result;
use thawline_core::codec::{self, ColumnEncoder};
use thawline_core::table::Change;
use thawline_state::KeyState;

use super::{Group, Operator, Shuffle};
use crate::changes::Changes;
use crate::output::Emit;

pub struct Log {
    inner: Box<dyn Operator>,
}

impl Log {
    pub fn new(inner: Box<dyn Operator>) -> Self {
        Self { inner }
    }
}

/// Each copy of each row emitted, and whether it is an insertion.
#[derive(Default)]
struct Captured(Vec<(Vec<u8>, bool)>);

impl Emit for Captured {
    fn row(&mut self, parts: &[&[u8]], weight: i64) -> Result<()> {
        self.0.extend(std::iter::repeat_n(
            (parts.concat(), weight > 0),
            weight.unsigned_abs() as usize,
        ));
        Ok(())
    }
}

impl Operator for Log {
    fn shuffle(&mut self, side: usize, changes: &Changes, out: &mut Shuffle) -> Result<()> {
        let [.., codes, orders] = changes.batch.columns() else {
            unreachable!("a log ends with its change and its order")
        };
        let orders = ColumnEncoder::new(orders);
        for (row, code) in codes.as_primitive::<Int64Type>().values().iter().enumerate() {
            let weight = changes.weight(row) * if Change::removes(*code) { -1 } else { 1 };
            out.tick.clear();
            orders.write(row, &mut out.tick);
            self.inner.shuffle(
                side,
                &Changes { weights: Some(vec![weight].into()), ..changes.row(row) },
                out,
            )?;
            self.inner.flush(out)?;
        }
        Ok(())
    }

    fn apply(&mut self, group: &mut Group, state: &mut KeyState, out: &mut dyn Emit) -> Result<()> {
        while let Some(cause) = group.next_tick()? {
            let mut captured = Captured::default();
            self.inner.apply(group, state, &mut captured)?;
            let is_insert = |step: usize| captured.0.get(step).map(|(_, is_insert)| *is_insert);
            for (step, (row, _)) in captured.0.iter().enumerate() {
                // A retraction that an insertion follows directly is an update.
                let change = match (
                    step.checked_sub(1).and_then(is_insert),
                    is_insert(step),
                    is_insert(step + 1),
                ) {
                    (Some(false), Some(true), _) => Change::UpdateAfter,
                    (_, Some(true), _) => Change::Insert,
                    (_, _, Some(true)) => Change::UpdateBefore,
                    _ => Change::Delete,
                };
                let mut suffix = Vec::new();
                codec::write_int(change as i64, &mut suffix);
                codec::write_nested(&mut suffix, |order| {
                    order.extend_from_slice(&cause);
                    codec::write_int(step as i64, order);
                });
                out.row(&[row, &suffix], 1)?;
            }
        }
        Ok(())
    }
}
