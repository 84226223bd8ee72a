//! Top-N and deduplication.
//!
//! An entry's sub-key is its sort key and then its row, so the first entries are the answer. Over
//! input that only appends, rows that fall out can never return, and are not kept.

use std::collections::BinaryHeap;

use thawline_core::Result;
use thawline_core::codec::{self, ColumnEncoder, RowEncoder};
use thawline_expr::{Compiled, Zone};
use thawline_sql::plan;
use thawline_state::{KeyState, Page, Scan};

use super::interner::Interner;
use super::{Group, Operator, Shuffle};
use crate::changes::{Changes, compile};
use crate::output::Emit;

/// How many rows are looked at before deciding whether dropping losers early pays.
const TRIAL_ROWS: usize = 1 << 18;
const MAX_LEADER_BYTES: usize = 4 << 20;

pub struct Rank {
    step: plan::Rank,
    partition: Vec<Compiled>,
    order: Vec<Compiled>,
    limit: u64,
    is_updating: bool,
    is_lossy: bool,
    leaders: Leaders,
    sub: Vec<u8>,
    value: Vec<u8>,
    scan: Scan,
    /// The first entries before the changes and after.
    tops: [Page; 2],
}

/// The best sort keys that this worker has seen for each key. A row behind them need not be sorted.
#[derive(Default)]
struct Leaders {
    keys: Interner,
    heaps: Vec<BinaryHeap<Vec<u8>>>,
    admitted: usize,
    bytes: usize,
}

impl Leaders {
    fn admit(&mut self, write_key: impl FnOnce(&mut Vec<u8>), sort_key: &[u8], limit: u64) -> bool {
        let number = self.keys.number(write_key);
        self.heaps.resize_with(self.keys.len(), BinaryHeap::new);
        let heap = &mut self.heaps[number];
        if (heap.len() as u64) < limit {
            self.bytes += sort_key.len() + size_of::<Vec<u8>>();
            heap.push(sort_key.to_vec());
        } else {
            // A tie goes on to the sort, where the rest of the row decides.
            let Some(mut worst) = heap.peek_mut().filter(|worst| *sort_key <= ***worst) else {
                return false;
            };
            super::replace(&mut worst, sort_key);
        }
        self.admitted += 1;
        true
    }

    fn is_spent(&self) -> bool {
        self.keys.is_full()
            || self.bytes > MAX_LEADER_BYTES
            || self.keys.rows() > TRIAL_ROWS && self.admitted > self.keys.rows() * 3 / 4
    }

    fn clear(&mut self) {
        self.keys.clear(self.admitted);
        self.heaps.clear();
        (self.admitted, self.bytes) = (0, 0);
    }
}

/// An entry's value: how many copies there are, and where in the sub-key the row starts.
fn read_entry(mut value: &[u8]) -> (i64, usize) {
    (codec::read_int(&mut value), codec::read_int(&mut value) as usize)
}

fn write_entry(copies: i64, row_start: usize, out: &mut Vec<u8>) {
    codec::write_int(copies, out);
    codec::write_int(row_start as i64, out);
}

/// The sub-key and the row at each rank.
fn ranked(top: &Page, limit: u64) -> impl Iterator<Item = (&[u8], &[u8])> {
    let copies = top.iter().flat_map(|(sub, value)| {
        let (copies, row_start) = read_entry(value);
        std::iter::repeat_n((sub, &sub[row_start..]), copies as usize)
    });
    copies.take(limit as usize)
}

impl Rank {
    pub fn new(step: &plan::Rank, is_updating: bool, is_lossy: bool, zone: Zone) -> Result<Self> {
        Ok(Self {
            partition: compile(&step.partition, zone)?,
            order: compile(step.order.iter().map(|key| &key.expr), zone)?,
            limit: step.limit.unwrap_or(u64::MAX).min(i64::MAX as u64),
            step: step.clone(),
            is_updating,
            is_lossy,
            leaders: Leaders::default(),
            sub: Vec::new(),
            value: Vec::new(),
            scan: Scan::default(),
            tops: Default::default(),
        })
    }

    /// Reads the entries that hold the first ranks into `tops[which]`. With `trim`, deletes the rest.
    fn read_top(&mut self, state: &mut KeyState, which: usize, trim: bool) -> Result<bool> {
        let (top, mut rows) = (&mut self.tops[which], 0);
        top.clear();
        self.scan.under(&[]);
        let page_rows = if trim { 1024 } else { self.limit.clamp(1, 1024) as usize };
        while (trim || rows < self.limit) && state.next_page(&mut self.scan, page_rows)? {
            for (sub, value) in self.scan.page.iter() {
                let copies = read_entry(value).0;
                if rows < self.limit && copies > 0 {
                    top.push(sub, value);
                    rows += copies as u64;
                } else if trim {
                    state.assume(sub, Some(value));
                    state.set(sub, None)?;
                }
            }
        }
        Ok(rows >= self.limit)
    }

