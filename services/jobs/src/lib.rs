//! The life of a job: it is submitted, warms in bulk, and then follows its topics epoch by epoch.
//!
//! Each job has threads that work, watch its topics and take checkpoints. Readers never wait for
//! them: they take the [`Published`] epoch.

mod bootstrap;
mod checkpoint;
pub mod cluster;
mod control;
mod definition;
mod freshness;
mod job;
mod jobs;
mod live;
mod node;
mod position;
mod probe;
mod published;
mod publisher;
mod registry;
mod runner;
mod shared;
pub mod status;
mod stored;
mod subscription;
mod sync;
mod takeover;
mod time;

pub use job::{Job, Planned};
pub use jobs::Jobs;
pub use node::{Settings, claim_directory};
pub use position::Goal;
pub use published::Published;
pub use subscription::Subscription;
pub use thawline_hybrid::Secrets;

pub use thawline_core::time::now_ms;
