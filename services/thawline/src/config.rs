//! The configuration: a TOML file, then `THAWLINE_*` variables, then flags.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use bytesize::ByteSize;
use figment::Figment;
use figment::providers::{Env, Format, Toml};
use serde::Deserialize;
use thawline_api::{Key, Limits, Tls};
use thawline_core::memory::Budget;
use thawline_core::{Result, error};

use crate::logging::LogFormat;

/// The keys that an environment variable can set. `__` goes one level down.
const FROM_ENVIRONMENT: [&str; 13] = [
    "bootstrap_cluster",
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
const LEAST_MEMORY: ByteSize = ByteSize::mib(64);

/// The flags that a server and an executor both take.
#[derive(clap::Args)]
pub struct Flags {
    /// A TOML file; config/thawline.toml shows every key.
    #[arg(long, value_name = "FILE", env = "THAWLINE_CONFIG")]
    pub config: Option<PathBuf>,
    /// Where this process keeps its files. [default: thawline-data]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// One budget for sorts, caches, memtables and fetch queues. [default: 4GiB]
    #[arg(long, value_name = "SIZE")]
    memory: Option<ByteSize>,
    /// Where checkpoints and job definitions go: file://, s3://, gs:// or az://.
    #[arg(long, value_name = "URL")]
    checkpoint_url: Option<String>,
}

impl Flags {
    pub fn load(&self) -> Result<Config> {
        let mut config = Config::load(self.config.as_deref())?;
        config.data_dir = self.data_dir.clone().unwrap_or(config.data_dir);
        config.memory = self.memory.unwrap_or(config.memory);
        let url = self.checkpoint_url.clone().or(config.checkpoint_url);
        config.checkpoint_url = url.filter(|url| !url.is_empty());
        Ok(config)
    }
}

/// Reads the address of a cluster's scheduler.
pub fn host_and_port(address: &str) -> Result<(&str, u16)> {
    let is_host = |host: &str| {
        !host.is_empty() && host.chars().all(|c| c.is_ascii_alphanumeric() || "-_.:[]".contains(c))
    };
    let parts = address.rsplit_once(':').and_then(|(host, port)| Some((host, port.parse().ok()?)));
    parts.filter(|(host, _)| is_host(host)).ok_or_else(|| {
        error!(BadRequest, "`{address}` is not the address of a scheduler")
            .with_hint("Write it as HOST:PORT, such as 127.0.0.1:50050.")
    })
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
    pub bootstrap_cluster: Option<String>,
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
            bootstrap_cluster: None,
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
    pub fn budget(&self) -> Result<Budget> {
        if self.memory < LEAST_MEMORY {
            let hint = format!("Give at least {LEAST_MEMORY}, with its unit, as in --memory 4GiB.");
            return Err(error!(BadRequest, "a memory budget of {} is too small", self.memory)
                .with_hint(hint));
        }
        Ok(Budget::new(self.memory.as_u64() as usize))
    }

    pub fn checkpoint_options(&self) -> Vec<(String, String)> {
        let text = |value: &serde_json::Value| {
            value.as_str().map_or_else(|| value.to_string(), str::to_owned)
        };
        self.checkpoint_options.iter().map(|(name, value)| (name.clone(), text(value))).collect()
    }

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
