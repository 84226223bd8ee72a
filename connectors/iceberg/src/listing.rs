//! The files of a snapshot, from its manifests.

use std::collections::HashSet;
use std::ops::Range;

use apache_avro::types::Value as Avro;
use parking_lot::Mutex;
use thawline_core::{Result, bail, error, parallel};

use crate::constant::Constant;
use crate::metadata::{Snapshot, TableMetadata};
use crate::storage::{Storage, unreadable};

/// Threads that wait for the store more than they work.
pub const FETCHERS: usize = 8;

/// The id of a partition spec, and a file's values. `None` if it is not partitioned.
pub type Partition = Option<(i64, Vec<Constant>)>;

pub struct File {
    pub location: String,
    pub bytes: u64,
    pub rows: u64,
    pub sequence: i64,
    pub partition: Partition,
    /// The values of identity partitions, by the id of their column.
    pub constants: Vec<(i32, Constant)>,
}

pub enum Delete {
    Positions,
    /// The data file, and where in this file its bitmap lies.
    Vector(String, Range<u64>),
    /// The ids of the columns that are compared.
    Equality(Vec<i32>),
}

#[derive(Default)]
pub struct Listing {
    /// Older commits first. A file that is listed twice is here once.
    pub data: Vec<File>,
    pub deletes: Vec<(File, Delete)>,
}

/// A record of a manifest or of their list. Versions differ in which fields there are.
#[derive(Clone, Copy)]
struct Fields<'a>(&'a Avro);

impl<'a> Fields<'a> {
    fn all(self) -> &'a [(String, Avro)] {
        if let Avro::Record(fields) = self.0 { fields } else { &[] }
    }

    fn get(self, name: &str) -> Option<&'a Avro> {
        let value = &self.all().iter().find(|(known, _)| known == name)?.1;
        Some(if let Avro::Union(_, inner) = value { inner } else { value })
            .filter(|value| **value != Avro::Null)
    }

    fn int(self, name: &str) -> Option<i64> {
        integer(self.get(name)?)
    }

    fn text(self, name: &str) -> Option<&'a str> {
        if let Avro::String(text) = self.get(name)? { Some(text) } else { None }
    }
}

fn integer(value: &Avro) -> Option<i64> {
    if let Constant::Int(number) = value.into() { Some(number as i64) } else { None }
}

fn read<T>(
    storage: &Storage,
    location: &str,
    each: impl Fn(Avro) -> Result<Option<T>>,
) -> Result<Vec<T>> {
    let bytes = storage.get(location)?;
    let records =
        apache_avro::Reader::new(&bytes[..]).map_err(|cause| unreadable(location, cause))?;
    records
        .filter_map(|record| {
            record.map_err(|cause| unreadable(location, cause)).and_then(&each).transpose()
        })
        .collect()
}

pub fn list(storage: &Storage, table: &TableMetadata, snapshot: &Snapshot) -> Result<Listing> {
    const DELETED: i64 = 2;
    let location = snapshot.manifest_list.as_ref().filter(|_| snapshot.key_id.is_none());
    let location = location.ok_or_else(|| {
        error!(
            Unsupported,
            "a snapshot that is encrypted, or has no manifest list, is not supported"
        )
    })?;
    let (manifests, found) =
        (read(storage, location, |manifest| Ok(Some(manifest)))?, Mutex::new(Vec::new()));
    parallel::run_tasks(&mut [(); FETCHERS], manifests.iter().map(Fields), |(), manifest| {
        let location = manifest
            .text("manifest_path")
            .ok_or_else(|| unreadable(location, "a manifest has no path"))?;
        if manifest.get("key_metadata").is_some() {
            bail!(Unsupported, "the manifest {location} is encrypted, which is not supported");
        }
        let files = read(storage, location, |entry| match Fields(&entry) {
            entry if entry.int("status") == Some(DELETED) => Ok(None),
            entry => describe(entry, manifest, table)
                .ok_or_else(|| unreadable(location, "an entry is incomplete"))?
                .map(Some),
        })?;
        found.lock().extend(files);
        Ok(())
    })?;
    let mut found = found.into_inner();
    // Of two listings of a file, the later decides which deletes apply to it.
    found.sort_by(|(a, _), (b, _)| (b.sequence, &b.location).cmp(&(a.sequence, &a.location)));
    let (mut listing, mut seen) = (Listing::default(), HashSet::new());
    for (file, delete) in found {
        match delete {
            Some(delete) => listing.deletes.push((file, delete)),
            None => listing.data.extend(seen.insert(file.location.clone()).then_some(file)),
        }
    }
    listing.data.reverse();
    Ok(listing)
}

/// `None` if a field is missing.
fn describe(
    entry: Fields,
    manifest: Fields,
    table: &TableMetadata,
) -> Option<Result<(File, Option<Delete>)>> {
    let file = Fields(entry.get("data_file")?);
    let (location, format) = (file.text("file_path")?, file.text("file_format")?.to_uppercase());
    let delete = match (file.int("content").unwrap_or(0), format.as_str(), file.get("equality_ids"))
    {
        _ if file.get("key_metadata").is_some() => {
            return Some(Err(error!(
                Unsupported,
                "the file {location} is encrypted, which is not supported"
            )));
        }
        (0, "PARQUET", _) => None,
        (1, "PARQUET", _) => Some(Delete::Positions),
        (1, "PUFFIN", _) => {
            let (start, length) =
                (file.int("content_offset")? as u64, file.int("content_size_in_bytes")? as u64);
            Some(Delete::Vector(
                file.text("referenced_data_file")?.to_owned(),
                start..start + length,
            ))
        }
        (2, "PARQUET", Some(Avro::Array(ids))) => Some(Delete::Equality(
            ids.iter().map(|id| Some(integer(id)? as i32)).collect::<Option<_>>()?,
        )),
        (_, "PARQUET", _) => return None,
        _ => {
            return Some(Err(error!(
                Unsupported,
                "the file {location} is {format}, and only Parquet is supported"
            )));
        }
    };
    let spec_id = manifest.int("partition_spec_id")?;
    let fields = table.partition_fields(spec_id)?;
    let values: Vec<Constant> =
        Fields(file.get("partition")?).all().iter().map(|(_, value)| value.into()).collect();
    let identities = fields.iter().zip(&values).filter(|(field, _)| field.transform == "identity");
    let file = File {
        location: location.to_owned(),
        bytes: file.int("file_size_in_bytes")? as u64,
        rows: file.int("record_count")? as u64,
        sequence: entry.int("sequence_number").or(manifest.int("sequence_number")).unwrap_or(0),
        constants: identities
            .filter_map(|(field, value)| Some((field.source_id?, value.clone())))
            .collect(),
        partition: fields
            .iter()
            .any(|field| field.transform != "void")
            .then_some((spec_id, values)),
    };
    Some(Ok((file, delete)))
}
