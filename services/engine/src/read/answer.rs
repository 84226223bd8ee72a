//! One page of an answer, and the plain lookup that fills it straight from stored bytes.

use std::ops::ControlFlow;
use std::time::Instant;

use thawline_core::{Error, Result, error};
use thawline_state::{Page, Snapshot};

use super::{Access, Bookmark, Constraints};

#[derive(Clone, Copy)]
pub struct Limits {
    pub rows: usize,
    pub answer_bytes: usize,
    pub scanned_bytes: usize,
    pub memory_bytes: usize,
    pub deadline: Instant,
    /// Set for a first try on a thread that must not be held up. See [`Limits::quick`].
    pub is_quick: bool,
}

pub(super) fn exceeded(limit: &str) -> Error {
    error!(LimitExceeded, "the query reached its limit on {limit}").with_hint(
        "Filter on a view's key or an indexed column, or keep this result as a view of the job.",
    )
}

impl Limits {
    pub(crate) fn check_time(&self) -> Result<()> {
        if Instant::now() > self.deadline { Err(exceeded("time")) } else { Ok(()) }
    }

    /// Limits under which a read takes well under a millisecond, or gives up with no answer.
    pub fn quick(self) -> Self {
        Self { scanned_bytes: self.scanned_bytes.min(16 << 10), is_quick: true, ..self }
    }
}

/// The store of a bookmark that counts rows of a computed result, not entries.
pub const COMPUTED: u16 = u16::MAX;

#[derive(Default)]
pub struct Rows {
    page: Page,
    /// Set when there may be more.
    pub next: Option<Bookmark>,
}

impl Rows {
    /// Each row's encoded values, one after another.
    pub fn iter(&self) -> impl Iterator<Item = &[u8]> {
        self.page.iter().map(|(row, _)| row)
    }

    pub fn len(&self) -> usize {
        self.page.len()
    }

    pub fn is_empty(&self) -> bool {
        self.page.is_empty()
    }

    /// Adds a row, unless the page is full.
    pub(super) fn push(&mut self, row: &[u8], limits: &Limits) -> bool {
        let has_room = self.page.len() < limits.rows && self.page.bytes() < limits.answer_bytes;
        if has_room {
            self.page.push(row, &[]);
        }
        has_room
    }
}

/// Counts what a read has scanned.
pub(super) struct Meter<'a> {
    limits: &'a Limits,
    bytes: usize,
    entries: usize,
}

impl<'a> Meter<'a> {
    pub fn new(limits: &'a Limits) -> Self {
        Self { limits, bytes: 0, entries: 0 }
    }

    /// Counts an entry, and names the limit that the entries before it have used up, if any.
    pub fn spend(&mut self, bytes: usize) -> Option<&'static str> {
        let spent = self.bytes;
        (self.bytes, self.entries) = (spent + bytes, self.entries + 1);
        if spent > self.limits.scanned_bytes {
            return Some("scanned bytes");
        }
        (self.entries.is_multiple_of(256) && Instant::now() > self.limits.deadline)
            .then_some("time")
    }
}

/// The `columns` of the rows that meet `constraints`.
/// Reaching a limit ends the page early, with a bookmark; only a quick read gives `None`.
pub fn lookup(
    snapshot: &Snapshot,
    access: &Access,
    constraints: &Constraints,
    columns: &[usize],
    from: Option<&Bookmark>,
    limits: &Limits,
) -> Result<Option<Rows>> {
    if limits.is_quick && access.range_count() > 64 {
        return Ok(None);
    }
    let mut ran_out = false;
    let (mut rows, mut meter, mut row) = (Rows::default(), Meter::new(limits), Vec::new());
    access.read(snapshot, from, |found| {
        let mut stop_at = meter.spend(found.stored_bytes).map(|_| found.copies.start);
        ran_out = stop_at.is_some();
        if !ran_out && constraints.admits(found.values) {
            row.clear();
            columns.iter().for_each(|column| row.extend_from_slice(found.values[*column]));
            stop_at = found.copies.clone().find(|_| !rows.push(&row, limits));
        }
        rows.next = stop_at.map(|copies_done| access.bookmark(found.key, copies_done));
        Ok(if rows.next.is_some() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
    })?;
    Ok((!(ran_out && limits.is_quick)).then_some(rows))
}
