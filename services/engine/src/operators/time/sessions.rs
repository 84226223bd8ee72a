//! Cuts a key's rows into sessions, and emits each row with its session's bounds when that closes.
//!
//! A row is taken just before its time, so that it can still join a session that ends there, or if it
//! is late, just after the watermark that it came with. In that order a key has one open session.

use thawline_core::{Result, codec};
use thawline_state::KeyState;

use super::agenda::Agenda;
use super::queue::Queue;
use super::{Arrival, HEAD, Input, Item, read_numbers, write_numbers};
use crate::changes::Changes;
use crate::operators::{Group, Operator, Shuffle};
use crate::output::Emit;

pub struct Sessions {
    input: Input,
    gap_ms: i64,
    agenda: Agenda,
    /// The open session's rows, each behind its weight.
    rows: Queue,
    /// Its start and end.
    open: Option<[i64; 2]>,
    scratch: Vec<u8>,
}

/// A retracted row stays, since as in Flink it still stretches its session.
fn sum_weights(_: &[u8], [mut old, mut new]: [&[u8]; 2], out: &mut Vec<u8>) -> Result<()> {
    codec::write_int(codec::read_int(&mut old) + codec::read_int(&mut new), out);
    out.extend_from_slice(new);
    Ok(())
}

impl Sessions {
    pub fn new(input: Input, gap_ms: i64) -> Self {
        Self {
            input,
            gap_ms,
            agenda: Agenda::default(),
            rows: Queue::default(),
            open: None,
            scratch: Vec::new(),
        }
    }

    fn close_if_passed(
        &mut self,
        watermark_ms: i64,
        state: &mut KeyState,
        out: &mut dyn Emit,
    ) -> Result<()> {
        let Some(bounds) = self.open.take_if(|[_, end]| *end - 1 <= watermark_ms) else {
            return Ok(());
        };
        self.scratch.clear();
        write_numbers(&bounds, &mut self.scratch);
        while let Some(mut row) = self.rows.get(self.rows.first(), state)? {
            let weight = codec::read_int(&mut row);
            out.row(&[row, &self.scratch], weight)?;
            self.rows.drop_before(self.rows.first() + 1, state)?;
        }
        Ok(())
    }
}

impl Operator for Sessions {
    fn shuffle(&mut self, _: usize, changes: &Changes, out: &mut Shuffle) -> Result<()> {
        self.input.push(changes, out, |Arrival { time_ms, watermark_ms, .. }| {
            // The late rows of one watermark keep the order of their arrival, so a row's time is its value.
            Some(if watermark_ms < time_ms - 1 { [time_ms - 1, 1] } else { [watermark_ms + 1, 0] })
        })
    }

    fn apply(&mut self, group: &mut Group, state: &mut KeyState, out: &mut dyn Emit) -> Result<()> {
        let now_ms = self.input.now_ms();
        self.agenda.begin(now_ms, state)?;
        let before = state.get(HEAD)?.map(read_numbers::<4>);
        self.open = before.map(|[start, end, ..]| [start, end]);
        self.rows.begin(before.map_or([0; 2], |[.., first, end]| [first, end]));
        while let Some(due_ms) = self.agenda.take(group, state)? {
            self.close_if_passed(due_ms - 1, state, out)?;
            let item = Item::read(&self.agenda.sub, &self.agenda.value);
            let [time_ms] = read_numbers(item.values);
            let own = [time_ms, time_ms + self.gap_ms];
            self.open = Some(match self.open {
                Some([start, end]) if own[1] >= start => [start.min(own[0]), end.max(own[1])],
                None if own[1] > due_ms => own,
                _ => {
                    group.late_rows += 1;
                    continue;
                }
            });
            self.scratch.clear();
            codec::write_int(item.weight, &mut self.scratch);
            self.scratch.extend_from_slice(item.payload);
            self.rows.push(&self.scratch, state)?;
        }
        self.close_if_passed(now_ms, state, out)?;
        let [first, after_last] = self.rows.save(state)?;
        let after = self.open.map(|[start, end]| [start, end, first, after_last]);
        super::store_head(before, after, state, &mut self.scratch)?;
        self.agenda.finish((group, state), self.open.map(|[_, end]| end - 1), sum_weights)
    }
}
