//! Publishes a job's changes exactly once, whichever replica does it.
//!
//! Each epoch's records are stored in Kafka before the epoch commits here, together with a bookmark of
//! its offsets. Other replicas read no further than the bookmark. So no state anywhere is ever ahead
//! of what has been published, and a new owner catches up to the bookmark in silence and goes on.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};
use thawline_core::codec::AFTER_ALL;
use thawline_core::{Result, error};
use thawline_hybrid::{Outlet, Standing};
use thawline_state::{Epoch, Page};

use crate::stored::{self, Progress};
use crate::{Job, Published};

pub const FOLLOW_INTERVAL: Duration = Duration::from_millis(50);
/// Kafka forgets a group's offsets after a week without a commit.
const RENEWAL_INTERVAL: Duration = Duration::from_secs(3600);
/// Well short of the silence after which another replica takes a job over.
const LEASE: Duration = Duration::from_secs(7);
const FIRST_ROWS_BYTES: usize = 8 << 20;

/// The next offset of each partition, by scan and topic.
type Positions = BTreeMap<String, Vec<i64>>;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Mark {
    done: Positions,
    /// Without transactions: some changes up to here may have been published too.
    begun: Option<Positions>,
    /// While the bootstrap's rows go out: the sink, the key to go on from, and the count so far.
    first_rows: Option<(usize, String, u64)>,
    /// Of the plan's clocked nodes, as of `done`. Idle timeouts make them more than the offsets say.
    watermarks_ms: Vec<i64>,
}

fn key(standing: &Standing) -> String {
    format!("{}:{}", standing.scan, standing.topic.as_ref().map_or("", |(name, _)| name))
}

fn positions(progress: &Progress) -> Positions {
    progress.tables.iter().map(|standing| (key(standing), standing.positions())).collect()
}

fn covers(ahead: &Positions, behind: &Positions) -> bool {
    behind.iter().all(|(key, offsets)| {
        let reached = |partition| {
            ahead.get(key).and_then(|offsets| offsets.get(partition)).copied().unwrap_or(0)
        };
        offsets.iter().enumerate().all(|(partition, offset)| reached(partition) >= *offset)
    })
}

pub struct Publisher<'a> {
    job: &'a Job,
    outlet: Outlet,
    pub is_owner: bool,
    /// `None` until something has been published.
    mark: Option<Mark>,
    marked_at: Instant,
    /// Whether the next epoch's changes are published already, or are not this replica's to publish.
    is_silent: bool,
    /// How far the next epoch may read.
    limit: Option<Positions>,
}

impl<'a> Publisher<'a> {
    /// The owner first publishes what is left of the bootstrap's rows.
    pub fn new(job: &'a Job, published: &Published) -> Result<Self> {
        if job.control.flags().is_owner && !published.progress.has_published {
            check_lease(job)?;
        }
        let is_owner = job.control.flags().is_owner;
        let outlet = Outlet::new(
            &job.sinks,
            &format!("thawline-{}-{}", job.name, job.generation),
            is_owner,
        )?;
        let mut publisher = Self {
            job,
            outlet,
            is_owner,
            mark: None,
            marked_at: Instant::now(),
            is_silent: true,
            limit: None,
        };
        publisher.read_mark()?;
        if !is_owner {
            return Ok(publisher);
        }
        let (progress, own) = (&published.progress, positions(&published.progress));
        if publisher.mark.is_none() && !progress.has_published && job.node.registry.shared.is_some()
        {
            // No later bootstrap could end at the same offsets.
            job.store_checkpoint(published, true).and_then(|_| check_lease(job))?;
        }
        let first_rows = (!progress.has_published).then(Default::default);
        let mut mark = publisher.mark.take().unwrap_or(Mark {
            done: own.clone(),
            first_rows,
            ..Mark::default()
        });
        if !covers(mark.begun.as_ref().unwrap_or(&mark.done), &own)
            || mark.first_rows.is_some() && mark.done != own
        {
            return Err(error!(
                Conflict,
                "the job's state was built anew, and does not match what it has published"
            )
            .with_hint(
                "Start this replica on an empty disk, so that it restores a checkpoint. If there is none, delete the job and submit it again, which publishes every row once more.",
            ));
        }
        publisher.publish_first_rows(&mut mark, published)?;
        publisher.mark = Some(mark);
        Ok(publisher)
    }

    fn read_mark(&mut self) -> Result<()> {
        let text = self.outlet.bookmark()?;
        self.mark = text
            .map(|text| stored::decode(text.as_bytes(), "the job's bookmark in Kafka"))
            .transpose()?;
        self.marked_at = Instant::now();
        let sent = self
            .mark
            .as_ref()
            .and_then(|mark| mark.first_rows.as_ref())
            .map_or(0, |(_, _, sent)| *sent);
        self.job.first_rows_sent.store(sent, Relaxed);
        Ok(())
    }

