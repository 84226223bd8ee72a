//! Keeps the rows of a view or an index, in key order.
//!
//! With a unique key, an entry's value is the rest of the row. Without one, the key is the whole row
//! and the value counts its copies. It emits what it changes, which is what an index follows.

use thawline_core::codec::{self, RowEncoder};
use thawline_core::{Result, error};
use thawline_state::KeyState;

use super::{Group, Operator, Shuffle, add_count};
use crate::changes::Changes;
use crate::output::Emit;
use crate::read::RowLayout;

pub struct Store {
    layout: RowLayout,
    is_unique: bool,
    is_lossy: bool,
    /// The rest of the row: of the record at hand, as it was, and as it becomes.
    buffers: [Vec<u8>; 3],
}

impl Store {
    pub fn new(key: &[usize], is_unique: bool, width: usize, is_lossy: bool) -> Self {
        Self {
            layout: RowLayout::new(key, width),
            is_unique,
            is_lossy,
            buffers: Default::default(),
        }
    }
}

fn emit(
    layout: &RowLayout,
    key: &[u8],
    rest: &[u8],
    weight: i64,
    out: &mut dyn Emit,
) -> Result<()> {
    if layout.is_in_order {
        out.row(&[key, rest], weight)
    } else {
        out.row(&layout.values(key, rest), weight)
    }
}

impl Operator for Store {
    fn shuffle(&mut self, _: usize, changes: &Changes, out: &mut Shuffle) -> Result<()> {
        let [key, rest] = [&self.layout.key, &self.layout.rest]
            .map(|columns| RowEncoder::new(changes.columns(columns)));
        (0..changes.rows()).try_for_each(|row| {
            out.push(
                |out| key.write(row, out),
                |out| rest.write(row, out),
                |out| codec::write_int(changes.weight(row), out),
            )
        })
    }

    fn apply(&mut self, group: &mut Group, state: &mut KeyState, out: &mut dyn Emit) -> Result<()> {
        let [rest, old, new] = &mut self.buffers;
        let (mut has_old, mut has_new) = (false, false);
        while let Some(weight) = group.next_net(rest)? {
            if !self.is_unique {
                let (before, after) = add_count(state, &[], weight, self.is_lossy, new)?;
                emit(&self.layout, group.key(), &[], after.max(0) - before.max(0), out)?;
            } else if weight < 0 {
                has_old = true;
                std::mem::swap(old, rest);
            } else if (has_new || weight > 1) && !self.is_lossy {
                return Err(error!(
                    BadRecord,
                    "two rows have this key, which a table declares as its PRIMARY KEY"
                )
                .with_hint("Remove the PRIMARY KEY, or the duplicates."));
            } else {
                has_new = true;
                std::mem::swap(new, rest);
            }
        }
        if !has_old && !has_new {
            return Ok(());
        }
        if self.is_lossy {
            // The operator above may have forgotten what it emitted; the view has not.
            has_old = state.get(&[])?.map(|stored| super::replace(old, stored)).is_some();
        }
        state.assume(&[], has_old.then_some(old));
        state.set(&[], has_new.then_some(new))?;
        for (rest, weight) in
            [has_old.then_some((old, -1)), has_new.then_some((new, 1))].into_iter().flatten()
        {
            emit(&self.layout, group.key(), rest, weight, out)?;
        }
        Ok(())
    }
}
