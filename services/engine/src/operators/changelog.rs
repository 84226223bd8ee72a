//! Folds a log of changes into the table that it describes.

use arrow::array::AsArray;
use arrow::datatypes::Int64Type;
use thawline_core::Result;
use thawline_core::codec::{self, AFTER_ALL, ColumnEncoder, RowEncoder};
use thawline_core::table::Change;
use thawline_sql::plan::Changelog;
use thawline_state::{KeyState, Page};

use super::{Group, Operator, Shuffle, add_count, replace};
use crate::changes::Changes;
use crate::output::Emit;

fn removals<'a>(step: &Changelog, changes: &'a Changes) -> impl Iterator<Item = bool> + 'a {
    changes
        .batch
        .column(step.change)
        .as_primitive::<Int64Type>()
        .values()
        .iter()
        .map(|code| Change::removes(*code))
}

/// Keeps each key's latest version: its order, whether the row exists, and the row.
///
/// The latest is the one with the greatest order, whichever came first, so a deleted key keeps its
/// order: an older version may still arrive from another partition.
pub struct Upsert {
    step: Changelog,
    /// For each column of the payload, its place in the key if it has one. Those are stored once.
    places_in_key: Vec<Option<usize>>,
    rest: Vec<usize>,
    versions: [Vec<u8>; 2],
    row: Vec<u8>,
}

impl Upsert {
    pub fn new(step: &Changelog) -> Self {
        let key = step.key.as_deref().unwrap_or_default();
        let places_in_key =
            step.payload.iter().map(|column| key.iter().position(|part| part == column)).collect();
        let rest = step.payload.iter().copied().filter(|column| !key.contains(column)).collect();
        Self {
            step: step.clone(),
            places_in_key,
            rest,
            versions: Default::default(),
            row: Vec::new(),
        }
    }

    /// The part of a version that shows in the output, if the row exists.
    fn shown<'a>(&self, mut version: &'a [u8]) -> Option<(&'a [u8], &'a [u8])> {
        let order = (!version.is_empty()).then(|| codec::take(&mut version))?;
        codec::read_bool(&mut version)
            .then_some((version, if self.step.with_order { order } else { &[] }))
    }
}

impl Operator for Upsert {
    fn shuffle(&mut self, _: usize, changes: &Changes, out: &mut Shuffle) -> Result<()> {
        let key = RowEncoder::new(changes.columns(self.step.key.as_deref().unwrap_or_default()));
        let (order, rest) = (
            ColumnEncoder::new(changes.batch.column(self.step.order)),
            RowEncoder::new(changes.columns(&self.rest)),
        );
        removals(&self.step, changes).enumerate().try_for_each(|(row, removes)| {
            let version = |out: &mut Vec<u8>| {
                order.write(row, out);
                codec::write_bool(!removes, out);
                if !removes {
                    rest.write(row, out);
                }
            };
            out.push(|out| key.write(row, out), |_| {}, version)
        })
    }

    fn apply(&mut self, group: &mut Group, state: &mut KeyState, out: &mut dyn Emit) -> Result<()> {
        let [old, new] = &mut self.versions;
        replace(old, state.get(&[])?.unwrap_or_default());
        new.clear();
        while let Some(record) = group.peek() {
            if *record.value > **new {
                replace(new, record.value);
            }
            group.advance()?;
        }
        if new <= old {
            return Ok(());
        }
        state.set(&[], Some(new))?;
        let mut row = std::mem::take(&mut self.row);
        let shown = [0, 1].map(|version| self.shown(&self.versions[version]));
        for (shown, weight) in shown.into_iter().zip([-1, 1]).filter(|_| shown[0] != shown[1]) {
            let Some((mut rest, order)) = shown else { continue };
            row.clear();
            for place in &self.places_in_key {
                row.extend_from_slice(
                    place
                        .and_then(|place| codec::values(group.key()).nth(place))
                        .unwrap_or_else(|| codec::take(&mut rest)),
                );
            }
            out.row(&[&row, order], weight)?;
        }
        self.row = row;
        Ok(())
    }
}

/// For a table without a key: pairs each retraction with the oldest copy of its row, so that the
/// retraction carries the order which that copy was given.
pub struct Arrivals {
    step: Changelog,
    order: Vec<u8>,
    oldest: Page,
    scratch: Vec<u8>,
}

impl Arrivals {
    pub fn new(step: &Changelog) -> Self {
        Self { step: step.clone(), order: Vec::new(), oldest: Page::default(), scratch: Vec::new() }
    }
}

impl Operator for Arrivals {
    fn shuffle(&mut self, _: usize, changes: &Changes, out: &mut Shuffle) -> Result<()> {
        let (key, order) = (
            RowEncoder::new(changes.columns(&self.step.payload)),
            ColumnEncoder::new(changes.batch.column(self.step.order)),
        );
        removals(&self.step, changes).enumerate().try_for_each(|(row, removes)| {
            out.push(
                |out| key.write(row, out),
                |out| order.write(row, out),
                |out| codec::write_int(if removes { -1 } else { 1 }, out),
            )
        })
    }

    fn apply(&mut self, group: &mut Group, state: &mut KeyState, out: &mut dyn Emit) -> Result<()> {
        // Under the empty sub-key are the retractions that came ahead of their rows.
        let mut early = state.get(&[])?.map_or(0, |mut stored| codec::read_int(&mut stored));
        let (early_before, mut from) = (early, vec![0]);
        while let Some(weight) = group.next_net(&mut self.order)? {
            for _ in 0..weight.abs() {
                self.oldest.clear();
                if weight < 0 {
                    state.read_range([&from, &[AFTER_ALL]], false, 1, &mut self.oldest)?;
                }
                let order = match self.oldest.iter().next() {
                    Some((oldest, _)) => oldest,
                    None if weight > 0 && early == 0 => &self.order,
                    None => {
                        early -= weight.signum();
                        continue;
                    }
                };
                // Starting from the last one taken passes over no deleted entry twice.
                if weight < 0 || *order < *from {
                    replace(&mut from, order);
                }
                add_count(state, order, weight.signum(), false, &mut self.scratch)?;
                out.row(&[group.key(), order], weight.signum())?;
            }
        }
        if early == early_before {
            Ok(())
        } else {
            add_count(state, &[], early - early_before, false, &mut self.scratch).map(drop)
        }
    }
}
