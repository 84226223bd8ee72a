//! One version of a job, as it runs on this node.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Weak};

use arc_swap::ArcSwapOption;
use parking_lot::Mutex;
use thawline_core::{Code, Error, Result, error};
use thawline_hybrid::{Redactor, Secrets, Signal, Source, Standing, Table, Tables};
use thawline_sql::plan::Plan;
use thawline_state::{Committed, Store};
use tokio::sync::Notify;

use crate::Published;
use crate::bootstrap::Gauge;
use crate::checkpoint::Checkpoints;
use crate::control::{Control, Thread};
use crate::definition::Version;
use crate::freshness::Freshness;
use crate::node::Node;
use crate::stored;
use crate::subscription::Inbox;

/// A script that has been checked, though nothing that it names has been contacted.
pub struct Planned {
    pub plan: Plan,
    pub warnings: Vec<String>,
    tables: Vec<Table>,
    pub redactor: Redactor,
}

impl Planned {
    pub fn new(sql: &str, secrets: &Secrets) -> Result<Self> {
        let script = thawline_sql::plan_script(sql)?;
        let Tables { tables, warnings, redactor } =
            Tables::new(script.catalogs, script.tables, secrets)?;
        // The plan is stored inside another record, and must be readable from there.
        stored::decode::<[Plan; 1]>(&stored::encode(&[&script.plan]), "")
            .map_err(|_| error!(LimitExceeded, "a type is nested too deeply to be stored"))?;
        let mut warnings: Vec<_> =
            script.warnings.iter().chain(&warnings).map(|warning| redactor.text(warning)).collect();
        let mut seen = std::collections::HashSet::new();
        warnings.retain(|warning| seen.insert(warning.clone()));
        let planned = Self { plan: script.plan, warnings, tables, redactor };
        thawline_hybrid::Outlet::check(&planned.sinks())
            .map_err(|error| planned.redactor.error(error))?;
        Ok(planned)
    }

    fn named<'a>(&self, names: impl Iterator<Item = &'a str>) -> Vec<Table> {
        names
            .filter_map(|name| self.tables.iter().find(|table| table.name() == name).cloned())
            .collect()
    }

    /// In the order of the plan's scans.
    pub fn scanned(&self) -> Vec<Table> {
        self.named(self.plan.scans().map(|(_, scan)| scan.table.as_str()))
    }

    pub(crate) fn sinks(&self) -> Vec<Table> {
        self.named(self.plan.sinks.iter().map(|sink| sink.table.as_str()))
    }
}

pub struct Job {
    pub name: String,
    pub plan: Arc<Plan>,
    pub warnings: Vec<String>,
    /// Differs for each script that the job has had, and is the same on every replica.
    pub generation: String,
    /// In the order of the plan's scans.
    pub(crate) tables: Vec<Table>,
    /// In the order of the plan's sinks.
    pub(crate) sinks: Vec<Table>,
    /// What each node of the plan is called.
    pub(crate) kinds: Vec<&'static str>,
    pub(crate) redactor: Redactor,
    pub(crate) node: Arc<Node>,
    /// Set for a stored job whose script or state this server cannot use; a restart tries again.
    pub(crate) defect: Option<Error>,
    pub(crate) control: Control,
    /// Wakes the job's thread.
    pub(crate) signal: Signal,
    pub(crate) gauge: Mutex<Gauge>,
    pub(crate) freshness: Freshness,
    pub(crate) checkpoints: Checkpoints,
    /// How many of the bootstrap's rows have been published.
    pub(crate) first_rows_sent: AtomicU64,
    /// The version that warms to replace this one.
    pub(crate) successor: ArcSwapOption<Job>,
    pub(crate) published: ArcSwapOption<Published>,
    /// Wakes the readers that wait for an epoch.
    pub(crate) changed: Notify,
    pub(crate) subscribers: Mutex<Vec<Weak<Inbox>>>,
    sources: Mutex<HashMap<SourceKey, Arc<Source>>>,
}

/// The scan, and the topic where that has several.
type SourceKey = (usize, Option<(String, usize)>);

