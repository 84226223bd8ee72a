//! All the jobs of a node. A request edits a definition, and the running jobs are then made to match.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::mpsc::{Receiver, TryRecvError};
use std::time::{Duration, Instant};

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use thawline_core::sort::Spill;
use thawline_core::{Result, bail, error};
use thawline_hybrid::RecordId;

use crate::control::Ending;
use crate::definition::{Definition, Version};
use crate::node::Node;
use crate::{Job, Planned, Settings, runner, sync, takeover};

/// How long a job's threads are waited for. One that is stuck on a broker ends by itself later.
const STOP_PATIENCE: Duration = Duration::from_secs(3);
const MAX_SKIPPED: usize = 1000;

pub struct Jobs {
    pub(crate) node: Arc<Node>,
    /// The version of each that readers get.
    by_name: ArcSwap<BTreeMap<String, Arc<Job>>>,
    /// Every version with threads. Its channel closes when they have ended.
    running: Mutex<Vec<(Arc<Job>, Receiver<()>)>>,
    /// Whether the node knows which jobs it should have.
    pub(crate) is_informed: AtomicBool,
    was_ready: AtomicBool,
    pub(crate) is_stopping: AtomicBool,
}

pub fn is_name(name: &str) -> bool {
    (1..=100).contains(&name.len())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '_' | '-'))
}

impl Jobs {
    /// Starts the jobs in the data directory at once, and those in the object store as it answers.
    pub fn open(settings: Settings) -> Result<Arc<Self>> {
        let node = Arc::new(Node::open(settings)?);
        let jobs = Arc::new(Self {
            is_informed: (node.registry.shared.is_none() || !node.registry.all().is_empty()).into(),
            node,
            by_name: ArcSwap::default(),
            running: Mutex::default(),
            was_ready: false.into(),
            is_stopping: false.into(),
        });
        jobs.reconcile()?;
        let spawn = |name: &str, work: fn(&Self)| {
            let jobs = jobs.clone();
            std::thread::Builder::new().name(name.into()).spawn(move || work(&jobs))
        };
        spawn("takeover", takeover::watch)?;
        spawn("sync", sync::follow)?;
        Ok(jobs)
    }

    /// Starts, stops and updates versions until they are as their definitions say.
    pub(crate) fn reconcile(&self) -> Result<()> {
        let mut running = self.running.lock();
        if self.is_stopping.load(SeqCst) {
            return Ok(());
        }
        running.retain(|(_, ended)| ended.try_recv() != Err(TryRecvError::Disconnected));
        let (definitions, mut by_name) = (self.node.registry.all(), BTreeMap::new());
        for (name, definition) in &definitions {
            let mut versions = Vec::new();
            for version in definition.versions() {
                match running.iter().find(|(job, _)| job.generation == version.generation) {
                    // It starts again once it has let go of its directory.
                    Some((job, _)) if job.is_stopped() => {}
                    Some((job, _)) => {
                        job.conform(definition, version);
                        versions.push(job.clone());
                    }
                    None => {
                        let (job, store) = Job::open(name, version, &self.node);
                        let job = Arc::new(job);
                        job.conform(definition, version);
                        running.push((job.clone(), runner::spawn(&job, store)?));
                        versions.push(job);
                    }
                }
            }
            if let Some(serving) = versions.first() {
                serving.successor.store(versions.get(1).cloned());
                by_name.insert(name.clone(), serving.clone());
            }
        }
        self.by_name.store(Arc::new(by_name));
        for (job, _) in running.iter() {
            match definitions.get(&job.name) {
                Some(definition) if definition.version(&job.generation).is_some() => {}
                Some(_) => job.stop(Ending::Replaced),
                None => job.stop(Ending::Deleted),
            }
        }
        Ok(())
    }

