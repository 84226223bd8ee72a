//! Combines an aggregate's rows before the shuffle while that pays, which absorbs hot keys.
//!
//! A key's records are partial results, with no order, and then changes to its calls' multisets.

use thawline_core::Result;
use thawline_core::codec::{self, ColumnEncoder, RowEncoder};
use thawline_expr::{Compiled, Zone};
use thawline_sql::plan;

use super::accumulator::Accumulator;
use super::totals::{Totals, write_header};
use crate::changes::{Changes, compile};
use crate::operators::Shuffle;
use crate::operators::interner::Interner;

pub struct Combiner {
    keys: Vec<Compiled>,
    /// Whether the last of `keys` is a time, which belongs in front of a record's order.
    is_timed: bool,
    args: Vec<Option<Compiled>>,
    /// The calls without a multiset, and an accumulator for each.
    plain: Vec<usize>,
    blank: Vec<Accumulator>,
    groups: Interner,
    /// For each combined group: its weight, and `plain.len()` accumulators.
    weights: Vec<i64>,
    partials: Vec<Accumulator>,
    /// Each entry is a key, a call's number and a value.
    values: Interner,
    value_weights: Vec<i64>,
    scratch: Vec<u8>,
}

fn append(bytes: &[u8]) -> impl FnOnce(&mut Vec<u8>) {
    move |out| out.extend_from_slice(bytes)
}

impl Combiner {
    pub fn new(
        step: &plan::Aggregate,
        totals: &Totals,
        is_timed: bool,
        zone: Zone,
    ) -> Result<Self> {
        let args = step
            .calls
            .iter()
            .map(|call| call.arg.as_ref().map(|arg| Compiled::new(arg, zone)).transpose());
        Ok(Self {
            keys: compile(&step.keys, zone)?,
            is_timed,
            args: args.collect::<Result<_>>()?,
            plain: totals.plain.clone(),
            blank: totals.plain_accumulators().collect(),
            groups: Interner::default(),
            weights: Vec::new(),
            partials: Vec::new(),
            values: Interner::default(),
            value_weights: Vec::new(),
            scratch: Vec::new(),
        })
    }

    /// Makes room for one more combined group, reusing what earlier ones allocated.
    #[inline]
    fn open_group(&mut self) {
        let first = self.weights.len() * self.plain.len();
        if self.partials.len() == first {
            self.partials.extend_from_slice(&self.blank);
        }
        self.partials[first..][..self.plain.len()].iter_mut().for_each(Accumulator::clear);
        self.weights.push(0);
    }

    /// Into a record's key and its order.
    fn split<'a>(&self, entry: &'a [u8]) -> (&'a [u8], &'a [u8]) {
        entry.split_at(
            codec::values(entry)
                .take(self.keys.len() - usize::from(self.is_timed))
                .map(<[u8]>::len)
                .sum(),
        )
    }

    pub fn shuffle(&mut self, changes: &Changes, out: &mut Shuffle) -> Result<()> {
        let keys = changes.evaluate(&self.keys)?;
        let args = self
            .args
            .iter()
            .map(|arg| arg.as_ref().map(|arg| arg.evaluate(&changes.batch)).transpose());
        let args = args.collect::<Result<Vec<_>>>()?;
        let (own, time) = keys.split_at(keys.len() - usize::from(self.is_timed));
        let parts = [RowEncoder::new(&keys), RowEncoder::new(own), RowEncoder::new(time)];
        let [whole, key, time] = &parts;
        let columns: Vec<_> =
            args.iter().map(|arg| arg.as_deref().map(ColumnEncoder::new)).collect();
        let plain: Vec<_> = self.plain.iter().map(|call| columns[*call].as_ref()).collect();
        if self.groups.bypasses(changes.rows()) {
            for row in 0..changes.rows() {
                let weight = changes.weight(row);
                for (partial, column) in self.blank.iter_mut().zip(&plain) {
                    partial.clear();
                    partial.add(*column, row, weight, &mut self.scratch)?;
                }
                out.push(
                    |out| key.write(row, out),
                    |out| time.write(row, out),
                    |out| write_header(weight, &self.blank, out),
                )?;
            }
        } else {
            for row in 0..changes.rows() {
                let (group, weight) =
                    (self.groups.number(|out| whole.write(row, out)), changes.weight(row));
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
            if let Some(column) = column.as_ref().filter(|_| !self.plain.contains(&call)) {
                self.shuffle_values(call, &parts, column, changes, out)?;
            }
        }
        if self.groups.is_full() { self.flush_groups(out) } else { Ok(()) }
    }

    fn shuffle_values(
        &mut self,
        call: usize,
        [_, key, time]: &[RowEncoder; 3],
        column: &ColumnEncoder,
        changes: &Changes,
        out: &mut Shuffle,
    ) -> Result<()> {
        let bypasses = self.values.bypasses(changes.rows());
        for row in (0..changes.rows()).filter(|row| !column.is_null(*row)) {
            let sub = |out: &mut Vec<u8>| {
                time.write(row, out);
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
            let (entry, partials) = (
                self.groups.key(group),
                &self.partials[group * self.plain.len()..][..self.plain.len()],
            );
            let (key, time) = if self.is_timed { self.split(entry) } else { (entry, &[][..]) };
            out.push(append(key), append(time), |out| write_header(*weight, partials, out))?;
        }
        self.groups.clear(self.weights.len());
        self.weights.clear();
        Ok(())
    }

    fn flush_values(&mut self, out: &mut Shuffle) -> Result<()> {
        for (number, weight) in self.value_weights.iter().enumerate() {
            let (key, sub) = self.split(self.values.key(number));
            out.push(append(key), append(sub), |out| codec::write_int(*weight, out))?;
        }
        self.values.clear(self.value_weights.len());
        self.value_weights.clear();
        Ok(())
    }

    pub fn flush(&mut self, out: &mut Shuffle) -> Result<()> {
        self.flush_groups(out).and_then(|()| self.flush_values(out))
    }
}
