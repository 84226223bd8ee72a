//! Joins rows whose times lie within a fixed distance of each other.
//!
//! A row is kept until the watermark passes its last possible partner. Two rows pair up unless either
//! came with a watermark that had expired the other, which does not depend on which was read first.

use arrow::array::{Array, AsArray};
use thawline_core::Result;
use thawline_core::codec::{self, AFTER_ALL, NULL};
use thawline_core::column::{self, Builder};
use thawline_expr::Compiled;
use thawline_sql::plan::JoinKind;
use thawline_state::{KeyState, Scan};

use super::{Arrival, HEAD, Input, Item, read_numbers, store_head, write_numbers};
use crate::changes::{Changes, multiply};
use crate::clock::timer;
use crate::operators::{Group, Operator, Shuffle, replace};
use crate::output::Emit;

/// A stored row's sub-key is its side's tag and its item. Its value is the item's, and whether it has a match.
const TAGS: [u8; 2] = [4, 5];
const NONE: i64 = i64::MAX;

pub struct Interval {
    inputs: [Input; 2],
    kind: JoinKind,
    /// For a row of each side, the first and the last time of its partners, from its own.
    reach_ms: [[i64; 2]; 2],
    residual: Option<Compiled>,
    padding: [Vec<u8>; 2],
    /// For each side, no stored row is older than this.
    oldest_ms: [i64; 2],
    scan: Scan,
    /// A sub-key and a value for the row at hand, and two for whatever else.
    buffers: [Vec<u8>; 4],
}

fn time_key(side: usize, time_ms: i64, out: &mut Vec<u8>) {
    replace(out, &[TAGS[side]]);
    codec::write_int(time_ms, out);
}

impl Interval {
    pub fn new(
        inputs: [Input; 2],
        kind: JoinKind,
        [low, high]: [i64; 2],
        residual: Option<Compiled>,
    ) -> Self {
        let padding = [0, 1].map(|side| vec![NULL; inputs[side].step.payload.len()]);
        let (reach_ms, oldest_ms) = ([[low, high], [-high, -low]], [NONE; 2]);
        Self {
            inputs,
            kind,
            reach_ms,
            residual,
            padding,
            oldest_ms,
            scan: Scan::default(),
            buffers: Default::default(),
        }
    }

    fn pad(&self, side: usize, item: Item, out: &mut dyn Emit) -> Result<()> {
        let parts = if side == 0 {
            [item.payload, &self.padding[1]]
        } else {
            [&self.padding[0], item.payload]
        };
        if self.kind.keeps_unmatched(side) { out.row(&parts, item.weight) } else { Ok(()) }
    }

    /// Removes the rows whose last partner lies before `limit_ms`.
    fn expire(&mut self, limit_ms: i64, state: &mut KeyState, out: &mut dyn Emit) -> Result<()> {
        for side in [0, 1] {
            let keep_from_ms = limit_ms - self.reach_ms[side][1];
            if self.oldest_ms[side] >= keep_from_ms {
                continue;
            }
            time_key(side, self.oldest_ms[side], &mut self.buffers[2]);
            self.scan.between([&self.buffers[2], &[TAGS[side], AFTER_ALL]]);
            let mut page_rows = 1;
            self.oldest_ms[side] = NONE;
            while self.oldest_ms[side] == NONE && state.next_page(&mut self.scan, 2 * page_rows)? {
                page_rows = 512.min(4 * page_rows);
                for (sub, value) in self.scan.page.iter() {
                    let item = Item::read(&sub[1..], value);
                    if item.numbers::<1>()[0] >= keep_from_ms {
                        self.oldest_ms[side] = item.numbers::<1>()[0];
                        break;
                    }
                    if read_numbers::<4>(value)[3] == 0 {
                        self.pad(side, item, out)?;
                    }
                    state.assume(sub, Some(value));
                    state.set(sub, None)?;
                }
            }
        }
        Ok(())
    }

    /// Whether each row of the scan's page meets the other conditions with `own`.
    fn test_page(&self, residual: &Compiled, side: usize, own: Item) -> Result<Vec<bool>> {
        let types =
            self.inputs.iter().flat_map(|input| &input.step.values).map(|value| &value.ty.kind);
        let mut builders: Vec<_> = types.map(Builder::new).collect();
        for (sub, value) in self.scan.page.iter() {
            let mut pair = [own.values, Item::read(&sub[1..], value).values];
            pair.rotate_left(side);
            builders
                .iter_mut()
                .zip(pair.into_iter().flat_map(codec::values))
                .for_each(|(builder, mut value)| builder.push_encoded(&mut value));
        }
        let passes = residual
            .evaluate(&column::batch(column::finish_all(&mut builders)?, self.scan.page.len())?)?;
        Ok((0..passes.len())
            .map(|row| passes.is_valid(row) && passes.as_boolean().value(row))
            .collect())
    }

