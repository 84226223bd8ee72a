//! Logs, on standard error.

use std::io::IsTerminal;

use serde::Deserialize;
use tracing_subscriber::EnvFilter;

#[derive(Clone, Copy, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum LogFormat {
    Text,
    Json,
}

pub fn start(format: LogFormat, level: &str) {
    // Libraries' messages can hold connection strings, which nothing here could redact.
    let filter = EnvFilter::try_from_env("THAWLINE_LOG")
        .unwrap_or_else(|_| EnvFilter::new(format!("off,thawline={level}")));
    let logs = tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(std::io::stderr)
        .with_target(false);
    match format {
        LogFormat::Text => logs.with_ansi(std::io::stderr().is_terminal()).init(),
        LogFormat::Json => logs.json().init(),
    }
}
