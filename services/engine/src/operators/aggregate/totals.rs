//! The running aggregates of one key.
//!
//! The empty sub-key holds the number of rows and every accumulator. A call that must remember its
//! values (`DISTINCT`, `COLLECT`, or an extreme that can be retracted) has a multiset under its own
//! number.

use thawline_core::codec::{self, AFTER_ALL};
use thawline_core::{Kind, Result, bail};
use thawline_sql::plan::{AggregateCall, Function};
use thawline_state::{KeyState, Page, Scan};

use super::accumulator::Accumulator;
use crate::operators::add_count;

/// The longest array, text or multiset that one group may collect.
pub const MAX_COLLECTED_BYTES: usize = 64 << 20;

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
    memory: Memory,
    kind: Kind,
    accumulator: Accumulator,
}

pub struct Totals {
    calls: Vec<Call>,
    /// The calls without a multiset. Their accumulators follow the row count in a partial result.
    pub plain: Vec<usize>,
    pub rows: i64,
    is_lossy: bool,
    /// The state of a group with no rows, which is not stored.
    empty_header: Vec<u8>,
    /// The multisets' entries that were their call's best, and are gone.
    dethroned: Vec<Vec<u8>>,
    scratch: Vec<u8>,
}

#[inline]
pub fn write_header<'a>(
    rows: i64,
    accumulators: impl IntoIterator<Item = &'a Accumulator>,
    out: &mut Vec<u8>,
) {
    codec::write_int(rows, out);
    accumulators.into_iter().for_each(|accumulator| accumulator.write(out));
}

impl Totals {
    pub fn new(calls: &[AggregateCall], is_updating: bool, is_lossy: bool) -> Self {
        let call = |call: &AggregateCall| {
            let memory = match call.function {
                Function::Collect => Memory::Collect { distinct: call.distinct },
                Function::Min | Function::Max if is_updating => Memory::Extreme,
                _ if call.distinct => Memory::Distinct,
                _ => Memory::None,
            };
            Call {
                memory,
                kind: call.ty.kind.clone(),
                accumulator: Accumulator::new(call, is_updating),
            }
        };
        let (calls, mut empty_header) = (calls.iter().map(call).collect::<Vec<_>>(), Vec::new());
        write_header(0, calls.iter().map(|call| &call.accumulator), &mut empty_header);
        let plain = (0..calls.len()).filter(|call| calls[*call].memory == Memory::None).collect();
        Self {
            calls,
            plain,
            rows: 0,
            is_lossy,
            empty_header,
            dethroned: Vec::new(),
            scratch: Vec::new(),
        }
    }

    fn has_multiset(&self, call: usize) -> bool {
        self.calls[call].memory != Memory::None
    }

    /// What a partial result is gathered in.
    pub fn plain_accumulators(&self) -> impl Iterator<Item = Accumulator> {
        self.plain.iter().map(|call| self.calls[*call].accumulator.clone())
    }

    pub fn clear(&mut self) {
        self.calls.iter_mut().for_each(|call| call.accumulator.clear());
        self.rows = 0;
    }

    #[inline]
    pub fn load(&mut self, state: &mut KeyState) -> Result<()> {
        self.clear();
        let Some(mut header) = state.get(&[])? else { return Ok(()) };
        self.rows = codec::read_int(&mut header);
        self.calls.iter_mut().try_for_each(|call| call.accumulator.merge(&mut header))
    }

    #[inline]
    pub fn save(&mut self, state: &mut KeyState) -> Result<()> {
        self.scratch.clear();
        write_header(self.rows, self.calls.iter().map(|call| &call.accumulator), &mut self.scratch);
        state.set(
            &[],
            (self.rows != 0 || self.scratch != self.empty_header).then_some(&self.scratch),
        )
    }

    /// Gives the number of rows that the partial result stands for.
    #[inline]
    pub fn add_partial(&mut self, mut partial: &[u8]) -> Result<i64> {
        let weight = codec::read_int(&mut partial);
        self.plain.iter().try_for_each(|call| self.calls[*call].accumulator.merge(&mut partial))?;
        self.rows += weight;
        Ok(weight)
    }

    /// Writes the sum of two partial results. It overwrites the running ones.
    pub fn merge_partials(&mut self, partials: [&[u8]; 2], out: &mut Vec<u8>) -> Result<()> {
        self.clear();
        partials.into_iter().try_for_each(|partial| self.add_partial(partial).map(drop))?;
        write_header(self.rows, self.plain.iter().map(|call| &self.calls[*call].accumulator), out);
        Ok(())
    }

    /// `sub` is a call's number and a value. Call [`Self::settle`] before asking for results.
    pub fn add_value(&mut self, sub: &[u8], weight: i64, state: &mut KeyState) -> Result<()> {
        let (before, after) = add_count(state, sub, weight, self.is_lossy, &mut self.scratch)?;
        let mut value = sub;
        let Call { memory, accumulator, .. } =
            &mut self.calls[codec::read_int(&mut value) as usize];
        match (*memory, i64::from(after > 0) - i64::from(before > 0), &*accumulator) {
            (Memory::Distinct, change @ (-1 | 1), _) | (Memory::Extreme, change @ 1, _) => {
                accumulator.add_encoded(value, change)?
            }
            (Memory::Extreme, -1, Accumulator::Extreme { best, .. }) if best == value => {
                self.dethroned.push(sub.to_vec())
            }
            _ => {}
        }
        Ok(())
    }

    /// `arg` gives each call's encoded argument, which is `None` for `COUNT(*)`.
    pub fn add_row<'a>(
        &mut self,
        arg: impl Fn(usize) -> Option<&'a [u8]>,
        weight: i64,
        state: &mut KeyState,
        sub: &mut Vec<u8>,
    ) -> Result<()> {
        self.rows += weight;
        for call in 0..self.calls.len() {
            match arg(call) {
                Some([codec::NULL]) => {}
                Some(value) if self.has_multiset(call) => {
                    sub.clear();
                    codec::write_int(call as i64, sub);
                    sub.extend_from_slice(value);
                    self.add_value(sub, weight, state)?;
                }
                value => {
                    self.calls[call].accumulator.add_encoded(value.unwrap_or_default(), weight)?
                }
            }
        }
        Ok(())
    }

    #[inline]
    pub fn settle(&mut self, state: &KeyState) -> Result<()> {
        for old_sub in self.dethroned.drain(..) {
            let mut value = &old_sub[..];
            let Accumulator::Extreme { is_max, best } =
                &mut self.calls[codec::read_int(&mut value) as usize].accumulator
            else {
                unreachable!("it was an extreme")
            };
            if best == value {
                *best = next_extreme(
                    state,
                    &old_sub[..old_sub.len() - value.len()],
                    &old_sub,
                    *is_max,
                )?;
            }
        }
        Ok(())
    }

    #[inline]
    pub fn write_result(&self, state: &KeyState, out: &mut Vec<u8>) -> Result<()> {
        self.calls.iter().enumerate().try_for_each(|(number, call)| match call.memory {
            Memory::Collect { distinct } => write_multiset(number, distinct, state, out),
            _ => call.accumulator.finish(&call.kind, out),
        })
    }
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
    codec::write_nested(out, |out| out.extend_from_slice(&entries));
    Ok(())
}