    fn emit_difference(&self, out: &mut dyn Emit) -> Result<()> {
        let [mut old, mut new] =
            [0, 1].map(|which| ranked(&self.tops[which], self.limit).peekable());
        if self.step.with_rank || self.limit == 1 {
            let mut rank = Vec::new();
            for position in 1.. {
                let rows = [old.next(), new.next()];
                if rows == [None; 2] {
                    break;
                }
                rank.clear();
                if self.step.with_rank {
                    codec::write_int(position, &mut rank);
                }
                for (row, weight) in rows.into_iter().zip([-1, 1]).filter(|_| rows[0] != rows[1]) {
                    row.map_or(Ok(()), |(_, row)| out.row(&[row, &rank], weight))?;
                }
            }
            return Ok(());
        }
        let mut leaving = Vec::new();
        for (sub, row) in new {
            leaving.extend(std::iter::from_fn(|| old.next_if(|(other, _)| *other < sub)));
            if old.next_if(|(other, _)| *other == sub).is_none() {
                out.row(&[row], 1)?;
            }
        }
        leaving.into_iter().chain(old).try_for_each(|(_, row)| out.row(&[row], -1))
    }
}

impl Operator for Rank {
    fn shuffle(&mut self, _: usize, changes: &Changes, out: &mut Shuffle) -> Result<()> {
        let (partition, order) =
            (changes.evaluate(&self.partition)?, changes.evaluate(&self.order)?);
        let (key, payload) =
            (RowEncoder::new(&partition), RowEncoder::new(changes.columns(&self.step.payload)));
        let order: Vec<_> =
            order.iter().map(|column| ColumnEncoder::new(column)).zip(&self.step.order).collect();
        let drops_losers = !self.is_updating && !self.leaders.keys.bypasses(changes.rows());
        for row in 0..changes.rows() {
            let sort_key = &mut self.sub;
            sort_key.clear();
            order.iter().for_each(|(column, key)| {
                column.write_sort_key(row, key.descending, key.nulls_first, sort_key)
            });
            if !drops_losers || self.leaders.admit(|out| key.write(row, out), sort_key, self.limit)
            {
                let sub = |out: &mut Vec<u8>| {
                    out.extend_from_slice(sort_key);
                    payload.write(row, out);
                };
                out.push(
                    |out| key.write(row, out),
                    sub,
                    |out| write_entry(changes.weight(row), sort_key.len(), out),
                )?;
            }
        }
        if self.leaders.is_spent() {
            self.leaders.clear();
        }
        Ok(())
    }

    fn flush(&mut self, _: &mut Shuffle) -> Result<()> {
        self.leaders.clear();
        Ok(())
    }

    fn apply(&mut self, group: &mut Group, state: &mut KeyState, out: &mut dyn Emit) -> Result<()> {
        let was_full = self.read_top(state, 0, false)?;
        let (mut added, mut top_changed) = (0, false);
        while let Some(record) = group.peek().filter(|_| self.is_updating || added < self.limit) {
            super::replace(&mut self.sub, record.order);
            let (mut weight, row_start) = (0, read_entry(record.value).1);
            while let Some(same) = group.peek().filter(|next| next.order == self.sub) {
                weight += read_entry(same.value).0;
                group.advance()?;
            }
            let is_behind = was_full
                && self.tops[0]
                    .len()
                    .checked_sub(1)
                    .is_none_or(|last| *self.sub > *self.tops[0].get(last).0);
            if is_behind && !self.is_updating {
                break;
            }
            if !self.is_updating {
                // The top is all that is stored, so it says whether this row is there.
                state.assume(
                    &self.sub,
                    self.tops[0].iter().find(|(sub, _)| **sub == self.sub).map(|(_, value)| value),
                );
            }
            let copies = (state.get(&self.sub)?.map_or(0, |stored| read_entry(stored).0) + weight)
                .max(if self.is_lossy { 0 } else { i64::MIN });
            self.value.clear();
            write_entry(copies, row_start, &mut self.value);
            state.set(&self.sub, (copies != 0).then_some(&self.value))?;
            added += weight.unsigned_abs();
            top_changed |= !is_behind;
        }
        if !top_changed {
            return Ok(());
        }
        self.read_top(state, 1, !self.is_updating)?;
        self.emit_difference(out)
    }
}
