//! What every request passes first.
//!
//! A web page can make a browser call a server on loopback, directly or by pointing its own name
//! there. So the Host must be one that no page controls, and an Origin must be the server's own.

use std::net::IpAddr;
use std::sync::Arc;

use axum::extract::{FromRequestParts, Request, State};
use axum::http::header;
use axum::http::request::Parts;
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use thawline_core::{Result, error};

use crate::Config;
use crate::failure::Failure;
use crate::keys::Caller;
use crate::service::Service;

pub async fn guard(State(service): State<Arc<Service>>, request: Request, next: Next) -> Response {
    let response = match check(&service.config, &request) {
        Ok(()) => next.run(request).await,
        Err(error) => Failure::from(error).into_response(),
    };
    service.metrics.count_answer(response.status());
    response
}

fn check(config: &Config, request: &Request) -> Result<()> {
    let text = |name| request.headers().get(name).map(|value| value.to_str().unwrap_or_default());
    let authority = text(header::HOST)
        .or(request.uri().authority().map(|authority| authority.as_str()))
        .unwrap_or_default();
    let host = match authority.strip_prefix('[') {
        Some(bracketed) => bracketed.split(']').next(),
        None => authority.split(':').next(),
    };
    let host = host.unwrap_or_default();
    let is_listed = |list: &[String], name: &str| {
        list.iter().any(|listed| listed.trim_end_matches('/').eq_ignore_ascii_case(name))
    };
    if host.parse::<IpAddr>().is_err()
        && !host.eq_ignore_ascii_case("localhost")
        && !is_listed(&config.allowed_hosts, host)
        && !is_listed(&config.allowed_hosts, authority)
    {
        return Err(error!(
            Forbidden,
            "the Host {} is not allowed",
            thawline_core::error::excerpt(host)
        )
        .with_hint("Add it to `allowed_hosts` in the server's configuration."));
    }
    let is_own = |origin: &str| {
        origin.split_once("://").is_some_and(|(_, address)| address.eq_ignore_ascii_case(authority))
    };
    match text(header::ORIGIN) {
        Some(origin) if !is_own(origin) && !is_listed(&config.allowed_origins, origin) => {
            Err(error!(
                Forbidden,
                "the Origin {} is not allowed",
                thawline_core::error::excerpt(origin)
            )
            .with_hint("Add it to `allowed_origins` in the server's configuration."))
        }
        _ => Ok(()),
    }
}

impl FromRequestParts<Arc<Service>> for Caller {
    type Rejection = Failure;

    async fn from_request_parts(
        parts: &mut Parts,
        service: &Arc<Service>,
    ) -> Result<Self, Failure> {
        Ok(service.keys.authenticate(&parts.headers)?)
    }
}
