//! What a script's `SET` statements mean.

use thawline_core::Result;
use thawline_core::options::Setting;
use thawline_expr::Zone;

const STATE_TTL: &str = "table.exec.state.ttl";
const TIME_ZONE: &str = "table.local-time-zone";
const RUNTIME_MODE: &str = "execution.runtime-mode";

/// Settings that change how Flink runs and not what it answers.
const TUNING_PREFIXES: [&str; 20] = [
    "execution.",
    "high-availability",
    "jobmanager.",
    "metrics.",
    "parallelism.",
    "pipeline.",
    "restart-strategy",
    "sql-client.",
    "state.",
    "table.dml-sync",
    "table.dynamic-table-options.",
    "table.exec.async",
    "table.exec.mini-batch.",
    "table.exec.rank.",
    "table.exec.resource.",
    "table.exec.sink.upsert-materialize",
    "table.exec.source.",
    "table.generated-code.",
    "table.optimizer.",
    "taskmanager.",
];

pub struct Settings {
    /// Applies to the views that follow it.
    pub ttl_ms: Option<u64>,
    pub time_zone: String,
}

impl Default for Settings {
    fn default() -> Self {
        Self { ttl_ms: None, time_zone: "UTC".to_owned() }
    }
}

impl Settings {
    /// Gives a warning for a setting that has no effect.
    pub fn set(&mut self, setting: &Setting, has_views: bool) -> Result<Option<String>> {
        match setting.key.as_str() {
            STATE_TTL => self.ttl_ms = setting.duration_ms()?,
            TIME_ZONE if has_views => {
                return Err(
                    setting.invalid("must come before the first view: a job has one time zone")
                );
            }
            TIME_ZONE if Zone::parse(&setting.value).is_none() => {
                return Err(setting.invalid("must be a zone such as 'Europe/Paris' or 'GMT+02:00'"));
            }
            TIME_ZONE => self.time_zone.clone_from(&setting.value),
            RUNTIME_MODE => _ = setting.choice(&["streaming"])?,
            key if TUNING_PREFIXES.iter().any(|prefix| key.starts_with(prefix)) => {
                return Ok(Some(setting.no_effect()));
            }
            key => {
                return Err(setting
                    .invalid("is unknown")
                    .suggest(key, [STATE_TTL, TIME_ZONE, RUNTIME_MODE]));
            }
        }
        Ok(None)
    }
}
