//! Regular joins of every kind.
//!
//! Per key, each side is a multiset of rows. A side whose rows can show without a partner also
//! counts each row's matches. The right side's changes are applied first, so a bulk load of a left,
//! semi or anti join emits only final rows. Both sides are read in pages, however hot the key.

use std::cell::RefCell;
use std::collections::BTreeMap;

use arrow::array::{ArrayRef, AsArray, BooleanArray, UInt32Array};
use arrow::compute::take;
use thawline_core::codec::{self, NULL, RowEncoder};
use thawline_core::column::{self, Builder};
use thawline_core::{BATCH_BYTES, BATCH_ROWS, Kind, Result};
use thawline_expr::{Compiled, Zone};
use thawline_sql::plan::{self, JoinKind, Node};
use thawline_state::{KeyState, Page, Scan};

use super::expiry::Alarm;
use super::{Group, Operator, Shuffle};
use crate::changes::{Changes, compile, multiply};
use crate::output::Emit;

/// The first byte of a sub-key, by side.
const TAGS: [u8; 2] = [1, 0];
/// Added to the tag of a row whose key is NULL. It matches nothing, and is not stored.
const UNMATCHABLE: u8 = 2;
const CHUNK_ROWS: usize = 1024;

#[derive(Clone, Copy, Default)]
struct Entry {
    copies: i64,
    matches: i64,
    deadline_ms: u64,
}

struct Side {
    keys: Vec<Compiled>,
    payload: Vec<usize>,
    kinds: Vec<Kind>,
    padding: Vec<u8>,
    counts_matches: bool,
    ttl_ms: Option<u64>,
}

impl Side {
    fn read(&self, mut value: &[u8]) -> Entry {
        let mut next = |is_stored: bool, otherwise| {
            if is_stored { codec::read_int(&mut value) } else { otherwise }
        };
        Entry {
            copies: next(true, 0),
            matches: next(self.counts_matches, 0),
            deadline_ms: next(self.ttl_ms.is_some(), i64::MAX) as u64,
        }
    }

    fn write(
        &self,
        sub: &[u8],
        entry: Entry,
        state: &mut KeyState,
        scratch: &mut Vec<u8>,
    ) -> Result<()> {
        scratch.clear();
        let fields = [
            Some(entry.copies),
            self.counts_matches.then_some(entry.matches),
            self.ttl_ms.map(|_| entry.deadline_ms as i64),
        ];
        fields.into_iter().flatten().for_each(|field| codec::write_int(field, scratch));
        state.set(sub, (entry.copies != 0).then_some(scratch))
    }

    fn decode(&self, rows: &Page) -> Result<Vec<ArrayRef>> {
        let mut builders: Vec<_> = self.kinds.iter().map(Builder::new).collect();
        for (sub, _) in rows.iter() {
            let mut row = &sub[1..];
            builders.iter_mut().for_each(|builder| builder.push_encoded(&mut row));
        }
        column::finish_all(&mut builders)
    }
}

pub struct Join {
    kind: JoinKind,
    sides: [Side; 2],
    nulls_match: Vec<bool>,
    residual: Option<Compiled>,
    /// Changes of one side that are being applied, with the weight and the matches of each.
    chunk: Page,
    tallies: Vec<(i64, i64)>,
    /// Padded right rows of a full join, which the left side's changes may yet take back.
    held: RefCell<BTreeMap<Vec<u8>, i64>>,
    scan: Scan,
    scratch: Vec<u8>,
}

impl Join {
    pub fn new(step: &plan::Join, inputs: [&Node; 2], zone: Zone) -> Result<Self> {
        let side = |side: usize| -> Result<_> {
            let payload = step.payloads[side].clone();
            Ok(Side {
                keys: compile(step.keys.iter().map(|key| &key.sides[side]), zone)?,
                kinds: payload
                    .iter()
                    .map(|column| inputs[side].fields[*column].ty.kind.clone())
                    .collect(),
                padding: vec![NULL; payload.len()],
                payload,
                counts_matches: step.kind == JoinKind::Full
                    || side == 0 && step.kind != JoinKind::Inner,
                ttl_ms: step.ttls_ms[side],
            })
        };
        Ok(Self {
            kind: step.kind,
            sides: [side(0)?, side(1)?],
            nulls_match: step.keys.iter().map(|key| key.nulls_match).collect(),
            residual: step
                .residual
                .as_ref()
                .map(|residual| Compiled::new(residual, zone))
                .transpose()?,
            chunk: Page::default(),
            tallies: Vec::new(),
            held: RefCell::default(),
            scan: Scan::default(),
            scratch: Vec::new(),
        })
    }

