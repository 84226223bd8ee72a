//! The stages that read the sources, as [`thawline_hybrid::Division`] lays out.

use thawline_core::Result;
use thawline_core::parallel::Round;
use thawline_core::sort::Sorted;
use thawline_engine::Engine;
use thawline_hybrid::{Division, Reading};
use thawline_sql::plan::NodeId;

use super::Task;
use super::building::Built;
use crate::post::Label;

impl<'a> Task<'a> {
    fn divisions(&self) -> impl Iterator<Item = (usize, &'a Division)> + use<'a> {
        self.attempt.orders.divisions.iter().enumerate()
    }

    fn scan_node(&self, division: &Division) -> NodeId {
        self.attempt.planned.plan.scan_node(division.standing.scan)
    }

    pub fn sight(&mut self) -> Result<()> {
        for (number, division) in self.divisions().filter(|(_, each)| each.has_positions) {
            let (source, lake) =
                (&self.attempt.sources[number], self.attempt.lake(division.standing.scan)?);
            let work = (&self.machine.spill, Round::ENDLESS, &(|_, _| self.keep_going()) as _);
            for (owner, sighting) in
                division.sight((source, &lake), self.portion, work)?.iter().enumerate()
            {
                self.send_note(owner, Label::Sighting(number), sighting)?;
            }
        }
        Ok(())
    }

    pub fn settle(&mut self) -> Result<()> {
        for (number, division) in self.divisions().filter(|(_, each)| each.has_positions) {
            let sightings = self.take_notes(Label::Sighting(number))?;
            let (reading, repeats) = division.settle(self.portion, sightings);
            self.send_note(self.portion.index, Label::Reading(number), &reading)?;
            for (task, repeats) in &repeats {
                self.send_note(*task, Label::Repeats(number), repeats)?;
            }
        }
        Ok(())
    }

    fn take_reading(&mut self, number: usize) -> Result<Reading> {
        Ok(self.take_notes(Label::Reading(number))?.pop().expect("the stage before has sent it"))
    }

    pub fn scan(&mut self) -> Result<()> {
        let (attempt, mut engine) = (self.attempt, self.engine()?);
        for (number, division) in self.divisions() {
            let (mut reading, repeats) = if division.has_positions {
                (self.take_reading(number)?, self.take_notes(Label::Repeats(number))?)
            } else {
                (division.settle(self.portion, Vec::new()).0, Vec::new())
            };
            if division.has_lake {
                let lake = attempt.lake(division.standing.scan)?;
                let (held, ranges) = engine.feed(self.scan_node(division), |sinks| {
                    division.scan(
                        (&attempt.sources[number], &lake),
                        (self.portion, &mut reading, &repeats),
                        (&attempt.orders.skipped, sinks),
                        (&self.machine.spill, Round::ENDLESS, &|_, _| self.keep_going()),
                    )
                })?;
                self.export(held, ranges, |owner, block| {
                    self.outbox.send(owner, Label::Rows(number), block)
                })?;
            }
            if division.must_replay {
                self.send_note(self.portion.index, Label::Reading(number), &reading)?;
            } else {
                self.follow(&mut engine, number, (reading, Sorted::default()))?;
            }
        }
        if self.portion.index == 0 {
            engine.feed_all_values()?;
        }
        self.hand_over(engine, Built::default())
    }

    pub fn replay(&mut self) -> Result<()> {
        let mut engine = self.engine()?;
        for (number, _) in self.divisions().filter(|(_, each)| each.must_replay) {
            let held = (self.take_reading(number)?, self.take_sort(Label::Rows(number))?);
            self.follow(&mut engine, number, held)?;
        }
        self.hand_over(engine, Built::default())
    }

    /// Every task needs every section, for the watermarks.
    fn follow(
        &self,
        engine: &mut Engine,
        number: usize,
        (reading, rows): (Reading, Sorted),
    ) -> Result<()> {
        let (attempt, division) = (self.attempt, &self.attempt.orders.divisions[number]);
        let section = engine.feed(self.scan_node(division), |sinks| {
            division.follow(
                &attempt.sources[number],
                (self.portion, reading, rows),
                (&attempt.orders.skipped, sinks),
                (&self.machine.spill, Round::ENDLESS, &|_, _| self.keep_going()),
            )
        })?;
        (0..self.portion.count)
            .try_for_each(|task| self.send_note(task, Label::Section(number), &section))
    }
}
