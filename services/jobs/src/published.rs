//! One durable epoch as readers see it, and waiting for one that is recent enough.

use std::sync::Arc;
use std::time::Duration;

use thawline_core::{Result, bail, error};
use thawline_sql::plan::NodeId;
use thawline_state::{Committed, Snapshot, Store};

use crate::control::Ending;
use crate::stored::Progress;
use crate::{Goal, Job, now_ms, position};

pub struct Published {
    pub snapshot: Snapshot,
    pub position: String,
    pub(crate) positions: std::collections::BTreeMap<u32, Vec<i64>>,
    pub(crate) progress: Progress,
    pub(crate) store: Store,
}

impl Published {
    /// The rows of a view, by the node that stores it.
    pub fn rows(&self, node: NodeId) -> u64 {
        self.progress
            .statistics
            .get(&node)
            .map_or(0, |statistics| statistics.result_rows.max(0) as u64)
    }
}

impl Job {
    /// Shows readers what `store` holds now, which must be durable.
    pub(crate) fn publish(&self, store: &Store, progress: &Progress, committed: &Committed) {
        let positions = position::positions(self, &progress.tables);
        let published = Arc::new(Published {
            snapshot: store.snapshot(),
            position: position::token(&positions),
            positions,
            store: store.clone(),
            progress: progress.clone(),
        });
        let mut subscribers = self.subscribers.lock();
        subscribers.retain(|inbox| {
            inbox.upgrade().is_some_and(|inbox| inbox.deliver(&published, committed))
        });
        self.published.store(Some(published));
        drop(subscribers);
        self.settle_freshness();
    }

    pub(crate) fn settle_freshness(&self) {
        // A job that is not following its topics vouches for nothing.
        if let Some(published) =
            self.published.load().as_ref().filter(|_| self.control.check().is_ok())
        {
            self.freshness.settle(&published.progress.tables);
        }
        self.changed.notify_waiters();
    }

    /// The latest epoch and its staleness in milliseconds, once the job has been live.
    pub fn current(&self) -> Option<(Arc<Published>, u64)> {
        // Read first, so that it never speaks for a later epoch than the one returned.
        let fresh_at_ms = self.freshness.fresh_at_ms();
        let published = self.published.load_full()?;
        let fresh_at_ms = fresh_at_ms.max(Some(published.progress.fresh_at_ms?))?;
        Some((published, now_ms().saturating_sub(fresh_at_ms)))
    }

    pub fn goal<'a>(&self, positions: impl IntoIterator<Item = &'a str>) -> Result<Goal> {
        let mut goal = Goal::default();
        positions
            .into_iter()
            .try_for_each(|position| goal.add(position, &self.tables))
            .map(|()| goal)
    }

    /// Waits up to `patience` for an epoch that meets `goal`, and that was complete no earlier than
    /// `max_staleness_ms` before this call. Fails with `cancelled` if another version has taken over.
    pub async fn read(
        &self,
        goal: &Goal,
        max_staleness_ms: Option<u64>,
        patience: Duration,
    ) -> Result<(Arc<Published>, u64)> {
        if let Some(current) =
            self.current().filter(|_| goal.is_empty() && max_staleness_ms.is_none())
        {
            return Ok(current);
        }
        let started = tokio::time::Instant::now();
        let mut has_nudged = false;
        loop {
            let changed = self.changed.notified();
            let current = self.current();
            let is_stale = |staleness_ms: u64| {
                max_staleness_ms.is_some_and(|most| {
                    staleness_ms > most.saturating_add(started.elapsed().as_millis() as u64 + 1)
                })
            };
            let problem = match &current {
                None => error!(NotReady, "job `{}` is not live yet", self.name),
                Some((published, _)) if !goal.is_met(&published.positions) => {
                    error!(
                        TooStale,
                        "job `{}` has not applied the record that was waited for", self.name
                    )
                }
                Some((_, staleness_ms)) if is_stale(*staleness_ms) => {
                    if !std::mem::replace(&mut has_nudged, true) {
                        self.freshness.nudge.wake();
                    }
                    error!(
                        TooStale,
                        "job `{}` last knew that it was complete {staleness_ms} ms ago", self.name
                    )
                }
                Some(current) => return Ok(current.clone()),
            };
            let is_hopeless = {
                let flags = self.control.flags();
                if flags.ending == Some(Ending::Replaced) {
                    bail!(Cancelled, "job `{}` was replaced", self.name);
                }
                flags.ending.is_some()
                    || flags.failure.is_some()
                    || current.is_none() && goal.is_empty()
            };
            if is_hopeless || tokio::time::timeout_at(started + patience, changed).await.is_err() {
                return Err(problem);
            }
        }
    }
}
