//! Reads a Kafka topic by offset. It joins no consumer group and commits nothing.

mod config;
#[allow(unsafe_code, reason = "rdkafka has no safe call for topic ids or for batches")]
mod native;
mod probe;
mod reader;
mod records;

pub use config::Connection;
pub use probe::{Probe, Topic, When};
pub use reader::{Polled, Reader};
pub use records::{Record, Records};
