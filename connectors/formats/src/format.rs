//! A table's format options.

use std::sync::Arc;

use thawline_core::options::{Options, Setting};
use thawline_core::table::{ChangeMode, TableDefinition};
use thawline_core::{Field, Result, bail, error};

use crate::csv::CsvOptions;
use crate::json::JsonOptions;
use crate::raw::RawOptions;
use crate::registry::Registry;

const PLAIN: [&str; 6] =
    ["json", "avro-confluent", "protobuf-confluent", "json-confluent", "csv", "raw"];
const DEBEZIUM: [&str; 2] = ["debezium-json", "debezium-avro-confluent"];

#[derive(Clone)]
pub enum Encoding {
    Json(JsonOptions),
    /// JSON behind a registry's header. The schema has no say in how it is read.
    FramedJson(JsonOptions),
    Avro(Arc<Registry>),
    Protobuf(Arc<Registry>),
    Csv(CsvOptions),
    Raw(RawOptions),
}

/// A record's key or its value.
#[derive(Clone)]
pub struct PartFormat {
    pub name: &'static str,
    pub encoding: Encoding,
    /// The columns that it holds, with their names there.
    pub fields: Vec<(usize, String)>,
}

#[derive(Clone)]
pub struct Format {
    pub columns: Vec<Field>,
    pub primary_key: Vec<usize>,
    pub mode: ChangeMode,
    pub(crate) value: PartFormat,
    pub(crate) key: Option<PartFormat>,
}

