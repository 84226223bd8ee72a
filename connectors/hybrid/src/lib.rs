//! Moves a table from Iceberg history to live Kafka.
//!
//! Each partition has one seam: offsets below it come from the pinned snapshot, the rest from Kafka.
//! If it cannot be found, or neither side holds an offset, the job stops, because guessing or
//! skipping would corrupt every total.

mod assemble;
mod bootstrap;
mod clock;
mod division;
mod fetched;
mod follower;
mod held;
mod history;
mod inspect;
mod intake;
mod outlet;
mod pin;
mod range;
mod secrets;
mod source;
mod standing;
mod table;
mod topic;

pub use bootstrap::Reading;
pub use division::{Division, Section};
pub use fetched::Fetched;
pub use follower::{Follower, Signal};
pub use history::{Repeats, Sighting};
pub use inspect::{Inspection, inspect};
pub use intake::{Intake, RecordId};
pub use outlet::Outlet;
pub use pin::Pin;
pub use secrets::{Redactor, Secrets};
pub use source::Source;
pub use standing::{Outlier, Partition, SkippedRecord, Standing};
pub use table::{Table, Tables};
pub use thawline_iceberg::Lake;
pub use topic::Topic;

/// Told of further rows read, and of further rows found to read. An error stops the reading.
pub type Report<'a> = &'a (dyn Fn(u64, u64) -> thawline_core::Result<()> + Sync);
