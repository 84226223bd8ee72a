//! Chooses how to reach the rows that meet some constraints: which of a view's stores, and which of
//! its keys or ranges.

use std::collections::BTreeSet;
use std::ops::ControlFlow;

use thawline_core::codec::{self, AFTER_ALL};
use thawline_core::{Result, bail};
use thawline_sql::plan::{SortKey, View};
use thawline_state::Snapshot;

use super::{Constraints, RowLayout};

/// More combinations of listed values than this are left to the filter.
const MAX_RANGES: usize = 100_000;

/// Where a read goes on from: an entry of a store, and how many of its copies have been given.
#[derive(Clone, Debug, PartialEq)]
pub struct Bookmark {
    pub store: u16,
    pub key: Vec<u8>,
    pub copies_done: u64,
}

pub struct Access<'a> {
    view: &'a View,
    store: usize,
    layout: RowLayout,
    /// Each a start and an end; with no end, one whole key.
    ranges: Vec<(Vec<u8>, Option<Vec<u8>>)>,
    /// Whether the rows come in the order asked for.
    pub is_ordered: bool,
    reverse: bool,
    /// How many leading columns of the key are constrained. 0 means that the whole view is read.
    pub narrowed_by: usize,
}

/// A row, where it is stored, and its size there.
pub struct Found<'a> {
    pub values: &'a [&'a [u8]],
    pub key: &'a [u8],
    pub copies: std::ops::Range<u64>,
    pub stored_bytes: usize,
}

impl<'a> Access<'a> {
    /// `order` is over the view's columns.
    pub fn choose(view: &'a View, constraints: &Constraints, order: &[SortKey]) -> Self {
        let listed_prefix = |key: &[usize]| {
            let mut combinations = 1_usize;
            let is_usable = |column: &&usize| {
                combinations = combinations.saturating_mul(
                    constraints.listed.get(*column).map_or(usize::MAX, BTreeSet::len).max(1),
                );
                combinations <= MAX_RANGES
            };
            key.iter().take_while(is_usable).count()
        };
        let merit = |store: &usize| {
            let key = &view.stores[*store].key;
            let listed = listed_prefix(key);
            let is_bounded =
                key.get(listed).is_some_and(|column| constraints.bounds.contains_key(column));
            (
                listed == key.len(),
                listed,
                is_bounded,
                serves_order(view, key, constraints, order),
                std::cmp::Reverse(*store),
            )
        };
        let store = (0..view.stores.len()).max_by_key(merit).expect("a view has a store");
        let (is_point, listed, is_bounded, is_ordered, _) = merit(&store);
        let key = &view.stores[store].key;
        let prefixes = key[..listed].iter().fold(vec![Vec::new()], |prefixes, column| {
            prefixes
                .iter()
                .flat_map(|prefix| {
                    constraints.listed[column]
                        .iter()
                        .map(move |value| [&prefix[..], value].concat())
                })
                .collect()
        });
        let bounds = key
            .get(listed)
            .and_then(|column| constraints.bounds.get(column))
            .cloned()
            .unwrap_or(Vec::new()..vec![AFTER_ALL]);
        let range = |prefix: Vec<u8>| match is_point {
            true => (prefix, None),
            false => {
                ([&prefix[..], &bounds.start].concat(), Some([&prefix[..], &bounds.end].concat()))
            }
        };
        let reverse = is_ordered && order.first().is_some_and(|key| key.descending);
        let mut ranges: Vec<_> = prefixes.into_iter().map(range).collect();
        if reverse {
            ranges.reverse();
        }
        let layout = RowLayout::new(key, view.fields.len());
        Self {
            view,
            store,
            layout,
            ranges,
            is_ordered,
            reverse,
            narrowed_by: listed + usize::from(is_bounded),
        }
    }

    pub fn range_count(&self) -> usize {
        self.ranges.len()
    }

    pub fn bookmark(&self, key: &[u8], copies_done: u64) -> Bookmark {
        Bookmark { store: self.store as u16, key: key.to_vec(), copies_done }
    }

    /// Visits the rows in the chosen ranges, which may include some that the constraints rule out.
    pub fn read(
        &self,
        snapshot: &Snapshot,
        from: Option<&Bookmark>,
        mut visit: impl FnMut(Found) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        if from.is_some_and(|from| usize::from(from.store) != self.store) {
            bail!(BadRequest, "the cursor belongs to another read");
        }
        let node = self.view.stores[self.store].node;
        let mut entry = |key: &[u8], mut value: &[u8]| {
            let stored_bytes = key.len() + value.len();
            let copies =
                if self.view.key.is_some() { 1 } else { codec::read_int(&mut value).max(0) as u64 };
            let done =
                from.filter(|from| from.key == key).map_or(0, |from| from.copies_done.min(copies));
            visit(Found {
                values: &self.layout.values(key, value),
                key,
                copies: done..copies,
                stored_bytes,
            })
        };
        let (first, end) = match from {
            Some(from) if self.reverse => (None, Some([&from.key[..], &[0]].concat())),
            _ => (from.map(|from| &from.key), None),
        };
        for (start, range_end) in &self.ranges {
            let flow = match range_end {
                None if first.is_some_and(|first| start < first)
                    || end.as_ref().is_some_and(|end| start >= end) =>
                {
                    continue;
                }
                None => snapshot
                    .get(node, start, |value| entry(start, value))?
                    .transpose()?
                    .unwrap_or(ControlFlow::Continue(())),
                Some(range_end) => {
                    let (start, end) = (
                        first.map_or(start, |first| first.max(start)),
                        end.as_ref().map_or(range_end, |end| end.min(range_end)),
                    );
                    if start >= end {
                        continue;
                    }
                    snapshot.scan(node, [start, end], self.reverse, &mut entry)?
                }
            };
            if flow.is_break() {
                break;
            }
        }
        Ok(())
    }
}

/// Whether reading a store in one direction gives `order`. Columns with one value do not matter.
fn serves_order(view: &View, key: &[usize], constraints: &Constraints, order: &[SortKey]) -> bool {
    let varies =
        |column: &usize| constraints.listed.get(column).is_none_or(|values| values.len() > 1);
    let mut stored = key.iter().copied().filter(varies);
    order.iter().all(|sort| {
        let Some(column) = sort.expr.as_column() else { return false };
        let nulls_fit = sort.nulls_first != sort.descending || !view.fields[column].ty.nullable;
        !varies(&column)
            || stored.next().is_none_or(|next| {
                next == column && sort.descending == order[0].descending && nulls_fit
            })
    })
}
