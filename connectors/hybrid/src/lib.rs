//! Moves a table from Iceberg history to live Kafka.
//!
//! Each partition has one seam: offsets below it come from the pinned snapshot, the rest from Kafka.
//! If it cannot be found, or retention has passed it, the job stops, because guessing or skipping
//! would corrupt every total.

mod assemble;
mod bootstrap;
mod follower;
mod history;
mod layout;
mod ordering;
mod secrets;
mod seen;
mod standing;
mod table;
mod topic;

pub use bootstrap::{Bootstrap, Pin};
pub use follower::{Fetched, Follower, Signal};
pub use secrets::{Redactor, Secrets};
pub use standing::{Partition, Standing};
pub use table::{Table, Tables};
pub use topic::Topic;