    /// Whether the row has a match.
    fn probe(
        &mut self,
        side: usize,
        own: Item,
        state: &mut KeyState,
        out: &mut dyn Emit,
    ) -> Result<bool> {
        let ([time_ms, _, watermark_ms], other) = (own.numbers(), 1 - side);
        let last_ms = time_ms + self.reach_ms[side][1];
        let first_ms = (time_ms + self.reach_ms[side][0])
            .max(watermark_ms - self.reach_ms[other][1])
            .max(self.oldest_ms[other]);
        if first_ms > last_ms {
            return Ok(false);
        }
        let [.., start, end] = &mut self.buffers;
        time_key(other, first_ms, start);
        time_key(other, last_ms + 1, end);
        self.scan.between([start, end]);
        let mut is_matched = false;
        while state.next_page(&mut self.scan, 1024)? {
            let passes = self
                .residual
                .as_ref()
                .map(|residual| self.test_page(residual, side, own))
                .transpose()?;
            for (index, (sub, value)) in self.scan.page.iter().enumerate() {
                let partner = Item::read(&sub[1..], value);
                if partner.numbers::<3>()[2] > last_ms
                    || passes.as_ref().is_some_and(|passes| !passes[index])
                {
                    continue;
                }
                is_matched = true;
                out.row(
                    &if side == 0 {
                        [own.payload, partner.payload]
                    } else {
                        [partner.payload, own.payload]
                    },
                    multiply(own.weight, partner.weight)?,
                )?;
                if self.kind.keeps_unmatched(other)
                    && let [weight, values, payload, 0] = read_numbers(value)
                {
                    self.buffers[2].clear();
                    write_numbers(&[weight, values, payload, 1], &mut self.buffers[2]);
                    state.assume(sub, Some(value));
                    state.set(sub, Some(&self.buffers[2]))?;
                }
            }
        }
        Ok(is_matched)
    }
}

impl Operator for Interval {
    fn shuffle(&mut self, side: usize, changes: &Changes, out: &mut Shuffle) -> Result<()> {
        // The second number is the side, plus two for a row that can match nothing.
        self.inputs[side].push(changes, out, |Arrival { time_ms, watermark_ms, has_null_key }| {
            Some([time_ms, side as i64 + 2 * i64::from(has_null_key), watermark_ms])
        })
    }

    fn apply(&mut self, group: &mut Group, state: &mut KeyState, out: &mut dyn Emit) -> Result<()> {
        let (now_ms, before) = (self.inputs[0].now_ms(), state.get(HEAD)?.map(read_numbers::<3>));
        let [left_ms, right_ms, timer_ms] = before.unwrap_or([NONE; 3]);
        self.oldest_ms = [left_ms, right_ms];
        let [mut sub, mut value] = [0, 1].map(|buffer| std::mem::take(&mut self.buffers[buffer]));
        while let Some(record) = group.peek() {
            let [time_ms, role, watermark_ms] = read_numbers(record.order);
            let side = role as usize % 2;
            replace(&mut sub, &[TAGS[side]]);
            sub.extend_from_slice(record.order);
            replace(&mut value, record.value);
            group.advance()?;
            // Records come in the order of their time, so a backlog keeps no more than live rows would.
            self.expire(now_ms.min(time_ms), state, out)?;
            let (item, [first_ms, last_ms]) = (Item::read(&sub[1..], &value), self.reach_ms[side]);
            group.late_rows += u64::from(time_ms + last_ms < watermark_ms);
            if first_ms > last_ms {
                self.pad(side, item, out)?;
                continue;
            }
            let is_matched = role < 2 && self.probe(side, item, state, out)?;
            let [weight, values, payload] = read_numbers(&value);
            let copies = weight + state.get(&sub)?.map_or(0, |stored| read_numbers::<1>(stored)[0]);
            value.clear();
            write_numbers(&[copies, values, payload, is_matched.into()], &mut value);
            state.set(&sub, Some(&value))?;
            self.oldest_ms[side] = self.oldest_ms[side].min(time_ms);
        }
        self.expire(now_ms, state, out)?;
        let expiries = [0, 1].map(|side| {
            self.oldest_ms[side]
                .checked_add(self.reach_ms[side][1] + 1)
                .filter(|_| self.oldest_ms[side] != NONE)
        });
        let next_ms = expiries.into_iter().flatten().min().map(|next_ms| {
            if (now_ms + 1..=next_ms).contains(&timer_ms) { timer_ms } else { next_ms }
        });
        next_ms
            .filter(|next_ms| *next_ms != timer_ms)
            .map_or(Ok(()), |next_ms| state.wake_at(timer(next_ms)))?;
        store_head(
            before,
            next_ms.map(|next_ms| [self.oldest_ms[0], self.oldest_ms[1], next_ms]),
            state,
            &mut value,
        )?;
        (self.buffers[0], self.buffers[1]) = (sub, value);
        Ok(())
    }
}
