//! Fills a status in.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;

use thawline_hybrid::{Standing, Table};

use super::*;
use crate::{Job, time};

impl Job {
    pub fn state(&self) -> State {
        let flags = self.control.flags();
        match &*self.published.load() {
            _ if flags.failure.is_some() => State::Failed,
            _ if flags.is_paused => State::Paused,
            None => State::Bootstrapping,
            Some(published)
                if published.progress.fresh_at_ms.is_some() && self.freshness.is_caught_up() =>
            {
                State::Live
            }
            Some(_) => State::CatchingUp,
        }
    }

    /// `None` once the job has been live.
    pub fn warming(&self) -> Option<Warming> {
        let Some(published) = self.published.load_full() else {
            return Some(self.gauge.lock().shown());
        };
        let rows = published.progress.records;
        let total_rows = rows
            + self
                .table_statuses(Some(&published))
                .iter()
                .map(|table| table.lag as u64)
                .sum::<u64>();
        let fraction = rows as f64 / total_rows.max(1) as f64;
        published.progress.fresh_at_ms.is_none().then(|| {
            Warming::estimate("catching up", rows, total_rows, fraction, self.gauge.lock().started)
        })
    }

    pub fn status(&self) -> Status {
        // The state is read first, so that `live` never comes with the figures of an earlier moment.
        let state = self.state();
        let (published, current) = (self.published.load_full(), self.current());
        let statistics = published.as_ref().map(|published| &published.progress.statistics);
        let watermarks: BTreeMap<_, _> = self
            .plan
            .clocked()
            .zip(published.iter().flat_map(|published| &published.progress.watermarks_ms))
            .collect();
        let operator = |(id, node): (usize, &thawline_sql::plan::Node)| {
            let statistics =
                statistics.and_then(|statistics| statistics.get(&id)).cloned().unwrap_or_default();
            let hot_keys = statistics
                .hot_keys()
                .iter()
                .map(|hot| HotKey { key: hot.key.clone(), changes: hot.changes })
                .collect();
            node.step.is_keyed().then(|| OperatorStatus {
                id,
                kind: self.kinds[id],
                rows: statistics.state.rows,
                bytes: statistics.state.bytes,
                late_rows: statistics.late_rows,
                watermark: watermarks.get(&id).and_then(|at_ms| Watermark::at(**at_ms)),
                hot_keys,
            })
        };
        let successor = self.successor.load_full();
        let change = successor.map(|new| ChangeStatus {
            state: new.state(),
            error: new.error(),
            progress: new.warming(),
        });
        let failed_change = change
            .as_ref()
            .filter(|change| change.state == State::Failed)
            .and_then(|change| change.error.clone());
        let error =
            self.error().or(failed_change.map(|error| error.context("the changed script failed")));
        let (checkpoints, is_owner) = (&self.checkpoints, self.control.flags().is_owner);
        Status {
            name: self.name.clone(),
            state,
            error: error.or_else(|| self.node.sync_trouble.lock().clone()),
            warnings: self.warnings.clone(),
            progress: self.warming(),
            staleness_ms: current.as_ref().map(|(_, staleness_ms)| *staleness_ms),
            records: published.as_ref().map_or(0, |published| published.progress.records),
            tables: self.table_statuses(published.as_deref()),
            views: self
                .plan
                .views
                .iter()
                .map(|view| {
                    ViewStatus::new(view, current.as_ref().map(|(published, _)| &**published))
                })
                .collect(),
            operators: self.plan.nodes.iter().enumerate().filter_map(operator).collect(),
            sinks: self.sink_statuses(published.as_deref()),
            change,
            checkpoint: checkpoints.shown(),
            is_owner,
            checkpoint_totals: CheckpointTotals {
                uploaded_bytes: checkpoints.uploaded_bytes.load(Relaxed),
                failures: checkpoints.failures.load(Relaxed),
            },
        }
    }

    fn error(&self) -> Option<Error> {
        let flags = self.control.flags();
        flags.failure.clone().or(flags.troubles.iter().flatten().next().cloned())
    }

    fn sink_statuses(&self, published: Option<&Published>) -> Vec<SinkStatus> {
        let mut sent = self.first_rows_sent.load(Relaxed);
        let status = |(table, sink): (&Table, &thawline_sql::plan::Sink)| {
            let statistics =
                published.and_then(|published| published.progress.statistics.get(&sink.node));
            let rows = statistics.map_or(0, |statistics| statistics.state.rows as u64);
            let pending_records = rows.saturating_sub(sent);
            sent -= rows - pending_records;
            let topic = self.redactor.text(table.only_topic().unwrap_or_default());
            SinkStatus { name: table.name().to_owned(), topic, pending_records }
        };
        self.sinks.iter().zip(&self.plan.sinks).map(status).collect()
    }

    fn table_statuses(&self, published: Option<&Published>) -> Vec<TableStatus> {
        let unread = || {
            (0..self.tables.len()).map(|scan| Standing { scan, ..Standing::default() }).collect()
        };
        let standings =
            published.map_or_else(unread, |published| published.progress.tables.clone());
        let status = |(index, standing): (usize, Standing)| {
            Some(self.table_status(self.tables.get(standing.scan)?, standing, index))
        };
        standings.into_iter().enumerate().filter_map(status).collect()
    }

    fn table_status(&self, table: &Table, mut standing: Standing, index: usize) -> TableStatus {
        let (ends, is_timed) =
            (self.freshness.ends(index), time::has_watermark(&self.plan, standing.scan));
        let count = ends.len().max(standing.partitions.len());
        let partition = |number: usize| {
            let partition = *standing.partition(number);
            let end = ends
                .get(number)
                .copied()
                .unwrap_or(0)
                .min(standing.bound(number))
                .max(partition.position);
            PartitionStatus {
                partition: number,
                seam: partition.seam,
                position: partition.position,
                end,
                lag: end - partition.position,
                watermark: Watermark::at(standing.watermark_ms(number)).filter(|_| is_timed),
            }
        };
        let partitions: Vec<_> = (0..count).map(partition).collect();
        let least = time::least([(index, &standing)].into_iter(), &self.freshness.idle.lock())
            .filter(|_| is_timed);
        TableStatus {
            watermark: least.and_then(|(at_ms, _)| Watermark::at(at_ms)),
            holding_partition: least.and_then(|(_, holder)| holder),
            outlier: standing.outlier,
            name: table.name().to_owned(),
            topic: table.topic_of(&standing).map(|topic| self.redactor.text(topic)),
            history: table.lake_name().map(|lake| self.redactor.text(&lake)),
            snapshot: standing.snapshot.map(|id| id.to_string()),
            seam_mode: table.seam_mode(),
            is_seam_asserted: table.seam_mode().is_some_and(|mode| mode != "offsets"),
            last_skipped: (standing.last_skipped.iter())
                .map(|record| SkippedStatus {
                    partition: record.partition,
                    offset: record.offset,
                    message: self.redactor.text(&record.message),
                })
                .collect(),
            history_rows: standing.history_rows,
            duplicate_rows: standing.duplicate_rows,
            missing_offsets: standing.missing_offsets,
            skipped_records: standing.skipped_records,
            lag: partitions.iter().map(|partition| partition.lag).sum(),
            partitions,
        }
    }
}
