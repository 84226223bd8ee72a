//! What a job says about itself.

use std::time::Instant;

use serde::Serialize;
use thawline_core::Error;
use thawline_hybrid::{Standing, Table};
use thawline_sql::plan::View;
use utoipa::ToSchema;

use crate::{Job, Published};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum State {
    Bootstrapping,
    CatchingUp,
    Live,
    Paused,
    Failed,
}

impl State {
    pub const ALL: [Self; 5] =
        [Self::Bootstrapping, Self::CatchingUp, Self::Live, Self::Paused, Self::Failed];

    pub fn name(self) -> &'static str {
        ["bootstrapping", "catching_up", "live", "paused", "failed"][self as usize]
    }
}

#[derive(Serialize, ToSchema)]
pub struct Status {
    pub name: String,
    pub state: State,
    /// Why the job failed; in any other state, a fault that is being retried.
    #[schema(value_type = Option<Object>)]
    pub error: Option<Error>,
    pub warnings: Vec<String>,
    /// Null once the job has been live.
    pub progress: Option<Warming>,
    pub staleness_ms: Option<u64>,
    /// The records applied so far, history included.
    pub records: u64,
    pub tables: Vec<TableStatus>,
    pub views: Vec<ViewStatus>,
    pub operators: Vec<OperatorStatus>,
}

#[derive(Clone, Serialize, ToSchema)]
pub struct Warming {
    pub phase: &'static str,
    pub rows: u64,
    pub total_rows: u64,
    /// An estimate of the work done, from 0 to 1.
    pub fraction: f64,
    pub rows_per_second: f64,
    pub seconds_left: Option<f64>,
}

impl Warming {
    pub(crate) fn estimate(
        phase: &'static str,
        rows: u64,
        total_rows: u64,
        fraction: f64,
        started: Option<Instant>,
    ) -> Self {
        let seconds = started.map(|started| started.elapsed().as_secs_f64().max(0.001));
        let seconds_left =
            seconds.filter(|_| fraction > 0.0).map(|seconds| seconds * (1.0 - fraction) / fraction);
        Self {
            phase,
            rows,
            total_rows,
            fraction,
            rows_per_second: seconds.map_or(0.0, |seconds| rows as f64 / seconds),
            seconds_left,
        }
    }
}

#[derive(Serialize, ToSchema)]
pub struct TableStatus {
    pub name: String,
    pub topic: Option<String>,
    pub history: Option<String>,
    /// As text, since ids outgrow the integers that JSON readers keep exact.
    pub snapshot: Option<String>,
    pub history_rows: u64,
    pub duplicate_rows: u64,
    /// Offsets below the seam with no row in the lake.
    pub missing_offsets: u64,
    pub skipped_records: u64,
    pub lag: i64,
    pub partitions: Vec<PartitionStatus>,
}

#[derive(Serialize, ToSchema)]
pub struct PartitionStatus {
    pub partition: usize,
    /// The first offset that is not history.
    pub seam: i64,
    /// The first offset that has not been applied.
    pub position: i64,
    pub end: i64,
    pub lag: i64,
}

#[derive(Serialize, ToSchema)]
pub struct ViewStatus {
    pub name: String,
    pub comment: Option<String>,
    pub columns: Vec<ColumnStatus>,
    /// The columns that identify a row, if any do.
    pub key: Option<Vec<String>>,
    pub indexes: Vec<Vec<String>>,
    /// Null until the job has been live.
    pub rows: Option<u64>,
}

#[derive(Serialize, ToSchema)]
pub struct ColumnStatus {
    pub name: String,
    pub r#type: String,
    pub comment: Option<String>,
}

#[derive(Serialize, ToSchema)]
pub struct OperatorStatus {
    pub id: usize,
    pub kind: &'static str,
    /// Entries of state.
    pub rows: i64,
    /// Their size before compression.
    pub bytes: i64,
    pub hot_keys: Vec<HotKey>,
}

#[derive(Serialize, ToSchema)]
pub struct HotKey {
    pub key: String,
    pub changes: u64,
}

impl ViewStatus {
    pub fn new(view: &View, published: Option<&Published>) -> Self {
        let names = |columns: &Vec<usize>| {
            columns.iter().map(|column| view.fields[*column].name.clone()).collect()
        };
        let columns = view.fields.iter().zip(&view.column_comments);
        Self {
            name: view.name.clone(),
            comment: view.comment.clone(),
            columns: columns
                .map(|(field, comment)| ColumnStatus {
                    name: field.name.clone(),
                    r#type: field.ty.to_string(),
                    comment: comment.clone(),
                })
                .collect(),
            key: view.key.as_ref().map(names),
            indexes: view.stores[1..].iter().map(|store| names(&store.indexed)).collect(),
            rows: published.map(|published| published.rows(view.stores[0].node)),
        }
    }
}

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
                hot_keys,
            })
        };
        let error = {
            let flags = self.control.flags();
            flags.failure.clone().or(flags.troubles.iter().flatten().next().cloned())
        };
        Status {
            name: self.name.clone(),
            state,
            error,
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
        }
    }

    fn table_statuses(&self, published: Option<&Published>) -> Vec<TableStatus> {
        let standing = |index: usize| {
            published.map(|published| published.progress.tables[index].clone()).unwrap_or_default()
        };
        self.tables
            .iter()
            .enumerate()
            .map(|(index, table)| {
                self.table_status(table, standing(index), &self.freshness.ends(index))
            })
            .collect()
    }

    fn table_status(&self, table: &Table, mut standing: Standing, ends: &[i64]) -> TableStatus {
        let count = ends.len().max(standing.partitions.len());
        let partition = |number: usize| {
            let partition = *standing.partition(number);
            let end = ends.get(number).copied().unwrap_or(0).max(partition.position);
            PartitionStatus {
                partition: number,
                seam: partition.seam,
                position: partition.position,
                end,
                lag: end - partition.position,
            }
        };
        let partitions: Vec<_> = (0..count).map(partition).collect();
        TableStatus {
            name: table.name().to_owned(),
            topic: table.topic_name().map(|topic| self.redactor.text(topic)),
            history: table.lake_name().map(|lake| self.redactor.text(&lake)),
            snapshot: standing.snapshot.map(|id| id.to_string()),
            history_rows: standing.history_rows,
            duplicate_rows: standing.duplicate_rows,
            missing_offsets: standing.missing_offsets,
            skipped_records: standing.skipped_records,
            lag: partitions.iter().map(|partition| partition.lag).sum(),
            partitions,
        }
    }
}
