//! The size of each operator's state, and the keys that change most.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use thawline_sql::plan::NodeId;
use thawline_state::Usage;

/// Enough candidates for a key that turns hot to overtake those that were.
const CANDIDATES: usize = 16;
pub const HOT_KEYS: usize = 5;

/// Committed with the state that it describes.
pub type Statistics = BTreeMap<NodeId, OperatorStatistics>;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct OperatorStatistics {
    pub state: Usage,
    /// The rows in the operator's result.
    pub result_rows: i64,
    #[serde(default)]
    pub late_rows: u64,
    candidates: Vec<HotKey>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HotKey {
    pub key: String,
    /// A lower bound: a key is counted only while it is a candidate.
    pub changes: u64,
}

impl OperatorStatistics {
    pub fn new(state: Usage, result_rows: i64, late_rows: u64, hot_keys: Vec<HotKey>) -> Self {
        Self { state, result_rows, late_rows, candidates: hot_keys }
    }

    pub fn hot_keys(&self) -> &[HotKey] {
        &self.candidates[..self.candidates.len().min(HOT_KEYS)]
    }

    pub fn add(&mut self, change: Self) {
        self.state.rows += change.state.rows;
        self.state.bytes += change.state.bytes;
        self.result_rows = self.result_rows.wrapping_add(change.result_rows);
        self.late_rows += change.late_rows;
        for hot in change.candidates {
            match self.candidates.iter_mut().find(|known| known.key == hot.key) {
                Some(known) => known.changes += hot.changes,
                None => {
                    self.candidates.truncate(CANDIDATES - 1);
                    self.candidates.push(hot);
                }
            }
            self.candidates.sort_by_key(|hot| Reverse(hot.changes));
        }
    }
}

/// The keys with the most changes among those seen in one pass.
#[derive(Default)]
pub struct Hottest(Vec<(u64, Vec<u8>)>);

impl Hottest {
    #[inline]
    pub fn note(&mut self, key: &[u8], changes: u64) {
        if changes > self.0.get(HOT_KEYS - 1).map_or(0, |coolest| coolest.0) {
            self.0.insert(self.0.partition_point(|hot| hot.0 >= changes), (changes, key.to_vec()));
            self.0.truncate(HOT_KEYS);
        }
    }

    pub fn shown(self, show: impl Fn(&[u8]) -> String) -> Vec<HotKey> {
        self.0.into_iter().map(|(changes, key)| HotKey { key: show(&key), changes }).collect()
    }
}
