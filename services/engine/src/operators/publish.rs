//! Lists a sink's changes: a weight and a row in each entry. The job takes them out of an epoch before
//! it commits, so only a bootstrap's are ever stored.

use thawline_core::Result;
use thawline_core::codec::{self, RowEncoder};
use thawline_state::KeyState;

use super::{Group, Operator, Shuffle};
use crate::changes::Changes;
use crate::output::Emit;

pub struct Publish {
    /// Without a key, rows are spread by all their columns.
    key: Vec<usize>,
    columns: Vec<usize>,
    is_upsert: bool,
    /// The row at hand, the entry being written, and an upsert's last word.
    buffers: [Vec<u8>; 3],
}

impl Publish {
    pub fn new(key: &[usize], width: usize, is_upsert: bool) -> Self {
        let columns: Vec<_> = (0..width).collect();
        Self {
            key: if key.is_empty() { columns.clone() } else { key.to_vec() },
            columns,
            is_upsert,
            buffers: Default::default(),
        }
    }
}

impl Operator for Publish {
    fn shuffle(&mut self, _: usize, changes: &Changes, out: &mut Shuffle) -> Result<()> {
        let [key, whole] =
            [&self.key, &self.columns].map(|columns| RowEncoder::new(changes.columns(columns)));
        (0..changes.rows()).try_for_each(|row| {
            out.push(
                |out| key.write(row, out),
                |out| whole.write(row, out),
                |out| codec::write_int(changes.weight(row), out),
            )
        })
    }

    fn apply(&mut self, group: &mut Group, state: &mut KeyState, _: &mut dyn Emit) -> Result<()> {
        let ([row, entry, last], mut count) = (&mut self.buffers, 0_u32);
        let mut put = |is_insert: bool, entry: &[u8]| {
            // A key's retractions come before its insertions.
            let mut sub = [is_insert.into(); 5];
            sub[1..].copy_from_slice(&count.to_be_bytes());
            count += 1;
            state.assume(&sub, None);
            state.set(&sub, Some(entry))
        };
        last.clear();
        while let Some(weight) = group.next_net(row)? {
            entry.clear();
            codec::write_int(if self.is_upsert { weight.signum() } else { weight }, entry);
            entry.extend_from_slice(row);
            if !self.is_upsert {
                put(weight > 0, entry)?;
            } else if weight > 0 || last.is_empty() {
                std::mem::swap(last, entry);
            }
        }
        if last.is_empty() { Ok(()) } else { put(true, last) }
    }
}
