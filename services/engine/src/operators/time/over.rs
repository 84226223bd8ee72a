//! Aggregates, ranks and LAG over the rows before each row.

use thawline_core::Result;
use thawline_core::codec::{self, NULL};
use thawline_core::table::NO_WATERMARK;
use thawline_sql::plan::time::{self as plan, Frame, Place};
use thawline_state::{KeyState, Page};

use super::agenda::{Agenda, add_weights};
use super::queue::Queue;
use super::{Arrival, HEAD, Input, Item, clear_multisets, read_numbers, store_head};
use crate::changes::Changes;
use crate::operators::aggregate::Totals;
use crate::operators::{Group, Operator, Shuffle, replace};
use crate::output::Emit;

pub struct Over {
    input: Input,
    step: plan::Over,
    agenda: Agenda,
    frame: Window,
    head: Head,
    /// The payloads and places of rows at one time, which share their aggregates.
    peers: Page,
    scratch: Vec<u8>,
}

/// The rows that a later one can still reach: each is its time, and then its values.
struct Window {
    rows: Queue,
    totals: Totals,
    /// For each call, which of the values it takes.
    args: Vec<Option<usize>>,
    entry: Vec<u8>,
    sub: Vec<u8>,
}

#[derive(Clone, Copy)]
struct Head {
    newest_ms: i64,
    rank: i64,
    dense_rank: i64,
    /// The number of the frame's first row.
    frame_start: i64,
}

const FRESH: Head = Head { newest_ms: NO_WATERMARK, rank: 0, dense_rank: 0, frame_start: 0 };

impl Window {
    fn add(&mut self, values: &[u8], weight: i64, state: &mut KeyState) -> Result<()> {
        let arg = |call: usize| codec::values(values).nth(self.args[call]?);
        self.totals.add_row(arg, weight, state, &mut self.sub)
    }

    /// Takes row `number` out of the aggregates, unless its time is `from_ms` or later.
    fn retract(&mut self, number: i64, from_ms: i64, state: &mut KeyState) -> Result<bool> {
        let Some(mut stored) = self.rows.get(number, state)? else { return Ok(false) };
        if codec::read_int(&mut stored) >= from_ms {
            return Ok(false);
        }
        let mut entry = std::mem::take(&mut self.entry);
        replace(&mut entry, stored);
        self.add(&entry, -1, state)?;
        self.entry = entry;
        Ok(true)
    }
}

impl Over {
    pub fn new(input: Input, step: &plan::Over) -> Self {
        let totals = Totals::new(&step.calls, is_bounded(step.frame), false);
        let args = step
            .calls
            .iter()
            .map(|call| call.arg.as_ref().and_then(|arg| arg.as_column()))
            .collect();
        let frame =
            Window { rows: Queue::default(), totals, args, entry: Vec::new(), sub: Vec::new() };
        Self {
            input,
            step: step.clone(),
            agenda: Agenda::default(),
            frame,
            head: FRESH,
            peers: Page::default(),
            scratch: Vec::new(),
        }
    }

    fn longest_lag(&self) -> i64 {
        self.step
            .places
            .iter()
            .map(|place| if let Place::Lag { rows, .. } = place { *rows } else { 0 })
            .max()
            .unwrap_or(0)
    }

    /// When the key is forgotten if no row comes. Flink keeps a RANGE for half as long again.
    fn forgotten_at_ms(&self) -> Option<i64> {
        let range =
            if let (Frame::Range(Some(range)), []) = (self.step.frame, &self.step.places[..]) {
                Some(range + range / 2 + 1)
            } else {
                None
            };
        let after_ms = range.into_iter().chain(self.step.ttl_ms.map(|ttl_ms| ttl_ms as i64)).min();
        Some(
            self.head.newest_ms
                + after_ms.filter(|_| self.frame.rows.end() > 0 && self.input.time.is_some())?,
        )
    }

    fn forget_if_passed(&mut self, watermark_ms: i64, state: &mut KeyState) -> Result<()> {
        if self.forgotten_at_ms().is_some_and(|at_ms| at_ms <= watermark_ms) {
            if self.stores_rows() {
                self.frame.rows.drop_before(self.frame.rows.end(), state)?;
            }
            self.head = FRESH;
            self.frame.rows.begin([0; 2]);
            self.frame.totals.clear();
            if self.frame.totals.plain.len() < self.step.calls.len() {
                clear_multisets(state)?;
            }
        }
        Ok(())
    }

    fn stores_rows(&self) -> bool {
        is_bounded(self.step.frame) || self.longest_lag() > 0
    }

