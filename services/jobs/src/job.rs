//! One job: what it is made of, and the requests that change its course.

use std::path::PathBuf;
use std::sync::{Arc, Weak};

use arc_swap::ArcSwapOption;
use parking_lot::Mutex;
use thawline_core::{Error, Result, error};
use thawline_hybrid::{Redactor, Secrets, Signal, Table, Tables};
use thawline_sql::plan::Plan;
use thawline_state::{Committed, Store};
use tokio::sync::Notify;

use crate::Published;
use crate::bootstrap::Gauge;
use crate::control::{Control, Thread};
use crate::freshness::Freshness;
use crate::jobs::Node;
use crate::stored::{self, Definition};
use crate::subscription::Inbox;

/// A script that has been checked, though nothing that it names has been contacted.
pub struct Planned {
    pub plan: Plan,
    pub warnings: Vec<String>,
    tables: Tables,
}

impl Planned {
    pub fn new(sql: &str, secrets: &Secrets) -> Result<Self> {
        let script = thawline_sql::plan_script(sql)?;
        let tables = Tables::new(script.catalogs, script.tables, secrets)?;
        // The plan is stored inside another record, and must be readable from there.
        stored::decode::<[Plan; 1]>(&stored::encode(&[&script.plan]), "")
            .map_err(|_| error!(LimitExceeded, "a type is nested too deeply to be stored"))?;
        let mut warnings: Vec<_> = script
            .warnings
            .iter()
            .chain(&tables.warnings)
            .map(|warning| tables.redactor.text(warning))
            .collect();
        let mut seen = std::collections::HashSet::new();
        warnings.retain(|warning| seen.insert(warning.clone()));
        Ok(Self { plan: script.plan, warnings, tables })
    }
}

pub struct Job {
    pub name: String,
    pub plan: Arc<Plan>,
    pub warnings: Vec<String>,
    /// In the order of the plan's scans.
    pub(crate) tables: Vec<Table>,
    /// What each node of the plan is called.
    pub(crate) kinds: Vec<&'static str>,
    pub(crate) redactor: Redactor,
    pub(crate) node: Arc<Node>,
    pub(crate) definition: Mutex<Definition>,
    /// Set for a stored job whose script or state this server cannot use; a restart tries again.
    pub(crate) defect: Option<Error>,
    pub(crate) control: Control,
    /// Wakes the job's thread.
    pub(crate) signal: Signal,
    pub(crate) gauge: Mutex<Gauge>,
    pub(crate) freshness: Freshness,
    pub(crate) published: ArcSwapOption<Published>,
    /// Wakes the readers that wait for an epoch.
    pub(crate) changed: Notify,
    pub(crate) subscribers: Mutex<Vec<Weak<Inbox>>>,
}

impl Job {
    /// Opens the job's state if it has any, so that it can be read at once.
    pub(crate) fn open(
        name: &str,
        definition: Definition,
        planned: Result<Planned>,
        node: &Arc<Node>,
    ) -> (Self, Option<Store>) {
        let directory = node.directories.states.join(&definition.generation);
        let reopen = || {
            node.storage
                .open_to_serve(&directory)
                .and_then(|store| Ok((stored::read_store(&store)?, store)))
        };
        let (reopened, mut defect) = match directory.exists().then(reopen).transpose() {
            Ok(reopened) => (reopened, None),
            Err(error) => (None, Some(error)),
        };
        let (mut plan, mut warnings, mut known, mut redactor) =
            (Plan::default(), Vec::new(), Vec::new(), Redactor::default());
        match planned {
            Ok(planned) => {
                (plan, warnings, known, redactor) =
                    (planned.plan, planned.warnings, planned.tables.tables, planned.tables.redactor)
            }
            Err(error) => {
                defect = defect.or(Some(
                    error.with_hint("Correct the server's configuration, and restart it."),
                ))
            }
        }
        // Stored state is read by the plan that wrote it.
        let (progress, store) = match reopened {
            Some(((stored_plan, progress), store)) => {
                plan = stored_plan;
                (Some(progress), Some(store))
            }
            None => (None, None),
        };
        let job = Self {
            name: name.to_owned(),
            tables: plan
                .scans()
                .filter_map(|(_, scan)| {
                    known.iter().find(|table| table.name() == scan.table).cloned()
                })
                .collect(),
            kinds: thawline_sql::explain(&plan)
                .operators
                .iter()
                .map(|operator| operator.kind)
                .collect(),
            plan: Arc::new(plan),
            warnings,
            redactor,
            node: node.clone(),
            control: Control::default(),
            signal: Signal::default(),
            gauge: Mutex::default(),
            freshness: Freshness::default(),
            published: ArcSwapOption::empty(),
            changed: Notify::new(),
            subscribers: Mutex::default(),
            definition: Mutex::new(definition),
            defect,
        };
        let is_paused = job.definition.lock().is_paused;
        job.control
            .change(|flags| (flags.is_paused, flags.failure) = (is_paused, job.defect.clone()));
        if let Some((store, progress)) = store.as_ref().zip(progress) {
            job.publish(store, &progress, &Committed::default());
        }
        (job, store)
    }

    pub(crate) fn state_directory(&self) -> PathBuf {
        self.node.directories.states.join(&self.definition.lock().generation)
    }

    /// Changes the stored definition. A job that has been deleted stays so.
    pub(crate) fn redefine(&self, change: impl FnOnce(&mut Definition)) -> Result<()> {
        let mut definition = self.definition.lock();
        let mut changed = definition.clone();
        change(&mut changed);
        if !self.control.flags().is_deleted {
            changed.save(&self.node.directories, &self.name)?;
        }
        *definition = changed;
        Ok(())
    }

    /// No record is applied after this returns. Reads go on.
    pub fn pause(&self) -> Result<()> {
        self.redefine(|definition| definition.is_paused = true)?;
        self.control.change(|flags| flags.is_paused = true);
        self.signal.wake();
        self.control.settle();
        Ok(())
    }

    /// Also retries a failed job. A bootstrap that failed looks at its tables afresh.
    pub fn resume(&self) -> Result<()> {
        let (was_paused, has_failed) = {
            let flags = self.control.flags();
            (flags.is_paused, flags.failure.is_some())
        };
        if was_paused || has_failed {
            self.redefine(|definition| {
                definition.is_paused = false;
                definition.pins.retain(|_| !has_failed);
            })?;
            self.freshness.start_over();
            self.control
                .change(|flags| (flags.is_paused, flags.failure) = (false, self.defect.clone()));
        }
        Ok(())
    }

    pub(crate) fn stop(&self) {
        self.control.change(|flags| flags.is_stopped = true);
        self.signal.wake();
        self.freshness.nudge.wake();
        self.changed.notify_waiters();
    }

    /// Whether it has been deleted, or the server is shutting down.
    pub fn is_stopped(&self) -> bool {
        self.control.flags().is_stopped
    }

    pub(crate) fn fail(&self, error: Error) {
        let error = self.redactor.error(error);
        tracing::error!(job = self.name, code = ?error.code, "the job failed: {error}");
        self.control.change(|flags| (flags.failure, flags.troubles) = (Some(error), [None, None]));
        self.signal.wake();
        self.changed.notify_waiters();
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