    pub fn plan(&self, sql: &str) -> Result<Planned> {
        Planned::new(sql, &self.node.secrets)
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

    /// The bytes that are free for the data directory, and all of them.
    pub fn disk_bytes(&self) -> Option<(u64, u64)> {
        let disk = rustix::fs::statvfs(&self.node.directories.root).ok()?;
        Some((disk.f_bavail * disk.f_frsize, disk.f_blocks * disk.f_frsize))
    }

    /// False until the jobs that the node found as it started have been restored, and have caught up.
    pub fn is_ready(&self) -> bool {
        let is_ready =
            self.is_informed.load(SeqCst) && !self.all().values().any(|job| job.is_restoring());
        self.was_ready.fetch_or(is_ready, SeqCst) || is_ready
    }

    fn edit(
        &self,
        name: &str,
        mut edit: impl FnMut(&mut Definition) -> Result<()>,
    ) -> Result<Arc<Job>> {
        let missing = || error!(NotFound, "there is no job `{name}`");
        self.node
            .registry
            .edit(name, |definition| edit(definition.as_mut().ok_or_else(missing)?))?;
        self.reconcile()?;
        self.node.sync_nudge.wake();
        self.get(name).ok_or_else(missing)
    }

    /// Gives the job, and whether it is new.
    pub fn submit(&self, name: &str, sql: &str) -> Result<(Arc<Job>, bool)> {
        if !is_name(name) {
            bail!(BadRequest, "a job's name is 1 to 100 letters, digits, `_` and `-`");
        }
        let sinks = self.plan(sql)?.sinks();
        // The same script saved by another editor is the same script.
        let sql = sql.trim_start_matches('\u{FEFF}').replace("\r\n", "\n");
        let version = Version::new(&sql, &self.node.registry.node_id);
        let (new, mut is_new) = (Definition::new(version.clone()), false);
        self.node.registry.edit(name, |definition| {
            let definition = definition.get_or_insert_with(|| new.clone());
            is_new = definition.lineage == new.lineage;
            if definition.current.runs(&sql) {
                definition.change = None;
            } else if definition.change.as_ref().is_none_or(|change| !change.runs(&sql)) {
                let versions = self.get(name).map(|job| job.with_successor()).unwrap_or_default();
                versions.iter().try_for_each(|job| job.check_replaceable(&sinks))?;
                definition.change = Some(version.clone());
            }
            Ok(())
        })?;
        tracing::info!(job = name, is_new, "submitted");
        self.reconcile()?;
        self.get(name)
            .iter()
            .filter(|job| job.has_never_served())
            .try_for_each(|job| takeover::attempt(self, job))?;
        self.node.sync_nudge.wake();
        self.get(name)
            .map(|job| (job, is_new))
            .ok_or_else(|| error!(Conflict, "job `{name}` was just deleted"))
    }

    /// This node applies no record after it returns. Reads go on.
    pub fn pause(&self, name: &str) -> Result<Arc<Job>> {
        let pause = |definition: &mut Definition| {
            definition.is_paused = true;
            Ok(())
        };
        self.edit(name, pause).inspect(|job| job.control.settle())
    }

    /// Also retries what has failed, past the record `skipped` if one is given. A bootstrap that failed
    /// looks at its tables afresh.
    pub fn resume(&self, name: &str, skipped: Option<&str>) -> Result<Arc<Job>> {
        let versions = self.get(name).map(|job| job.with_successor()).unwrap_or_default();
        let failed: Vec<_> = versions.into_iter().filter(|job| job.has_failed()).collect();
        let skipped = skipped.map(|record| Self::skippable(record, &failed)).transpose()?;
        self.edit(name, |definition| {
            (definition.is_paused, definition.retries) = (false, definition.retries + 1);
            for job in &failed {
                let Some(version) = definition.version_mut(&job.generation) else { continue };
                version.pins.retain(|_| job.published.load().is_some());
                version
                    .skipped
                    .extend(skipped.clone().filter(|record| !version.skipped.contains(record)));
                if version.skipped.len() > MAX_SKIPPED {
                    return Err(error!(
                        LimitExceeded,
                        "the job has been stepped over {MAX_SKIPPED} records"
                    )
                    .with_hint("Change its script, or set 'bad-records' = 'skip'."));
                }
            }
            Ok(())
        })
    }

    fn skippable(text: &str, failed: &[Arc<Job>]) -> Result<RecordId> {
        let record = RecordId::parse(text).ok_or_else(|| {
            error!(BadRequest, "{} is not a record", thawline_core::error::excerpt(text))
                .with_hint("Give topic:partition:offset.")
        })?;
        if failed.is_empty() {
            bail!(Conflict, "only a job that has failed can be stepped over a record");
        }
        if !failed.iter().flat_map(|job| &job.tables).any(|table| table.reads(&record.topic)) {
            bail!(BadRequest, "the job does not read topic `{}`", record.topic);
        }
        // Replicas that start from an older checkpoint would leave it out, and this one has not.
        if failed.iter().all(|job| job.has_applied(&record)) {
            return Err(error!(Conflict, "the job has already applied that record")
                .with_hint("Its error names the record."));
        }
        Ok(record)
    }

    pub fn delete(&self, name: &str) -> Result<()> {
        self.node.registry.edit(name, |definition| {
            *definition = None;
            Ok(())
        })?;
        self.reconcile()?;
        self.node.sync_nudge.wake();
        self.await_ended(|job| job.name == name && job.is_stopped());
        tracing::info!(job = name, "deleted");
        Ok(())
    }

    fn await_ended(&self, is_awaited: impl Fn(&Job) -> bool) {
        let deadline = Instant::now() + STOP_PATIENCE;
        let is_running = |(job, ended): &(Arc<Job>, Receiver<()>)| {
            is_awaited(job) && ended.try_recv() == Err(TryRecvError::Empty)
        };
        while Instant::now() < deadline && self.running.lock().iter().any(is_running) {
            std::thread::sleep(Duration::from_millis(2));
        }
    }

    /// Lets each job end its epoch. Everything that a reader has seen is durable already.
    pub fn stop(&self) {
        self.is_stopping.store(true, SeqCst);
        self.running.lock().iter().for_each(|(job, _)| job.stop(Ending::Shutdown));
        [&self.node.sync_nudge, &self.node.takeover_nudge]
            .into_iter()
            .for_each(|signal| signal.wake());
        self.await_ended(|_| true);
        sync::leave(self.node.clone());
    }
}

impl Job {
    fn conform(&self, definition: &Definition, version: &Version) {
        let (is_owner, mut has_changed) = (self.node.registry.is_owner(version), false);
        self.control.change(|flags| {
            let is_retried = flags
                .retries
                .replace(definition.retries)
                .is_some_and(|known| known != definition.retries);
            let resumes =
                flags.is_paused && !definition.is_paused || is_retried && flags.failure.is_some();
            if resumes {
                self.freshness.start_over();
                flags.failure.clone_from(&self.defect);
            }
            has_changed =
                resumes || (flags.is_paused, flags.is_owner) != (definition.is_paused, is_owner);
            (flags.is_paused, flags.is_owner) = (definition.is_paused, is_owner);
        });
        if has_changed {
            self.wake();
        }
    }

    fn stop(&self, ending: Ending) {
        self.control.change(|flags| _ = flags.ending.get_or_insert(ending));
        self.wake();
    }

    pub(crate) fn with_successor(self: &Arc<Self>) -> Vec<Arc<Self>> {
        std::iter::once(self.clone()).chain(self.successor.load_full()).collect()
    }

    fn has_applied(&self, record: &RecordId) -> bool {
        self.published.load().as_ref().is_some_and(|published| {
            let mut readers = published
                .progress
                .tables
                .iter()
                .filter(|standing| self.topic_of(standing) == Some(&record.topic));
            readers.all(|standing| standing.position(record.partition as usize) > record.offset)
        })
    }

    /// A job that cannot catch up is served as it is.
    fn is_restoring(&self) -> bool {
        let (flags, is_open) = (self.control.flags(), self.published.load().is_some());
        let is_stuck = flags.is_paused || flags.troubles.iter().any(Option::is_some);
        let catches_up = flags.was_restored && !is_stuck && !self.freshness.is_caught_up();
        let may_restore = self.node.registry.shared.is_some() && !flags.lacks_checkpoint;
        flags.failure.is_none() && if is_open { catches_up } else { may_restore }
    }
}
