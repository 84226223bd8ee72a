//! Errors as HTTP answers.

use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use thawline_core::{Code, Error};
use thawline_jobs::status::Warming;
use utoipa::ToSchema;

pub type Outcome<T> = Result<T, Failure>;

/// The body of every error.
#[derive(Serialize, ToSchema)]
pub struct Failure {
    #[serde(skip)]
    status: StatusCode,
    #[schema(value_type = Problem)]
    error: Box<Problem>,
}

#[derive(Serialize, ToSchema)]
pub struct Problem {
    /// For example `invalid_sql`, `not_found` or `not_ready`.
    #[schema(value_type = String)]
    code: Code,
    message: String,
    /// What to do about it.
    hint: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    line: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    column: Option<u32>,
    /// With `not_ready`.
    #[serde(skip_serializing_if = "Option::is_none")]
    progress: Option<Warming>,
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let status = match error.code {
            Code::InvalidSql | Code::Unsupported | Code::BadRequest => StatusCode::BAD_REQUEST,
            Code::Unauthorized => StatusCode::UNAUTHORIZED,
            Code::Forbidden => StatusCode::FORBIDDEN,
            Code::NotFound => StatusCode::NOT_FOUND,
            Code::Conflict
            | Code::SeamUnknown
            | Code::SeamGap
            | Code::TopicRecreated
            | Code::HistoryMismatch => StatusCode::CONFLICT,
            Code::BadRecord | Code::LimitExceeded => StatusCode::UNPROCESSABLE_ENTITY,
            Code::Overloaded => StatusCode::TOO_MANY_REQUESTS,
            Code::NotReady | Code::TooStale | Code::Unavailable | Code::Cancelled => {
                StatusCode::SERVICE_UNAVAILABLE
            }
            Code::Storage | Code::Internal => StatusCode::INTERNAL_SERVER_ERROR,
        };
        let (line, column) = error.location.map(|at| (at.line, at.column)).unzip();
        Self {
            status,
            error: Box::new(Problem {
                code: error.code,
                message: error.to_string(),
                hint: error.hint.clone(),
                line,
                column,
                progress: None,
            }),
        }
    }
}

impl Failure {
    pub fn with_status(self, status: StatusCode) -> Self {
        Self { status, ..self }
    }

    pub fn with_progress(mut self, progress: Option<Warming>) -> Self {
        self.error.progress = progress;
        self
    }

    /// Whether the read should start over, because a changed script took over while it waited.
    pub fn is_superseded(&self) -> bool {
        self.error.code == Code::Cancelled
    }

    pub fn json(&self) -> String {
        serde_json::to_string(self).expect("an error is plain data")
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        if self.status == StatusCode::INTERNAL_SERVER_ERROR {
            tracing::error!("a request failed: {}", self.error.message);
        }
        let mut response = (self.status, [(header::CONTENT_TYPE, "application/json")], self.json())
            .into_response();
        let (name, value) = match self.status {
            StatusCode::UNAUTHORIZED => (header::WWW_AUTHENTICATE, "Bearer"),
            StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE => {
                (header::RETRY_AFTER, "1")
            }
            _ => return response,
        };
        response.headers_mut().insert(name, HeaderValue::from_static(value));
        response
    }
}
