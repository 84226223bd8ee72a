//! The operators that wait for a watermark.
//!
//! Each decides what becomes of a row from the row's own watermark alone, and when it is due. Rows are
//! taken in the order in which they are due, so the answer is the same however epochs fall.

mod agenda;
mod closing;
mod first;
mod interval;
mod over;
mod pattern;
mod queue;
mod sessions;
mod sliding;
mod temporal;

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array};
use arrow::datatypes::Int64Type;
pub use closing::Closing;
use thawline_core::Result;
use thawline_core::codec::{self, AFTER_ALL, ColumnEncoder, RowEncoder};
use thawline_core::table::END_OF_TIME;
use thawline_expr::{Compiled, Zone};
use thawline_sql::plan::time::{Operation, Timed, TimedInput};
use thawline_state::KeyState;

use super::{Operator, Shuffle, expiry};
use crate::changes::{Changes, compile};
use crate::clock::Clock;

/// The first bytes of sub-keys. They lie below those of an aggregate's multisets.
const AGENDA: u8 = 1;
const QUEUE: u8 = 2;
const HEAD: &[u8] = &[3];

pub fn build(
    step: &Timed,
    is_updating: bool,
    clock: &Arc<Clock>,
    zone: Zone,
) -> Result<Box<dyn Operator>> {
    let input = |side: usize| Input::new(&step.inputs[side], clock, zone);
    Ok(match &step.operation {
        Operation::Sliding { grid, calls } => {
            Box::new(sliding::Sliding::new(input(0)?, *grid, calls, is_updating)?)
        }
        Operation::Sessions { gap_ms } => Box::new(sessions::Sessions::new(input(0)?, *gap_ms)),
        Operation::First { ttl_ms } => Box::new(first::First::new(input(0)?, *ttl_ms)),
        Operation::Over(over) => Box::new(over::Over::new(input(0)?, over)),
        Operation::Interval { kind, bounds_ms, residual } => {
            let residual =
                residual.as_ref().map(|residual| Compiled::new(residual, zone)).transpose()?;
            Box::new(interval::Interval::new([input(0)?, input(1)?], *kind, *bounds_ms, residual))
        }
        Operation::Temporal { kind, .. } => {
            Box::new(temporal::Temporal::new([input(0)?, input(1)?], *kind, is_updating))
        }
        Operation::Pattern(pattern) => {
            Box::new(pattern::Recognizer::new(input(0)?, pattern, zone)?)
        }
    })
}

struct Input {
    step: TimedInput,
    clock: Arc<Clock>,
    keys: Vec<Compiled>,
    time: Option<Compiled>,
    watermark: Compiled,
    order: Vec<Compiled>,
    values: Vec<Compiled>,
}

/// What [`Input::push`] shows of a row.
#[derive(Clone, Copy)]
struct Arrival {
    time_ms: i64,
    watermark_ms: i64,
    has_null_key: bool,
}

/// A row as it waits. Its sort key is a few numbers, then the ties, and then its values and payload.
#[derive(Clone, Copy)]
struct Item<'a> {
    sub: &'a [u8],
    weight: i64,
    values: &'a [u8],
    payload: &'a [u8],
}

impl<'a> Item<'a> {
    /// `value` holds the weight, and the lengths of the last two parts.
    #[inline]
    fn read(sub: &'a [u8], mut value: &[u8]) -> Self {
        let [weight, values, payload] = [(); 3].map(|()| codec::read_int(&mut value));
        let (rest, payload) = sub.split_at(sub.len() - payload as usize);
        Self { sub, weight, values: &rest[rest.len() - values as usize..], payload }
    }

    #[inline]
    fn numbers<const N: usize>(&self) -> [i64; N] {
        read_numbers(self.sub)
    }
}

#[inline]
fn read_numbers<const N: usize>(mut bytes: &[u8]) -> [i64; N] {
    [(); N].map(|()| codec::read_int(&mut bytes))
}

