//! Reads, the same for REST and MCP.
//!
//! A read first tries to finish where it is, within a small budget, which is what keeps lookups
//! fast. If it needs more, it starts over in the pool.

use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::Deserialize;
use thawline_core::{Code, Result, Value, error};
use thawline_engine::read::{self, Access, Arguments, Constraints};
use thawline_jobs::{Job, Jobs, Published, now_ms};
use thawline_sql::plan::View;
use utoipa::ToSchema;

use crate::Config;
use crate::failure::{Failure, Outcome};
use crate::keys::{Caller, Keys};
use crate::metrics::Metrics;
use crate::page::{self, Format, Page};
use crate::pool::Pool;
use crate::statements::Statements;

pub const DEFAULT_ROWS: u64 = 1_000;
pub const MAX_ROWS: u64 = 100_000;
const MAX_WAIT_MS: u64 = 300_000;

pub struct Service {
    pub jobs: Arc<Jobs>,
    pub keys: Arc<Keys>,
    pub config: Config,
    pub metrics: Metrics,
    pub queries: Pool,
    /// Apart from `queries`, so that a new point query does not wait behind scans.
    pub planning: Pool,
    pub streams: Arc<tokio::sync::Semaphore>,
    pub statements: Statements,
}

#[derive(Clone, Deserialize, ToSchema)]
#[serde(untagged)]
pub enum Positions {
    One(String),
    Many(Vec<String>),
}

/// What every read takes.
#[derive(Clone, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ReadOptions {
    pub limit: Option<u64>,
    pub cursor: Option<String>,
    pub wait_for: Option<Positions>,
    pub max_staleness_ms: Option<u64>,
    pub timeout_ms: Option<u64>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct QueryRequest {
    /// One SELECT in Flink SQL, over views named `job.view`.
    #[schema(example = "SELECT * FROM shop.spend WHERE customer_id = $1")]
    sql: String,
    /// The values of $1, $2 and so on.
    params: Option<Vec<serde_json::Value>>,
    /// The rows in a page; 1,000 unless given.
    #[schema(minimum = 1, maximum = 100_000)]
    limit: Option<u64>,
    /// The `next_cursor` of the page before.
    cursor: Option<String>,
    /// Answer once these records are applied: `topic:partition:offset`, or an earlier `position`.
    #[schema(inline)]
    wait_for: Option<Positions>,
    /// Answer only from an epoch that was complete at most this long ago.
    #[schema(format = "")]
    max_staleness_ms: Option<u64>,
    /// How long to wait for either; at most five minutes are waited.
    #[schema(format = "")]
    timeout_ms: Option<u64>,
}

pub fn column_of(view: &View, name: &str) -> Result<usize> {
    view.fields.iter().position(|field| field.name == name).ok_or_else(|| {
        error!(BadRequest, "view `{}` has no column `{name}`", view.name)
            .suggest(name, view.fields.iter().map(|field| &*field.name))
    })
}

/// Adds a value that a lookup's column may have.
pub fn allow_value(
    constraints: &mut Constraints,
    view: &View,
    column: usize,
    value: Result<Value>,
) -> Result<()> {
    let value = value.map_err(|error| {
        error.with_code(Code::BadRequest).context(format!("column `{}`", view.fields[column].name))
    })?;
    constraints.listed.entry(column).or_default().insert(value.encoded());
    Ok(())
}

impl Service {
    pub fn limits(&self, rows: u64) -> read::Limits {
        let limits = &self.config.limits;
        let share = || self.jobs.spill().budget.epoch_bytes() / limits.concurrent_queries.max(1);
        read::Limits {
            rows: rows as usize,
            answer_bytes: limits.answer_bytes.as_u64() as usize,
            scanned_bytes: limits.scanned_bytes.as_u64() as usize,
            memory_bytes: limits.query_memory.map_or_else(share, |bytes| bytes.as_u64() as usize),
            deadline: Instant::now() + limits.query_time,
            is_quick: false,
        }
    }

    /// Waits for the epoch that a read asks for.
    pub async fn epoch(&self, job: &Job, options: &ReadOptions) -> Outcome<(Arc<Published>, u64)> {
        let positions = match &options.wait_for {
            Some(Positions::One(position)) => std::slice::from_ref(position),
            Some(Positions::Many(positions)) => positions,
            None => &[],
        };
        let patience_ms = options
            .timeout_ms
            .unwrap_or(if positions.is_empty() { 1_000 } else { 30_000 })
            .min(MAX_WAIT_MS);
        let goal = job.goal(positions.iter().map(String::as_str))?;
        job.read(&goal, options.max_staleness_ms, Duration::from_millis(patience_ms)).await.map_err(
            |error| {
                let progress = (error.code == Code::NotReady).then(|| job.warming()).flatten();
                let has_failed = job.state() == thawline_jobs::status::State::Failed;
                Failure::from(if has_failed {
                    error.with_hint("The job has failed; its status says why.")
                } else {
                    error
                })
                .with_progress(progress)
            },
        )
    }

