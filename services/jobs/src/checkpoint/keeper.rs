//! When checkpoints are taken: on request, and by a job's owner as soon as it is live and then
//! periodically.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use thawline_core::{Code, Result, error};
use thawline_hybrid::Signal;
use thawline_objects::Objects;

use super::{Manifest, Shelf, write};
use crate::control::Thread;
use crate::runner::Backoff;
use crate::shared::transient;
use crate::status::{CheckpointStatus, StoredCheckpoint};
use crate::{Job, Published, position};

#[derive(Default)]
pub struct Checkpoints {
    /// The newest that this node knows of, and when it was last known to be up to date.
    newest: Mutex<Option<(StoredCheckpoint, Option<Instant>)>>,
    pub uploaded_bytes: AtomicU64,
    pub failures: AtomicU64,
    pub nudge: Signal,
    writing: Mutex<()>,
    /// The objects of the checkpoint being written, by size and checksum.
    pub(super) attempt: Mutex<HashMap<(u64, u64), String>>,
    pub(super) damaged: Mutex<Vec<u64>>,
}

impl Checkpoints {
    pub(super) fn note(
        &self,
        manifest: &Manifest,
        uploaded_bytes: u64,
        current_at: Option<Instant>,
    ) -> StoredCheckpoint {
        let (number, position) = (manifest.number, manifest.position.clone());
        let stored = StoredCheckpoint { number, bytes: manifest.bytes(), uploaded_bytes, position };
        self.uploaded_bytes.fetch_add(uploaded_bytes, Relaxed);
        let mut newest = self.newest.lock();
        let same = newest.take().map(|(known, _)| known).filter(|known| known.number == number);
        newest.insert((same.unwrap_or(stored), current_at)).0.clone()
    }

    pub fn shown(&self) -> Option<CheckpointStatus> {
        let (StoredCheckpoint { number, bytes, uploaded_bytes, .. }, at) =
            self.newest.lock().clone()?;
        Some(CheckpointStatus {
            number,
            age_ms: at.map(|at| at.elapsed().as_millis() as u64),
            bytes,
            uploaded_bytes,
        })
    }
}

impl Job {
    fn objects(&self) -> Result<&Objects> {
        self.node.registry.shared.as_ref().map(|shared| &shared.objects).ok_or_else(|| {
            error!(Conflict, "this server has nowhere to store checkpoints")
                .with_hint("Start it with --checkpoint-url.")
        })
    }

    /// Returns once a checkpoint of what readers see now is stored.
    pub fn checkpoint(&self) -> Result<StoredCheckpoint> {
        self.objects()?;
        let (published, _) = self
            .current()
            .ok_or_else(|| error!(NotReady, "job `{}` is not live yet", self.name))?;
        self.store_checkpoint(&published, false)
    }

    pub(crate) fn store_checkpoint(
        &self,
        published: &Published,
        only_if_changed: bool,
    ) -> Result<StoredCheckpoint> {
        let (objects, started) = (self.objects()?, Instant::now());
        let _writing = self.checkpoints.writing.lock();
        let unchanged = || {
            let shelf = Shelf::list(objects, &self.generation)?;
            let newest =
                shelf.numbers.last().map(|number| shelf.manifest(*number)).transpose()?.flatten();
            // A replica that lags must not put an older state in front.
            Result::<_>::Ok(newest.filter(|newest| {
                let suffices = match newest.position == published.position {
                    true => {
                        only_if_changed
                            && newest.is_live >= published.progress.fresh_at_ms.is_some()
                    }
                    false => position::is_at_least(&newest.position, &published.positions),
                };
                suffices && newest.files.iter().all(|file| shelf.is_sound(file))
            }))
        };
        let outcome = unchanged().and_then(|same| {
            same.map_or_else(|| write::write(self, objects, published), |same| Ok((same, 0)))
        });
        let (manifest, uploaded_bytes) = outcome.map_err(|error| {
            self.checkpoints.failures.fetch_add(u64::from(error.code != Code::Cancelled), Relaxed);
            transient(error).context("cannot store a checkpoint")
        })?;
        tracing::debug!(
            job = self.name,
            number = manifest.number,
            uploaded_bytes,
            "the checkpoint is up to date"
        );
        Ok(self.checkpoints.note(&manifest, uploaded_bytes, Some(started)))
    }
}

/// Runs until the job stops.
pub fn keep(job: &Job) {
    let (mut due, mut backoff) = (Instant::now(), Backoff::default());
    while !job.is_stopped() {
        // What the disk says of the owner may be out of date.
        let is_owner = job.control.flags().is_owner && job.node.registry.is_known(&job.name);
        match job.current().filter(|_| is_owner && due <= Instant::now()) {
            Some((published, _)) => {
                let trouble = job.store_checkpoint(&published, true).err();
                let wait =
                    if trouble.is_some() { backoff.next() } else { job.node.checkpoint_interval };
                due = Instant::now() + wait;
                job.note_trouble(
                    Thread::Keeper,
                    trouble.filter(|error| error.code != Code::Cancelled),
                );
                job.node.sync_nudge.wake();
            }
            None if !is_owner => job.note_trouble(Thread::Keeper, None),
            None => {}
        }
        let left = due.checked_duration_since(Instant::now());
        job.checkpoints.nudge.wait(left.unwrap_or(Duration::MAX).min(Duration::from_secs(1)));
    }
}
