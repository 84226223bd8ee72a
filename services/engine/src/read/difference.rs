//! How one entry of a view differs between two epochs.

use thawline_core::{Result, codec};
use thawline_sql::plan::View;
use thawline_state::Snapshot;

use super::RowLayout;

/// Calls `emit` with each encoded row under `keys` that left (a negative weight) or came.
pub fn difference<'a>(
    view: &View,
    epochs: [&Snapshot; 2],
    keys: impl Iterator<Item = &'a [u8]>,
    mut emit: impl FnMut(&[u8], i64),
) -> Result<()> {
    let (store, layout) = (&view.stores[0], RowLayout::new(&view.stores[0].key, view.fields.len()));
    for key in keys {
        let [old, new] = [
            epochs[0].get(store.node, key, <[u8]>::to_vec)?,
            epochs[1].get(store.node, key, <[u8]>::to_vec)?,
        ];
        let copies = |value: &Option<Vec<u8>>| {
            value.as_deref().map_or(0, |mut count| codec::read_int(&mut count).max(0))
        };
        let changes = match view.key {
            _ if old == new => continue,
            Some(_) => [old.map(|rest| (rest, -1)), new.map(|rest| (rest, 1))],
            None => [
                Some((Vec::new(), copies(&new) - copies(&old))).filter(|(_, weight)| *weight != 0),
                None,
            ],
        };
        changes
            .into_iter()
            .flatten()
            .for_each(|(rest, weight)| emit(&layout.values(key, &rest).concat(), weight));
    }
    Ok(())
}
