//! The records that retention removed before a job read them, taken from the lake's newest snapshot.

use std::time::Duration;

use parking_lot::Mutex;
use thawline_core::parallel::{self, Duty, Round};
use thawline_core::sort::{Sorted, Spill};
use thawline_core::table::ChangeMode;
use thawline_core::{Result, error};
use thawline_kafka::Polled;

use super::replay::Replay;
use super::{Rows, Scanning};
use crate::range::Seam;
use crate::{Intake, RecordId, Report, Source, Standing};

pub struct Gap {
    sorted: Sorted,
    /// Where Kafka takes over again in each partition.
    pub ends: Vec<i64>,
}

impl Gap {
    /// `None` unless the lake covers all of it.
    pub fn read(
        source: &Source,
        standing: &mut Standing,
        (spill, named, report): (&Spill, &[RecordId], Report),
    ) -> Result<Option<Self>> {
        let history = source.table.history.as_ref().filter(|history| history.seam == Seam::Offsets);
        let Some((history, topic)) = history.zip(source.topic.as_ref()) else { return Ok(None) };
        let (lake, earliest) = (history.open(None)?, topic.earliest(&standing.topic_id)?);
        if lake.snapshot == standing.snapshot {
            return Ok(None);
        }
        let needed = |partition: usize| earliest[partition].min(standing.bound(partition));
        let is_behind = |partition: &usize| standing.position(*partition) < needed(*partition);
        let behind: Vec<_> = (0..earliest.len()).filter(is_behind).collect();
        let bound =
            |partition| if behind.contains(&partition) { standing.bound(partition) } else { 0 };
        let wanted =
            Standing { bounds: Some((0..earliest.len()).map(bound).collect()), ..standing.clone() };

        let (mut rows, mut scanning) = (Rows::new(source, &lake)?, Scanning::new(&wanted));
        rows.want_from(
            behind.iter().map(|partition| standing.position(*partition)).min().unwrap_or(0),
        );
        let (intake, workers) =
            (Intake::new(source, standing, named), &mut vec![(); parallel::cores()]);
        // Each scan takes all cores, and memory for each.
        static SCANNING: Mutex<()> = Mutex::new(());
        let _turn = loop {
            match SCANNING.try_lock_for(Duration::from_millis(100)) {
                Some(turn) => break turn,
                None => report(0, 0)?,
            }
        };
        parallel::on_duty(Duty::Bootstrap, || {
            let work = (spill, Round::ENDLESS, &(|_, _| report(0, 0)) as _);
            scanning.scan(&lake, (&rows, &intake), workers, None, work)
        })?;
        scanning.sorted.limit_fan_in(spill, Round::ENDLESS)?;

        let is_log =
            rows.is_envelope || source.table.definition.change_mode() == ChangeMode::Append;
        let tally = &mut scanning.tally;
        for &partition in &behind {
            // A log that goes on past the bound lacks only what had no row, such as markers.
            if is_log && tally.passes_bound.get(partition) == Some(&true) {
                let found = tally.found.partition(partition);
                found.seam = found.seam.max(needed(partition));
            }
        }
        let ends = tally.seams();
        if behind
            .iter()
            .any(|partition| ends.get(*partition).is_none_or(|end| *end < needed(*partition)))
        {
            return Ok(None);
        }
        // A table of current rows has no trace of a key that was deleted meanwhile.
        if !is_log && tally.missing_offsets() > 0 {
            source.request_rebuild();
            let (lake, topic) = (&lake.name, &topic.name);
            return Err(error!(SeamGap, "retention has passed topic `{topic}`, and {lake} holds its current rows but not each change")
                .with_hint("Delete the job and submit it again, to build it from those rows."));
        }
        let reaches_back = |partition: &usize| tally.reaches_back.get(*partition) == Some(&true);
        if is_log && !behind.iter().all(reaches_back) {
            return Ok(None);
        }
        standing.missing_offsets += tally.missing_offsets();
        standing.duplicate_rows += tally.found.duplicate_rows;
        intake.finish(standing)?;
        Ok(Some(Self { sorted: scanning.sorted, ends }))
    }

    /// Takes from the partition that is furthest behind in time.
    pub fn poll(
        &self,
        from: &Standing,
        limit: &dyn Fn(usize) -> i64,
        most_bytes: usize,
    ) -> Result<Polled> {
        let left =
            |partition: usize| from.position(partition)..self.ends[partition].min(limit(partition));
        let open = (0..self.ends.len()).filter(|partition| !left(*partition).is_empty());
        let next = open.min_by_key(|partition| {
            from.partitions.get(*partition).map(|each| each.max_timestamp_ms)
        });
        let mut polled = Polled::default();
        if let Some(partition) = next {
            Replay::new(&self.sorted, partition, left(partition))?.poll(&mut polled, most_bytes)?;
        }
        Ok(polled)
    }
}