impl PartFormat {
    fn new(
        (setting, choices): (&Setting, &[&'static str]),
        fields: Vec<(usize, String)>,
        columns: &[Field],
        options: &mut Options,
        warnings: &mut Vec<String>,
    ) -> Result<Self> {
        let name = setting.choice(choices)?;
        let prefix = &setting.key.replace("format", name);
        let kinds = || fields.iter().map(|(column, _)| &columns[*column].ty.kind);
        let encoding = match name {
            "json" | "debezium-json" => {
                Encoding::Json(JsonOptions::new(options, prefix, warnings)?)
            }
            "json-confluent" => {
                Registry::new(options, prefix, true)?;
                Encoding::FramedJson(JsonOptions::new(options, prefix, warnings)?)
            }
            "protobuf-confluent" => {
                Encoding::Protobuf(Registry::new(options, prefix, false)?.into())
            }
            "csv" => Encoding::Csv(
                CsvOptions::new(options, prefix, kinds())
                    .map_err(|error| error.at(setting.location))?,
            ),
            "raw" => Encoding::Raw(
                RawOptions::new(options, prefix, kinds())
                    .map_err(|error| error.at(setting.location))?,
            ),
            _ => Encoding::Avro(Registry::new(options, prefix, false)?.into()),
        };
        Ok(Self { name, encoding, fields })
    }
}

impl Format {
    /// Takes the format's options out of `options`.
    pub fn new(
        table: &TableDefinition,
        options: &mut Options,
        warnings: &mut Vec<String>,
    ) -> Result<Self> {
        let (mode, columns) = (table.change_mode(), &table.columns);
        let is_upsert = mode == ChangeMode::Upsert;
        let value = options.require(if is_upsert || options.get("value.format").is_some() {
            "value.format"
        } else {
            "format"
        })?;
        let choices = [&PLAIN[..], if is_upsert { &[] } else { &DEBEZIUM }].concat();
        value.choice(&choices)?;
        check_key(table)?;
        let key = if is_upsert {
            Some(options.require("key.format")?)
        } else {
            options.take("key.format")
        };
        let include = options
            .take("value.fields-include")
            .map(|include| include.choice(&["ALL", "EXCEPT_KEY"]))
            .transpose()?;
        let key_fields =
            key.as_ref().map(|_| key_fields(table, options)).transpose()?.unwrap_or_default();
        let is_in_value = |column: &usize| {
            include != Some("EXCEPT_KEY") || key_fields.iter().all(|(key, _)| key != column)
        };
        let fields = (0..columns.len())
            .filter(is_in_value)
            .map(|column| (column, columns[column].name.clone()))
            .collect();
        Ok(Self {
            value: PartFormat::new((&value, &choices), fields, columns, options, warnings)?,
            key: key
                .map(|key| PartFormat::new((&key, &PLAIN), key_fields, columns, options, warnings))
                .transpose()?,
            columns: columns.clone(),
            primary_key: table.primary_key.clone(),
            mode,
        })
    }

    /// As in Flink, a value that includes the key's fields overrides the key, unless it can be a tombstone.
    pub(crate) fn is_from_key(&self, column: usize) -> bool {
        let holds = |part: &PartFormat| part.fields.iter().any(|(held, _)| *held == column);
        self.key.as_ref().is_some_and(holds)
            && (self.mode == ChangeMode::Upsert || !holds(&self.value))
    }

    fn parts(&self) -> impl Iterator<Item = &PartFormat> {
        std::iter::once(&self.value).chain(&self.key)
    }

    /// Then a record's headers may name its schema.
    pub fn uses_registry(&self) -> bool {
        self.parts().any(|part| part.name.ends_with("confluent"))
    }

    /// Flink's `ignore-parse-errors`: a bad field is NULL, and a bad record is skipped.
    pub fn ignores_errors(&self) -> bool {
        match &self.value.encoding {
            Encoding::Json(options) | Encoding::FramedJson(options) => options.ignores_errors,
            Encoding::Csv(options) => options.ignores_errors,
            _ => false,
        }
    }

    pub fn check_writable(&self) -> Result<()> {
        for part in self.parts() {
            if part.name.ends_with("confluent") && part.name != "avro-confluent" {
                return Err(error!(Unsupported, "writing '{}' is not supported", part.name)
                    .with_hint("Use json, debezium-json, avro-confluent, csv or raw."));
            }
            if let Encoding::Avro(registry) = &part.encoding {
                registry.check_writable()?;
                crate::avro::schema_of(&crate::encoder::row_kind(part, &self.columns))?;
            }
        }
        Ok(())
    }
}

fn check_key(table: &TableDefinition) -> Result<()> {
    match (table.change_mode(), table.primary_key.is_empty()) {
        (ChangeMode::Upsert, true) => {
            Err(error!(InvalidSql, "an upsert-kafka table needs a PRIMARY KEY")
                .with_hint("Add PRIMARY KEY (column) NOT ENFORCED."))
        }
        (ChangeMode::Append, false) => Err(error!(
            InvalidSql,
            "a PRIMARY KEY has no meaning for records that are only appended"
        )
        .with_hint("Use 'connector' = 'upsert-kafka' if each record replaces the row of its key.")),
        _ => Ok(()),
    }
}

fn key_fields(table: &TableDefinition, options: &mut Options) -> Result<Vec<(usize, String)>> {
    let mut columns = table.primary_key.clone();
    if table.change_mode() != ChangeMode::Upsert {
        let listed = options.require("key.fields")?;
        let position = |name: &str| {
            table.columns.iter().position(|column| column.name == name).ok_or_else(|| {
                let error = listed.invalid(format!("names `{name}`, which is not a column"));
                error.suggest(name, table.columns.iter().map(|column| &*column.name))
            })
        };
        columns = listed.list().into_iter().map(position).collect::<Result<_>>()?;
    }
    if (1..columns.len()).any(|index| columns[..index].contains(&columns[index])) {
        bail!(InvalidSql, "a column is in the key twice");
    }
    let prefix = options.take("key.fields-prefix").map(|prefix| prefix.value).unwrap_or_default();
    let name = |name: &str| name.strip_prefix(&prefix).unwrap_or(name).to_owned();
    Ok(columns.into_iter().map(|column| (column, name(&table.columns[column].name))).collect())
}
