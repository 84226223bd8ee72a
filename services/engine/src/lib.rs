//! Runs a plan.
//!
//! Stateless steps work on Arrow batches. A keyed step encodes its input into a sort, and is then
//! applied to one key at a time. [`Engine`] does that for all of history into SST files, and for each
//! live epoch into one write: the operators cannot tell which.

mod changes;
mod clock;
mod driver;
mod operators;
mod output;
pub mod read;
mod stateless;
mod statistics;
mod worker;

pub use driver::{Engine, Feed, Loading, StageProgress};
pub use operators::is_hashed;
pub use statistics::{HotKey, OperatorStatistics, Statistics};
