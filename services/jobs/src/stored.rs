//! Where a node keeps things, and the two records that a job keeps in its store.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use thawline_core::{Result, bail, error};
use thawline_engine::Statistics;
use thawline_hybrid::Standing;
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
pub fn decode_versioned<T: DeserializeOwned>(
    bytes: &[u8],
    what: impl std::fmt::Display,
) -> Result<T> {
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
    pub root: PathBuf,
    pub definitions: PathBuf,
    pub states: PathBuf,
    pub scratch: PathBuf,
}

impl Directories {
    pub fn under(root: &Path) -> Self {
        Self {
            root: root.to_owned(),
            definitions: root.join("jobs"),
            states: root.join("state"),
            scratch: root.join("scratch"),
        }
    }

    /// Writes a file atomically. Only its owner can read it, since a script may hold passwords.
    pub fn replace(&self, path: &Path, bytes: &[u8]) -> Result<()> {
        let mut file = tempfile::NamedTempFile::new_in(&self.scratch)?;
        file.write_all(bytes)?;
        file.as_file().sync_all()?;
        file.persist(path).map_err(|failure| failure.error)?;
        path.parent().map_or(Ok(()), sync_directory)
    }

    pub fn definition(&self, job: &str) -> PathBuf {
        self.definitions.join(format!("{job}.json"))
    }
}

/// Makes a rename or a removal in `directory` durable.
pub fn sync_directory(directory: &Path) -> Result<()> {
    Ok(File::open(directory)?.sync_all()?)
}

pub fn remove_directory(directory: &Path) -> Result<()> {
    if directory.exists() { Ok(fs::remove_dir_all(directory)?) } else { Ok(()) }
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
    /// One for each topic of each scan.
    pub tables: Vec<Standing>,
    pub statistics: Statistics,
    pub records: u64,
    /// When the job last knew that it had applied all that Kafka held; `None` until it is first live.
    pub fresh_at_ms: Option<u64>,
    /// Whether the bootstrap's rows have gone out to the sinks.
    #[serde(default)]
    pub has_published: bool,
    /// Of each of the plan's clocked nodes.
    #[serde(default)]
    pub watermarks_ms: Vec<i64>,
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
    let plan = decode_versioned::<Layout>(&layout, "the job's state")?.plan;
    let mut progress: Progress = decode(&progress, "the job's progress")?;
    // The first release had one standing for each scan, and did not number them.
    if progress.tables.iter().all(|standing| standing.scan == 0 && standing.topic.is_none()) {
        progress.tables.iter_mut().enumerate().for_each(|(scan, standing)| standing.scan = scan);
    }
    Ok((plan, progress))
}
