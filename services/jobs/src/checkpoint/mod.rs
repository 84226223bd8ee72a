//! Copies of a job's state in the object store.
//!
//! | Under `state/GENERATION/` | Holds |
//! | --- | --- |
//! | `checkpoints/NUMBER` | A manifest: its checksum, a newline, and JSON that lists files |
//! | `files/NUMBER-RANDOM` | A file, first uploaded for that checkpoint |
//! | `holds/NUMBER-NODE` | A replica is restoring that checkpoint |
//! | `damaged/NUMBER-RANDOM` | That file failed its checksum, so no later checkpoint may share it |
//!
//! A checkpoint exists once its manifest does. It follows the newest one by a conditional write, and
//! shares files only with the two newest, which retention always keeps. So any replica may write one
//! at any time, and no file that it needs can be removed meanwhile.

mod keeper;
mod restore;
mod write;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::Path;

pub use keeper::{Checkpoints, keep};
pub use restore::restore;
use serde::{Deserialize, Serialize};
use thawline_core::{Code, Result, bail};
use thawline_objects::Objects;
use xxhash_rust::xxh3::xxh3_64;

use crate::shared::numbered;
use crate::stored;

#[derive(Serialize, Deserialize)]
struct Manifest {
    format: u32,
    number: u64,
    /// The state is at least this far.
    position: String,
    is_live: bool,
    files: Vec<File>,
}

#[derive(Clone, Serialize, Deserialize)]
struct File {
    name: String,
    object: String,
    bytes: u64,
    checksum: u64,
}

impl Manifest {
    fn bytes(&self) -> u64 {
        self.files.iter().map(|file| file.bytes).sum()
    }

    fn encode(&self) -> Vec<u8> {
        let json = stored::encode(self);
        [format!("{:016x}\n", xxh3_64(&json)).into_bytes(), json].concat()
    }
}

/// One listing of a generation's objects.
struct Shelf<'a> {
    objects: &'a Objects,
    root: String,
    numbers: Vec<u64>,
    file_bytes: HashMap<String, u64>,
    damaged: HashSet<String>,
    /// With how long each has gone unrenewed.
    holds: Vec<(String, i64)>,
    /// Whether a [cluster](crate::cluster) has left files.
    has_bootstrap: bool,
}

/// The checkpoint that a file or a hold is named after.
fn number_in(name: &str) -> Option<u64> {
    name.split('-').next()?.parse().ok()
}

pub fn directory(generation: &str) -> String {
    format!("state/{generation}")
}

impl<'a> Shelf<'a> {
    fn list(objects: &'a Objects, generation: &str) -> Result<Self> {
        let root = directory(generation);
        let listed = objects.list(&root)?;
        let now_ms = listed.iter().map(|object| object.modified_ms).max().unwrap_or(0);
        let (numbers, file_bytes, damaged, holds) = Default::default();
        let mut shelf =
            Self { objects, root, numbers, file_bytes, damaged, holds, has_bootstrap: false };
        for object in listed {
            match object.key.split_once('/') {
                Some(("checkpoints", number)) => shelf.numbers.extend(number.parse::<u64>()),
                Some(("files", name)) => _ = shelf.file_bytes.insert(name.to_owned(), object.bytes),
                Some(("damaged", name)) => _ = shelf.damaged.insert(name.to_owned()),
                Some(("holds", name)) => {
                    shelf.holds.push((name.to_owned(), now_ms - object.modified_ms))
                }
                Some(("bootstrap", _)) => shelf.has_bootstrap = true,
                _ => {}
            }
        }
        Ok(shelf)
    }

    fn key(&self, kind: &str, name: &str) -> String {
        format!("{}/{kind}/{name}", self.root)
    }

    /// `None` if it is damaged. One of a later release is an error.
    fn manifest(&self, number: u64) -> Result<Option<Manifest>> {
        let key = self.key("checkpoints", &numbered(number));
        let bytes = match self.objects.get(&key) {
            Err(error) if error.code == Code::NotFound => {
                bail!(Unavailable, "checkpoint {number} was just removed")
            }
            bytes => bytes?,
        };
        let parts = bytes
            .split_at_checked(17)
            .filter(|(sum, json)| format!("{:016x}\n", xxh3_64(json)).as_bytes() == *sum);
        parts.map(|(_, json)| stored::decode_versioned(json, key)).transpose()
    }

    /// As far as a listing can tell.
    fn is_sound(&self, file: &File) -> bool {
        self.file_bytes.get(&file.object) == Some(&file.bytes)
            && !self.damaged.contains(&file.object)
    }
}

/// The size and checksum of a store's SST files, by name. They never change, so each is read once.
#[derive(Default, Serialize, Deserialize)]
struct Checksums(BTreeMap<String, (u64, u64)>);

impl Checksums {
    const FILE: &str = "checksums.json";

    fn load(store: &Path) -> Self {
        let bytes = std::fs::read(store.join(Self::FILE)).unwrap_or_default();
        serde_json::from_slice(&bytes).unwrap_or_default()
    }

    fn save(files: &[File], store: &Path) -> Result<()> {
        let fixed = files.iter().filter(|file| file.name.ends_with(".sst"));
        let checksums =
            Self(fixed.map(|file| (file.name.clone(), (file.bytes, file.checksum))).collect());
        Ok(std::fs::write(store.join(Self::FILE), stored::encode(&checksums))?)
    }
}
