//! Calls a server, and turns its errors back into ours.

use std::path::PathBuf;
use std::time::Duration;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::blocking::{Client, RequestBuilder, Response};
use reqwest::{Certificate, Method};
use serde_json::Value as Json;
use thawline_core::{Error, Result, error};

use thawline::config::read_text;

#[derive(clap::Args)]
pub struct Arguments {
    #[arg(long, global = true, env = "THAWLINE_URL", default_value = "http://127.0.0.1:8470")]
    url: String,
    /// An API key, as id:secret.
    #[arg(long, global = true, env = "THAWLINE_KEY", hide_env_values = true)]
    key: Option<String>,
    /// A PEM certificate to trust, for a server with TLS.
    #[arg(long, global = true, value_name = "FILE", env = "THAWLINE_CA")]
    ca: Option<PathBuf>,
}

pub struct Connection {
    client: Client,
    url: String,
    key: Option<String>,
}

pub fn segment(name: &str) -> String {
    const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');
    utf8_percent_encode(name, ESCAPED).to_string()
}

impl Connection {
    pub fn new(Arguments { url, key, ca }: &Arguments) -> Result<Self> {
        let url = if url.contains("://") {
            url.trim_end_matches('/').to_owned()
        } else {
            format!("http://{url}")
        };
        // Loading the system's certificates takes longer than the rest of a command.
        let mut client = Client::builder()
            .tls_built_in_root_certs(url.starts_with("https"))
            .timeout(None)
            .connect_timeout(Duration::from_secs(10));
        let unusable = |cause: reqwest::Error| {
            error!(BadRequest, "cannot set TLS up: {cause}").with_hint("--ca takes a PEM file.")
        };
        if let Some(file) = ca {
            client = client.add_root_certificate(
                Certificate::from_pem(read_text(file)?.as_bytes()).map_err(unusable)?,
            );
        }
        if ["//127.", "//localhost", "//[::1]"].iter().any(|loopback| url.contains(loopback)) {
            client = client.no_proxy();
        }
        Ok(Self { client: client.build().map_err(unusable)?, url, key: key.clone() })
    }

    pub fn to(url: &str) -> Result<Self> {
        Self::new(&Arguments { url: url.to_owned(), key: None, ca: None })
    }

    /// Fails if the server cannot be reached, or answers with one of its errors.
    pub fn send(
        &self,
        method: Method,
        path: &str,
        complete: impl FnOnce(RequestBuilder) -> RequestBuilder,
    ) -> Result<String> {
        let request = self.client.request(method, format!("{}{path}", self.url));
        let request = self.key.iter().fold(request, |request, key| request.bearer_auth(key.trim()));
        let read = |response: Response| Ok((response.status(), response.text()?));
        let (status, body) = complete(request).send().and_then(read).map_err(|failure| {
            let cause = std::iter::successors(Some(&failure as &dyn std::error::Error), |cause| {
                cause.source()
            })
            .last();
            error!(Unavailable, "cannot reach {}: {}", self.url, cause.unwrap_or(&failure))
                .with_hint("Start it with `thawline serve`, or name it with --url.")
        })?;
        match serde_json::from_str::<Json>(&body) {
            _ if status.is_success() => Ok(body),
            Ok(answer) if answer.get("jsonrpc").is_some() => Ok(body),
            answer => Err(answer
                .ok()
                .and_then(|answer| error_in(&answer))
                .unwrap_or_else(|| self.not_thawline(status))),
        }
    }

    pub fn call(
        &self,
        method: Method,
        path: &str,
        complete: impl FnOnce(RequestBuilder) -> RequestBuilder,
    ) -> Result<Json> {
        serde_json::from_str(&self.send(method, path, complete)?)
            .map_err(|_| self.not_thawline("something other than JSON"))
    }

    fn not_thawline(&self, answer: impl std::fmt::Display) -> Error {
        error!(Unavailable, "{} answered with {answer}", self.url)
            .with_hint("Check that --url names a Thawline server.")
    }
}

/// The error in an answer or a job's status.
pub fn error_in(answer: &Json) -> Option<Error> {
    serde_json::from_value(answer.get("error")?.clone()).ok()
}
