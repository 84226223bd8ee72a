//! Avro's binary encoding.

mod read;
mod schema;
mod write;

pub use read::Reader;
pub use schema::Schema;
pub use write::{schema_of, write};
