//! The keys of a job's one column family. Stored data depends on these bytes.
//!
//! | Key | Holds |
//! | --- | --- |
//! | `0000`, name | the job's own records |
//! | `0001`, node, time, shuffle key | a timer, by the machine's clock or by the node's watermark |
//! | node + 2, hash, key, sub-key | an operator's state |
//! | node + 2, key | a row of a view or an index |
//!
//! The hash is the high 32 bits of XXH3-64 of the encoded key. Its first byte is the key group, of
//! which there are 256. The Bloom filters cover the first six bytes, so that a scan of one key's
//! state skips the files that lack it.

/// Raised by any change to this layout or to the codec, together with a migration.
pub const FORMAT_VERSION: u32 = 1;
pub const KEY_HASH: &str = "xxh3-64-high-32";
pub const KEY_GROUPS: u32 = 256;

pub const HASH_BYTES: usize = 4;
pub const TABLE_BYTES: usize = 2;

pub fn table(node: usize) -> [u8; TABLE_BYTES] {
    u16::try_from(node + 2).expect("plans have fewer nodes").to_be_bytes()
}

pub(crate) fn record(name: &str) -> Vec<u8> {
    [&[0, 0], name.as_bytes()].concat()
}

pub(crate) fn timer(node: usize, at_ms: u64, key: &[u8]) -> Vec<u8> {
    [&[0, 1][..], &table(node), &at_ms.to_be_bytes(), key].concat()
}

/// Appends the key that `write_key` encodes, behind its hash.
#[inline]
pub fn write_hashed(out: &mut Vec<u8>, write_key: impl FnOnce(&mut Vec<u8>)) {
    let start = out.len();
    out.extend_from_slice(&[0; HASH_BYTES]);
    write_key(out);
    let (hash, key) = out[start..].split_at_mut(HASH_BYTES);
    hash.copy_from_slice(&xxhash_rust::xxh3::xxh3_64(key).to_be_bytes()[..HASH_BYTES]);
}
