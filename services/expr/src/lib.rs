//! Typed scalar expressions with Flink's meaning.
//!
//! [`call`] checks and coerces arguments, and gives an [`Expr`] that can be stored with a plan.
//! [`Compiled`] turns one into a DataFusion physical expression.

mod cast;
mod coerce;
mod compile;
mod expr;
mod functions;
mod registry;
mod zone;

pub use coerce::{cast, coerce, comparable, unify};
pub use compile::{Compiled, evaluate_constant};
pub use expr::{Expr, Op};
pub use functions::time::units::{interval, is_unit};
pub use registry::{call, function_names};
pub use zone::Zone;
