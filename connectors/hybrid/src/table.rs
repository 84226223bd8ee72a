//! Checks a script's catalogs and tables, without touching any of them.

use thawline_core::options::{Options, Setting};
use thawline_core::table::{CatalogDefinition, ChangeMode, TableDefinition};
use thawline_core::{Result, error};
use thawline_formats::Format;
use thawline_iceberg::{Catalog, TableName};
use thawline_kafka::Connection;

use crate::layout::LayoutOptions;
use crate::{Redactor, Secrets};

/// Flink's options for how it runs a source, or for writing.
const TUNING_PREFIXES: [&str; 4] =
    ["scan.parallelism", "scan.topic-partition-discovery.", "scan.watermark.", "sink."];

#[derive(Clone)]
pub struct Table {
    pub(crate) definition: TableDefinition,
    pub(crate) history: Option<History>,
    pub(crate) stream: Option<Stream>,
}

#[derive(Clone)]
pub(crate) struct History {
    pub table: TableName,
    pub snapshot: Option<String>,
    pub layout: LayoutOptions,
}

#[derive(Clone)]
pub(crate) struct Stream {
    pub connection: Connection,
    pub format: Format,
    pub startup: Startup,
}

/// Where a topic with no lake is read from.
#[derive(Clone)]
pub(crate) enum Startup {
    Earliest,
    Latest,
    Group(String),
    Time(i64),
    Offsets(Vec<(usize, i64)>),
}

pub struct Tables {
    pub tables: Vec<Table>,
    pub warnings: Vec<String>,
    pub redactor: Redactor,
}

impl Tables {
    pub fn new(
        catalogs: Vec<CatalogDefinition>,
        tables: Vec<TableDefinition>,
        secrets: &Secrets,
    ) -> Result<Self> {
        let mut checked =
            Self { tables: Vec::new(), warnings: Vec::new(), redactor: Redactor::default() };
        checked.check(catalogs, tables, secrets).map_err(|error| checked.redactor.error(error))?;
        Ok(checked)
    }

    fn check(
        &mut self,
        definitions: Vec<CatalogDefinition>,
        tables: Vec<TableDefinition>,
        secrets: &Secrets,
    ) -> Result<()> {
        let mut catalogs = Vec::new();
        for mut catalog in definitions {
            secrets.resolve(&mut catalog.options, &mut self.redactor)?;
            catalogs.push(Catalog::new(&catalog, &mut self.warnings)?);
        }
        for mut definition in tables {
            secrets.resolve(&mut definition.options, &mut self.redactor)?;
            let location = definition.location;
            let table = Table::new(definition, &catalogs, &mut self.warnings)
                .map_err(|error| error.at(location))?;
            table
                .stream
                .iter()
                .flat_map(|stream| &stream.connection.secrets)
                .for_each(|secret| self.redactor.hide(secret));
            self.tables.push(table);
        }
        Ok(())
    }
}

impl Table {
    fn new(
        definition: TableDefinition,
        catalogs: &[Catalog],
        warnings: &mut Vec<String>,
    ) -> Result<Self> {
        let mut options = definition.options.clone();
        options.require("connector")?.choice(&["kafka", "upsert-kafka", "iceberg"])?;
        let (history, stream) = if definition.change_mode() == ChangeMode::Static {
            let table = TableName::new(&options.require("table")?, catalogs)?;
            let snapshot = ["snapshot", "snapshot-id", "branch", "tag"]
                .map(|key| options.take(key))
                .into_iter()
                .flatten()
                .next();
            (
                Some(History {
                    table,
                    snapshot: snapshot.map(|snapshot| snapshot.value),
                    layout: LayoutOptions::default(),
                }),
                None,
            )
        } else {
            let (connection, format) = (
                Connection::new(&mut options, warnings)?,
                Format::new(&definition, &mut options, warnings)?,
            );
            let history = history(&mut options, catalogs)?;
            if history.is_some() {
                let ignored = options.take_where(|key| key.starts_with("scan.startup."));
                warnings.extend(ignored.iter().map(|setting| {
                    format!("'{}' has no effect: the topic is read from the seam.", setting.key)
                }));
            }
            options
                .take("scan.bounded.mode")
                .map(|mode| mode.choice(&["unbounded"]))
                .transpose()?;
            (
                history,
                Some(Stream { startup: startup(&mut options, &connection)?, connection, format }),
            )
        };
        warnings.extend(
            options
                .take_where(|key| TUNING_PREFIXES.iter().any(|prefix| key.starts_with(prefix)))
                .iter()
                .map(Setting::no_effect),
        );
        options.finish().map(|()| Self { definition, history, stream })
    }

    pub fn name(&self) -> &str {
        &self.definition.name
    }

    pub fn topic_name(&self) -> Option<&str> {
        self.stream.as_ref().map(|stream| &*stream.connection.topic)
    }

    pub fn lake_name(&self) -> Option<String> {
        self.history.as_ref().map(|history| history.table.to_string())
    }
}

fn history(options: &mut Options, catalogs: &[Catalog]) -> Result<Option<History>> {
    let before = options.clone();
    let (table, snapshot, layout) = (
        options.take("history.table"),
        options.take("history.snapshot"),
        LayoutOptions::new(options)?,
    );
    options.take("history.seam").map(|seam| seam.choice(&["offsets"])).transpose()?;
    if let Some(other) =
        options.take_where(|key| matches!(key, "history.time-column" | "history.until")).first()
    {
        return Err(other.unsupported());
    }
    match table {
        Some(table) => Ok(Some(History {
            table: TableName::new(&table, catalogs)?,
            snapshot: snapshot.map(|snapshot| snapshot.value),
            layout,
        })),
        None if before.clone().take_where(|key| key.starts_with("history.")).is_empty() => Ok(None),
        None => options.require("history.table").map(|_| None),
    }
}

fn startup(options: &mut Options, connection: &Connection) -> Result<Startup> {
    let Some(mode) = options.take("scan.startup.mode") else { return Ok(Startup::Earliest) };
    Ok(
        match mode.choice(&[
            "earliest-offset",
            "latest-offset",
            "group-offsets",
            "timestamp",
            "specific-offsets",
        ])? {
            "earliest-offset" => Startup::Earliest,
            "latest-offset" => Startup::Latest,
            "group-offsets" => Startup::Group(
                connection
                    .group
                    .clone()
                    .ok_or_else(|| mode.invalid("needs 'properties.group.id'"))?,
            ),
            "timestamp" => {
                let time = options.require("scan.startup.timestamp-millis")?;
                Startup::Time(
                    time.value
                        .trim()
                        .parse()
                        .ok()
                        .filter(|millis| *millis >= 0)
                        .ok_or_else(|| time.invalid("must be milliseconds since 1970"))?,
                )
            }
            _ => {
                let offsets = options.require("scan.startup.specific-offsets")?;
                let pair = |item: &str| {
                    let item = item.replace(' ', "");
                    let (partition, offset) =
                        item.strip_prefix("partition:")?.split_once(",offset:")?;
                    partition.parse().ok().zip(offset.parse().ok().filter(|offset| *offset >= 0))
                };
                let malformed = || {
                    error!(
                        InvalidSql,
                        "the offsets must look like 'partition:0,offset:42;partition:1,offset:300'"
                    )
                    .at(offsets.location)
                };
                Startup::Offsets(
                    offsets
                        .list()
                        .into_iter()
                        .map(pair)
                        .collect::<Option<_>>()
                        .ok_or_else(malformed)?,
                )
            }
        },
    )
}
