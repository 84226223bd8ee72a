//! `GROUP BY`.
//!
//! The empty sub-key holds the number of rows and every accumulator. A call that must remember its
//! values (`DISTINCT`, `COLLECT`, or an extreme that can be retracted) has a multiset under its own
//! number. Rows are combined before the shuffle while that pays, which absorbs hot keys.

mod accumulator;
mod exact_sum;

use accumulator::Accumulator;
use thawline_core::codec::{self, AFTER_ALL, ColumnEncoder, RowEncoder};
use thawline_core::{Kind, Result, bail};
use thawline_expr::{Compiled, Zone};
use thawline_sql::plan::{self, Function};
use thawline_state::{KeyState, Page, Scan};

use super::interner::Interner;
use super::{Group, Operator, Shuffle, add_count, expiry};
use crate::changes::{Changes, compile};
use crate::output::Emit;

/// The longest array, text or multiset that one group may collect.
const MAX_COLLECTED_BYTES: usize = 64 << 20;

#[derive(Clone, Copy, PartialEq)]
enum Memory {
    /// The accumulator alone.
    None,
    /// The accumulator sees each value once.
    Distinct,
    /// When the best value goes, the next is looked up.
    Extreme,
    Collect {
        distinct: bool,
    },
}

struct Call {
    arg: Option<Compiled>,
    memory: Memory,
    kind: Kind,
    accumulator: Accumulator,
}

pub struct Aggregate {
    keys: Vec<Compiled>,
    calls: Vec<Call>,
    /// The calls without a multiset. Their accumulators follow the row count in a partial result.
    plain: Vec<usize>,
    is_lossy: bool,
    groups: Interner,
    /// For each combined group: its weight, and `plain.len()` accumulators.
    weights: Vec<i64>,
    partials: Vec<Accumulator>,
    /// Each entry is a key, a call's number and a value.
    values: Interner,
    value_weights: Vec<i64>,
    /// The state of a group with no rows, which is not stored.
    empty_header: Vec<u8>,
    results: [Vec<u8>; 2],
    sub: Vec<u8>,
    scratch: Vec<u8>,
}

fn append(bytes: &[u8]) -> impl FnOnce(&mut Vec<u8>) {
    move |out| out.extend_from_slice(bytes)
}

impl Aggregate {
    pub fn new(
        step: &plan::Aggregate,
        is_updating: bool,
        is_lossy: bool,
        zone: Zone,
    ) -> Result<Self> {
        let call = |call: &plan::AggregateCall| {
            let memory = match call.function {
                Function::Collect => Memory::Collect { distinct: call.distinct },
                Function::Min | Function::Max if is_updating => Memory::Extreme,
                _ if call.distinct => Memory::Distinct,
                _ => Memory::None,
            };
            let arg = call.arg.as_ref().map(|arg| Compiled::new(arg, zone)).transpose()?;
            Ok(Call {
                arg,
                memory,
                kind: call.ty.kind.clone(),
                accumulator: Accumulator::new(call, is_updating),
            })
        };
        let calls: Vec<_> = step.calls.iter().map(call).collect::<Result<_>>()?;
        let mut empty_header = Vec::new();
        write_header(0, calls.iter().map(|call| &call.accumulator), &mut empty_header);
        Ok(Self {
            keys: compile(&step.keys, zone)?,
            plain: (0..calls.len()).filter(|call| calls[*call].memory == Memory::None).collect(),
            calls,
            is_lossy,
            groups: Interner::default(),
            weights: Vec::new(),
            partials: Vec::new(),
            values: Interner::default(),
            value_weights: Vec::new(),
            empty_header,
            results: Default::default(),
            sub: Vec::new(),
            scratch: Vec::new(),
        })
    }

    /// Makes room for one more combined group, reusing what earlier ones allocated.
    #[inline]
    fn open_group(&mut self) {
        let first = self.weights.len() * self.plain.len();
        if self.partials.len() == first {
            self.partials
                .extend(self.plain.iter().map(|call| self.calls[*call].accumulator.clone()));
        }
        self.partials[first..][..self.plain.len()].iter_mut().for_each(Accumulator::clear);
        self.weights.push(0);
    }

    fn shuffle_values(
        &mut self,
        call: usize,
        key: &RowEncoder,
        column: &ColumnEncoder,
        changes: &Changes,
        out: &mut Shuffle,
    ) -> Result<()> {
        let bypasses = self.values.bypasses(changes.rows());
        for row in (0..changes.rows()).filter(|row| !column.is_null(*row)) {
            let sub = |out: &mut Vec<u8>| {
                codec::write_int(call as i64, out);
                column.write(row, out);
            };
            if bypasses {
                out.push(
                    |out| key.write(row, out),
                    sub,
                    |out| codec::write_int(changes.weight(row), out),
                )?;
            } else {
                let number = self.values.number(|out| {
                    key.write(row, out);
                    sub(out);
                });
                self.value_weights.resize(self.values.len(), 0);
                self.value_weights[number] += changes.weight(row);
            }
        }
        if self.values.is_full() { self.flush_values(out) } else { Ok(()) }
    }

