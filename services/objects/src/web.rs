//! Calls to a service that speaks JSON, with its failures sorted into those to retry and the rest.

use std::sync::OnceLock;
use std::time::Duration;

use bytes::Bytes;
use reqwest::blocking::{Client, RequestBuilder};
use reqwest::{Certificate, StatusCode};
use serde::de::DeserializeOwned;
use thawline_core::options::Setting;
use thawline_core::{Code, Error, Result, error};
use url::Url;

pub struct Web {
    name: &'static str,
    /// A PEM file of further authorities to trust.
    authorities: Option<String>,
    client: OnceLock<Client>,
}

pub struct Answer {
    name: &'static str,
    pub status: StatusCode,
    pub body: Bytes,
}

impl Web {
    /// `name` is what messages call the service.
    pub fn new(name: &'static str, authorities: Option<String>) -> Self {
        Self { name, authorities, client: OnceLock::new() }
    }

    pub fn url(setting: &Setting) -> Result<Url> {
        let url = Url::parse(setting.value.trim())
            .ok()
            .filter(|url| matches!(url.scheme(), "http" | "https"));
        url.ok_or_else(|| setting.invalid("must be an http or https URL"))
    }

    /// Each segment is escaped.
    pub fn join<'a>(base: &Url, segments: impl IntoIterator<Item = &'a str>) -> Url {
        let mut url = base.clone();
        url.path_segments_mut().expect("an HTTP URL has a path").pop_if_empty().extend(segments);
        url
    }

    fn unreachable(&self, cause: reqwest::Error) -> Error {
        let cause = cause.without_url();
        let chain =
            std::iter::successors(Some(&cause as &dyn std::error::Error), |error| error.source());
        error!(
            Unavailable,
            "{} gave no answer: {}",
            self.name,
            chain.last().map(ToString::to_string).unwrap_or_default()
        )
    }

    pub fn client(&self) -> Result<&Client> {
        if let Some(client) = self.client.get() {
            return Ok(client);
        }
        // A redirect could take credentials to another host.
        let mut builder = Client::builder()
            .timeout(Duration::from_secs(30))
            .redirect(reqwest::redirect::Policy::none());
        if let Some(path) = &self.authorities {
            let pem = std::fs::read(path)
                .map_err(|cause| error!(NotFound, "cannot read {path}: {cause}"))?;
            let authorities = Certificate::from_pem_bundle(&pem)
                .map_err(|cause| error!(BadRequest, "{path} is not PEM: {cause}"))?;
            builder = authorities
                .into_iter()
                .fold(builder, |builder, authority| builder.add_root_certificate(authority));
        }
        builder
            .build()
            .map(|client| self.client.get_or_init(|| client))
            .map_err(|cause| self.unreachable(cause))
    }

    pub fn send(&self, request: RequestBuilder) -> Result<Answer> {
        let response = request.send().map_err(|cause| self.unreachable(cause))?;
        Ok(Answer {
            name: self.name,
            status: response.status(),
            body: response.bytes().map_err(|cause| self.unreachable(cause))?,
        })
    }
}

impl Answer {
    pub fn json<T: DeserializeOwned>(&self) -> Result<T> {
        let (name, status) = (self.name, self.status);
        let hint = format!("Check the address of {name} and its credentials, then resume the job.");
        let code = match status.as_u16() {
            200..300 => {
                let parsed = serde_json::from_slice(&self.body);
                return parsed.map_err(|cause| {
                    error!(Storage, "the answer of {name} cannot be read: {cause}").with_hint(hint)
                });
            }
            401 | 403 | 419 => {
                return Err(
                    error!(Forbidden, "{name} refused the credentials ({status})").with_hint(hint)
                );
            }
            404 => Code::NotFound,
            408 | 429 | 500.. => Code::Unavailable,
            _ => Code::Storage,
        };
        let body: serde_json::Value = serde_json::from_slice(&self.body).unwrap_or_default();
        let reason = body["message"]
            .as_str()
            .or(body["error"]["message"].as_str())
            .unwrap_or("no reason given");
        Err(Error::new(
            code,
            format!("{name} answered {status}: {}", &reason[..reason.floor_char_boundary(400)]),
        )
        .with_hint(hint))
    }
}