    /// Emits what a row shows by itself, which depends only on whether it has a match.
    fn emit_alone(
        &self,
        side: usize,
        row: &[u8],
        is_matched: bool,
        weight: i64,
        out: &mut dyn Emit,
    ) -> Result<()> {
        match (self.kind, is_matched) {
            (JoinKind::Left | JoinKind::Full, false) if side == 0 => {
                out.row(&[row, &self.sides[1].padding], weight)
            }
            (JoinKind::Full, false) => {
                *self.held.borrow_mut().entry(row.to_vec()).or_default() += weight;
                if self.held.borrow().len() < BATCH_ROWS { Ok(()) } else { self.release(out) }
            }
            (JoinKind::Semi, true) | (JoinKind::Anti, false) => out.row(&[row], weight),
            (JoinKind::Mark, _) => {
                out.row(&[row, &thawline_core::Value::Bool(is_matched).encoded()], weight)
            }
            _ => Ok(()),
        }
    }

    fn release(&self, out: &mut dyn Emit) -> Result<()> {
        self.held
            .take()
            .into_iter()
            .try_for_each(|(row, weight)| out.row(&[&self.sides[0].padding, &row], weight))
    }

    /// Whether each pair meets the residual condition, the chunk's rows varying fastest.
    fn test_pairs(
        &self,
        residual: &Compiled,
        side: usize,
        chunk: &[ArrayRef],
    ) -> Result<BooleanArray> {
        let (changed, stored) = (self.chunk.len() as u32, self.scan.page.len() as u32);
        let picks = [
            (0..stored).flat_map(|_| 0..changed).collect::<UInt32Array>(),
            (0..stored * changed).map(|pair| pair / changed).collect(),
        ];
        let mut parts =
            [(chunk, &picks[0]), (&self.sides[1 - side].decode(&self.scan.page)?[..], &picks[1])];
        parts.rotate_left(side);
        let columns = parts
            .iter()
            .flat_map(|(columns, picks)| columns.iter().map(|column| take(column, *picks, None)));
        Ok(residual
            .evaluate(&column::batch(columns.collect::<Result<_, _>>()?, picks[0].len())?)?
            .as_boolean()
            .clone())
    }

    /// Joins the chunk with every stored row of the other side.
    fn probe(
        &mut self,
        side: usize,
        now_ms: u64,
        state: &mut KeyState,
        out: &mut dyn Emit,
    ) -> Result<()> {
        let other = 1 - side;
        let mut decoded = None;
        self.scan.under(&[TAGS[other]]);
        while state
            .next_page(&mut self.scan, (4 * BATCH_ROWS / self.chunk.len()).min(CHUNK_ROWS))?
        {
            let passes = match &self.residual {
                Some(residual) => {
                    let chunk =
                        decoded.take().map_or_else(|| self.sides[side].decode(&self.chunk), Ok)?;
                    Some(self.test_pairs(residual, side, decoded.insert(chunk))?)
                }
                None => None,
            };
            for (index, (sub, value)) in self.scan.page.iter().enumerate() {
                let (entry, mut gained) = (self.sides[other].read(value), 0);
                if entry.deadline_ms < now_ms {
                    continue;
                }
                for (changed, (weight, matches)) in self.tallies.iter_mut().enumerate() {
                    let pair = index * self.chunk.len() + changed;
                    if passes.as_ref().is_some_and(|passes| {
                        !(arrow::array::Array::is_valid(passes, pair) && passes.value(pair))
                    }) {
                        continue;
                    }
                    (*matches, gained) = (*matches + entry.copies, gained + *weight);
                    if self.kind.emits_pairs() {
                        let row = &self.chunk.get(changed).0[1..];
                        out.row(
                            &if side == 0 { [row, &sub[1..]] } else { [&sub[1..], row] },
                            multiply(*weight, entry.copies)?,
                        )?;
                    }
                }
                if gained != 0 && self.sides[other].counts_matches {
                    let matches = entry.matches + gained;
                    if (entry.matches > 0) != (matches > 0) {
                        self.emit_alone(other, &sub[1..], entry.matches > 0, -entry.copies, out)?;
                        self.emit_alone(other, &sub[1..], matches > 0, entry.copies, out)?;
                    }
                    state.assume(sub, Some(value));
                    self.sides[other].write(
                        sub,
                        Entry { matches, ..entry },
                        state,
                        &mut self.scratch,
                    )?;
                }
            }
        }
        Ok(())
    }

