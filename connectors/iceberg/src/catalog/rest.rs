//! Loads a table from a REST catalog.
//!
//! iceberg-rust's client neither renews tokens, nor uses vended credentials, nor signs requests, and
//! reading takes only three calls.

use std::time::{Duration, Instant};

use parking_lot::Mutex;
use reqwest::StatusCode;
use reqwest::blocking::RequestBuilder;
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use thawline_core::options::Options;
use thawline_core::{Code, Result, bail};
use thawline_objects::{Signer, Web};
use url::Url;

use super::{Found, Metadata, Properties};

pub struct Client {
    web: Web,
    uri: Url,
    warehouse: Option<String>,
    prefix: Option<String>,
    headers: HeaderMap,
    login: Login,
}

enum Login {
    None,
    Token(String),
    /// The token endpoint, the form to send it, and the token with the time until which it is used.
    OAuth(Url, Vec<(&'static str, String)>, Mutex<Option<(String, Instant)>>),
    Signed(Signer),
}

#[derive(Deserialize)]
struct Token {
    access_token: String,
    expires_in: Option<f64>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Config {
    defaults: Properties,
    overrides: Properties,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Loaded {
    metadata: Box<crate::metadata::TableMetadata>,
    config: Option<Properties>,
    storage_credentials: Option<Vec<Grant>>,
}

#[derive(Deserialize)]
struct Grant {
    prefix: String,
    config: Properties,
}

impl Login {
    fn new(uri: &Url, options: &mut Options) -> Result<Self> {
        let [token, credential, server, scope, audience, resource] =
            ["token", "credential", "oauth2-server-uri", "scope", "audience", "resource"]
                .map(|key| options.take(key));
        let kind = options
            .take("rest.auth.type")
            .map(|kind| kind.choice(&["none", "oauth2", "sigv4"]))
            .transpose()?;
        if options.take_flag("rest.sigv4-enabled")? || kind == Some("sigv4") {
            if let Some(other) = token.or(credential) {
                return Err(other.invalid("cannot be used together with SigV4"));
            }
            let service = options
                .take("rest.signing-name")
                .map_or("execute-api".to_owned(), |name| name.value);
            let keys = ["access-key-id", "secret-access-key", "session-token"]
                .into_iter()
                .filter_map(|key| {
                    options
                        .take(&format!("rest.{key}"))
                        .map(|setting| (format!("aws_{}", key.replace('-', "_")), setting.value))
                });
            let keys: Vec<_> = keys.collect();
            return Signer::new(&service, &options.require("rest.signing-region")?.value, &keys)
                .map(Self::Signed);
        }
        let Some(credential) = credential else {
            return Ok(token.map_or(Self::None, |token| Self::Token(token.value)));
        };
        let (id, secret) = credential
            .value
            .split_once(':')
            .map_or((None, &*credential.value), |(id, secret)| (Some(id), secret));
        let form = [
            ("grant_type", Some("client_credentials".to_owned())),
            ("client_id", id.map(str::to_owned)),
            ("client_secret", Some(secret.to_owned())),
            ("scope", Some(scope.map_or("catalog".to_owned(), |scope| scope.value))),
            ("audience", audience.map(|audience| audience.value)),
            ("resource", resource.map(|resource| resource.value)),
        ];
        let endpoint = server.map_or_else(
            || Ok(Web::join(uri, ["v1", "oauth", "tokens"])),
            |server| Web::url(&server),
        )?;
        Ok(Self::OAuth(
            endpoint,
            form.into_iter().filter_map(|(name, value)| Some((name, value?))).collect(),
            None.into(),
        ))
    }
}

impl Client {
    pub fn new(options: &mut Options) -> Result<Self> {
        let (uri, mut headers) = (Web::url(&options.require("uri")?)?, HeaderMap::new());
        headers
            .insert("x-iceberg-access-delegation", HeaderValue::from_static("vended-credentials"));
        for setting in options.take_where(|key| key.starts_with("header.")) {
            let header = HeaderName::try_from(&setting.key["header.".len()..])
                .ok()
                .zip(HeaderValue::try_from(&setting.value).ok());
            let (name, value) = header.ok_or_else(|| setting.invalid("is not an HTTP header"))?;
            headers.insert(name, value);
        }
        Ok(Self {
            web: Web::new("the catalog", options.take("ssl.cabundle").map(|path| path.value)),
            warehouse: options.take("warehouse").map(|setting| setting.value),
            prefix: options.take("prefix").map(|setting| setting.value),
            login: Login::new(&uri, options)?,
            uri,
            headers,
        })
    }

    fn authorize(
        &self,
        request: RequestBuilder,
        url: &Url,
        renews: bool,
    ) -> Result<RequestBuilder> {
        Ok(match &self.login {
            Login::None => request,
            Login::Token(token) => request.bearer_auth(token),
            Login::Signed(signer) => request.headers(signer.headers_to_get(url)?),
            Login::OAuth(endpoint, form, token) => {
                let mut token = token.lock();
                if renews || token.as_ref().is_none_or(|(_, until)| *until < Instant::now()) {
                    let answer =
                        self.web.send(self.web.client()?.post(endpoint.clone()).form(form))?;
                    if answer.status == StatusCode::BAD_REQUEST {
                        bail!(Forbidden, "the catalog's token endpoint refused the credential");
                    }
                    let Token { access_token, expires_in } = answer.json()?;
                    let lifetime = Duration::from_secs_f64(
                        0.8 * expires_in.unwrap_or(3600.0).clamp(0.0, 86_400.0),
                    );
                    *token = Some((access_token, Instant::now() + lifetime));
                }
                request.bearer_auth(token.as_ref().map_or("", |(token, _)| token))
            }
        })
    }

    fn get<T: DeserializeOwned>(&self, url: &Url) -> Result<T> {
        let attempt = |renews| {
            let request = self.web.client()?.get(url.clone()).headers(self.headers.clone());
            self.web.send(self.authorize(request, url, renews)?)
        };
        let answer = attempt(false)?;
        // 419 is Iceberg's code for an expired token.
        let is_expired =
            matches!(self.login, Login::OAuth(..)) && matches!(answer.status.as_u16(), 401 | 419);
        let parsed = if is_expired { attempt(true)?.json() } else { answer.json() };
        let issued =
            if let Login::OAuth(.., token) = &self.login { token.lock().clone() } else { None };
        parsed.map_err(|error| {
            issued.into_iter().fold(error, |error, (token, _)| {
                error.map_text(|text| text.replace(&token, "[hidden]"))
            })
        })
    }

    /// `own` are the script's storage options, which win over the catalog's.
    pub fn load(&self, parts: &[String], own: &Properties) -> Result<Option<Found>> {
        let mut url = Web::join(&self.uri, ["v1", "config"]);
        if let Some(warehouse) = &self.warehouse {
            url.query_pairs_mut().append_pair("warehouse", warehouse);
        }
        let Config { mut defaults, overrides } = self.get(&url)?;
        let prefix = overrides.get("prefix").or(self.prefix.as_ref()).or(defaults.get("prefix"));
        // The prefix is a piece of path, and comes escaped.
        let mut url = Web::join(&self.uri, ["v1"]);
        url.set_path(&format!(
            "{}/{}",
            url.path(),
            prefix.map_or("", |prefix| prefix.trim_matches('/'))
        ));
        let (table, namespace) = parts.split_last().expect("a table has a name");
        let separator = overrides
            .get("namespace-separator")
            .and_then(|text| percent_encoding::percent_decode_str(text).decode_utf8().ok());
        let namespace = namespace.join(separator.as_deref().unwrap_or("\u{1F}"));
        let loaded: Loaded =
            match self.get(&Web::join(&url, ["namespaces", &namespace, "tables", table])) {
                Err(error) if error.code == Code::NotFound => return Ok(None),
                loaded => loaded?,
            };
        defaults.extend(overrides.into_iter().chain(loaded.config.unwrap_or_default()));
        let mut given = loaded.storage_credentials.unwrap_or_default();
        given.push(Grant { prefix: String::new(), config: Properties::new() });
        given.sort_by_key(|grant| grant.prefix.len());
        let complete = |Grant { prefix, config }| {
            let mut all: Properties = defaults.clone().into_iter().chain(config).collect();
            // A vended session does not go with the script's keys.
            all.retain(|key, _| {
                !(key.starts_with("s3.session-token") && own.contains_key("s3.access-key-id"))
            });
            all.extend(own.clone());
            (prefix, all)
        };
        Ok(Some(Found {
            metadata: Metadata::Given(loaded.metadata),
            grants: given.into_iter().map(complete).collect(),
        }))
    }
}
