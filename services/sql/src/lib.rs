//! Turns Flink SQL into a plan.
//!
//! `syntax` parses, `bind` resolves names and types into a graph of steps, and `optimize` pushes
//! filters down and drops unused columns. Whatever has no defined answer is refused on the way.

mod bind;
mod explain;
mod optimize;
pub mod plan;
mod query;
mod script;
mod settings;
mod syntax;

pub use explain::{Explanation, OperatorExplanation, explain};
pub use optimize::comparison;
pub use query::{NOW, Query, Select, plan_query};
pub use script::{Script, plan_script};
