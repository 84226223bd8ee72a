//! State that a job has asked to expire. As in Flink, it is forgotten without any retraction.

use thawline_core::Result;
use thawline_core::codec::{self, AFTER_ALL};
use thawline_state::{KeyState, Scan};

use super::{Group, Operator, Shuffle};
use crate::changes::Changes;
use crate::output::Emit;

/// When a key's state ends, and when its one timer fires. It lies past every operator's own entries.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Alarm {
    pub deadline_ms: u64,
    timer_ms: u64,
}

const ALARM: &[u8] = &[AFTER_ALL];

impl Alarm {
    pub fn read(state: &mut KeyState) -> Result<Option<Self>> {
        let read = |mut stored: &[u8]| Self {
            deadline_ms: codec::read_int(&mut stored) as u64,
            timer_ms: codec::read_int(&mut stored) as u64,
        };
        Ok(state.get(ALARM)?.map(read))
    }

    /// Moves the deadline. A timer that is still ahead stays, and is renewed when it fires.
    pub fn set(
        old: Option<Self>,
        deadline_ms: Option<u64>,
        now_ms: u64,
        state: &mut KeyState,
    ) -> Result<()> {
        let Some(deadline_ms) = deadline_ms else { return state.set(ALARM, None) };
        let timer_ms = match old
            .map(|old| old.timer_ms)
            .filter(|timer_ms| (now_ms..=deadline_ms).contains(timer_ms))
        {
            Some(timer_ms) => timer_ms,
            None => state.wake_at(deadline_ms).map(|()| deadline_ms)?,
        };
        if old == Some(Self { deadline_ms, timer_ms }) {
            return Ok(());
        }
        let mut stored = Vec::new();
        [deadline_ms, timer_ms]
            .into_iter()
            .for_each(|time| codec::write_int(time as i64, &mut stored));
        state.set(ALARM, Some(&stored))
    }
}

/// Deletes all of an operator's entries for the current key.
pub fn clear(state: &mut KeyState) -> Result<()> {
    clear_range(state, [&[], &[AFTER_ALL]])
}

pub fn clear_range(state: &mut KeyState, range: [&[u8]; 2]) -> Result<()> {
    let mut scan = Scan::default();
    scan.between(range);
    while state.next_page(&mut scan, 1024)? {
        scan.page.iter().try_for_each(|(sub, value)| {
            state.assume(sub, Some(value));
            state.set(sub, None)
        })?;
    }
    Ok(())
}

/// Forgets a key once it has gone unchanged for the TTL.
pub struct Expiring {
    inner: Box<dyn Operator>,
    ttl_ms: u64,
}

impl Expiring {
    pub fn new(inner: Box<dyn Operator>, ttl_ms: u64) -> Self {
        Self { inner, ttl_ms }
    }
}

impl Operator for Expiring {
    fn shuffle(&mut self, side: usize, changes: &Changes, out: &mut Shuffle) -> Result<()> {
        self.inner.shuffle(side, changes, out)
    }

    fn flush(&mut self, out: &mut Shuffle) -> Result<()> {
        self.inner.flush(out)
    }

    fn apply(&mut self, group: &mut Group, state: &mut KeyState, out: &mut dyn Emit) -> Result<()> {
        let alarm = Alarm::read(state)?;
        let mut deadline_ms = alarm.map(|alarm| alarm.deadline_ms);
        if deadline_ms.take_if(|deadline_ms| *deadline_ms < group.now_ms).is_some() {
            clear(state)?;
        }
        if group.peek().is_some() {
            self.inner.apply(group, state, out)?;
            deadline_ms = Some(group.now_ms + self.ttl_ms);
        }
        Alarm::set(alarm, deadline_ms, group.now_ms, state)
    }
}
