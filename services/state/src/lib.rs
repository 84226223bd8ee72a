//! Operator state and views in RocksDB.
//!
//! An operator sees one key at a time, as an ordered map ([`KeyState`]). Where its writes go is the
//! driver's choice ([`Destination`]): into SST files that RocksDB adopts, or into one atomic write.

mod buffer;
mod bulk;
mod epoch;
mod key_state;
pub mod layout;
mod page;
mod preload;
mod store;
#[cfg(test)]
mod tests;

pub use bulk::BulkLoad;
pub use epoch::{Committed, Epoch};
pub use key_state::{Destination, KeyState, Usage};
pub use page::{Page, Scan};
pub use store::{Snapshot, Storage, Store};

fn failed(error: rocksdb::Error) -> thawline_core::Error {
    // RocksDB's C interface gives only text.
    match ["No space left", "quota exceeded"].iter().any(|full| error.as_ref().contains(full)) {
        true => thawline_core::Error::disk_full(error),
        false => thawline_core::error!(Storage, "RocksDB: {error}"),
    }
}