    fn page_rows(options: &ReadOptions) -> Outcome<u64> {
        let rows = options.limit.unwrap_or(DEFAULT_ROWS);
        if !(1..=MAX_ROWS).contains(&rows) {
            let error = error!(BadRequest, "the limit must be from 1 to {MAX_ROWS}");
            let error = if rows > 0 { error.with_code(Code::LimitExceeded) } else { error }
                .with_hint("Read page by page, with the cursor.");
            return Err(Failure::from(error).with_status(axum::http::StatusCode::BAD_REQUEST));
        }
        Ok(rows)
    }

    pub async fn lookup(
        self: &Arc<Self>,
        (job, view): (Arc<Job>, usize),
        constraints: Constraints,
        options: &ReadOptions,
        format: Format,
    ) -> Outcome<Page> {
        let (rows, cursor) = (Self::page_rows(options)?, options.cursor.clone());
        let epoch = self.epoch(&job, options).await?;
        let started = Instant::now();
        let attempt = move |limits: read::Limits| {
            let view = &job.plan.views[view];
            let subject = || format!("{}.{} {constraints:?}", job.generation, view.name);
            let from =
                cursor.as_deref().map(|cursor| page::read_cursor(cursor, &subject)).transpose()?;
            let (access, columns) = (
                Access::choose(view, &constraints, &[]),
                (0..view.fields.len()).collect::<Vec<_>>(),
            );
            let rows = read::lookup(
                &epoch.0.snapshot,
                &access,
                &constraints,
                &columns,
                from.as_ref(),
                &limits,
            )?;
            rows.map(|rows| Page::new(&rows, &subject, &view.fields, format, epoch.clone()))
                .transpose()
        };
        let page = self.quick_or_pooled(rows, attempt).await?;
        self.metrics.lookups.observe(started.elapsed().as_secs_f64());
        Ok(page)
    }

    pub async fn query(
        self: &Arc<Self>,
        caller: &Caller,
        request: QueryRequest,
        format: Format,
    ) -> Outcome<Page> {
        let QueryRequest { sql, params, limit, cursor, wait_for, max_staleness_ms, timeout_ms } =
            request;
        let options = ReadOptions { limit, cursor, wait_for, max_staleness_ms, timeout_ms };
        let (rows, params) = (Self::page_rows(&options)?, params.unwrap_or_default());
        let mut prepared = self.prepare(caller, sql, &params).await?;
        let (generation, statement, epoch) = loop {
            match self.epoch(&prepared.0, &options).await {
                Err(failure) if failure.is_superseded() => {
                    prepared = self.prepare(caller, prepared.1.sql.clone(), &params).await?
                }
                epoch => break (prepared.0.generation.clone(), prepared.1, epoch?),
            }
        };
        let (started, service) = (Instant::now(), self.clone());
        let attempt = move |limits: read::Limits| {
            let subject = || format!("{generation} {} {params:?}", statement.sql);
            let from = options
                .cursor
                .as_deref()
                .map(|cursor| page::read_cursor(cursor, &subject))
                .transpose()?;
            let arguments = Arguments { parameters: &params, now_ms: now_ms() as i64 };
            let (prepared, snapshot) = (&statement.prepared, &epoch.0.snapshot);
            let rows = match limits.is_quick {
                true => prepared.select(snapshot, &arguments, from.as_ref(), &limits)?,
                false => Some(prepared.execute(
                    snapshot,
                    &arguments,
                    from.as_ref(),
                    &limits,
                    service.jobs.spill(),
                )?),
            };
            rows.map(|rows| Page::new(&rows, &subject, prepared.fields(), format, epoch.clone()))
                .transpose()
        };
        let page = self.quick_or_pooled(rows, attempt).await?;
        self.metrics.queries.observe(started.elapsed().as_secs_f64());
        Ok(page)
    }

    async fn quick_or_pooled(
        self: &Arc<Self>,
        rows: u64,
        attempt: impl Fn(read::Limits) -> Result<Option<Page>> + Send + 'static,
    ) -> Result<Page> {
        if let Some(page) = attempt(self.limits(rows).quick())? {
            return Ok(page);
        }
        let service = self.clone();
        self.queries
            .run(move || Ok(attempt(service.limits(rows))?.expect("only a quick read gives up")))
            .await
    }
}
