//! Joins each left row with the version of the right row that held at its time.
//!
//! Rows and versions are taken in the order of their time, so a key keeps only its current version. One
//! that is late counts from the watermark that it came with.

use thawline_core::Result;
use thawline_core::codec::{self, NULL};
use thawline_core::table::Change;
use thawline_sql::plan::JoinKind;
use thawline_state::KeyState;

use super::agenda::{Agenda, add_weights};
use super::{Arrival, HEAD, Input, Item, QUEUE, read_numbers};
use crate::changes::Changes;
use crate::operators::{Group, Operator, Shuffle, replace};
use crate::output::Emit;

/// Of the entries due at one time, versions come first.
const VERSION: i64 = 0;
const PROBE: i64 = 1;
const UNMATCHABLE: i64 = 2;

pub struct Temporal {
    inputs: [Input; 2],
    keeps_unmatched: bool,
    padding: Vec<u8>,
    agenda: Agenda,
    /// Its time, its kind of change and its row. Empty if there is none.
    version: Vec<u8>,
    /// Set if left rows can be retracted.
    joined: Option<Joined>,
}

/// Remembers what the left rows of each time were joined with, since that version may be gone by the
/// time one is retracted.
#[derive(Default)]
struct Joined {
    sub: Vec<u8>,
    /// The number of rows, whether they found a version, and then that.
    value: Vec<u8>,
}

impl Joined {
    fn settle(
        &mut self,
        time_ms: i64,
        weight: i64,
        found: Option<&[u8]>,
        state: &mut KeyState,
    ) -> Result<Option<&[u8]>> {
        replace(&mut self.sub, &[QUEUE]);
        codec::write_int(time_ms, &mut self.sub);
        let ([rows, has_version], row) = match state.get(&self.sub)? {
            Some(mut stored) => ([(); 2].map(|()| codec::read_int(&mut stored)), stored),
            None => ([0, i64::from(found.is_some())], found.unwrap_or_default()),
        };
        self.value.clear();
        super::write_numbers(&[rows + weight, has_version], &mut self.value);
        let start = self.value.len();
        self.value.extend_from_slice(row);
        state.set(&self.sub, (rows + weight != 0).then_some(&self.value))?;
        Ok((has_version == 1).then_some(&self.value[start..]))
    }
}

impl Temporal {
    pub fn new(inputs: [Input; 2], kind: JoinKind, is_updating: bool) -> Self {
        let padding = vec![NULL; inputs[1].step.payload.len()];
        Self {
            inputs,
            keeps_unmatched: kind == JoinKind::Left,
            padding,
            agenda: Agenda::default(),
            version: Vec::new(),
            joined: is_updating.then(Joined::default),
        }
    }
}

impl Operator for Temporal {
    fn shuffle(&mut self, side: usize, changes: &Changes, out: &mut Shuffle) -> Result<()> {
        self.inputs[side].push(changes, out, |Arrival { time_ms, watermark_ms, has_null_key }| {
            let role = [if has_null_key { UNMATCHABLE } else { PROBE }, VERSION][side];
            Some([time_ms.max(watermark_ms + 1), role, time_ms])
        })
    }

    fn apply(&mut self, group: &mut Group, state: &mut KeyState, out: &mut dyn Emit) -> Result<()> {
        self.agenda.begin(self.inputs[0].now_ms(), state)?;
        if self.agenda.peek(group).is_some() {
            replace(&mut self.version, state.get(HEAD)?.unwrap_or_default());
        }
        let mut has_changed = false;
        while self.agenda.take(group, state)?.is_some() {
            let item = Item::read(&self.agenda.sub, &self.agenda.value);
            let ([_, role, time_ms], mut row) = (item.numbers(), &self.version[..]);
            let current = (!row.is_empty()).then(|| [(); 2].map(|()| codec::read_int(&mut row)));
            let is_outdated = current.is_some_and(|[since_ms, _]| since_ms > time_ms);
            match current {
                _ if role == VERSION && is_outdated => {}
                _ if role == VERSION => {
                    self.version.clear();
                    super::write_numbers(
                        &[time_ms, read_numbers::<1>(item.values)[0]],
                        &mut self.version,
                    );
                    self.version.extend_from_slice(item.payload);
                    has_changed = true;
                }
                _ => {
                    let holds = |[_, change]: [i64; 2]| {
                        role == PROBE && !is_outdated && !Change::removes(change)
                    };
                    let mut found = current.is_some_and(holds).then_some(row);
                    if let Some(joined) = &mut self.joined {
                        found = joined.settle(time_ms, item.weight, found, state)?;
                    }
                    group.late_rows += u64::from(is_outdated && found.is_none());
                    if found.is_some() || self.keeps_unmatched {
                        out.row(&[item.payload, found.unwrap_or(&self.padding)], item.weight)?;
                    }
                }
            }
        }
        if has_changed {
            state.set(HEAD, Some(&self.version))?;
        }
        self.agenda.finish((group, state), None, add_weights)
    }
}
