//! Lets a changed script replace the one that serves, at a moment when no reader can go back in time.

use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use thawline_core::{Result, error};
use thawline_hybrid::Table;

use crate::status::State;
use crate::{Job, Jobs};

const INTERVAL: Duration = Duration::from_millis(250);
/// How long the old version's commits are held up for the new one to draw level.
const HOLD: Duration = Duration::from_millis(200);

pub fn watch(jobs: &Jobs) {
    while !jobs.is_stopping.load(SeqCst) {
        // Jobs edit their own definitions too, as for a rebuild.
        let outcome = jobs
            .reconcile()
            .and_then(|()| jobs.all().values().try_for_each(|job| attempt(jobs, job)));
        if let Err(error) = outcome {
            tracing::warn!("a changed script cannot take over yet: {error}");
        }
        let is_changing = jobs.all().values().any(|job| job.successor.load().is_some());
        jobs.node.takeover_nudge.wait(if is_changing { INTERVAL } else { 8 * INTERVAL });
    }
}

pub fn attempt(jobs: &Jobs, old: &Job) -> Result<()> {
    let Some(new) = old.successor.load_full() else { return Ok(()) };
    if !old.has_never_served() && new.state() != State::Live {
        return Ok(());
    }
    let (_held, started) = (old.control.hold_commits(), Instant::now());
    while !old.has_never_served() && !new.has_passed(old) {
        if started.elapsed() > HOLD {
            return Ok(());
        }
        std::thread::sleep(Duration::from_millis(1));
    }
    jobs.node.registry.edit_own(&old.name, |definition| {
        definition.iter_mut().for_each(|definition| definition.promote(&new.generation));
        Ok(())
    })?;
    tracing::info!(job = old.name, "the changed script has taken over");
    jobs.node.sync_nudge.wake();
    jobs.reconcile()
}

impl Job {
    /// As far as this node can tell.
    pub(crate) fn has_never_served(&self) -> bool {
        let may_be_restored =
            self.node.registry.shared.is_some() && !self.control.flags().lacks_checkpoint;
        self.current().is_none() && (!may_be_restored || self.defect.is_some())
    }

    /// Whether it serves, and has applied all that `other` has of the topics that both read.
    fn has_passed(&self, other: &Self) -> bool {
        let Some((own, _)) = self.current() else { return false };
        let published = other.published.load_full();
        published.iter().flat_map(|published| &published.progress.tables).all(|theirs| {
            let mut same = own.progress.tables.iter().filter(|ours| {
                ours.topic_id == theirs.topic_id && self.topic_of(ours) == other.topic_of(theirs)
            });
            same.all(|ours| ours.has_reached(&theirs.positions()))
        })
    }

    /// Two versions' rows in one topic would be neither's answer.
    pub(crate) fn check_replaceable(&self, new_sinks: &[Table]) -> Result<()> {
        let is_shared =
            |own: &&Table| new_sinks.iter().any(|new| new.only_topic() == own.only_topic());
        match self.sinks.iter().find(is_shared) {
            Some(sink) if self.published.load().is_some() || !self.has_never_served() => {
                Err(error!(Conflict, "the job already publishes to the topic of `{}`, and a changed script would publish every row again", sink.name())
                    .with_hint("Publish to a new topic, or delete the job first."))
            }
            _ => Ok(()),
        }
    }
}
