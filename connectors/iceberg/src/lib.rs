//! Reads one snapshot of an Iceberg table on all cores.
//!
//! iceberg-rust loads the table and lists its files. The Parquet is read here, by field id, because
//! that library's reader uses one core, cannot pick fields of a struct, and can mismatch columns.

mod catalog;
mod convert;
mod file;
mod lake;
mod shape;

pub use catalog::{Catalog, TableName};
pub use file::Batch;
pub use lake::{Lake, Request};
pub use shape::Column;
