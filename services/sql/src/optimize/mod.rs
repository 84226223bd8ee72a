//! Rewrites a bound graph into a cheaper one. Each pass copies what the roots reach into a new graph.

mod filters;
mod prune;
mod ranges;
mod time;

pub use filters::push_filters;
pub use prune::prune;
pub use ranges::{comparison, find_ranges};
pub use time::{CURRENT_WATERMARK, EVENT_TIME, PLAIN_TIME, lower};
