//! What one key has coming: stored entries and the epoch's records, merged in the order in which they
//! are due. What is due on arrival is never stored.
//!
//! An entry's sub-key begins with its time. The tag alone holds the time of the first entry, so that a
//! scan never passes over deleted ones, and that of the key's timer.

use thawline_core::Result;
use thawline_core::codec::{self, AFTER_ALL};
use thawline_state::{KeyState, Scan};

use super::{AGENDA, read_numbers, write_numbers};
use crate::clock::timer;
use crate::operators::{Group, replace};

const NEVER: i64 = i64::MAX;
const PAGE_ENTRIES: usize = 1024;

#[derive(Default)]
pub struct Agenda {
    now_ms: i64,
    /// As stored: the first entry's time, and the timer's.
    before: [i64; 2],
    scan: Scan,
    /// The next entry of the scan's page.
    next: usize,
    /// The entry that was taken last.
    pub sub: Vec<u8>,
    pub value: Vec<u8>,
}

/// Adds the weights that two values begin with. They cancel out at zero.
pub fn add_weights(_: &[u8], [mut old, mut new]: [&[u8]; 2], out: &mut Vec<u8>) -> Result<()> {
    let weight = codec::read_int(&mut old) + codec::read_int(&mut new);
    if weight != 0 {
        codec::write_int(weight, out);
        out.extend_from_slice(new);
    }
    Ok(())
}

fn due_ms(sub: &[u8]) -> i64 {
    read_numbers::<1>(sub)[0]
}

impl Agenda {
    pub fn begin(&mut self, now_ms: i64, state: &mut KeyState) -> Result<()> {
        (self.now_ms, self.next, self.before) =
            (now_ms, 0, state.get(&[AGENDA])?.map_or([NEVER; 2], read_numbers));
        self.scan.page.clear();
        if self.before[0] <= now_ms {
            self.sub.clear();
            self.sub.push(AGENDA);
            codec::write_int(self.before[0], &mut self.sub);
            self.scan.between([&self.sub, &[AGENDA, AFTER_ALL]]);
            self.load(state, 4)?;
        }
        Ok(())
    }

    fn load(&mut self, state: &KeyState, entries: usize) -> Result<()> {
        self.next = 0;
        state.next_page(&mut self.scan, entries).map(drop)
    }

    fn stored(&self) -> Option<(&[u8], &[u8])> {
        (self.next < self.scan.page.len()).then(|| self.scan.page.get(self.next))
    }

    /// The time of the next entry, if it is due.
    pub fn peek(&self, group: &Group) -> Option<i64> {
        let subs = self
            .stored()
            .map(|(sub, _)| &sub[1..])
            .into_iter()
            .chain(group.peek().map(|record| record.order));
        subs.map(due_ms).min().filter(|due_ms| *due_ms <= self.now_ms)
    }

    /// Takes the next entry if it is due, and gives its time.
    #[inline]
    pub fn take(&mut self, group: &mut Group, state: &mut KeyState) -> Result<Option<i64>> {
        let stored = (self.next < self.scan.page.len()).then(|| self.scan.page.get(self.next));
        let (record, is_due) =
            (group.peek(), |sub: &[u8]| Some(due_ms(sub)).filter(|due_ms| *due_ms <= self.now_ms));
        match (stored, record) {
            (Some((sub, value)), _) if record.is_none_or(|record| sub[1..] <= *record.order) => {
                let Some(due_ms) = is_due(&sub[1..]) else { return Ok(None) };
                replace(&mut self.sub, &sub[1..]);
                replace(&mut self.value, value);
                state.assume(sub, Some(value));
                state.set(sub, None)?;
                self.next += 1;
                if self.next == self.scan.page.len() {
                    self.load(state, PAGE_ENTRIES.min(4 * self.next))?;
                }
                Ok(Some(due_ms))
            }
            (_, Some(record)) if let Some(due_ms) = is_due(record.order) => {
                replace(&mut self.sub, record.order);
                replace(&mut self.value, record.value);
                group.advance().map(|()| Some(due_ms))
            }
            _ => Ok(None),
        }
    }

    /// Once all that is due has been taken: stores the other records, and has the key woken for the first
    /// of them or at `wake_ms`. `combine` merges two values of one sub-key, and writes nothing to remove it.
    pub fn finish(
        &mut self,
        (group, state): (&mut Group, &mut KeyState),
        wake_ms: Option<i64>,
        mut combine: impl FnMut(&[u8], [&[u8]; 2], &mut Vec<u8>) -> Result<()>,
    ) -> Result<()> {
        let mut first_ms = match self.stored() {
            _ if self.before[0] > self.now_ms => self.before[0],
            stored => stored.map_or(NEVER, |(sub, _)| due_ms(&sub[1..])),
        };
        while let Some(record) = group.peek() {
            first_ms = first_ms.min(due_ms(record.order));
            replace(&mut self.sub, &[AGENDA]);
            self.sub.extend_from_slice(record.order);
            self.value.clear();
            match state.get(&self.sub)? {
                Some(old) => combine(record.order, [old, record.value], &mut self.value)?,
                None => self.value.extend_from_slice(record.value),
            }
            state.set(&self.sub, Some(&self.value[..]).filter(|value| !value.is_empty()))?;
            group.advance()?;
        }
        // A timer that is still ahead and early enough stays, and the next is set when it fires.
        let (wanted_ms, set_ms) = (
            first_ms.min(wake_ms.unwrap_or(NEVER)),
            Some(self.before[1]).filter(|set_ms| *set_ms > self.now_ms),
        );
        let timer_ms =
            set_ms.filter(|set_ms| *set_ms <= wanted_ms && wanted_ms != NEVER).unwrap_or(wanted_ms);
        if timer_ms != NEVER && timer_ms != self.before[1] {
            state.wake_at(timer(timer_ms))?;
        }
        if [first_ms, timer_ms] == self.before {
            return Ok(());
        }
        self.value.clear();
        write_numbers(&[first_ms, timer_ms], &mut self.value);
        state.set(&[AGENDA], (timer_ms != NEVER).then_some(&self.value))
    }
}