    fn apply_chunk(
        &mut self,
        side: usize,
        now_ms: u64,
        state: &mut KeyState,
        out: &mut dyn Emit,
    ) -> Result<()> {
        self.probe(side, now_ms, state, out)?;
        let own = &self.sides[side];
        for ((sub, _), &(weight, matches)) in self.chunk.iter().zip(&self.tallies) {
            let stored = state
                .get(sub)?
                .map(|value| own.read(value))
                .filter(|entry| entry.deadline_ms >= now_ms);
            // A retraction undoes what was emitted, even if the partners have expired since.
            let matches = stored.filter(|_| weight < 0).map_or(matches, |entry| entry.matches);
            if own.counts_matches {
                self.emit_alone(side, &sub[1..], matches > 0, weight, out)?;
            }
            let copies = (stored.unwrap_or_default().copies + weight)
                .max(own.ttl_ms.map_or(i64::MIN, |_| 0));
            own.write(
                sub,
                Entry { copies, matches, deadline_ms: now_ms + own.ttl_ms.unwrap_or(0) },
                state,
                &mut self.scratch,
            )?;
        }
        self.chunk.clear();
        self.tallies.clear();
        Ok(())
    }

    /// Deletes expired rows, and gives the time at which to look again.
    fn purge(&mut self, now_ms: u64, state: &mut KeyState) -> Result<Option<u64>> {
        let mut next_ms = None;
        for (side, tag) in self.sides.iter().zip(TAGS) {
            let Some(ttl_ms) = side.ttl_ms else { continue };
            self.scan.under(&[tag]);
            while state.next_page(&mut self.scan, CHUNK_ROWS)? {
                for (sub, value) in self.scan.page.iter() {
                    match side.read(value).deadline_ms {
                        deadline_ms if deadline_ms < now_ms => state.set(sub, None)?,
                        // Waiting part of a TTL keeps a busy key from being scanned for every row.
                        deadline_ms => {
                            next_ms = next_ms
                                .into_iter()
                                .chain([deadline_ms.max(now_ms + ttl_ms / 4)])
                                .min()
                        }
                    }
                }
            }
        }
        Ok(next_ms)
    }
}

impl Operator for Join {
    fn shuffle(&mut self, side: usize, changes: &Changes, out: &mut Shuffle) -> Result<()> {
        let keys = changes.evaluate(&self.sides[side].keys)?;
        let (key, payload) =
            (RowEncoder::new(&keys), RowEncoder::new(changes.columns(&self.sides[side].payload)));
        let strict: Vec<_> = (0..keys.len())
            .filter(|part| !self.nulls_match[*part] && keys[*part].null_count() > 0)
            .collect();
        for row in 0..changes.rows() {
            let is_unmatchable = strict.iter().any(|part| key.0[*part].is_null(row));
            if is_unmatchable && !self.kind.keeps_unmatched(side) {
                continue;
            }
            let sub = |out: &mut Vec<u8>| {
                out.push(TAGS[side] + if is_unmatchable { UNMATCHABLE } else { 0 });
                payload.write(row, out);
            };
            out.push(
                |out| key.write(row, out),
                sub,
                |out| codec::write_int(changes.weight(row), out),
            )?;
        }
        Ok(())
    }

    fn apply(&mut self, group: &mut Group, state: &mut KeyState, out: &mut dyn Emit) -> Result<()> {
        let (now_ms, mut sub) = (group.now_ms, std::mem::take(&mut self.scratch));
        let (mut chunk_side, mut changed_sides) = (0, [false; 2]);
        while let Some(weight) = group.next_net(&mut sub)? {
            let side = usize::from(sub[0] % UNMATCHABLE == TAGS[1]);
            if sub[0] >= UNMATCHABLE {
                self.emit_alone(side, &sub[1..], false, weight, out)?;
                continue;
            }
            let is_full = self.chunk.len() == CHUNK_ROWS || self.chunk.bytes() >= BATCH_BYTES;
            if is_full || side != chunk_side && !self.chunk.is_empty() {
                self.apply_chunk(chunk_side, now_ms, state, out)?;
            }
            (chunk_side, changed_sides[side]) = (side, true);
            self.chunk.push(&sub, &[]);
            self.tallies.push((weight, 0));
        }
        self.scratch = sub;
        if !self.chunk.is_empty() {
            self.apply_chunk(chunk_side, now_ms, state, out)?;
        }
        if self.kind == JoinKind::Full {
            self.release(out)?;
        }
        if self.sides.iter().all(|side| side.ttl_ms.is_none()) {
            return Ok(());
        }
        let alarm = Alarm::read(state)?;
        let earlier_ms = match alarm.map(|alarm| alarm.deadline_ms) {
            Some(deadline_ms) if deadline_ms < now_ms => self.purge(now_ms, state)?,
            ahead => ahead,
        };
        let new_ms = self
            .sides
            .iter()
            .zip(changed_sides)
            .filter_map(|(side, changed)| Some(now_ms + side.ttl_ms.filter(|_| changed)?));
        Alarm::set(alarm, new_ms.chain(earlier_ms).min(), now_ms, state)
    }
}