    fn add_row(&mut self, time_ms: i64, item: Item, state: &mut KeyState) -> Result<()> {
        let (stores_rows, longest_lag) = (self.stores_rows(), self.longest_lag());
        let Self { head, frame, scratch, step, .. } = self;
        let number = frame.rows.end();
        if time_ms > head.newest_ms || self.input.time.is_none() {
            (head.newest_ms, head.rank, head.dense_rank) =
                (time_ms, number + 1, head.dense_rank + 1);
        }
        scratch.clear();
        codec::write_int(time_ms, scratch);
        scratch.extend_from_slice(item.values);
        if stores_rows {
            frame.rows.push(scratch, state)?
        } else {
            frame.rows.skip()
        }
        frame.add(item.values, 1, state)?;
        while match step.frame {
            Frame::Rows(Some(rows)) => {
                head.frame_start < number - rows
                    && frame.retract(head.frame_start, i64::MAX, state)?
            }
            Frame::Range(Some(range)) => frame.retract(head.frame_start, time_ms - range, state)?,
            _ => false,
        } {
            head.frame_start += 1;
        }
        scratch.clear();
        for place in &step.places {
            match *place {
                Place::RowNumber => codec::write_int(number + 1, scratch),
                Place::Rank => codec::write_int(head.rank, scratch),
                Place::DenseRank => codec::write_int(head.dense_rank, scratch),
                Place::Lag { value, rows: 0 } => scratch
                    .extend_from_slice(codec::values(item.values).nth(value).unwrap_or(&[NULL])),
                Place::Lag { value, rows } => {
                    let earlier = frame.rows.get(number - rows, state)?;
                    scratch.extend_from_slice(
                        earlier
                            .and_then(|entry| codec::values(entry).nth(value + 1))
                            .unwrap_or(&[NULL]),
                    );
                }
            }
        }
        if stores_rows {
            let needed = if is_bounded(step.frame) { head.frame_start } else { number + 1 };
            frame.rows.drop_before(needed.min(number + 1 - longest_lag), state)?;
        }
        self.peers.push(item.payload, scratch);
        Ok(())
    }

    fn emit_peers(&mut self, state: &KeyState, out: &mut dyn Emit) -> Result<()> {
        if !self.peers.is_empty() {
            self.scratch.clear();
            self.frame
                .totals
                .settle(state)
                .and_then(|()| self.frame.totals.write_result(state, &mut self.scratch))?;
            self.peers
                .iter()
                .try_for_each(|(payload, places)| out.row(&[payload, places, &self.scratch], 1))?;
            self.peers.clear();
        }
        Ok(())
    }
}

fn is_bounded(frame: Frame) -> bool {
    matches!(frame, Frame::Rows(Some(_)) | Frame::Range(Some(_)))
}

impl Operator for Over {
    fn shuffle(&mut self, _: usize, changes: &Changes, out: &mut Shuffle) -> Result<()> {
        // As in Flink, a bounded frame takes a row behind the watermark if its key has emitted none as new.
        let takes_late_rows = is_bounded(self.step.frame);
        self.input.push(changes, out, |Arrival { time_ms, watermark_ms, .. }| {
            (time_ms > watermark_ms || takes_late_rows)
                .then_some([time_ms.max(watermark_ms + 1), time_ms])
        })
    }

    fn apply(&mut self, group: &mut Group, state: &mut KeyState, out: &mut dyn Emit) -> Result<()> {
        let (now_ms, mut agenda) = (self.input.now_ms(), std::mem::take(&mut self.agenda));
        agenda.begin(now_ms, state)?;
        let before = state.get(HEAD)?.map(read_numbers::<6>);
        let [newest_ms, rank, dense_rank, frame_start, first, end] =
            before.unwrap_or([NO_WATERMARK, 0, 0, 0, 0, 0]);
        self.head = Head { newest_ms, rank, dense_rank, frame_start };
        self.frame.rows.begin([first, end]);
        let has_work = agenda.peek(group).is_some()
            || self.forgotten_at_ms().is_some_and(|at_ms| at_ms <= now_ms);
        if has_work {
            self.frame.totals.load(state)?;
        }
        // The last time at which rows were due, and the newest row before then.
        let (mut batch_ms, mut emitted_ms) = (NO_WATERMARK, NO_WATERMARK);
        while let Some(due_ms) = agenda.take(group, state)? {
            let item = Item::read(&agenda.sub, &agenda.value);
            let [_, time_ms] = item.numbers();
            if time_ms != self.head.newest_ms || due_ms != batch_ms {
                self.emit_peers(state, out)?;
            }
            if std::mem::replace(&mut batch_ms, due_ms) != due_ms {
                self.forget_if_passed(due_ms - 1, state)?;
                emitted_ms = self.head.newest_ms;
            }
            if time_ms <= emitted_ms && self.input.time.is_some() {
                group.late_rows += item.weight.unsigned_abs();
                continue;
            }
            for _ in 0..item.weight {
                self.add_row(time_ms, item, state)?;
                if matches!(self.step.frame, Frame::Rows(_)) || self.step.calls.is_empty() {
                    self.emit_peers(state, out)?;
                }
            }
        }
        if has_work {
            self.emit_peers(state, out).and_then(|()| self.forget_if_passed(now_ms, state))?;
            let (Head { newest_ms, rank, dense_rank, frame_start }, [first, end]) =
                (self.head, self.frame.rows.save(state)?);
            store_head(
                before,
                (end > 0).then_some([newest_ms, rank, dense_rank, frame_start, first, end]),
                state,
                &mut self.scratch,
            )?;
            self.frame.totals.save(state)?;
        }
        agenda.finish((group, state), self.forgotten_at_ms(), add_weights)?;
        self.agenda = agenda;
        Ok(())
    }
}
