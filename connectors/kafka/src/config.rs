//! Turns a table's `properties.*` into librdkafka's configuration.
//!
//! Only listed properties pass: some of librdkafka's run programs or load libraries, and others would
//! break exactness.

use rdkafka::ClientConfig;
use rdkafka::config::RDKafkaLogLevel;
use thawline_core::options::{Options, Setting};
use thawline_core::{Error, Result, error};

use crate::jaas;

const PREFIX: &str = "properties.";

const PASSED: [&str; 33] = [
    "batch.size",
    "bootstrap.servers",
    "check.crcs",
    "client.dns.lookup",
    "client.id",
    "client.rack",
    "connections.max.idle.ms",
    "fetch.min.bytes",
    "isolation.level",
    "metadata.max.age.ms",
    "reconnect.backoff.max.ms",
    "reconnect.backoff.ms",
    "retry.backoff.ms",
    "sasl.mechanism",
    "sasl.mechanisms",
    "sasl.oauthbearer.client.id",
    "sasl.oauthbearer.client.secret",
    "sasl.oauthbearer.extensions",
    "sasl.oauthbearer.scope",
    "sasl.oauthbearer.token.endpoint.url",
    "sasl.password",
    "sasl.username",
    "security.protocol",
    "socket.connection.setup.timeout.ms",
    "socket.timeout.ms",
    "ssl.ca.location",
    "ssl.ca.pem",
    "ssl.certificate.location",
    "ssl.certificate.pem",
    "ssl.endpoint.identification.algorithm",
    "ssl.key.location",
    "ssl.key.password",
    "ssl.key.pem",
];

/// These tune a Java client's groups, buffers or writes. Thawline sets its own.
const WITHOUT_EFFECT: [&str; 26] = [
    "acks",
    "allow.auto.create.topics",
    "auto.commit.interval.ms",
    "buffer.memory",
    "commit.offsets.on.checkpoint",
    "default.api.timeout.ms",
    "enable.auto.commit",
    "enable.idempotence",
    "fetch.max.bytes",
    "fetch.max.wait.ms",
    "flink.partition-discovery.interval-millis",
    "group.instance.id",
    "heartbeat.interval.ms",
    "linger.ms",
    "max.partition.fetch.bytes",
    "max.poll.interval.ms",
    "max.poll.records",
    "max.request.size",
    "partition.assignment.strategy",
    "partition.discovery.interval.ms",
    "receive.buffer.bytes",
    "request.timeout.ms",
    "retries",
    "sasl.login.callback.handler.class",
    "session.timeout.ms",
    "transaction.timeout.ms",
];

#[derive(Clone)]
pub struct Connection {
    /// A pasted `group.id`. Its offsets may be read, and are never written.
    pub group: Option<String>,
    /// Java's `auto.offset.reset`, for a partition in which that group has no offset.
    pub reset: Option<&'static str>,
    /// Credentials, which must never be shown.
    pub secrets: Vec<String>,
    config: ClientConfig,
    compression: &'static str,
}

/// The topics that an option lists.
pub fn topic_names(setting: &Setting) -> Result<Vec<String>> {
    let is_legal = |name: &str| {
        name.len() < 250 && name.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
    };
    let names: std::collections::BTreeSet<_> = setting.list().into_iter().collect();
    if names.is_empty() || !names.iter().all(|name| is_legal(name)) {
        return Err(setting
            .invalid("is not a topic's name")
            .with_hint("Separate several with semicolons."));
    }
    Ok(names.into_iter().map(str::to_owned).collect())
}

impl Connection {
    /// Takes the properties out of `options`.
    pub fn new(options: &mut Options, warnings: &mut Vec<String>) -> Result<Self> {
        let mut connection = Self {
            compression: "lz4",
            group: None,
            reset: None,
            secrets: Vec::new(),
            config: ClientConfig::new(),
        };
        connection
            .config
            .set("client.id", "thawline")
            .set("allow.auto.create.topics", "false")
            .set("enable.metrics.push", "false");
        connection
            .config
            .set("reconnect.backoff.max.ms", "2000")
            .set_log_level(RDKafkaLogLevel::Error);
        let servers = options.require("properties.bootstrap.servers")?;
        if servers.value.trim().is_empty() {
            return Err(servers.invalid("is empty"));
        }
        for setting in [vec![servers], options.take_where(|key| key.starts_with(PREFIX))].concat() {
            connection.apply(&setting, warnings)?;
        }
        Ok(connection)
    }

