//! The stages that apply keyed nodes and upload their state, and the one that reports it.

use serde::{Deserialize, Serialize};
use thawline_core::sort::{KeyRange, Sorted};
use thawline_core::{Result, error};
use thawline_engine::{Engine, Statistics, is_hashed};
use thawline_hybrid::Section;
use thawline_jobs::cluster::{self, Outcome, Progress, encode, transient};
use thawline_jobs::now_ms;
use thawline_objects::Contents;
use thawline_sql::plan::NodeId;
use thawline_state::BulkLoad;
use thawline_state::layout::KEY_GROUPS;

use super::Task;
use crate::post::Label;

/// What a task leaves behind. It travels with the task's rows, so only runs that count are reported.
#[derive(Default, Serialize, Deserialize)]
pub struct Built {
    files: Vec<(String, Contents)>,
    statistics: Statistics,
}

impl Task<'_> {
    pub fn engine(&self) -> Result<Engine> {
        Engine::alone(&self.attempt.planned.plan, self.machine.spill.clone())
    }

    /// Where the job stands once all has been read, but for its statistics.
    fn progress(&mut self) -> Result<Progress> {
        let (attempt, mut progress) = (self.attempt, Progress::default());
        for (number, division) in attempt.orders.divisions.iter().enumerate() {
            let sections: Vec<Section> = self.take_notes(Label::Section(number))?;
            progress.records += sections.iter().map(|section| section.records).sum::<u64>();
            progress.tables.push(division.join(&sections));
        }
        let scans = (&attempt.planned.plan, &attempt.tables[..]);
        progress.watermarks_ms = cluster::watermarks_after_history(scans, &progress.tables);
        Ok(progress)
    }

    pub fn build(&mut self, nodes: &[NodeId]) -> Result<()> {
        let (machine, mut engine, mut built) = (self.machine, self.engine()?, Built::default());
        engine.advance_to(&self.progress()?.watermarks_ms);
        let directory = tempfile::tempdir_in(&machine.spill.directory)?;
        let load = BulkLoad::new(&machine.storage, directory.path(), Vec::new());
        for &node in nodes {
            let input = self.take_sort(Label::Records(node, self.portion.index))?;
            let statistics =
                engine.load_node((node, input), &load, now_ms(), &|| self.keep_going())?;
            built.statistics.insert(node, statistics);
        }
        for file in load.finished() {
            let name = format!("files/{}", cluster::random_id());
            let key = self.attempt.ticket.key(&name);
            let contents = machine.objects.upload(&load.path(file), &key, &|| self.keep_going());
            built.files.push((name, contents.map_err(transient)?));
        }
        self.hand_over(engine, built)
    }

    /// Sends what the engine has not applied to the tasks that own its keys.
    pub fn hand_over(&self, mut engine: Engine, mut built: Built) -> Result<()> {
        for (node, sorted) in engine.take_pending(&mut built.statistics) {
            if sorted.records() > 0 {
                let ranges = KeyRange::between(self.cuts(node, &sorted).map_err(transient)?)
                    .into_iter()
                    .enumerate();
                self.export(sorted, ranges, |owner, block| self.send_records(node, owner, block))?;
            }
        }
        self.send_note(0, Label::Built, &built)
    }

    /// Operators' state is cut between key groups. A view keeps its keys in order, and its files must
    /// not overlap, so all tasks cut it where the first would cut its own sample.
    fn cuts(&self, node: NodeId, sample: &Sorted) -> Result<Vec<Vec<u8>>> {
        let (count, objects, ticket) =
            (self.portion.count, &self.machine.objects, &self.attempt.ticket);
        if is_hashed(&self.attempt.planned.plan.nodes[node].step) {
            return Ok((1..count)
                .map(|task| vec![(task * KEY_GROUPS as usize / count) as u8])
                .collect());
        }
        let (name, own) = (format!("cuts/{node}-{count}"), sample.cuts(count));
        if objects.create(&ticket.key(&name), encode(&own))? {
            return Ok(own);
        }
        ticket.read(objects, &name)?.ok_or_else(|| error!(Conflict, "the bootstrap was given up"))
    }

    pub fn report(&mut self) -> Result<()> {
        if self.portion.index > 0 {
            return Ok(());
        }
        let mut outcome = Outcome { progress: self.progress()?, files: Vec::new() };
        for built in self.take_notes::<Built>(Label::Built)? {
            outcome.files.extend(built.files);
            for (node, change) in built.statistics {
                outcome.progress.statistics.entry(node).or_default().add(change);
            }
        }
        self.machine
            .objects
            .create(&self.attempt.ticket.key("outcome"), encode(&outcome))
            .map(drop)
            .map_err(transient)
    }
}
