//! Finds the lake's columns that say where each row was in Kafka, and what it did to the table.

use thawline_core::options::Options;
use thawline_core::table::{ChangeMode, Metadata, TableDefinition};
use thawline_core::{Result, error};
use thawline_iceberg::Lake;

/// What comes before `partition`, `offset`, `timestamp` and `topic` in the tables of Kafka Connect
/// (flat and nested, the latter also AutoMQ's), Tableflow (twice), Redpanda, and Bufstream and Aiven.
const WRITERS: [&str; 6] =
    [CONNECT, "_kafka_metadata.", "$$", "cflt_metadata_", "redpanda.", "kafka."];
const CONNECT: &str = "_kafka_metadata_";
/// Where Connect's and Debezium's transforms put the kind of change.
const OP_COLUMNS: [&str; 4] = ["_cdc.op", "__op", "op", "__deleted"];
const ALLOW_MISSING_TOMBSTONES: &str = "history.allow-missing-tombstones";

#[derive(Clone, Default)]
pub struct LayoutOptions {
    named: Vec<(Metadata, String)>,
    op: Option<String>,
    allows_missing_tombstones: bool,
}

impl LayoutOptions {
    pub fn name_offset(&mut self, column: &str) {
        let partition = format!("{}partition", column.trim_end_matches("offset"));
        self.named
            .extend([(Metadata::Partition, partition), (Metadata::Offset, column.to_owned())]);
    }

    /// The lake's column for some metadata, if the script names one.
    pub fn column<'a>(&'a self, wanted: Metadata, table: &'a TableDefinition) -> Option<&'a str> {
        let mut names = self.named.iter().chain(&table.metadata_names);
        names.find(|(metadata, _)| *metadata == wanted).map(|(_, name)| name.as_str())
    }

    pub fn new(options: &mut Options) -> Result<Self> {
        let named = Metadata::ALL.map(|(name, metadata)| {
            options.take(&format!("history.{name}-column")).map(|column| (metadata, column.value))
        });
        Ok(Self {
            named: named.into_iter().flatten().collect(),
            op: options.take("history.op-column").map(|column| column.value),
            allows_missing_tombstones: options.take_flag(ALLOW_MISSING_TOMBSTONES)?,
        })
    }
}

/// Bufstream, Aiven and AutoMQ may keep a record's fields inside a struct.
pub const RECORD_PREFIXES: [&str; 4] = ["", "val.", "value.", "_kafka_value."];

/// The prefix behind which the lake has most of the table's columns.
pub fn record_prefix(lake: &Lake, table: &TableDefinition) -> &'static str {
    let lacking = |prefix: &&str| {
        table.columns.iter().filter(|column| !lake.has(&format!("{prefix}{}", column.name))).count()
    };
    RECORD_PREFIXES.into_iter().min_by_key(lacking).unwrap_or_default()
}

pub struct Layout {
    /// The partition and the offset, unless the user asserts the seam.
    pub position: Option<[String; 2]>,
    pub timestamp: Option<String>,
    pub topic: Option<String>,
    pub op: Option<String>,
    /// Whether rows are in Debezium's `before` and `after`.
    pub is_envelope: bool,
    /// What the columns of a known writer begin with.
    pub known_prefix: Option<String>,
}

impl Layout {
    pub fn find(
        lake: &Lake,
        options: &LayoutOptions,
        table: &TableDefinition,
        needs_position: bool,
    ) -> Result<Self> {
        let lookup = |names: &[(Metadata, String)], wanted| {
            names.iter().find(|(metadata, _)| *metadata == wanted).map(|(_, name)| name.clone())
        };
        let present = |name: String| lake.has(&name).then_some(name);
        let given = |wanted| {
            lookup(&options.named, wanted)
                .or_else(|| present(lookup(&table.metadata_names, wanted)?))
        };
        let prefix = match given(Metadata::Offset) {
            Some(offset) => {
                offset.strip_suffix("offset").filter(|prefix| !prefix.is_empty()).map(str::to_owned)
            }
            None => WRITERS
                .into_iter()
                .find(|prefix| lake.has(&format!("{prefix}offset")))
                .map(str::to_owned),
        };
        let sibling = |name: &str| present(format!("{}{name}", prefix.as_ref()?));
        let position = |wanted, name| match given(wanted).or_else(|| sibling(name)) {
            Some(column) if lake.has(&column) => Ok(column),
            Some(column) => Err(error!(
                SeamUnknown,
                "{} has no column `{column}`, which was named for each row's {name}", lake.name
            )),
            None => Err(error!(
                SeamUnknown,
                "{} has no column that is known to hold each row's Kafka {name}, so the seam cannot be found",
                lake.name
            )),
        };
        let position = match needs_position {
            true => Some([
                position(Metadata::Partition, "partition")?,
                position(Metadata::Offset, "offset")?,
            ]),
            false => None,
        };
        let is_known_writer = prefix.as_deref().is_some_and(|prefix| WRITERS.contains(&prefix));
        let topic = given(Metadata::Topic).or_else(|| sibling("topic").filter(|_| is_known_writer));

        let mode = table.change_mode();
        let is_undeclared =
            |name: &&str| lake.has(name) && table.columns.iter().all(|column| column.name != *name);
        let is_envelope =
            mode == ChangeMode::Retract && ["before", "after", "op"].iter().all(is_undeclared);
        let known_op =
            OP_COLUMNS.into_iter().find(is_undeclared).filter(|_| mode != ChangeMode::Append);
        let op = options
            .op
            .clone()
            .or(known_op.map(|op| if is_envelope { "op" } else { op }.to_owned()));
        if op.is_some() && mode == ChangeMode::Append {
            return Err(error!(
                HistoryMismatch,
                "'history.op-column' is set for a table that only appends"
            )
            .with_hint("Remove it."));
        }
        if op.is_none() && mode == ChangeMode::Retract && table.primary_key.is_empty() {
            return Err(error!(HistoryMismatch, "{} holds rows without their changes, which a table with no PRIMARY KEY cannot go on from", lake.name)
                .with_hint("Declare the PRIMARY KEY, or use a lake table with `before`, `after` and `op`."));
        }
        let is_connect = lake.is_from_connect
            || topic.as_ref().is_some_and(|topic| topic.starts_with(CONNECT.trim_end_matches('_')));
        if mode == ChangeMode::Upsert
            && is_connect
            && op.is_none()
            && !options.allows_missing_tombstones
        {
            return Err(error!(Unsupported, "{} was written by Kafka Connect, which drops tombstones, so deleted keys would come back", lake.name)
                .with_hint(format!("If the topic has no tombstones, set '{ALLOW_MISSING_TOMBSTONES}' = 'true'.")));
        }
        Ok(Self {
            position,
            timestamp: given(Metadata::Timestamp).or_else(|| sibling("timestamp")),
            topic,
            op,
            is_envelope,
            known_prefix: prefix.clone().filter(|_| is_known_writer),
        })
    }
}
