//! Protobuf's binary encoding.

mod known;
mod read;
mod schema;

pub use read::Message;
pub use schema::Schema;