    fn flush_groups(&mut self, out: &mut Shuffle) -> Result<()> {
        for (group, weight) in self.weights.iter().enumerate() {
            let partials = &self.partials[group * self.plain.len()..][..self.plain.len()];
            out.push(
                append(self.groups.key(group)),
                |_| {},
                |out| write_header(*weight, partials, out),
            )?;
        }
        self.groups.clear(self.weights.len());
        self.weights.clear();
        Ok(())
    }

    fn flush_values(&mut self, out: &mut Shuffle) -> Result<()> {
        for (number, weight) in self.value_weights.iter().enumerate() {
            let entry = self.values.key(number);
            let (key, sub) =
                entry.split_at(codec::values(entry).take(self.keys.len()).map(<[u8]>::len).sum());
            out.push(append(key), append(sub), |out| codec::write_int(*weight, out))?;
        }
        self.values.clear(self.value_weights.len());
        self.value_weights.clear();
        Ok(())
    }

    /// Applies the changes to the multisets, which follow the partial results.
    fn apply_values(&mut self, group: &mut Group, state: &mut KeyState) -> Result<()> {
        let mut dethroned = Vec::new();
        let changes = group.changes;
        while let Some(weight) = group.next_net(&mut self.sub)? {
            let (before, after) =
                add_count(state, &self.sub, weight, self.is_lossy, &mut self.scratch)?;
            let mut value = &self.sub[..];
            let number = codec::read_int(&mut value) as usize;
            let Call { memory, accumulator, .. } = &mut self.calls[number];
            match (*memory, i64::from(after > 0) - i64::from(before > 0), &*accumulator) {
                (Memory::Distinct, change @ (-1 | 1), _) | (Memory::Extreme, change @ 1, _) => {
                    accumulator.add_encoded(value, change)?
                }
                (Memory::Extreme, -1, Accumulator::Extreme { best, .. }) if best == value => {
                    dethroned.push((number, self.sub.clone()))
                }
                _ => {}
            }
        }
        group.changes = changes;
        for (number, old_sub) in dethroned {
            let Accumulator::Extreme { is_max, best } = &mut self.calls[number].accumulator else {
                unreachable!("it was an extreme")
            };
            let prefix = codec::take(&mut &old_sub[..]);
            if *best == old_sub[prefix.len()..] {
                *best = next_extreme(state, prefix, &old_sub, *is_max)?;
            }
        }
        Ok(())
    }

    fn write_result(&mut self, which: usize, state: &KeyState) -> Result<()> {
        let out = &mut self.results[which];
        for (number, call) in self.calls.iter().enumerate() {
            match call.memory {
                Memory::Collect { distinct } => write_multiset(number, distinct, state, out)?,
                _ => call.accumulator.finish(&call.kind, out)?,
            }
        }
        Ok(())
    }
}

#[inline]
fn write_header<'a>(
    rows: i64,
    accumulators: impl IntoIterator<Item = &'a Accumulator>,
    out: &mut Vec<u8>,
) {
    codec::write_int(rows, out);
    accumulators.into_iter().for_each(|accumulator| accumulator.write(out));
}

/// The best value left in a multiset. Starting from the old best passes over no deleted entry.
fn next_extreme(state: &KeyState, prefix: &[u8], old_sub: &[u8], is_max: bool) -> Result<Vec<u8>> {
    let (mut from, mut page) = (old_sub.to_vec(), Page::default());
    loop {
        page.clear();
        let (after, end) = ([&from[..], &[0]].concat(), [prefix, &[AFTER_ALL]].concat());
        state.read_range(
            if is_max { [prefix, &from] } else { [&after, &end] },
            is_max,
            1,
            &mut page,
        )?;
        let Some((sub, mut count)) = page.iter().next() else { return Ok(Vec::new()) };
        if codec::read_int(&mut count) > 0 {
            return Ok(sub[prefix.len()..].to_vec());
        }
        from = sub.to_vec();
    }
}

