//! The work that a bootstrap has finished, for the process that comes after a kill.

use std::collections::BTreeMap;
use std::fs;

use serde::{Deserialize, Serialize};
use thawline_core::Result;
use thawline_core::sort::{SavedSort, Spill};
use thawline_engine::{Engine, Loading};
use thawline_hybrid::Reading;
use thawline_sql::plan::NodeId;

use crate::stored;

const FILE: &str = "journal.json";

#[derive(Default, Serialize, Deserialize)]
pub struct Journal {
    /// Differs if the work would: by release, plan or pins.
    pub fingerprint: u64,
    pub readings: Vec<Reading>,
    /// The rows read so far, and all that are known of.
    pub rows: (u64, u64),
    /// Of the plan's clocked nodes, once all has been read.
    pub watermarks_ms: Vec<i64>,
    pub loading: Loading,
    pub sst_files: Vec<usize>,
    pending: BTreeMap<NodeId, SavedSort>,
}

impl Journal {
    pub fn new(fingerprint: u64, readings: Vec<Reading>, total_rows: u64) -> Self {
        Self { fingerprint, readings, rows: (0, total_rows), ..Self::default() }
    }

    /// One that cannot be read only costs its work.
    pub fn find(spill: &Spill) -> Option<Self> {
        serde_json::from_slice(&fs::read(spill.directory.join(FILE)).ok()?).ok()
    }

    pub fn restore(&mut self, engine: &mut Engine, spill: &Spill) -> Result<()> {
        self.readings.iter_mut().try_for_each(|reading| reading.restore(spill))?;
        engine.restore(&self.pending).and_then(|()| self.remove_unused(spill))
    }

    pub fn save(&mut self, engine: &mut Engine, spill: &Spill) -> Result<()> {
        self.readings.iter_mut().try_for_each(|reading| reading.save(spill))?;
        self.pending = engine.save(&mut self.loading)?;
        let draft = spill.directory.join("journal.draft");
        fs::write(&draft, stored::encode(self))?;
        fs::rename(draft, spill.directory.join(FILE))?;
        self.remove_unused(spill)
    }

    fn remove_unused(&self, spill: &Spill) -> Result<()> {
        let sorts = self.pending.values().chain(self.readings.iter().map(|reading| &reading.saved));
        SavedSort::remove_others(sorts, spill)
    }
}
