//! Health, metrics and the console's files.

use std::sync::Arc;

use axum::extract::State;
use axum::http::header;
use axum::response::IntoResponse;
use thawline_core::{Error, error};

use crate::catalog::status_for;
use crate::failure::Outcome;
use crate::keys::Caller;
use crate::service::Service;

const CONSOLE: &[(&str, &[u8])] = include!(concat!(env!("OUT_DIR"), "/console.rs"));

/// Whether the process is running. It does not depend on Kafka or on any job.
#[utoipa::path(get, path = "/healthz", security(()), responses((status = 200, body = String, content_type = "text/plain")))]
pub async fn health() -> &'static str {
    "ok\n"
}

/// Whether stored jobs have been opened or restored. A job that is warming does not make the server unready.
#[utoipa::path(get, path = "/readyz", security(()), responses((status = 200, body = String, content_type = "text/plain")))]
pub async fn ready(State(service): State<Arc<Service>>) -> Outcome<&'static str> {
    let unready = || {
        error!(NotReady, "jobs are being restored")
            .with_hint("The log shows any fault of the checkpoint store.")
    };
    Ok(service.jobs.is_ready().then_some("ready\n").ok_or_else(unready)?)
}

/// Metrics for Prometheus.
#[utoipa::path(get, path = "/metrics", responses((status = 200, body = String, content_type = "text/plain")))]
pub async fn metrics(State(service): State<Arc<Service>>, caller: Caller) -> impl IntoResponse {
    let statuses: Vec<_> =
        service.jobs_for(&caller).iter().map(|job| status_for(&caller, job)).collect();
    (
        [(header::CONTENT_TYPE, prometheus::TEXT_FORMAT)],
        service.metrics.text(&statuses, service.jobs.disk_bytes()),
    )
}

pub fn no_such_route() -> Error {
    error!(NotFound, "there is nothing at this path")
        .with_hint("/openapi.json describes every call.")
}

pub fn console_file(name: &str) -> Outcome<impl IntoResponse + use<>> {
    let (_, bytes) = CONSOLE.iter().find(|(known, _)| *known == name).ok_or_else(no_such_route)?;
    let media_type = match name.rsplit('.').next() {
        Some("js") => "text/javascript; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/html; charset=utf-8",
    };
    let headers = [
        (header::CONTENT_TYPE, media_type),
        (header::CONTENT_SECURITY_POLICY, "default-src 'self'; frame-ancestors 'none'"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-cache"),
    ];
    Ok((headers, *bytes))
}
