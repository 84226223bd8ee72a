//! Divides the reading of a source among tasks that share no memory.
//!
//! A task reads its portion of the lake's files, and owns its portion of the topic's partitions. It
//! first *sights* the positions in its files. Each owner then *settles* its partitions' seams, and
//! tells every task which of its rows an earlier task has too. Tasks *scan* their files without those,
//! and owners *follow* their partitions from the seam to an end that was fixed beforehand. So a task
//! that runs again gives the same rows, or else another [`Section`].

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use thawline_core::Result;
use thawline_core::parallel::Portion;
use thawline_core::sort::{KeyRange, Sorted};
use thawline_core::table::Sink;
use thawline_iceberg::Lake;

use crate::history::{Repeats, Rows, Scanning, Sighting, Work, partition_range};
use crate::{Intake, Partition, Reading, RecordId, Source, Standing};

#[derive(Serialize, Deserialize)]
pub struct Division {
    /// Before anything has been read.
    pub standing: Standing,
    ends: Vec<i64>,
    pub has_lake: bool,
    /// Whether the lake's rows hold positions, and so must be sighted.
    pub has_positions: bool,
    /// Whether they go to their partitions' owners, to be read in order.
    pub must_replay: bool,
    /// About how many rows and records there are.
    pub rows: u64,
}

/// What one owner has read.
#[derive(Serialize, Deserialize)]
pub struct Section {
    pub records: u64,
    /// Without its partitions.
    counts: Standing,
    partitions: Vec<(usize, Partition)>,
}

impl Division {
    pub fn new(source: &Source, lake: Option<&Lake>, mut standing: Standing) -> Result<Self> {
        let rows = lake.map(|lake| Rows::new(source, lake)).transpose()?;
        // A table with no snapshot may have one by the time that a task looks.
        let rows = rows.filter(|_| standing.snapshot.is_some());
        let ends = source.topic.iter().map(|topic| topic.ends(&standing.topic_id)).next();
        let ends = ends.transpose()?.unwrap_or_default();
        let lag = |(number, end): (usize, &i64)| (end - standing.partition(number).position).max(0);
        let backlog = ends.iter().enumerate().map(lag).sum::<i64>() as u64;
        let (lake_rows, has_positions) =
            (lake.map_or(0, |lake| lake.rows), rows.as_ref().is_some_and(Rows::have_positions));
        Ok(Self {
            has_lake: rows.is_some(),
            must_replay: rows.as_ref().is_some_and(Rows::need_sorting),
            rows: if has_positions { lake_rows.max(backlog) } else { lake_rows + backlog },
            standing,
            ends,
            has_positions,
        })
    }

    /// Reads only the positions. Gives a sighting for each owner.
    pub fn sight(
        &self,
        (source, lake): (&Source, &Lake),
        portion: Portion,
        work: Work,
    ) -> Result<Vec<Sighting>> {
        let (mut rows, mut scanning) = (Rows::new(source, lake)?, Scanning::new(&self.standing));
        (rows.request.portion, rows.request.wanted) = (portion, Vec::new());
        let intake = Intake::new(source, &self.standing, &[]);
        scanning.scan(lake, (&rows, &intake), &mut [()], None, work)?;
        Ok(scanning.tally.split(portion))
    }

    /// Starts an owner's reading. Also gives the repeats that each task must leave out.
    pub fn settle(
        &self,
        portion: Portion,
        mut sightings: Vec<Sighting>,
    ) -> (Reading, Vec<(usize, Repeats)>) {
        let mut reading = Reading::new(self.standing.clone());
        let bound = |(number, end): (usize, &i64)| {
            if portion.owns(number) { self.standing.bound(number).min(*end) } else { 0 }
        };
        reading.standing.bounds = Some(self.ends.iter().enumerate().map(bound).collect());
        sightings.sort_by_key(|sighting| sighting.task);
        let tally = &mut reading.scanning.tally;
        let repeats = sightings.into_iter().map(|each| (each.task, tally.absorb(each))).collect();
        tally.forget_positions();
        if self.has_positions {
            reading.settle_seams(self.must_replay);
        }
        (reading, repeats)
    }

    /// Rows go to `sink`, unless they must be replayed: then each range is for the owner named with it.
    pub fn scan(
        &self,
        (source, lake): (&Source, &Lake),
        (portion, reading, repeats): (Portion, &mut Reading, &[Repeats]),
        (named, sinks): (&[RecordId], &mut [impl Sink]),
        work: Work,
    ) -> Result<(Sorted, Vec<(usize, KeyRange)>)> {
        let (mut rows, mut scanning) = (Rows::new(source, lake)?, Scanning::new(&self.standing));
        rows.request.portion = portion;
        repeats.iter().for_each(|repeats| scanning.tally.leave_out(repeats));
        let intake = Intake::new(source, &reading.standing, named);
        scanning.feed(lake, (&rows, &intake), sinks, work)?;
        intake.finish(&mut reading.standing)?;
        let partitions = 0..scanning.tally.seams().len();
        let ranges = partitions.map(|number| (number % portion.count, partition_range(number)));
        if !self.has_positions {
            reading.scanning.tally = scanning.tally;
            reading.settle_seams(false);
        }
        Ok((scanning.sorted, ranges.collect()))
    }

    /// Reads an owner's partitions to their ends, beginning with the lake's rows to be `replayed`.
    pub fn follow(
        &self,
        source: &Arc<Source>,
        (portion, mut reading, replayed): (Portion, Reading, Sorted),
        (named, sinks): (&[RecordId], &mut [impl Sink]),
        work: Work,
    ) -> Result<Section> {
        reading.scanning.sorted = replayed;
        let has_partitions = portion.index < reading.standing.partitions.len();
        if let Some(topic) = &source.topic
            && has_partitions
            && !self.has_positions
            && source.table.starts_at_earliest()
        {
            // Retention has gone on while the task waited for its turn.
            for (number, earliest) in
                topic.earliest(&self.standing.topic_id)?.into_iter().enumerate()
            {
                let partition = reading.standing.partition(number);
                (partition.seam, partition.position) = (earliest, earliest);
            }
        }
        while has_partitions && !reading.is_done() {
            reading.read((source, None), named, sinks, work)?;
        }
        let partitions = std::mem::take(&mut reading.standing.partitions).into_iter().enumerate();
        Ok(Section {
            partitions: partitions.filter(|(number, _)| portion.owns(*number)).collect(),
            counts: Standing { bounds: None, ..reading.standing },
            records: reading.records,
        })
    }

    /// The standing that one reader of everything would have reached.
    pub fn join(&self, sections: &[Section]) -> Standing {
        let mut whole = self.standing.clone();
        for Section { counts, partitions, .. } in sections {
            partitions
                .iter()
                .for_each(|(number, partition)| *whole.partition(*number) = *partition);
            whole.history_rows += counts.history_rows;
            whole.duplicate_rows += counts.duplicate_rows;
            whole.missing_offsets += counts.missing_offsets;
            whole.note_skipped(counts.skipped_records, counts.last_skipped.clone());
            whole.outlier =
                whole.outlier.into_iter().chain(counts.outlier).max_by_key(|each| each.ahead_ms);
        }
        whole
    }
}
