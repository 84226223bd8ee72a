//! A Confluent-compatible schema registry, and the bytes by which a record names its schema.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use reqwest::blocking::RequestBuilder;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use thawline_core::options::{Options, Setting};
use thawline_core::{Code, Result, bail, error};
use thawline_objects::Web;
use url::Url;

use crate::wire;

const MAX_REFERENCES: usize = 1000;
/// A run of records with one unknown id asks once.
const UNKNOWN_FOR: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum SchemaId {
    Number(u32),
    Guid(u128),
}

impl std::fmt::Display for SchemaId {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match *self {
            Self::Number(number) => write!(f, "{number}"),
            Self::Guid(guid) => {
                let hex = format!("{guid:032x}");
                f.write_str(&[0..8, 8..12, 12..16, 16..20, 20..32].map(|part| &hex[part]).join("-"))
            }
        }
    }
}

impl SchemaId {
    /// Moves past it.
    #[inline]
    pub fn read(input: &mut &[u8]) -> Result<Self> {
        match wire::fixed(input) {
            Ok([0]) => wire::fixed(input).map(|id| Self::Number(u32::from_be_bytes(id))),
            Ok([1]) => wire::fixed(input).map(|id| Self::Guid(u128::from_be_bytes(id))),
            _ => Err(error!(
                BadRecord,
                "the record does not begin with a schema registry's magic byte and id"
            )
            .with_hint("Check the table's format.")),
        }
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Stored {
    schema: String,
    schema_type: Option<String>,
    references: Option<Vec<Reference>>,
}

#[derive(Deserialize)]
struct Reference {
    name: String,
    subject: String,
    version: i64,
}

/// A schema's text and those that it refers to, by name.
pub struct Sources {
    pub text: String,
    pub referenced: Vec<(String, String)>,
}

pub enum Parsed {
    Avro(Arc<crate::avro::Schema>),
    Protobuf(crate::protobuf::Schema),
}

pub struct Registry {
    web: Web,
    urls: Vec<Url>,
    user_info: Option<String>,
    token: Option<String>,
    subject: Option<String>,
    own_schema: Option<Setting>,
    known: Mutex<HashMap<SchemaId, Arc<Parsed>>>,
    unknown: Mutex<Option<(SchemaId, Instant)>>,
}

impl Registry {
    /// `is_unused` lets the URL be missing.
    pub fn new(options: &mut Options, prefix: &str, is_unused: bool) -> Result<Self> {
        let mut take = |key: &str| {
            options
                .take(&format!("{prefix}.{key}"))
                .or(options.take(&format!("{prefix}.schema-registry.{key}")))
        };
        take("basic-auth.credentials-source")
            .map(|source| source.choice(&["USER_INFO", "URL"]))
            .transpose()?;
        take("bearer-auth.credentials-source")
            .map(|source| source.choice(&["STATIC_TOKEN"]))
            .transpose()?;
        let [authorities, user_info, token, subject] =
            ["ssl.ca.location", "basic-auth.user-info", "bearer-auth.token", "subject"]
                .map(|key| take(key).map(|setting| setting.value));
        let (own_schema, url) = (take("schema"), take("url"));
        let url = if url.is_some() || is_unused {
            url
        } else {
            Some(options.require(&format!("{prefix}.url"))?)
        };
        let each = |setting: &Setting| {
            setting
                .value
                .split(',')
                .map(|url| Web::url(&Setting { value: url.to_owned(), ..setting.clone() }))
                .collect::<Vec<_>>()
        };
        let urls = url.iter().flat_map(each).collect::<Result<_>>()?;
        let (known, unknown) = Default::default();
        Ok(Self {
            web: Web::new("the schema registry", authorities),
            urls,
            user_info,
            token,
            subject,
            own_schema,
            known,
            unknown,
        })
    }

    pub fn check_writable(&self) -> Result<()> {
        self.own_schema.as_ref().map_or(Ok(()), |schema| {
            Err(error!(
                Unsupported,
                "'{}' is not supported: a sink's schema comes from its columns", schema.key
            )
            .at(schema.location))
        })
    }

    /// Tries each URL until one answers. `None` if the registry itself says that there is no such thing.
    fn call<T: DeserializeOwned>(
        &self,
        path: &[&str],
        body: Option<&serde_json::Value>,
    ) -> Result<Option<T>> {
        let attempt = |url: &Url| {
            let (client, url) = (self.web.client()?, Web::join(url, path.iter().copied()));
            let mut request: RequestBuilder = body.map_or_else(
                || client.get(url.clone()),
                |body| client.post(url.clone()).json(body),
            );
            if let Some((user, password)) =
                self.user_info.as_ref().map(|info| info.split_once(':').unwrap_or((info, "")))
            {
                request = request.basic_auth(user, Some(password));
            }
            let answer =
                self.web.send(self.token.iter().fold(request, RequestBuilder::bearer_auth))?;
            let code = serde_json::from_slice::<serde_json::Value>(&answer.body)
                .ok()
                .and_then(|body| body["error_code"].as_u64());
            if matches!(code, Some(40401..=40403)) { Ok(None) } else { answer.json().map(Some) }
        };
        let mut outcome = attempt(&self.urls[0]);
        for url in &self.urls[1..] {
            outcome = outcome.or_else(|error| {
                if error.code == Code::Unavailable { attempt(url) } else { Err(error) }
            });
        }
        outcome
    }

    /// `kind` is the registry's name for the format.
    pub fn schema(
        &self,
        id: SchemaId,
        kind: &str,
        parse: fn(Sources) -> Result<Parsed>,
    ) -> Result<Arc<Parsed>> {
        if let Some(parsed) = self.known.lock().get(&id) {
            return Ok(parsed.clone());
        }
        let is_unknown = self
            .unknown
            .lock()
            .is_some_and(|(unknown, at)| unknown == id && at.elapsed() < UNKNOWN_FOR);
        let path =
            ["schemas", if let SchemaId::Guid(_) = id { "guids" } else { "ids" }, &id.to_string()];
        let Some(stored) = (if is_unknown { None } else { self.call::<Stored>(&path, None)? })
        else {
            let mut unknown = self.unknown.lock();
            *unknown = unknown.filter(|_| is_unknown).or(Some((id, Instant::now())));
            bail!(BadRecord, "the schema registry has no schema {id}");
        };
        let found = stored.schema_type.as_deref().unwrap_or("AVRO");
        if found != kind {
            return Err(error!(BadRecord, "schema {id} is {found}, not {kind}")
                .with_hint("Check the table's format."));
        }
        let (mut sources, mut pending) = (
            Sources { text: stored.schema, referenced: Vec::new() },
            stored.references.unwrap_or_default(),
        );
        while let Some(Reference { name, subject, version }) = pending.pop() {
            if sources.referenced.len() == MAX_REFERENCES {
                bail!(LimitExceeded, "schema {id} refers to more than {MAX_REFERENCES} others");
            }
            if sources.referenced.iter().all(|(known, _)| *known != name) {
                let stored: Stored = (self.call(&["subjects", &subject, "versions", &version.to_string()], None)?)
                    .ok_or_else(|| error!(NotFound, "schema {id} refers to version {version} of `{subject}`, which the registry lacks"))?;
                sources.referenced.push((name, stored.schema));
                pending.extend(stored.references.unwrap_or_default());
            }
        }
        let parsed = parse(sources).map_err(|error| error.context(format!("schema {id}")))?;
        Ok(self.known.lock().entry(id).or_insert(parsed.into()).clone())
    }

    /// Gives the bytes that records of this Avro schema begin with.
    pub fn register(&self, default_subject: &str, schema: &str) -> Result<Vec<u8>> {
        #[derive(Deserialize)]
        struct Registered {
            id: u32,
        }
        let subject = self.subject.as_deref().unwrap_or(default_subject);
        let answer = self
            .call(&["subjects", subject, "versions"], Some(&serde_json::json!({"schema": schema})));
        let Registered { id } = answer
            .and_then(|answer| {
                answer.ok_or_else(|| error!(NotFound, "the registry does not know it"))
            })
            .map_err(|error| error.context(format!("cannot register the schema of `{subject}`")))?;
        Ok([&[0], &id.to_be_bytes()[..]].concat())
    }
}