    fn apply(&mut self, setting: &Setting, warnings: &mut Vec<String>) -> Result<()> {
        match &setting.key[PREFIX.len()..] {
            "group.id" => self.group = Some(setting.value.clone()),
            "auto.offset.reset" => {
                self.reset = Some(setting.choice(&["earliest", "latest", "none"])?)
            }
            "compression.type" => {
                self.compression = setting.choice(&["none", "gzip", "snappy", "lz4", "zstd"])?
            }
            "sasl.jaas.config" => {
                self.secrets.push(setting.value.clone());
                let properties = jaas::translate(&setting.value).ok_or_else(|| {
                    error!(Unsupported, "'{}' must be a Plain or Scram login module with a username and a password, or an OAuthBearer one with a clientId and a clientSecret", setting.key)
                        .at(setting.location)
                })?;
                properties.iter().try_for_each(|(key, value)| self.set(setting, key, value))?;
            }
            "sasl.mechanism" | "sasl.mechanisms" => {
                let mechanism =
                    setting.choice(&["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER"])?;
                self.set(setting, "sasl.mechanism", mechanism)?;
                if mechanism == "OAUTHBEARER" {
                    self.set(setting, "sasl.oauthbearer.method", "oidc")?;
                }
            }
            "sasl.oauthbearer.method" => _ = setting.choice(&["oidc"])?,
            // The client would read a file: URL.
            "sasl.oauthbearer.token.endpoint.url" if !setting.value.starts_with("http") => {
                return Err(setting.invalid("must be an http or https URL"));
            }
            "bootstrap.servers" => {
                self.set(setting, "bootstrap.servers", &setting.value.replace(';', ","))?
            }
            key @ "ssl.endpoint.identification.algorithm" if setting.value.is_empty() => {
                self.set(setting, key, "none")?
            }
            key if PASSED.contains(&key) => self.set(setting, key, &setting.value)?,
            key if WITHOUT_EFFECT.contains(&key) => warnings.push(setting.no_effect()),
            key => return Err(not_allowed(setting, key)),
        }
        Ok(())
    }

    fn set(&mut self, setting: &Setting, key: &str, value: &str) -> Result<()> {
        if key.ends_with("password") || key.ends_with("secret") || key == "ssl.key.pem" {
            self.secrets.push(value.to_owned());
        }
        // librdkafka's own message would repeat the value.
        ClientConfig::new()
            .set(key, value)
            .create_native_config()
            .map_err(|_| setting.invalid("has a value that Kafka's client does not accept"))?;
        self.config.set(key, value);
        Ok(())
    }

    pub(crate) fn client(&self) -> ClientConfig {
        let mut config = self.config.clone();
        // The default mechanism is Kerberos, which would run kinit.
        if config.get("sasl.mechanism").is_none() {
            config.set("sasl.mechanism", "PLAIN");
        }
        config.set("enable.auto.commit", "false").set("enable.auto.offset.store", "false");
        config
    }

    pub(crate) fn producer(&self) -> ClientConfig {
        let mut config = self.client();
        config.set("compression.type", self.compression);
        config
    }

    pub fn is_same(&self, other: &Self) -> bool {
        self.config.config_map() == other.config.config_map()
    }

    pub fn servers(&self) -> &str {
        self.config.get("bootstrap.servers").unwrap_or_default()
    }
}

fn not_allowed(setting: &Setting, key: &str) -> Error {
    let error = error!(Unsupported, "the Kafka property '{}' is not allowed", setting.key)
        .at(setting.location);
    if key.contains("store.") {
        return error.with_hint("Give PEM files instead, as 'properties.ssl.ca.location', 'properties.ssl.certificate.location' and 'properties.ssl.key.location'.");
    }
    let known = PASSED.into_iter().chain(WITHOUT_EFFECT).chain([
        "group.id",
        "auto.offset.reset",
        "sasl.jaas.config",
    ]);
    let known: Vec<_> = known
        .filter(|known| known.len().abs_diff(key.len()) < 4)
        .map(|known| format!("{PREFIX}{known}"))
        .collect();
    error.suggest(&setting.key, known.iter().map(String::as_str))
}