#[inline]
fn write_numbers(numbers: &[i64], out: &mut Vec<u8>) {
    numbers.iter().for_each(|number| codec::write_int(*number, out));
}

fn integers(array: &ArrayRef) -> Int64Array {
    array.as_primitive::<Int64Type>().clone()
}

impl Input {
    fn new(step: &TimedInput, clock: &Arc<Clock>, zone: Zone) -> Result<Self> {
        Ok(Self {
            keys: compile(&step.keys, zone)?,
            time: step.time.as_ref().map(|time| Compiled::new(time, zone)).transpose()?,
            watermark: Compiled::new(&step.watermark, zone)?,
            order: compile(step.order.iter().map(|key| &key.expr), zone)?,
            values: compile(&step.values, zone)?,
            step: step.clone(),
            clock: clock.clone(),
        })
    }

    /// Rows without a time are always due.
    fn now_ms(&self) -> i64 {
        if self.time.is_some() { self.clock.now_ms() } else { END_OF_TIME }
    }

    /// Each row's time, and the watermark that it came with.
    fn times(&self, changes: &Changes) -> Result<[Int64Array; 2]> {
        let time = self.time.as_ref().map(|time| time.evaluate(&changes.batch)).transpose()?;
        let time =
            time.map_or_else(|| Int64Array::from_value(0, changes.rows()), |time| integers(&time));
        Ok([time, integers(&self.watermark.evaluate(&changes.batch)?)])
    }

    /// Sorts each row as an [`Item`] by the numbers that `place` gives it. Without any, it is late.
    fn push<const N: usize>(
        &self,
        changes: &Changes,
        out: &mut Shuffle,
        place: impl Fn(Arrival) -> Option<[i64; N]>,
    ) -> Result<()> {
        let ([keys, order, values], [times, watermarks]) = (
            [&self.keys, &self.order, &self.values].map(|exprs| changes.evaluate(exprs)),
            self.times(changes)?,
        );
        let (keys, order, values) = (keys?, order?, values?);
        let (key, values, payload) = (
            RowEncoder::new(&keys),
            RowEncoder::new(&values),
            RowEncoder::new(changes.columns(&self.step.payload)),
        );
        let order: Vec<_> =
            order.iter().map(|column| ColumnEncoder::new(column)).zip(&self.step.order).collect();
        let lengths = std::cell::Cell::new([0; 2]);
        for row in 0..changes.rows() {
            let (time_ms, watermark_ms) =
                (times.value(row), self.clock.of_row(watermarks.value(row)));
            let Some(numbers) = place(Arrival {
                time_ms,
                watermark_ms,
                has_null_key: key.0.iter().any(|part| part.is_null(row)),
            }) else {
                out.late_rows += 1;
                continue;
            };
            let sub = |out: &mut Vec<u8>| {
                write_numbers(&numbers, out);
                order.iter().for_each(|(column, key)| {
                    column.write_sort_key(row, key.descending, key.nulls_first, out)
                });
                lengths.set([&values, &payload].map(|part| {
                    let start = out.len();
                    part.write(row, out);
                    (out.len() - start) as i64
                }));
            };
            out.push(
                |out| key.write(row, out),
                sub,
                |out| {
                    write_numbers(&[changes.weight(row), lengths.get()[0], lengths.get()[1]], out)
                },
            )?;
        }
        Ok(())
    }
}

/// Deletes an aggregate's multisets.
fn clear_multisets(state: &mut KeyState) -> Result<()> {
    expiry::clear_range(state, [&[HEAD[0] + 1], &[AFTER_ALL]])
}

fn store_head<const N: usize>(
    before: Option<[i64; N]>,
    after: Option<[i64; N]>,
    state: &mut KeyState,
    scratch: &mut Vec<u8>,
) -> Result<()> {
    scratch.clear();
    after.iter().for_each(|numbers| write_numbers(numbers, scratch));
    if before == after { Ok(()) } else { state.set(HEAD, after.map(|_| &scratch[..])) }
}
