//! Managing jobs.

use std::sync::Arc;

use axum::Json;
use axum::body::Body;
use axum::extract::State;
use axum::http::StatusCode;
use serde::{Deserialize, Serialize};
use thawline_core::{Code, Result, error};
use thawline_jobs::Job;
use thawline_jobs::status::{Status, StoredCheckpoint};
use thawline_sql::plan::Plan;
use thawline_sql::{OperatorExplanation, explain as explain_plan};
use utoipa::ToSchema;

use super::{Names, parse_json, read_body};
use crate::catalog::status_for;
use crate::failure::{Failure, Outcome};
use crate::keys::Caller;
use crate::pool::blocking;
use crate::service::Service;

#[derive(Serialize, ToSchema)]
pub struct JobList {
    jobs: Vec<Status>,
}

#[derive(Serialize, ToSchema)]
pub struct Deleted {
    deleted: String,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Script {
    sql: String,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Skip {
    /// `topic:partition:offset`
    record: String,
}

#[derive(Serialize, ToSchema)]
pub struct Explained {
    text: String,
    warnings: Vec<String>,
    /// Each with its `id`, `kind`, `detail`, `inputs`, `shuffle_key`, `changelog`, `upsert_key`,
    /// what it `stores`, and whether that is `unbounded`.
    #[schema(value_type = Vec<Object>)]
    operators: Vec<OperatorExplanation>,
}

fn explained(plan: &Plan, warnings: &[String]) -> Json<Explained> {
    let explanation = explain_plan(plan);
    Json(Explained {
        text: explanation.text,
        warnings: warnings.to_vec(),
        operators: explanation.operators,
    })
}

/// Hands the script in a body to `work`. No script begins with a brace, so JSON needs no header.
async fn with_script<T: Send + 'static>(
    service: Arc<Service>,
    body: Body,
    work: impl FnOnce(&Service, &str) -> Result<T> + Send + 'static,
) -> Outcome<T> {
    let body = read_body(&service, body).await?;
    let sql = match body.trim_ascii_start().first() {
        Some(b'{') => parse_json::<Script>(&body)?.sql,
        _ => String::from_utf8(body.into()).map_err(|_| {
            error!(BadRequest, "the script is not UTF-8").with_hint("Save it as UTF-8.")
        })?,
    };
    blocking(move || work(&service, &sql)).await.map_err(|error| match error.code {
        Code::LimitExceeded => Failure::from(error).with_status(StatusCode::BAD_REQUEST),
        _ => error.into(),
    })
}

/// The jobs that the caller may see.
#[utoipa::path(get, path = "/v1/jobs", responses((status = 200, body = JobList)))]
pub async fn list(State(service): State<Arc<Service>>, caller: Caller) -> Json<JobList> {
    Json(JobList {
        jobs: service.jobs_for(&caller).iter().map(|job| status_for(&caller, job)).collect(),
    })
}

/// Submits a job. The same script again changes nothing. A changed one warms beside the old, and then
/// takes over.
#[utoipa::path(
    put,
    path = "/v1/jobs/{job}",
    params(("job" = String, Path, pattern = "^[A-Za-z0-9_-]{1,100}$")),
    request_body(content((Script = "application/json"), (String = "application/sql"), (String = "text/plain"))),
    responses((status = 201, description = "The job is new.", body = Status), (status = 200, description = "It was there already.", body = Status)),
)]
pub async fn submit(
    State(service): State<Arc<Service>>,
    caller: Caller,
    Names(name): Names<String>,
    body: Body,
) -> Outcome<(StatusCode, Json<Status>)> {
    caller.require_admin()?;
    let (job, is_new) =
        with_script(service, body, move |service, sql| service.jobs.submit(&name, sql)).await?;
    Ok((if is_new { StatusCode::CREATED } else { StatusCode::OK }, Json(job.status())))
}

/// A job's state, progress, positions and sizes.
#[utoipa::path(get, path = "/v1/jobs/{job}", params(("job" = String, Path)), responses((status = 200, body = Status)))]
pub async fn show(
    State(service): State<Arc<Service>>,
    caller: Caller,
    Names(name): Names<String>,
) -> Outcome<Json<Status>> {
    Ok(Json(status_for(&caller, &*service.job(&caller, &name)?)))
}

