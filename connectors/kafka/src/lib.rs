//! Reads Kafka topics by offset, and writes to them. It joins no consumer group, and commits to none
//! of the user's.

mod bookmark;
mod config;
mod jaas;
#[allow(unsafe_code, reason = "rdkafka has no safe call for topic ids or for batches")]
mod native;
mod probe;
mod reader;
mod records;
mod writer;

pub use bookmark::Bookmark;
pub use config::{Connection, topic_names};
pub use probe::{Probe, Topic, When};
pub use reader::{Polled, Reader};
pub use records::{Header, Record, Records};
pub use writer::{Outgoing, Writer};
