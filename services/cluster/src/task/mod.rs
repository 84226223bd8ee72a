//! One task of one stage. It takes the parcels that are for its stage, and passes the others on.

mod building;
mod reading;

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use serde::Serialize;
use serde::de::DeserializeOwned;
use thawline_core::parallel::{Portion, Round};
use thawline_core::sort::{Import, KeyRange, Sorted};
use thawline_core::{Code, Result, bail};
use thawline_jobs::cluster::{self, Failure, Stage, Ticket, decode, encode};
use thawline_sql::plan::NodeId;

use crate::attempts::{Attempt, Attempts, Machine};
use crate::post::{Inbox, Label, Outbox};

/// Ballista would try again at once.
const BEFORE_A_RETRY: Duration = Duration::from_secs(2);

struct Task<'a> {
    machine: &'a Machine,
    attempt: &'a Attempt,
    stage: usize,
    portion: Portion,
    outbox: &'a Outbox,
    notes: BTreeMap<Label, Vec<Vec<u8>>>,
    sorts: BTreeMap<Label, Import>,
    /// Of the sections received, in any order.
    digest: u64,
}

pub fn run(
    attempts: &Attempts,
    (ticket, stage, portion): (&Ticket, usize, Portion),
    (inbox, outbox): (Inbox, &Outbox),
) -> Result<(), Failure> {
    let started = Instant::now();
    let outcome = attempts.get(ticket).map_err(Failure::from).and_then(|attempt| {
        let (machine, notes, sorts) = (&attempts.machine, BTreeMap::new(), BTreeMap::new());
        let task =
            Task { machine, attempt: &attempt, stage, portion, outbox, notes, sorts, digest: 0 };
        task.run(&attempt.orders.stages[stage], inbox).map_err(|error| Failure {
            error: attempt.planned.redactor.error(error),
            needs_rebuild: attempt.sources.iter().position(|source| source.wants_rebuild()),
        })
    });
    let (attempt, task, took) = (&ticket.attempt, portion.index, started.elapsed());
    match &outcome {
        Ok(()) => tracing::info!(
            attempt,
            stage,
            task,
            ?took,
            sent_bytes = outbox.sent_bytes(),
            "a task is done"
        ),
        Err(Failure { error, .. }) => {
            tracing::warn!(attempt, stage, task, "a task has failed: {error}");
            if error.code == Code::Unavailable {
                std::thread::sleep(BEFORE_A_RETRY);
            }
        }
    }
    outcome
}

impl Task<'_> {
    fn run(mut self, stage: &Stage, inbox: Inbox) -> Result<()> {
        inbox.for_each(|label, body| self.receive(stage, label, body))?;
        self.keep_going()?;
        match stage {
            Stage::Sight => self.sight(),
            Stage::Settle => self.settle(),
            Stage::Scan => self.scan(),
            Stage::Replay => self.replay(),
            Stage::Build(nodes) => self.build(nodes),
            Stage::Report => return self.report(),
        }?;
        self.outbox.end(self.portion.index, self.digest)
    }

    fn receive(&mut self, stage: &Stage, label: Label, body: &[u8]) -> Result<()> {
        match label {
            Label::Records(node, owner) if !stage.builds(node) => {
                self.send_records(node, owner, body.to_vec())?
            }
            Label::Records(..) | Label::Rows(_) => {
                self.sorts.entry(label).or_default().add(body, &self.machine.spill)?
            }
            _ => self.notes.entry(label).or_default().push(body.to_vec()),
        }
        if let Label::Section(_) = label {
            self.digest = self.digest.wrapping_add(cluster::checksum(&(label, body)));
        }
        if matches!(label, Label::Section(_) | Label::Built) && *stage != Stage::Report {
            self.outbox.send(self.portion.index, label, body.to_vec())?;
        }
        self.keep_going()
    }

    fn keep_going(&self) -> Result<()> {
        if self.attempt.is_over.load(Relaxed) {
            bail!(Conflict, "the bootstrap was given up");
        }
        self.outbox.check()
    }

    fn take_notes<T: DeserializeOwned>(&mut self, label: Label) -> Result<Vec<T>> {
        let notes = self.notes.remove(&label).unwrap_or_default();
        notes.into_iter().map(|note| decode(&note, "a task's note")).collect()
    }

    fn take_sort(&mut self, label: Label) -> Result<Sorted> {
        self.sorts.remove(&label).unwrap_or_default().finish()
    }

    fn send_note(&self, task: usize, label: Label, note: &impl Serialize) -> Result<()> {
        self.outbox.send(task, label, encode(note))
    }

    /// Ballista holds all that one task sends another in memory. So records that must wait for a later
    /// stage are spread over all tasks meanwhile.
    fn send_records(&self, node: NodeId, owner: usize, block: Vec<u8>) -> Result<()> {
        let is_due = self.attempt.orders.stages[self.stage + 1].builds(node);
        let task = if is_due { owner } else { (owner + self.portion.index) % self.portion.count };
        self.outbox.send(task, Label::Records(node, owner), block)
    }

    /// Gives `send` each range's blocks, with the task that owns it.
    fn export(
        &self,
        mut sorted: Sorted,
        ranges: impl IntoIterator<Item = (usize, KeyRange)>,
        send: impl Fn(usize, Vec<u8>) -> Result<()>,
    ) -> Result<()> {
        sorted.limit_fan_in(&self.machine.spill, Round::ENDLESS)?;
        ranges
            .into_iter()
            .try_for_each(|(task, range)| sorted.export(&range, |block| send(task, block)))
    }
}