    fn publish_first_rows(&mut self, mark: &mut Mark, published: &Published) -> Result<()> {
        while let Some((sink, from, sent)) = mark.first_rows.clone() {
            self.job.control.check()?;
            let (mut page, mut next) = (Page::default(), None);
            let from = BASE64_STANDARD
                .decode(from)
                .map_err(|cause| error!(Storage, "the job's bookmark is damaged: {cause}"))?;
            _ = published.snapshot.scan(
                self.job.plan.sinks[sink].node,
                [&from, &[AFTER_ALL]],
                false,
                |key, value| {
                    // A key too long for the bookmark is passed.
                    if page.bytes() > FIRST_ROWS_BYTES
                        && (key.len() < 1024 || page.bytes() > 4 * FIRST_ROWS_BYTES)
                    {
                        next = Some((sink, BASE64_STANDARD.encode(key)));
                        return Ok(ControlFlow::Break(()));
                    }
                    page.push(&[], value);
                    Ok(ControlFlow::Continue(()))
                },
            )?;
            let next =
                next.or((sink + 1 < self.job.sinks.len()).then(|| (sink + 1, String::new())));
            let sent = sent + page.len() as u64;
            mark.first_rows = next.map(|(sink, from)| (sink, from, sent));
            self.outlet.publish(
                page.iter().map(|(_, change)| (sink, change)),
                &text(mark),
                false,
            )?;
            self.job.first_rows_sent.store(sent, Relaxed);
        }
        Ok(())
    }

    /// Decides what the next epoch is for. Call it before each poll.
    pub fn prepare(&mut self, progress: &Progress) -> Result<()> {
        if !self.is_owner && self.marked_at.elapsed() >= FOLLOW_INTERVAL {
            self.read_mark()?;
        }
        let own = positions(progress);
        (self.is_silent, self.limit) = match &self.mark {
            // The bootstrap's rows are stored as of these offsets, and may yet be this replica's to publish.
            None | Some(Mark { first_rows: Some(_), .. }) => (true, Some(own)),
            Some(mark) if !self.is_owner || !covers(&own, &mark.done) => {
                (true, Some(mark.done.clone()))
            }
            Some(mark) if mark.watermarks_ms > progress.watermarks_ms && mark.begun.is_none() => {
                (true, Some(own))
            }
            Some(mark) => (false, mark.begun.clone().filter(|begun| !covers(&own, begun))),
        };
        Ok(())
    }

    pub fn limits(&self, standing: &Standing) -> Option<Vec<i64>> {
        self.limit.as_ref().map(|limit| limit.get(&key(standing)).cloned().unwrap_or_default())
    }

    /// While it follows the bookmark: the owner's watermarks once `progress` is level with it, or else none.
    pub fn dictated_watermarks(&self, progress: &Progress) -> Option<&[i64]> {
        let level = self.mark.as_ref().filter(|mark| covers(&positions(progress), &mark.done));
        self.is_silent.then(|| level.map_or(&[][..], |mark| &mark.watermarks_ms))
    }

    /// Whether the bootstrap's rows have all gone out.
    pub fn has_begun(&self) -> bool {
        self.mark.as_ref().is_some_and(|mark| mark.first_rows.is_none())
    }

    /// Takes the changes for the sinks out of an epoch, which may commit once this has succeeded.
    pub fn publish(&mut self, epoch: &Epoch, progress: &mut Progress) -> Result<()> {
        let changes: Vec<_> =
            self.job.plan.sinks.iter().map(|sink| epoch.take(sink.node)).collect();
        for sink in self.job.plan.sinks.iter().filter(|_| self.has_begun()) {
            progress.statistics.entry(sink.node).or_default().state = Default::default();
            if !progress.has_published {
                epoch.clear(sink.node);
            }
        }
        progress.has_published |= self.has_begun();
        let Some(old) = self.mark.as_ref().filter(|_| !self.is_silent) else { return Ok(()) };
        let (reached, watermarks_ms) = (positions(progress), progress.watermarks_ms.clone());
        let begun = old.begun.clone().filter(|begun| !covers(&reached, begun));
        let mut mark = Mark { done: reached, begun, first_rows: None, watermarks_ms };
        let is_empty = changes.iter().all(Page::is_empty);
        if !self.outlet.is_transactional() && !is_empty {
            check_lease(self.job)?;
            // The bookmark goes first, so that whoever repeats these changes ends an epoch where this one does.
            let done = self.job.published.load().as_ref().map(|before| positions(&before.progress));
            mark = Mark {
                done: done.unwrap_or_default(),
                begun: mark.begun.or(Some(mark.done)),
                ..old.clone()
            };
        }
        if mark != *old || !is_empty || self.marked_at.elapsed() > RENEWAL_INTERVAL {
            let changes = changes
                .iter()
                .enumerate()
                .flat_map(|(sink, page)| page.iter().map(move |(_, change)| (sink, change)));
            self.outlet.publish(changes, &text(&mark), true)?;
            (self.mark, self.marked_at) = (Some(mark), Instant::now());
        }
        Ok(())
    }

    /// Whether an epoch is needed though no record has come.
    pub fn has_news(&self, progress: &Progress) -> bool {
        let is_unsettled = |mark: &Mark| {
            mark.begun.is_some() && self.limit.is_none()
                || self.marked_at.elapsed() > RENEWAL_INTERVAL
        };
        self.has_begun() && !progress.has_published
            || !self.is_silent && self.mark.as_ref().is_some_and(is_unsettled)
    }
}

/// Only a transaction shuts an earlier owner out. Anything else needs recent word from the store.
fn check_lease(job: &Job) -> Result<()> {
    let is_recent = job.node.confirmed_at.lock().is_some_and(|at| at.elapsed() < LEASE);
    if job.node.registry.shared.is_none() || is_recent && job.control.flags().is_owner {
        return Ok(());
    }
    Err(error!(
        Unavailable,
        "publishing waits until the checkpoint store confirms that this replica owns the job"
    ))
}

fn text(mark: &Mark) -> String {
    serde_json::to_string(mark).expect("a mark is plain data")
}
