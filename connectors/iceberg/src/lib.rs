//! Reads one snapshot of an Iceberg table on all cores.
//!
//! iceberg-rust gives the schema's types. The rest is read here, and Parquet by field id, because that
//! library refuses some of Spark's tables, reads on one core, can mismatch columns, and takes
//! quadratic time for deletes.

mod catalog;
mod chunks;
mod constant;
mod convert;
mod deletes;
mod file;
mod keys;
mod lake;
mod listing;
mod metadata;
mod properties;
mod shape;
mod storage;

pub use catalog::{Catalog, TableName};
pub use file::Batch;
pub use lake::{Lake, Request};
pub use shape::Column;
