//! What a job is meant to be. Replicas share it, and each keeps a copy that says which version it serves.

use serde::{Deserialize, Serialize};
use thawline_hybrid::{Pin, RecordId};
use thawline_state::layout;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Definition {
    pub format: u32,
    #[serde(flatten)]
    pub current: Version,
    /// Warms beside `current`, and then replaces it.
    #[serde(default)]
    pub change: Option<Version>,
    pub is_paused: bool,
    /// Counts the requests to retry what has failed.
    #[serde(default)]
    pub retries: u64,
    /// Sets a job that was deleted and submitted again apart from one that was changed.
    #[serde(default)]
    pub lineage: String,
    /// The shared revision that a copy follows; 0 if it has never been shared.
    #[serde(default)]
    pub revision: u64,
}

/// One script, and what its state is built from.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Version {
    pub sql: String,
    /// Names the state, on disk and among the checkpoints.
    pub generation: String,
    /// One for each table that is read, once a bootstrap has looked at them.
    pub pins: Vec<Pin>,
    #[serde(default)]
    pub skipped: Vec<RecordId>,
    /// The replica that bootstraps, takes periodic checkpoints and publishes.
    #[serde(default)]
    pub owner: Option<String>,
    /// Its state was built before it was shared, from records that may be gone. No replica may build it anew.
    #[serde(default)]
    pub awaits_checkpoint: bool,
}

pub fn random_id() -> String {
    format!("{:016x}", rand::random::<u64>())
}

pub fn is_id(name: &str) -> bool {
    name.len() == 16 && name.bytes().all(|byte| byte.is_ascii_hexdigit())
}

impl Version {
    pub fn new(sql: &str, owner: &str) -> Self {
        let (sql, owner) = (sql.to_owned(), Some(owner.to_owned()));
        Self {
            sql,
            generation: random_id(),
            pins: Vec::new(),
            skipped: Vec::new(),
            owner,
            awaits_checkpoint: false,
        }
    }

    pub fn runs(&self, sql: &str) -> bool {
        self.sql.trim() == sql.trim()
    }
}

impl Definition {
    pub fn new(current: Version) -> Self {
        let (format, lineage) = (layout::FORMAT_VERSION, random_id());
        Self { format, current, change: None, is_paused: false, retries: 0, lineage, revision: 0 }
    }

    pub fn versions(&self) -> impl Iterator<Item = &Version> {
        std::iter::once(&self.current).chain(&self.change)
    }

    pub fn version(&self, generation: &str) -> Option<&Version> {
        self.versions().find(|version| version.generation == generation)
    }

    pub fn version_mut(&mut self, generation: &str) -> Option<&mut Version> {
        std::iter::once(&mut self.current)
            .chain(&mut self.change)
            .find(|version| version.generation == generation)
    }

    /// Makes the change current, if it is `generation`.
    pub fn promote(&mut self, generation: &str) {
        if let Some(change) = self.change.take_if(|change| change.generation == generation) {
            self.current = change;
        }
    }

    /// This shared definition, for a replica that goes on serving `own` until it can do better.
    pub fn seen_from(mut self, own: &Self) -> Self {
        self.promote(&own.current.generation);
        if self.lineage == own.lineage && self.current.generation != own.current.generation {
            let shared = std::mem::replace(
                &mut self.current,
                Version { owner: None, ..own.current.clone() },
            );
            self.change.get_or_insert(shared);
        }
        self
    }
}
