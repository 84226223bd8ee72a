//! One task of one stage. It takes the parcels that are for its stage, and passes the others on.

mod building;
mod reading;

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use serde::Serialize;
use serde::de::DeserializeOwned;
use thawline_core::parallel::Portion;
use thawline_core::sort::{Import, KeyRange, Sorted};
use thawline_core::{Code, Result, bail};
use thawline_jobs::cluster::{Failure, Stage, Ticket, decode, encode};

use crate::attempts::{Attempt, Attempts, Machine};
use crate::post::{Inbox, Label, Outbox};

/// Ballista would try again at once.
const BEFORE_A_RETRY: Duration = Duration::from_millis(500);

struct Task<'a> {
    machine: &'a Machine,
    attempt: &'a Attempt,
    portion: Portion,
    outbox: &'a Outbox,
    notes: BTreeMap<Label, Vec<Vec<u8>>>,
    sorts: BTreeMap<Label, Import>,
}

pub fn run(
    attempts: &Attempts,
    (ticket, stage, portion): (&Ticket, usize, Portion),
    (inbox, outbox): (Inbox, &Outbox),
) -> Result<(), Failure> {
    let started = Instant::now();
    let outcome = attempts.get(ticket).map_err(Failure::from).and_then(|attempt| {
        let (machine, notes, sorts) = (&attempts.machine, BTreeMap::new(), BTreeMap::new());
        let task = Task { machine, attempt: &attempt, portion, outbox, notes, sorts };
        task.run(&attempt.orders.stages[stage], inbox).map_err(|error| Failure {
            error: attempt.planned.redactor.error(error),
            needs_rebuild: attempt.sources.iter().position(|source| source.take_rebuild_request()),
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
        self.outbox.end(self.portion.index)
    }

    fn receive(&mut self, stage: &Stage, label: Label, body: &[u8]) -> Result<()> {
        let (is_taken, is_passed_on) = match (label, stage) {
            (Label::Records(node), Stage::Build(nodes)) if nodes.contains(&node) => (true, false),
            (Label::Section(_) | Label::Built, Stage::Report) => (true, false),
            (Label::Section(_), _) => (true, true),
            (Label::Records(_) | Label::Built, _) => (false, true),
            _ => (true, false),
        };
        if is_passed_on {
            self.outbox.send(self.portion.index, label, body.to_vec())?;
        }
        match label {
            _ if !is_taken => {}
            Label::Rows(_) | Label::Records(_) => {
                self.sorts.entry(label).or_default().add(body, &self.machine.spill)?
            }
            _ => self.notes.entry(label).or_default().push(body.to_vec()),
        }
        self.keep_going()
    }

    fn keep_going(&self) -> Result<()> {
        if self.attempt.is_over.load(Relaxed) {
            bail!(Unavailable, "the bootstrap was given up");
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

    /// Each range goes to the task named with it.
    fn send_sort(
        &self,
        label: Label,
        mut sorted: Sorted,
        ranges: &[(usize, KeyRange)],
    ) -> Result<()> {
        sorted.limit_fan_in(&self.machine.spill, thawline_core::parallel::Round::ENDLESS)?;
        ranges.iter().try_for_each(|(task, range)| {
            sorted.export(range, |block| self.outbox.send(*task, label, block))
        })
    }
}