impl Job {
    /// Opens the version's state if it has any, so that it can be read at once. The store is given
    /// too, unless the disk is too full to write to it.
    pub(crate) fn open(name: &str, version: &Version, node: &Arc<Node>) -> (Self, Option<Store>) {
        let (directory, mut is_writable) =
            (node.directories.states.join(&version.generation), true);
        let reopen = || {
            let store = node.storage.open_to_serve(&directory).or_else(|error| {
                is_writable = false;
                if error.code == Code::Unavailable {
                    node.storage.open_to_read(&directory)
                } else {
                    Err(error)
                }
            })?;
            Ok((stored::read_store(&store)?, store))
        };
        let (reopened, mut defect) = match directory.exists().then(reopen).transpose() {
            Ok(reopened) => (reopened, None),
            Err(error) => (None, Some(error)),
        };
        let mut planned = Planned::new(&version.sql, &node.secrets).unwrap_or_else(|error| {
            defect.get_or_insert(
                error.with_hint("Correct the server's configuration, and restart it."),
            );
            let (plan, warnings, tables, redactor) = Default::default();
            Planned { plan, warnings, tables, redactor }
        });
        // Stored state is read by the plan that wrote it.
        let reopened = reopened.map(|((plan, progress), store)| {
            planned.plan = plan;
            (progress, store)
        });
        let job = Self {
            name: name.to_owned(),
            generation: version.generation.clone(),
            tables: planned.scanned(),
            sinks: planned.sinks(),
            kinds: thawline_sql::explain(&planned.plan)
                .operators
                .iter()
                .map(|operator| operator.kind)
                .collect(),
            plan: Arc::new(planned.plan),
            warnings: planned.warnings,
            redactor: planned.redactor,
            node: node.clone(),
            control: Control::default(),
            signal: Signal::default(),
            gauge: Mutex::default(),
            freshness: Freshness::default(),
            checkpoints: Checkpoints::default(),
            first_rows_sent: AtomicU64::default(),
            successor: ArcSwapOption::empty(),
            published: ArcSwapOption::empty(),
            changed: Notify::new(),
            subscribers: Mutex::default(),
            sources: Mutex::default(),
            defect,
        };
        job.control.change(|flags| flags.failure.clone_from(&job.defect));
        if let Some((progress, store)) = &reopened {
            job.publish(store, progress, &Committed::default());
        }
        (job, reopened.map(|(_, store)| store).filter(|_| is_writable))
    }

    pub(crate) fn state_directory(&self) -> PathBuf {
        self.node.directories.states.join(&self.generation)
    }

    /// For work that outlasts a restart.
    pub(crate) fn scratch_directory(&self, purpose: &str) -> PathBuf {
        self.node.directories.scratch.join(format!("{}.{purpose}", self.generation))
    }

    pub(crate) fn adopt_state(&self, staging: &Path) -> Result<()> {
        std::fs::rename(staging, self.state_directory())?;
        stored::sync_directory(&self.node.directories.states)
    }

    pub(crate) fn version(&self) -> Result<Version> {
        self.node
            .registry
            .version(&self.name, &self.generation)
            .ok_or_else(|| error!(Cancelled, "the job is gone"))
    }

    /// Its connections are made once, and shared by the job's threads.
    pub(crate) fn source(&self, standing: &Standing) -> Result<Arc<Source>> {
        let (mut sources, key) = (self.sources.lock(), (standing.scan, standing.topic.clone()));
        if !sources.contains_key(&key) {
            let (_, scan) = self.plan.scans().nth(standing.scan).expect("each table has a scan");
            sources.insert(
                key.clone(),
                Arc::new(Source::new(&self.tables[standing.scan], scan, standing)?),
            );
        }
        Ok(sources[&key].clone())
    }

    /// Whether a gap was just found that only a new bootstrap can close. That would lose the history
    /// of a table without a lake, and publish every row again.
    pub(crate) fn needs_rebuild(&self) -> bool {
        let asking =
            self.sources.lock().values().filter(|source| source.take_rebuild_request()).count();
        asking > 0
            && self.sinks.is_empty()
            && self.tables.iter().all(|table| table.lake_name().is_some())
    }

    pub(crate) fn topic_of<'a>(&'a self, standing: &'a Standing) -> Option<&'a str> {
        self.tables.get(standing.scan)?.topic_of(standing)
    }

    pub(crate) fn wake(&self) {
        [&self.signal, &self.freshness.nudge, &self.checkpoints.nudge]
            .into_iter()
            .for_each(Signal::wake);
        self.changed.notify_waiters();
    }

    /// Whether it has been deleted or replaced, or the server is shutting down.
    pub fn is_stopped(&self) -> bool {
        self.control.flags().ending.is_some()
    }

    pub(crate) fn has_failed(&self) -> bool {
        self.control.flags().failure.is_some()
    }

    pub(crate) fn fail(&self, error: Error) {
        let error = self.redactor.error(error);
        tracing::error!(job = self.name, code = ?error.code, "the job failed: {error}");
        self.control
            .change(|flags| (flags.failure, flags.troubles) = (Some(error), Default::default()));
        self.wake();
        self.node.sync_nudge.wake();
    }

    /// Shows a fault that is being retried, or with `None`, that it has passed.
    pub(crate) fn note_trouble(&self, thread: Thread, trouble: Option<Error>) {
        let trouble = trouble.map(|error| self.redactor.error(error));
        let previous =
            std::mem::replace(&mut self.control.flags().troubles[thread as usize], trouble.clone());
        match (previous, trouble) {
            (None, Some(error)) => tracing::warn!(job = self.name, "retrying: {error}"),
            (Some(_), None) => tracing::info!(job = self.name, "the fault has passed"),
            _ => {}
        }
    }
}
