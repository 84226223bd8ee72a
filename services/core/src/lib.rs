//! What connectors and services share: SQL types and values, their stored encoding, errors, the
//! contract between a table and its reader, and a sort that spills.

pub mod codec;
pub mod column;
pub mod decimal;
pub mod error;
pub mod json;
pub mod memory;
pub mod options;
pub mod parallel;
pub mod parse;
pub mod sort;
pub mod table;
pub mod time;
pub mod types;
pub mod value;
pub mod window;

pub use error::{Code, Error, Location, Result};
pub use types::{Field, Kind, Type};
pub use value::Value;

/// Rows per batch: enough to amortise per-batch work, few enough to stay in the CPU's cache.
pub const BATCH_ROWS: usize = 8192;
/// A batch of wide rows ends early at about this size.
pub const BATCH_BYTES: usize = 4 << 20;