fn write_multiset(
    number: usize,
    distinct: bool,
    state: &KeyState,
    out: &mut Vec<u8>,
) -> Result<()> {
    let (mut prefix, mut scan, mut entries) = (Vec::new(), Scan::default(), Vec::new());
    codec::write_int(number as i64, &mut prefix);
    scan.under(&prefix);
    while state.next_page(&mut scan, 4096)? {
        for (sub, mut count) in scan.page.iter() {
            let count = codec::read_int(&mut count);
            if count > 0 {
                codec::write_nested(&mut entries, |entry| {
                    entry.extend_from_slice(&sub[prefix.len()..]);
                    codec::write_int(if distinct { 1 } else { count }, entry);
                });
            }
        }
        if entries.len() > MAX_COLLECTED_BYTES {
            bail!(
                LimitExceeded,
                "one group collects more than {} MiB of values",
                MAX_COLLECTED_BYTES >> 20
            );
        }
    }
    codec::write_nested(out, append(&entries));
    Ok(())
}

impl Operator for Aggregate {
    fn shuffle(&mut self, _: usize, changes: &Changes, out: &mut Shuffle) -> Result<()> {
        let keys = changes.evaluate(&self.keys)?;
        let args = self
            .calls
            .iter()
            .map(|call| call.arg.as_ref().map(|arg| arg.evaluate(&changes.batch)).transpose());
        let args = args.collect::<Result<Vec<_>>>()?;
        let key = RowEncoder::new(&keys);
        let columns: Vec<_> =
            args.iter().map(|arg| arg.as_deref().map(ColumnEncoder::new)).collect();
        let plain: Vec<_> = self.plain.iter().map(|call| columns[*call].as_ref()).collect();
        if self.groups.bypasses(changes.rows()) {
            let mut partials: Vec<_> =
                self.plain.iter().map(|call| self.calls[*call].accumulator.clone()).collect();
            for row in 0..changes.rows() {
                let weight = changes.weight(row);
                for (partial, column) in partials.iter_mut().zip(&plain) {
                    partial.clear();
                    partial.add(*column, row, weight, &mut self.scratch)?;
                }
                out.push(
                    |out| key.write(row, out),
                    |_| {},
                    |out| write_header(weight, &partials, out),
                )?;
            }
        } else {
            for row in 0..changes.rows() {
                let (group, weight) =
                    (self.groups.number(|out| key.write(row, out)), changes.weight(row));
                if group == self.weights.len() {
                    self.open_group();
                }
                self.weights[group] += weight;
                for (partial, column) in self.partials[group * plain.len()..].iter_mut().zip(&plain)
                {
                    partial.add(*column, row, weight, &mut self.scratch)?;
                }
            }
        }
        for (call, column) in columns.iter().enumerate() {
            if let Some(column) =
                column.as_ref().filter(|_| self.calls[call].memory != Memory::None)
            {
                self.shuffle_values(call, &key, column, changes, out)?;
            }
        }
        if self.groups.is_full() { self.flush_groups(out) } else { Ok(()) }
    }

    fn flush(&mut self, out: &mut Shuffle) -> Result<()> {
        self.flush_groups(out).and_then(|()| self.flush_values(out))
    }

    fn apply(&mut self, group: &mut Group, state: &mut KeyState, out: &mut dyn Emit) -> Result<()> {
        self.calls.iter_mut().for_each(|call| call.accumulator.clear());
        self.results.iter_mut().for_each(Vec::clear);
        let mut rows = 0;
        if let Some(mut header) = state.get(&[])? {
            rows = codec::read_int(&mut header);
            self.calls.iter_mut().try_for_each(|call| call.accumulator.merge(&mut header))?;
        }
        let existed = rows > 0;
        if existed {
            self.write_result(0, state)?;
        }
        while let Some(mut partial) =
            group.peek().filter(|record| record.order.is_empty()).map(|record| record.value)
        {
            let weight = codec::read_int(&mut partial);
            self.plain
                .iter()
                .try_for_each(|call| self.calls[*call].accumulator.merge(&mut partial))?;
            rows += weight;
            group.changes += weight.unsigned_abs().saturating_sub(1);
            group.advance()?;
        }
        if self.plain.len() < self.calls.len() {
            self.apply_values(group, state)?;
        }
        if rows <= 0 && self.is_lossy {
            expiry::clear(state)?;
        } else {
            self.scratch.clear();
            write_header(rows, self.calls.iter().map(|call| &call.accumulator), &mut self.scratch);
            state.set(
                &[],
                (rows != 0 || self.scratch != self.empty_header).then_some(&self.scratch),
            )?;
        }
        if rows > 0 {
            self.write_result(1, state)?;
        }
        let [old, new] = &self.results;
        if existed && (rows <= 0 || old != new) {
            out.row(&[group.key(), old], -1)?;
        }
        if rows > 0 && (!existed || old != new) {
            out.row(&[group.key(), new], 1)?;
        }
        Ok(())
    }
}
