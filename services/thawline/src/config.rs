//! The configuration: a TOML file, then `THAWLINE_*` variables, then flags.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use bytesize::ByteSize;
use figment::Figment;
use figment::providers::{Env, Format, Toml};
use serde::Deserialize;
use thawline_api::{Key, Limits, Tls};
use thawline_core::{Result, error};

/// The keys that an environment variable can set. `__` goes one level down.
const FROM_ENVIRONMENT: [&str; 12] = [
    "checkpoint_url",
    "checkpoint_interval",
    "checkpoints_kept",
    "checkpoint_options",
    "listen",
    "data_dir",
    "memory",
    "allowed_hosts",
    "allowed_origins",
    "log_format",
    "tls",
    "limits",
];
const SECRET_PREFIX: &str = "THAWLINE_SECRET_";

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LogFormat {
    Text,
    Json,
}

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub listen: String,
    pub data_dir: PathBuf,
    pub memory: ByteSize,
    pub checkpoint_url: Option<String>,
    #[serde(with = "humantime_serde")]
    pub checkpoint_interval: Duration,
    pub checkpoints_kept: usize,
    /// Values may be typed as numbers or booleans.
    pub checkpoint_options: BTreeMap<String, serde_json::Value>,
    pub allowed_hosts: Vec<String>,
    pub allowed_origins: Vec<String>,
    pub log_format: LogFormat,
    pub tls: Option<Tls>,
    pub limits: Limits,
    pub secrets: BTreeMap<String, String>,
    pub keys: Vec<Key>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            listen: "127.0.0.1:8470".to_owned(),
            data_dir: "thawline-data".into(),
            memory: ByteSize::gib(4),
            checkpoint_url: None,
            checkpoint_interval: Duration::from_secs(60),
            checkpoints_kept: 3,
            checkpoint_options: BTreeMap::new(),
            allowed_hosts: Vec::new(),
            allowed_origins: Vec::new(),
            log_format: LogFormat::Text,
            tls: None,
            limits: Limits::default(),
            secrets: BTreeMap::new(),
            keys: Vec::new(),
        }
    }
}

pub fn read_text(path: &Path) -> Result<String> {
    let text = std::fs::read_to_string(path);
    text.map_err(|cause| {
        error!(BadRequest, "cannot read {}: {cause}", path.display())
            .with_hint("Give the path of a UTF-8 text file.")
    })
}

/// Says where the configuration is wrong without quoting it, since it holds secrets.
fn describe(problem: figment::Error) -> thawline_core::Error {
    use figment::error::Kind;
    let cause = match &problem.kind {
        Kind::InvalidType(_, expected) | Kind::InvalidValue(_, expected) => {
            format!("expected {expected}")
        }
        Kind::Message(message) => {
            message.lines().filter(|line| !line.contains(" |")).collect::<Vec<_>>().join(": ")
        }
        other => other.to_string(),
    };
    let place = if problem.path.is_empty() {
        String::new()
    } else {
        format!(" at `{}`", problem.path.join("."))
    };
    error!(BadRequest, "the configuration is wrong{place}: {cause}")
        .with_hint("config/thawline.toml shows every key.")
}

impl Config {
    pub fn load(file: Option<&Path>) -> Result<Self> {
        let text = file.map(read_text).transpose()?.unwrap_or_default();
        let is_known = |key: &str| {
            FROM_ENVIRONMENT.iter().any(|known| {
                key.split("__").next().is_some_and(|first| first.eq_ignore_ascii_case(known))
            })
        };
        let variables =
            Env::prefixed("THAWLINE_").filter(move |key| is_known(key.as_str())).split("__");
        let mut config: Self =
            Figment::from(Toml::string(&text)).merge(variables).extract().map_err(describe)?;
        let variables = std::env::vars_os()
            .filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
        for (name, value) in variables {
            if let Some(secret) = name.strip_prefix(SECRET_PREFIX) {
                config.secrets.retain(|known, _| !known.eq_ignore_ascii_case(secret));
                config.secrets.insert(secret.to_owned(), value);
            } else if name == "THAWLINE_ADMIN_KEY" {
                config.keys.push(Key::admin(&value).map_err(|error| error.context(name))?);
            }
        }
        Ok(config)
    }
}
