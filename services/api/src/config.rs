//! The server's part of the configuration.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use bytesize::ByteSize;
use serde::Deserialize;

pub struct Config {
    pub listen: SocketAddr,
    pub allowed_hosts: Vec<String>,
    pub allowed_origins: Vec<String>,
    pub tls: Option<Tls>,
    pub limits: Limits,
}

/// Paths of PEM files.
#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Tls {
    pub certificate: PathBuf,
    pub key: PathBuf,
}

#[derive(Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    #[serde(with = "humantime_serde")]
    pub query_time: Duration,
    pub scanned_bytes: ByteSize,
    /// Left out, a share of the memory budget.
    pub query_memory: Option<ByteSize>,
    pub answer_bytes: ByteSize,
    pub body_bytes: ByteSize,
    pub concurrent_queries: usize,
    pub queued_queries: usize,
    pub change_streams: usize,
    pub change_backlog_bytes: ByteSize,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            query_time: Duration::from_secs(10),
            scanned_bytes: ByteSize::gib(1),
            query_memory: None,
            answer_bytes: ByteSize::mib(32),
            body_bytes: ByteSize::mib(4),
            concurrent_queries: thawline_core::parallel::cores(),
            queued_queries: 64,
            change_streams: 256,
            change_backlog_bytes: ByteSize::mib(16),
        }
    }
}
