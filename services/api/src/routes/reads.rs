//! Reading views.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Request, State};
use axum::http::{HeaderMap, HeaderName, HeaderValue, header};
use axum::response::sse::{KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use thawline_core::{Result, bail, error, json};
use thawline_engine::read::Constraints;
use thawline_sql::plan::View;

use super::{Names, parse_json, read_body};
use crate::catalog::{Description, Views};
use crate::failure::Outcome;
use crate::keys::Caller;
use crate::page::{Answer, Format, Page};
use crate::service::{Positions, QueryRequest, ReadOptions, Service, allow_value, column_of};

const OPTIONS: [&str; 5] = ["_limit", "_cursor", "_wait_for", "_max_staleness_ms", "_timeout_ms"];

fn format(headers: &HeaderMap) -> Format {
    Format::accepted(
        headers.get(header::ACCEPT).and_then(|accept| accept.to_str().ok()).unwrap_or_default(),
    )
}

impl IntoResponse for Page {
    fn into_response(self) -> Response {
        let mut headers = HeaderMap::with_capacity(2);
        headers.insert(header::CONTENT_TYPE, HeaderValue::from_static(self.format.media_type()));
        if self.format != Format::Json {
            let Answer { next_cursor, truncated, position, staleness_ms, .. } = self.answer();
            let facts = [
                ("thawline-position", Some(position.to_owned())),
                ("thawline-staleness-ms", Some(staleness_ms.to_string())),
                ("thawline-truncated", Some(truncated.to_string())),
                ("thawline-next-cursor", next_cursor.map(str::to_owned)),
            ];
            headers.extend(facts.into_iter().filter_map(|(name, value)| {
                Some((HeaderName::from_static(name), value?.try_into().ok()?))
            }));
        }
        let mut response = Response::new(self.body.into());
        *response.headers_mut() = headers;
        response
    }
}

/// Splits a query string into the columns' values and the read's options.
fn parse_query(view: &View, query: &str) -> Result<(Constraints, ReadOptions)> {
    let (mut constraints, mut options, mut positions) =
        (Constraints::default(), ReadOptions::default(), Vec::new());
    for (name, value) in form_urlencoded::parse(query.as_bytes()) {
        let number = || {
            value
                .parse()
                .map(Some)
                .map_err(|_| error!(BadRequest, "`{name}` must be a whole number, zero or more"))
        };
        match &*name {
            "_limit" => options.limit = number()?,
            "_cursor" => options.cursor = Some(value.into_owned()),
            "_wait_for" => positions.push(value.into_owned()),
            "_max_staleness_ms" => options.max_staleness_ms = number()?,
            "_timeout_ms" => options.timeout_ms = number()?,
            _ => {
                let column = column_of(view, &name).map_err(|error| {
                    if name.starts_with('_') { error.suggest(&name, OPTIONS) } else { error }
                })?;
                allow_value(
                    &mut constraints,
                    view,
                    column,
                    json::read_text(&value, &view.fields[column].ty.kind),
                )?;
            }
        }
    }
    Ok((constraints, ReadOptions { wait_for: Some(Positions::Many(positions)), ..options }))
}

/// The views that the caller may read.
#[utoipa::path(get, path = "/v1/views", responses((status = 200, body = Views)))]
pub async fn views(State(service): State<Arc<Service>>, caller: Caller) -> Json<Views> {
    Json(service.list_views(&caller))
}

/// A view's columns, key, indexes, size, freshness and an example.
#[utoipa::path(
    get,
    path = "/v1/jobs/{job}/views/{view}",
    params(("job" = String, Path), ("view" = String, Path)),
    responses((status = 200, body = Description)),
)]
pub async fn describe(
    State(service): State<Arc<Service>>,
    caller: Caller,
    Names((job, view)): Names<(String, String)>,
) -> Outcome<Json<Description>> {
    Ok(Json(service.describe(&service.view(&caller, Some(&job), &view)?)?))
}

/// The rows that are equal on the given columns.
///
/// Every other query parameter names a column; repeated, it matches any of its values. With none,
/// the view is read page by page.
#[utoipa::path(
    get,
    path = "/v1/jobs/{job}/views/{view}/rows",
    params(
        ("job" = String, Path),
        ("view" = String, Path),
        ("_limit" = Option<u64>, Query, minimum = 1, maximum = 100_000, description = "The rows in a page; 1,000 unless given."),
        ("_cursor" = Option<String>, Query, description = "The `next_cursor` of the page before."),
        ("_wait_for" = Option<Vec<String>>, Query, description = "Answer once this is applied: `topic:partition:offset`, or an earlier `position`."),
        ("_max_staleness_ms" = Option<u64>, Query, description = "Answer only from an epoch that was complete at most this long ago."),
        ("_timeout_ms" = Option<u64>, Query, description = "How long to wait for either."),
    ),
    responses((status = 200, content((Answer = "application/json"), ("application/x-ndjson"), ("application/vnd.apache.arrow.stream")))),
)]
pub async fn rows(
    State(service): State<Arc<Service>>,
    caller: Caller,
    Names((job, view)): Names<(String, String)>,
    request: Request,
) -> Outcome<Page> {
    let (parts, _) = request.into_parts();
    loop {
        let found = service.view(&caller, Some(&job), &view)?;
        let (constraints, options) =
            parse_query(&found.0.plan.views[found.1], parts.uri.query().unwrap_or_default())?;
        match service.lookup(found, constraints, &options, format(&parts.headers)).await {
            Err(failure) if failure.is_superseded() => {}
            outcome => return outcome,
        }
    }
}

/// Runs a read-only SELECT over the views of one job, all at one epoch.
#[utoipa::path(
    post,
    path = "/v1/query",
    request_body = QueryRequest,
    responses((status = 200, content((Answer = "application/json"), ("application/x-ndjson"), ("application/vnd.apache.arrow.stream")))),
)]
pub async fn query(
    State(service): State<Arc<Service>>,
    caller: Caller,
    request: Request,
) -> Outcome<Page> {
    let format = format(request.headers());
    service
        .query(&caller, parse_json(&read_body(&service, request.into_body()).await?)?, format)
        .await
}

/// Server-sent events: `rows` as they are now, `ready`, then `changes`, and `error` at the end.
#[utoipa::path(
    get,
    path = "/v1/jobs/{job}/views/{view}/changes",
    params(("job" = String, Path), ("view" = String, Path), ("_wait_for" = Option<Vec<String>>, Query, description = "Start no earlier than this.")),
    responses((status = 200, content_type = "text/event-stream")),
)]
pub async fn changes(
    State(service): State<Arc<Service>>,
    caller: Caller,
    Names((job, view)): Names<(String, String)>,
    request: Request,
) -> Outcome<Response> {
    let found = service.view(&caller, Some(&job), &view)?;
    let options =
        stream_options(&found.0.plan.views[found.1], request.uri().query().unwrap_or_default())?;
    service.epoch(&found.0, &options).await?;
    Ok(Sse::new(crate::changes::open(service, caller, found)?)
        .keep_alive(KeepAlive::default())
        .into_response())
}

fn stream_options(view: &View, query: &str) -> Result<ReadOptions> {
    let (constraints, options) = parse_query(view, query)?;
    if !constraints.listed.is_empty() || options.limit.is_some() || options.cursor.is_some() {
        bail!(
            BadRequest,
            "a change stream covers its whole view, so it takes no column, `_limit` or `_cursor`"
        );
    }
    Ok(options)
}
