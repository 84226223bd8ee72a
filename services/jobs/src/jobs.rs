//! All the jobs of one data directory.

use std::collections::BTreeMap;
use std::fs::{self, File, TryLockError};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;
use std::sync::Arc;
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use thawline_core::memory::Budget;
use thawline_core::sort::Spill;
use thawline_core::{Result, bail, error};
use thawline_hybrid::Secrets;
use thawline_state::Storage;

use crate::stored::{Definition, Directories, sync_directory};
use crate::{Job, Planned, runner};

/// How long a job's threads are waited for. One that is stuck on a broker ends by itself later.
const STOP_PATIENCE: Duration = Duration::from_secs(3);

/// What jobs share.
pub(crate) struct Node {
    pub directories: Directories,
    pub storage: Storage,
    pub spill: Spill,
}

pub struct Jobs {
    node: Arc<Node>,
    secrets: Secrets,
    by_name: ArcSwap<BTreeMap<String, Arc<Job>>>,
    /// Held while jobs are added or removed. Each channel closes when its job's threads have ended.
    running: Mutex<BTreeMap<String, Receiver<()>>>,
    _lock: File,
}

impl Jobs {
    /// Takes the directory for this process alone, and starts the jobs stored there.
    pub fn open(root: &Path, budget: Budget, secrets: Secrets) -> Result<Self> {
        let in_root = |error: std::io::Error| {
            error!(Storage, "cannot use the data directory {}: {error}", root.display())
        };
        let make = |directory: &Path| {
            fs::DirBuilder::new().recursive(true).mode(0o700).create(directory).map_err(in_root)
        };
        make(root)?;
        let lock = File::create(root.join("lock")).map_err(in_root)?;
        lock.try_lock().map_err(|failure| match failure {
            TryLockError::WouldBlock => {
                error!(Conflict, "another process is using the data directory {}", root.display())
                    .with_hint("Stop it, or choose another with --data-dir.")
            }
            TryLockError::Error(error) => in_root(error),
        })?;
        let directories = Directories::under(root);
        [&directories.definitions, &directories.states, &directories.scratch]
            .into_iter()
            .try_for_each(|directory| make(directory))?;
        let mut stored = BTreeMap::new();
        for entry in fs::read_dir(&directories.definitions)? {
            let path = entry?.path();
            if let Some(name) =
                path.file_name().and_then(|name| name.to_str()?.strip_suffix(".json"))
            {
                stored.insert(name.to_owned(), Definition::load(&path)?);
            }
        }
        // A crash may have left temporary files, or the state of a job that was being deleted.
        for entry in fs::read_dir(&directories.states)?.chain(fs::read_dir(&directories.scratch)?) {
            let entry = entry?;
            let (name, is_scratch) = (
                entry.file_name().to_string_lossy().into_owned(),
                entry.path().starts_with(&directories.scratch),
            );
            let is_ours = if is_scratch {
                name.starts_with(".tmp")
            } else {
                name.len() == 16 && name.bytes().all(|byte| byte.is_ascii_hexdigit())
            };
            if is_ours && !stored.values().any(|definition| definition.generation == name) {
                if entry.file_type()?.is_dir() {
                    fs::remove_dir_all(entry.path())?
                } else {
                    fs::remove_file(entry.path())?
                }
            }
        }
        let spill = Spill { directory: directories.scratch.clone().into(), budget: budget.clone() };
        let node = Arc::new(Node { directories, storage: Storage::new(budget)?, spill });
        let jobs = Self {
            node,
            secrets,
            by_name: ArcSwap::default(),
            running: Mutex::default(),
            _lock: lock,
        };
        for (name, definition) in stored {
            let planned = jobs.plan(&definition.sql);
            jobs.start(&name, definition, planned, &mut jobs.running.lock())?;
        }
        Ok(jobs)
    }

    fn start(
        &self,
        name: &str,
        definition: Definition,
        planned: Result<Planned>,
        running: &mut BTreeMap<String, Receiver<()>>,
    ) -> Result<Arc<Job>> {
        let (job, store) = Job::open(name, definition, planned, &self.node);
        let job = Arc::new(job);
        running.insert(name.to_owned(), runner::spawn(job.clone(), store)?);
        self.by_name.store(Arc::new(
            self.all()
                .iter()
                .map(|(name, job)| (name.clone(), job.clone()))
                .chain([(name.to_owned(), job.clone())])
                .collect(),
        ));
        Ok(job)
    }

    pub fn plan(&self, sql: &str) -> Result<Planned> {
        Planned::new(sql, &self.secrets)
    }

    pub fn spill(&self) -> &Spill {
        &self.node.spill
    }

    pub fn all(&self) -> Arc<BTreeMap<String, Arc<Job>>> {
        self.by_name.load_full()
    }

    pub fn get(&self, name: &str) -> Option<Arc<Job>> {
        self.by_name.load().get(name).cloned()
    }

    /// Gives the job, and whether it is new.
    pub fn submit(&self, name: &str, sql: &str) -> Result<(Arc<Job>, bool)> {
        if name.is_empty()
            || name.len() > 100
            || !name.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '_' | '-'))
        {
            bail!(BadRequest, "a job's name is 1 to 100 letters, digits, `_` and `-`");
        }
        let planned = self.plan(sql)?;
        // The same script saved by another editor is the same script.
        let sql = sql.trim_start_matches('\u{FEFF}').replace("\r\n", "\n");
        let mut running = self.running.lock();
        match self.get(name) {
            Some(job) if job.definition.lock().sql.trim() == sql.trim() => Ok((job.clone(), false)),
            Some(_) => Err(error!(Conflict, "job `{name}` exists with another script")
                .with_hint("Delete it first, or submit this script under a new name.")),
            None => {
                let definition = Definition::new(sql);
                definition.save(&self.node.directories, name)?;
                tracing::info!(job = name, "submitted");
                self.start(name, definition, Ok(planned), &mut running).map(|job| (job, true))
            }
        }
    }

    pub fn delete(&self, name: &str) -> Result<()> {
        let mut running = self.running.lock();
        let Some(job) = self.get(name) else { return Ok(()) };
        // Under the definition's lock, so that nothing writes the file again.
        let definition = job.definition.lock();
        fs::remove_file(self.node.directories.definition(name))?;
        job.control.change(|flags| flags.is_deleted = true);
        job.stop();
        drop(definition);
        let mut remaining = (*self.all()).clone();
        remaining.remove(name);
        self.by_name.store(Arc::new(remaining));
        let ended = running.remove(name);
        drop(running);
        sync_directory(&self.node.directories.definitions)?;
        ended.into_iter().for_each(|ended| _ = ended.recv_timeout(STOP_PATIENCE));
        tracing::info!(job = name, "deleted");
        Ok(())
    }

    /// Lets each job end its epoch. Everything that a reader has seen is durable already.
    pub fn stop(&self) {
        let deadline = Instant::now() + STOP_PATIENCE;
        self.all().values().for_each(|job| job.stop());
        self.running.lock().values().for_each(|ended| {
            _ = ended.recv_timeout(deadline.saturating_duration_since(Instant::now()))
        });
    }
}
