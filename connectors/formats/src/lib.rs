//! Decodes the keys and values of Kafka records into Arrow columns.

mod decoder;
mod format;
mod json;
#[cfg(test)]
mod tests;

pub use decoder::Decoder;
pub use format::Format;