fn administered(service: &Service, caller: &Caller, name: &str) -> Result<Arc<Job>> {
    caller.require_admin().and_then(|()| service.job(caller, name))
}

/// Deletes a job and its state.
#[utoipa::path(delete, path = "/v1/jobs/{job}", params(("job" = String, Path)), responses((status = 200, body = Deleted)))]
pub async fn delete(
    State(service): State<Arc<Service>>,
    caller: Caller,
    Names(name): Names<String>,
) -> Outcome<Json<Deleted>> {
    administered(&service, &caller, &name)?;
    Ok(blocking(move || service.jobs.delete(&name).map(|()| Json(Deleted { deleted: name })))
        .await?)
}

/// Stops applying records. Reads go on.
#[utoipa::path(post, path = "/v1/jobs/{job}/pause", params(("job" = String, Path)), responses((status = 200, body = Status)))]
pub async fn pause(
    State(service): State<Arc<Service>>,
    caller: Caller,
    Names(name): Names<String>,
) -> Outcome<Json<Status>> {
    administered(&service, &caller, &name)?;
    Ok(Json(blocking(move || service.jobs.pause(&name)).await?.status()))
}

/// Resumes a paused job, or retries a failed one.
#[utoipa::path(post, path = "/v1/jobs/{job}/resume", params(("job" = String, Path)), responses((status = 200, body = Status)))]
pub async fn resume(
    State(service): State<Arc<Service>>,
    caller: Caller,
    Names(name): Names<String>,
) -> Outcome<Json<Status>> {
    administered(&service, &caller, &name)?;
    Ok(Json(blocking(move || service.jobs.resume(&name, None)).await?.status()))
}

/// Steps a failed job over one record, and resumes it.
#[utoipa::path(post, path = "/v1/jobs/{job}/skip", params(("job" = String, Path)), request_body = Skip, responses((status = 200, body = Status)))]
pub async fn skip(
    State(service): State<Arc<Service>>,
    caller: Caller,
    Names(name): Names<String>,
    body: Body,
) -> Outcome<Json<Status>> {
    administered(&service, &caller, &name)?;
    let Skip { record } = parse_json(&read_body(&service, body).await?)?;
    Ok(Json(blocking(move || service.jobs.resume(&name, Some(&record))).await?.status()))
}

/// Answers once a checkpoint is stored.
#[utoipa::path(post, path = "/v1/jobs/{job}/checkpoints", params(("job" = String, Path)), responses((status = 200, body = StoredCheckpoint)))]
pub async fn checkpoint(
    State(service): State<Arc<Service>>,
    caller: Caller,
    Names(name): Names<String>,
) -> Outcome<Json<StoredCheckpoint>> {
    let job = administered(&service, &caller, &name)?;
    Ok(Json(blocking(move || job.checkpoint()).await?))
}

/// The plan that a job runs.
#[utoipa::path(get, path = "/v1/jobs/{job}/plan", params(("job" = String, Path)), responses((status = 200, body = Explained)))]
pub async fn plan(
    State(service): State<Arc<Service>>,
    caller: Caller,
    Names(name): Names<String>,
) -> Outcome<Json<Explained>> {
    let job = administered(&service, &caller, &name)?;
    Ok(explained(&job.plan, &job.warnings))
}

/// Plans a script without running it.
#[utoipa::path(
    post,
    path = "/v1/explain",
    request_body(content((Script = "application/json"), (String = "application/sql"), (String = "text/plain"))),
    responses((status = 200, body = Explained)),
)]
pub async fn explain(
    State(service): State<Arc<Service>>,
    caller: Caller,
    body: Body,
) -> Outcome<Json<Explained>> {
    caller.require_admin()?;
    with_script(service, body, |service, sql| {
        service.jobs.plan(sql).map(|planned| explained(&planned.plan, &planned.warnings))
    })
    .await
}
