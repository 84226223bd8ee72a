//! The life of a job: it is submitted, warms in bulk, and then follows its topics epoch by epoch.
//!
//! Each job has a thread that does its work and one that watches its topics. Readers never wait for
//! either: they take the [`Published`] epoch.

mod bootstrap;
mod control;
mod freshness;
mod job;
mod jobs;
mod live;
mod position;
mod published;
mod runner;
pub mod status;
mod stored;
mod subscription;

pub use job::{Job, Planned};
pub use jobs::Jobs;
pub use position::Goal;
pub use published::Published;
pub use subscription::Subscription;
pub use thawline_hybrid::Secrets;

/// Milliseconds since 1970.
pub fn now_ms() -> u64 {
    std::time::UNIX_EPOCH.elapsed().map_or(0, |elapsed| elapsed.as_millis() as u64)
}
