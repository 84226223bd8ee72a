//! The routes, and their description in OpenAPI.

mod jobs;
mod reads;
mod server;

use std::sync::Arc;

use axum::body::{Body, Bytes};
use axum::extract::{FromRequestParts, Path, Request};
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::routing::{any, get, post};
use axum::{Router, middleware};
use serde::de::DeserializeOwned;
use thawline_core::error;
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityScheme};
use utoipa::openapi::{ContentBuilder, Ref, ResponseBuilder};
use utoipa::{Modify, OpenApi};

use crate::failure::{Failure, Outcome};
use crate::keys::Caller;
use crate::service::Service;
use crate::{guard, mcp};

#[derive(OpenApi)]
#[openapi(
    info(title = "Thawline", description = "Flink SQL views over Iceberg history and live Kafka.", license(name = "Apache-2.0")),
    paths(
        jobs::list, jobs::submit, jobs::show, jobs::delete, jobs::pause, jobs::resume, jobs::skip, jobs::checkpoint, jobs::plan, jobs::explain,
        reads::views, reads::describe, reads::rows, reads::query, reads::changes,
        server::health, server::ready, server::metrics,
    ),
    components(schemas(Failure)),
    security(("basic" = []), ("bearer" = [])),
    modifiers(&Common),
)]
struct Description;

/// Adds what all calls share: the keys, and the shape of an error.
struct Common;

impl Modify for Common {
    fn modify(&self, api: &mut utoipa::openapi::OpenApi) {
        for (name, scheme) in [("basic", HttpAuthScheme::Basic), ("bearer", HttpAuthScheme::Bearer)]
        {
            api.components
                .get_or_insert_default()
                .add_security_scheme(name, SecurityScheme::Http(Http::new(scheme)));
        }
        let content = ContentBuilder::new().schema(Some(Ref::from_schema_name("Failure"))).build();
        let failure = ResponseBuilder::new()
            .description("An error, with a code and a hint.")
            .content("application/json", content)
            .build();
        for operation in api
            .paths
            .paths
            .values_mut()
            .flat_map(|path| [&mut path.get, &mut path.put, &mut path.post, &mut path.delete])
            .flatten()
        {
            operation.responses.responses.insert("default".to_owned(), failure.clone().into());
        }
    }
}

pub fn router(service: Arc<Service>) -> Router {
    let endpoint = Arc::new(mcp::endpoint(service.clone()));
    let mcp = move |caller: Caller, mut request: Request| async move {
        request.extensions_mut().insert(caller);
        endpoint.handle(request).await
    };
    Router::new()
        .route("/v1/jobs", get(jobs::list))
        .route("/v1/jobs/{job}", get(jobs::show).put(jobs::submit).delete(jobs::delete))
        .route("/v1/jobs/{job}/pause", post(jobs::pause))
        .route("/v1/jobs/{job}/resume", post(jobs::resume))
        .route("/v1/jobs/{job}/skip", post(jobs::skip))
        .route("/v1/jobs/{job}/checkpoints", post(jobs::checkpoint))
        .route("/v1/jobs/{job}/plan", get(jobs::plan))
        .route("/v1/explain", post(jobs::explain))
        .route("/v1/views", get(reads::views))
        .route("/v1/jobs/{job}/views/{view}", get(reads::describe))
        .route("/v1/jobs/{job}/views/{view}/rows", get(reads::rows))
        .route("/v1/jobs/{job}/views/{view}/changes", get(reads::changes))
        .route("/v1/query", post(reads::query))
        .route("/mcp", any(mcp.clone()))
        .route("/mcp/", any(mcp))
        .route("/healthz", get(server::health))
        .route("/readyz", get(server::ready))
        .route("/metrics", get(server::metrics))
        .route("/openapi.json", get(async || axum::Json(Description::openapi())))
        .route("/", get(async || server::console_file("index.html")))
        .route(
            "/console/{file}",
            get(async |Names(file): Names<String>| server::console_file(&file)),
        )
        .fallback(async || Failure::from(server::no_such_route()))
        .method_not_allowed_fallback(async || {
            Failure::from(error!(BadRequest, "this path does not take this method"))
                .with_status(StatusCode::METHOD_NOT_ALLOWED)
        })
        .layer(middleware::from_fn_with_state(service.clone(), guard::guard))
        .with_state(service)
}

/// The names in a path, with our own error for one that is malformed.
struct Names<T>(T);

impl<T: DeserializeOwned + Send, S: Send + Sync> FromRequestParts<S> for Names<T> {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Outcome<Self> {
        let Path(names) = Path::from_request_parts(parts, state)
            .await
            .map_err(|_| error!(BadRequest, "a name in the path is not UTF-8"))?;
        Ok(Self(names))
    }
}

async fn read_body(service: &Service, body: Body) -> Outcome<Bytes> {
    let limit = service.config.limits.body_bytes;
    let bytes = axum::body::to_bytes(body, limit.as_u64() as usize).await;
    let bytes = bytes.map_err(|_| {
        Failure::from(error!(LimitExceeded, "the body is longer than {limit}, or was cut off"))
            .with_status(StatusCode::PAYLOAD_TOO_LARGE)
    })?;
    Ok(bytes.slice_ref(bytes.strip_prefix("\u{FEFF}".as_bytes()).unwrap_or(&bytes)))
}

fn parse_json<T: DeserializeOwned>(body: &[u8]) -> Outcome<T> {
    Ok(serde_json::from_slice(body).map_err(|cause| {
        error!(BadRequest, "the body is not the JSON that this call takes: {cause}")
    })?)
}
