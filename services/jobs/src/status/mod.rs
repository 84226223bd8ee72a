//! What a job says about itself.

mod gather;

use std::time::Instant;

use serde::Serialize;
use thawline_core::json::Shown;
use thawline_core::table::NO_WATERMARK;
use thawline_core::{Error, Kind, Value};
use thawline_sql::plan::View;
use utoipa::ToSchema;

use crate::Published;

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
    /// Why the job failed; in any other state, why its change did, or a fault that is being retried.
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
    pub sinks: Vec<SinkStatus>,
    /// A changed script that has not taken over.
    pub change: Option<ChangeStatus>,
    /// The newest that this replica has stored or restored.
    pub checkpoint: Option<CheckpointStatus>,
    /// Whether this replica bootstraps, takes periodic checkpoints and publishes.
    pub is_owner: bool,
    #[serde(skip)]
    pub checkpoint_totals: CheckpointTotals,
}

#[derive(Serialize, ToSchema)]
pub struct ChangeStatus {
    pub state: State,
    #[schema(value_type = Option<Object>)]
    pub error: Option<Error>,
    pub progress: Option<Warming>,
}

#[derive(Serialize, ToSchema)]
pub struct CheckpointStatus {
    pub number: u64,
    /// The time since it was known to be up to date. Null for one that was restored.
    pub age_ms: Option<u64>,
    pub bytes: u64,
    pub uploaded_bytes: u64,
}

/// Since the process started.
#[derive(Default)]
pub struct CheckpointTotals {
    pub uploaded_bytes: u64,
    pub failures: u64,
}

#[derive(Clone, Serialize, ToSchema)]
pub struct StoredCheckpoint {
    pub number: u64,
    pub bytes: u64,
    /// What earlier checkpoints did not hold already.
    pub uploaded_bytes: u64,
    pub position: String,
}

#[derive(Serialize, ToSchema)]
pub struct SinkStatus {
    pub name: String,
    pub topic: String,
    /// The bootstrap's rows that have not been published.
    pub pending_records: u64,
}

#[derive(Serialize, ToSchema)]
pub struct SkippedStatus {
    pub partition: i64,
    pub offset: i64,
    pub message: String,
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
    pub seam_mode: Option<&'static str>,
    /// Whether the seam is the script's word, and not found from the lake's rows.
    pub is_seam_asserted: bool,
    pub history_rows: u64,
    pub duplicate_rows: u64,
    /// Offsets below the seam with no row in the lake.
    pub missing_offsets: u64,
    pub skipped_records: u64,
    pub last_skipped: Vec<SkippedStatus>,
    pub lag: i64,
    pub watermark: Option<Watermark>,
    /// The partition whose watermark is the table's.
    pub holding_partition: Option<usize>,
    /// A record whose watermark lies more than two days ahead of its Kafka timestamp.
    #[schema(value_type = Option<Object>)]
    pub outlier: Option<thawline_hybrid::Outlier>,
    pub partitions: Vec<PartitionStatus>,
}

/// In ISO 8601 and UTC. A table that has ended shows the last moment of the year 9999.
#[derive(Clone, Copy, ToSchema)]
#[schema(value_type = String)]
pub struct Watermark(pub i64);

impl Watermark {
    fn at(millis: i64) -> Option<Self> {
        (millis > NO_WATERMARK / 2)
            .then_some(Self(millis.clamp(-62_167_219_200_000, 253_402_300_799_999)))
    }
}

impl Serialize for Watermark {
    fn serialize<S: serde::Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        Shown(&Value::Int(self.0 * 1_000), &Kind::TimestampLtz(3)).serialize(out)
    }
}

#[derive(Serialize, ToSchema)]
pub struct PartitionStatus {
    pub partition: usize,
    /// The first offset that is not history.
    pub seam: i64,
    /// The first offset that has not been applied.
    pub position: i64,
    pub end: i64,
    pub watermark: Option<Watermark>,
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
    pub late_rows: u64,
    pub watermark: Option<Watermark>,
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
