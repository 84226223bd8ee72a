//! Decodes the keys and values of Kafka records straight into Arrow columns, and encodes rows.

mod avro;
mod csv;
mod decoder;
mod encoder;
mod format;
mod json;
mod json_text;
mod part;
mod protobuf;
mod raw;
mod registry;
mod target;
#[cfg(test)]
mod tests;
mod wire;

pub use decoder::Decoder;
pub use encoder::Encoder;
pub use format::Format;
