//! The parts of a table's metadata that reading needs, in any format version.
//!
//! iceberg-rust's own type refuses tables that Spark writes: those upgraded from version 1 to 3, and
//! those whose old partition specs name a dropped column.

use std::collections::HashMap;

use iceberg::spec::Schema;
use serde::Deserialize;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct TableMetadata {
    pub format_version: u32,
    schema: Option<Schema>,
    schemas: Vec<Schema>,
    current_schema_id: i32,
    partition_spec: Vec<PartitionField>,
    partition_specs: Vec<PartitionSpec>,
    pub properties: HashMap<String, String>,
    current_snapshot_id: Option<i64>,
    pub snapshots: Vec<Snapshot>,
    refs: HashMap<String, Reference>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct PartitionSpec {
    spec_id: i64,
    fields: Vec<PartitionField>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct PartitionField {
    pub source_id: Option<i32>,
    pub transform: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Snapshot {
    pub snapshot_id: i64,
    pub manifest_list: Option<String>,
    #[serde(default)]
    pub summary: HashMap<String, String>,
    pub key_id: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Reference {
    snapshot_id: i64,
}

impl TableMetadata {
    /// The current one first, and then the newest.
    pub fn schemas(&self) -> Vec<Schema> {
        let mut schemas: Vec<_> = self.schemas.iter().chain(&self.schema).cloned().collect();
        schemas.sort_by_key(|schema| {
            (schema.schema_id() != self.current_schema_id, -schema.schema_id())
        });
        schemas
    }

    pub fn partition_fields(&self, spec_id: i64) -> Option<&[PartitionField]> {
        let listed = self
            .partition_specs
            .iter()
            .find(|spec| spec.spec_id == spec_id)
            .map(|spec| &spec.fields[..]);
        listed.or(self.partition_specs.is_empty().then_some(&self.partition_spec))
    }

    /// By id, branch or tag. `None` asks for the current one.
    pub fn snapshot(&self, wanted: Option<&str>) -> Option<&Snapshot> {
        let by_id = |id: i64| self.snapshots.iter().find(|snapshot| snapshot.snapshot_id == id);
        match wanted {
            None | Some("main") => by_id(self.current_snapshot_id?),
            Some(name) => name
                .parse()
                .ok()
                .and_then(by_id)
                .or_else(|| by_id(self.refs.get(name)?.snapshot_id)),
        }
    }
}
