//! Runs an aggregate, a rank or a join whose key holds a window, and shows its rows when that closes.

use std::sync::Arc;

use arrow::array::BooleanArray;
use thawline_core::Result;
use thawline_core::codec::{self, AFTER_ALL};
use thawline_expr::{Compiled, Zone};
use thawline_sql::plan::{self, JoinKind, Step};
use thawline_state::{KeyState, Page, Scan};

use super::integers;
use crate::changes::{Changes, compile};
use crate::clock::{Clock, timer};
use crate::operators::{Group, Operator, Shuffle, add_count, expiry};
use crate::output::Emit;

/// Past the inner operator's entries. By itself it says that the key has a timer, and it comes before
/// each row that is held.
const HELD: &[u8] = &[AFTER_ALL, 0];

pub struct Closing {
    inner: Box<dyn Operator>,
    end_key: usize,
    lateness: Vec<Vec<Compiled>>,
    clock: Arc<Clock>,
    /// Whether the inner operator retracts nothing while it starts from no state.
    emits_only_results: bool,
    /// Then its rows are read from its state when they are needed, and none are held.
    is_aggregate: bool,
    held: Holder,
    scan: Scan,
    scratch: Vec<u8>,
}

#[derive(Default)]
struct Holder(Page);

impl Emit for Holder {
    fn row(&mut self, parts: &[&[u8]], weight: i64) -> Result<()> {
        self.0.push(
            &[HELD, &[0]].iter().chain(parts).flat_map(|part| *part).copied().collect::<Vec<_>>(),
            &weight.to_le_bytes(),
        );
        Ok(())
    }
}

struct Discard;

impl Emit for Discard {
    fn row(&mut self, _: &[&[u8]], _: i64) -> Result<()> {
        Ok(())
    }

    fn is_heard(&self) -> bool {
        false
    }
}

impl Closing {
    pub fn new(
        step: &plan::time::Closing,
        inner: Box<dyn Operator>,
        is_updating: bool,
        clock: &Arc<Clock>,
        zone: Zone,
    ) -> Result<Self> {
        Ok(Self {
            inner,
            end_key: step.end_key,
            lateness: step
                .lateness
                .iter()
                .map(|exprs| compile(exprs, zone))
                .collect::<Result<_>>()?,
            clock: clock.clone(),
            emits_only_results: !matches!(&*step.inner, Step::Join(join) if is_updating || join.kind == JoinKind::Full),
            is_aggregate: matches!(*step.inner, Step::Aggregate(_)),
            held: Holder::default(),
            scan: Scan::default(),
            scratch: Vec::new(),
        })
    }

    fn release(&mut self, key: &[u8], state: &mut KeyState, out: &mut dyn Emit) -> Result<()> {
        if self.is_aggregate {
            return self.inner.emit_stored(key, state, out);
        }
        self.scan.under(&[HELD, &[0]].concat());
        while state.next_page(&mut self.scan, 1024)? {
            for (sub, mut copies) in self.scan.page.iter() {
                out.row(&[&sub[HELD.len() + 1..]], codec::read_int(&mut copies).max(0))?;
            }
        }
        Ok(())
    }
}

impl Operator for Closing {
    fn shuffle(&mut self, side: usize, changes: &Changes, out: &mut Shuffle) -> Result<()> {
        let columns = changes.evaluate(&self.lateness[side])?;
        let (ends, watermarks) = (integers(&columns[0]), integers(&columns[1]));
        // A row that an outer window join has padded is in no window.
        let is_open = |row: usize| {
            arrow::array::Array::is_valid(&ends, row)
                && ends.value(row) - 1 > self.clock.of_row(watermarks.value(row))
        };
        let kept = BooleanArray::new(
            arrow::buffer::BooleanBuffer::collect_bool(changes.rows(), is_open),
            None,
        );
        out.late_rows += kept.false_count() as u64;
        match kept.true_count() {
            0 => Ok(()),
            _ => self.inner.shuffle(side, &changes.filter(&kept)?, out),
        }
    }

    fn flush(&mut self, out: &mut Shuffle) -> Result<()> {
        self.inner.flush(out)
    }

    fn apply(&mut self, group: &mut Group, state: &mut KeyState, out: &mut dyn Emit) -> Result<()> {
        let mut end =
            codec::values(group.key()).nth(self.end_key).expect("the key holds the window");
        let due_ms = codec::read_int(&mut end).div_euclid(1_000) - 1;
        let (is_due, is_known) = (due_ms <= self.clock.now_ms(), state.get(HELD)?.is_some());
        if is_due && !is_known && self.emits_only_results {
            return self.inner.apply(group, state, out).map(|()| state.forget());
        }
        if group.peek().is_some() {
            let discard = &mut Discard;
            self.inner.apply(
                group,
                state,
                if self.is_aggregate { discard } else { &mut self.held },
            )?;
            for (sub, weight) in self.held.0.iter() {
                add_count(
                    state,
                    sub,
                    i64::from_le_bytes(weight.try_into().expect("a weight has 8 bytes")),
                    false,
                    &mut self.scratch,
                )?;
            }
            self.held.0.clear();
        }
        match (is_due, is_known) {
            (true, _) => self
                .release(group.key(), state, out)
                .and_then(|()| expiry::clear_range(state, [&[], &[AFTER_ALL, 1]])),
            (false, false) => {
                state.set(HELD, Some(&[])).and_then(|()| state.wake_at(timer(due_ms)))
            }
            (false, true) => Ok(()),
        }
    }
}
