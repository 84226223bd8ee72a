//! What a job keeps besides its state: its definition in a file, and two records in its store.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use thawline_core::{Result, bail, error};
use thawline_engine::Statistics;
use thawline_hybrid::{Pin, Standing};
use thawline_sql::plan::Plan;
use thawline_state::{Epoch, Store, layout};

const LAYOUT_RECORD: &str = "layout";
const PROGRESS_RECORD: &str = "progress";

pub fn encode(value: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(value).expect("stored values have text keys")
}

pub fn decode<T: DeserializeOwned>(bytes: &[u8], what: impl std::fmt::Display) -> Result<T> {
    serde_json::from_slice(bytes).map_err(|cause| error!(Storage, "cannot read {what}: {cause}"))
}

/// Checks the version before anything else is read, since a newer format may mean anything.
fn decode_versioned<T: DeserializeOwned>(bytes: &[u8], what: impl std::fmt::Display) -> Result<T> {
    #[derive(Deserialize)]
    struct Versioned {
        format: u32,
    }
    let Versioned { format } = decode(bytes, &what)?;
    if format != layout::FORMAT_VERSION {
        return Err(error!(
            Storage,
            "{what} has format {format}, and this release reads {}",
            layout::FORMAT_VERSION
        )
        .with_hint("Run the release that wrote it, or a later one."));
    }
    decode(bytes, what)
}

/// Where things are under the data directory.
#[derive(Clone)]
pub struct Directories {
    pub definitions: PathBuf,
    pub states: PathBuf,
    pub scratch: PathBuf,
}

impl Directories {
    pub fn under(root: &Path) -> Self {
        Self {
            definitions: root.join("jobs"),
            states: root.join("state"),
            scratch: root.join("scratch"),
        }
    }

    pub fn definition(&self, job: &str) -> PathBuf {
        self.definitions.join(format!("{job}.json"))
    }
}

/// Makes a rename or a removal in `directory` durable.
pub fn sync_directory(directory: &Path) -> Result<()> {
    Ok(File::open(directory)?.sync_all()?)
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Definition {
    pub format: u32,
    pub sql: String,
    /// Names the job's state, so that a job deleted and submitted again shares nothing with the old.
    pub generation: String,
    pub is_paused: bool,
    /// One for each table that is read, once the bootstrap has looked at them.
    pub pins: Vec<Pin>,
}

impl Definition {
    pub fn new(sql: String) -> Self {
        Self {
            format: layout::FORMAT_VERSION,
            sql,
            generation: format!("{:016x}", rand::random::<u64>()),
            is_paused: false,
            pins: Vec::new(),
        }
    }

    pub fn load(path: &Path) -> Result<Self> {
        decode_versioned(&fs::read(path)?, path.display())
    }

    /// Replaces the file atomically. Only its owner can read it, since a script may hold passwords.
    pub fn save(&self, directories: &Directories, job: &str) -> Result<()> {
        let mut file = tempfile::NamedTempFile::new_in(&directories.scratch)?;
        file.write_all(&encode(self))?;
        file.as_file().sync_all()?;
        file.persist(directories.definition(job)).map_err(|failure| failure.error)?;
        sync_directory(&directories.definitions)
    }
}

/// How a store's bytes are to be read. It is written once, with the bootstrap.
#[derive(Serialize, Deserialize)]
struct Layout {
    format: u32,
    key_hash: String,
    key_groups: u32,
    plan: Plan,
}

pub fn put_plan(epoch: &Epoch, plan: &Plan) {
    let layout = Layout {
        format: layout::FORMAT_VERSION,
        key_hash: layout::KEY_HASH.to_owned(),
        key_groups: layout::KEY_GROUPS,
        plan: plan.clone(),
    };
    epoch.put_record(LAYOUT_RECORD, &encode(&layout));
}

/// Committed with every epoch.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Progress {
    /// In the order of the plan's scans.
    pub tables: Vec<Standing>,
    pub statistics: Statistics,
    pub records: u64,
    /// When the job last knew that it had applied all that Kafka held; `None` until it is first live.
    pub fresh_at_ms: Option<u64>,
}

impl Progress {
    pub fn put(&self, epoch: &Epoch) {
        epoch.put_record(PROGRESS_RECORD, &encode(self));
    }
}

pub fn read_store(store: &Store) -> Result<(Plan, Progress)> {
    let (Some(layout), Some(progress)) =
        (store.record(LAYOUT_RECORD)?, store.record(PROGRESS_RECORD)?)
    else {
        bail!(Storage, "the job's store has lost its own records");
    };
    Ok((
        decode_versioned::<Layout>(&layout, "the job's state")?.plan,
        decode(&progress, "the job's progress")?,
    ))
}
