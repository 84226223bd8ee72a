//! What all the jobs of one data directory share.

use std::fs::{self, File, TryLockError};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use thawline_core::memory::Budget;
use thawline_core::sort::Spill;
use thawline_core::{Error, Result, bail, error};
use thawline_hybrid::{Secrets, Signal};
use thawline_objects::Objects;
use thawline_state::Storage;

use crate::definition::is_id;
use crate::registry::Registry;
use crate::shared::Shared;
use crate::stored::Directories;

pub struct Settings {
    pub data_dir: PathBuf,
    pub budget: Budget,
    pub secrets: Secrets,
    pub checkpoint_url: Option<String>,
    pub checkpoint_options: Vec<(String, String)>,
    pub checkpoint_interval: Duration,
    pub checkpoints_kept: usize,
    /// The host and port of a scheduler.
    pub bootstrap_cluster: Option<String>,
}

pub struct Node {
    pub directories: Directories,
    pub storage: Storage,
    pub spill: Spill,
    pub secrets: Secrets,
    pub registry: Registry,
    pub checkpoint_interval: Duration,
    pub checkpoints_kept: usize,
    pub bootstrap_cluster: Option<String>,
    /// Asks for a look at the object store.
    pub sync_nudge: Signal,
    /// The last heartbeat after which the definitions were read.
    pub confirmed_at: Mutex<Option<Instant>>,
    pub sync_trouble: Mutex<Option<Error>>,
    /// Asks whether a changed script can take over.
    pub takeover_nudge: Signal,
    _lock: File,
}

/// Only its owner can read it, since scripts may hold passwords.
fn make(directory: &Path) -> Result<()> {
    let made = fs::DirBuilder::new().recursive(true).mode(0o700).create(directory);
    made.map_err(|error| {
        error!(Storage, "cannot use the directory {}: {error}", directory.display())
    })
}

/// Makes a data directory, and takes it for this process for as long as the file is open.
pub fn claim_directory(root: &Path) -> Result<File> {
    make(root)?;
    let unusable =
        |error| error!(Storage, "cannot use the data directory {}: {error}", root.display());
    let lock = File::create(root.join("lock")).map_err(unusable)?;
    lock.try_lock().map(|()| lock).map_err(|failure| match failure {
        TryLockError::WouldBlock => {
            error!(Conflict, "another process is using the data directory {}", root.display())
                .with_hint("Stop it, or choose another with --data-dir.")
        }
        TryLockError::Error(error) => unusable(error),
    })
}

impl Node {
    /// Takes the directory for this process alone.
    pub fn open(settings: Settings) -> Result<Self> {
        let Settings { data_dir, budget, secrets, checkpoint_interval, checkpoints_kept, .. } =
            settings;
        if checkpoints_kept < 2 {
            bail!(
                BadRequest,
                "checkpoints_kept must be at least 2, so that a damaged one has a predecessor"
            );
        }
        if settings.bootstrap_cluster.is_some() && settings.checkpoint_url.is_none() {
            return Err(error!(
                BadRequest,
                "a bootstrap cluster needs a checkpoint store to write to"
            )
            .with_hint("Give the server and the executors the same --checkpoint-url."));
        }
        let objects = settings
            .checkpoint_url
            .map(|url| Objects::open(&url, &settings.checkpoint_options))
            .transpose()?;
        objects
            .iter()
            .filter_map(Objects::local_directory)
            .try_for_each(|directory| make(&directory))?;
        let (directories, lock) = (Directories::under(&data_dir), claim_directory(&data_dir)?);
        [&directories.definitions, &directories.states, &directories.scratch]
            .into_iter()
            .try_for_each(|each| make(each))?;
        let node = Self {
            storage: Storage::new(budget.clone())?,
            spill: Spill::new(&directories.scratch, budget),
            registry: Registry::open(&directories, objects.map(|objects| Shared { objects }))?,
            sync_nudge: Signal::default(),
            confirmed_at: Mutex::default(),
            sync_trouble: Mutex::default(),
            takeover_nudge: Signal::default(),
            bootstrap_cluster: settings.bootstrap_cluster,
            _lock: lock,
            directories,
            secrets,
            checkpoint_interval,
            checkpoints_kept,
        };
        node.remove_leftovers().map(|()| node)
    }

    /// A crash may have left temporary files, or the state of a job that was being deleted.
    fn remove_leftovers(&self) -> Result<()> {
        let definitions = self.registry.all();
        for entry in
            fs::read_dir(&self.directories.states)?.chain(fs::read_dir(&self.directories.scratch)?)
        {
            let entry = entry?;
            let name = entry.file_name().to_string_lossy().into_owned();
            let generation = name.split('.').next().unwrap_or_default();
            let is_used =
                definitions.values().any(|definition| definition.version(generation).is_some());
            if name.starts_with(".tmp") || is_id(generation) && !is_used {
                if entry.file_type()?.is_dir() {
                    fs::remove_dir_all(entry.path())?
                } else {
                    fs::remove_file(entry.path())?
                }
            }
        }
        Ok(())
    }
}
