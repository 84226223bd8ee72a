//! Keeps each key's first row by event time.

use thawline_core::Result;
use thawline_state::KeyState;

use super::agenda::{Agenda, add_weights};
use super::{Arrival, HEAD, Input, Item, read_numbers, store_head};
use crate::changes::Changes;
use crate::operators::{Group, Operator, Shuffle};
use crate::output::Emit;

pub struct First {
    input: Input,
    ttl_ms: Option<i64>,
    agenda: Agenda,
    scratch: Vec<u8>,
}

impl First {
    pub fn new(input: Input, ttl_ms: Option<u64>) -> Self {
        Self {
            input,
            ttl_ms: ttl_ms.map(|ttl_ms| ttl_ms as i64),
            agenda: Agenda::default(),
            scratch: Vec::new(),
        }
    }
}

impl Operator for First {
    fn shuffle(&mut self, _: usize, changes: &Changes, out: &mut Shuffle) -> Result<()> {
        // A row at the watermark itself is in time, and yields to any that was due before it came.
        self.input.push(changes, out, |Arrival { time_ms, watermark_ms, .. }| {
            (time_ms >= watermark_ms).then_some([time_ms, (time_ms == watermark_ms).into()])
        })
    }

    fn apply(&mut self, group: &mut Group, state: &mut KeyState, out: &mut dyn Emit) -> Result<()> {
        let (now_ms, before) = (self.input.now_ms(), state.get(HEAD)?.map(read_numbers::<1>));
        if before.is_some() && self.ttl_ms.is_none() && state.get(&[super::AGENDA])?.is_none() {
            return Ok(());
        }
        self.agenda.begin(now_ms, state)?;
        // The time of the row that was emitted.
        let mut first = before;
        let forgotten_at = |[time_ms]: [i64; 1]| self.ttl_ms.map(|ttl_ms| time_ms + ttl_ms);
        while let Some(due_ms) = self.agenda.take(group, state)? {
            if first.is_none_or(|first| forgotten_at(first).is_some_and(|at_ms| at_ms <= due_ms)) {
                first = Some([due_ms]);
                out.row(&[Item::read(&self.agenda.sub, &self.agenda.value).payload], 1)?;
            }
        }
        first.take_if(|first| forgotten_at(*first).is_some_and(|at_ms| at_ms <= now_ms));
        if first.is_some() && self.ttl_ms.is_none() {
            group.skip_rest()?;
        }
        store_head(before, first, state, &mut self.scratch)?;
        self.agenda.finish((group, state), first.and_then(forgotten_at), add_weights)
    }
}
