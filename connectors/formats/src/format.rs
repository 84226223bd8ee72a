//! A table's format options.

use thawline_core::options::{Options, Setting};
use thawline_core::table::{ChangeMode, TableDefinition};
use thawline_core::{Field, Result, error};

#[derive(Clone, Copy, Default)]
pub struct JsonOptions {
    pub fails_on_missing_field: bool,
    /// Flink's `ignore-parse-errors`: a bad field is NULL, and a bad record is skipped.
    pub ignores_errors: bool,
}

#[derive(Clone, Copy)]
pub enum KeyFormat {
    Json(JsonOptions),
    /// The bytes of one text or binary column.
    Raw,
}

#[derive(Clone)]
pub struct Format {
    pub columns: Vec<Field>,
    pub primary_key: Vec<usize>,
    pub mode: ChangeMode,
    pub(crate) value: JsonOptions,
    pub(crate) key: Option<KeyFormat>,
    /// The columns that come from the key, with their names there.
    pub(crate) key_fields: Vec<(usize, String)>,
}

fn json_options(
    options: &mut Options,
    prefix: &str,
    warnings: &mut Vec<String>,
) -> Result<JsonOptions> {
    // Both spellings of timestamps, and both Debezium envelopes, are always understood.
    if let Some(standard) = options.take(&format!("{prefix}.timestamp-format.standard")) {
        standard.choice(&["SQL", "ISO-8601"])?;
    }
    options.take_flag(&format!("{prefix}.schema-include"))?;
    let is_for_writing = |key: &str| {
        key.strip_prefix(prefix).is_some_and(|rest| {
            [".encode.", ".map-null-key.", ".decode.json-parser."]
                .iter()
                .any(|start| rest.starts_with(start))
        })
    };
    warnings.extend(options.take_where(is_for_writing).iter().map(Setting::no_effect));
    Ok(JsonOptions {
        fails_on_missing_field: options.take_flag(&format!("{prefix}.fail-on-missing-field"))?,
        ignores_errors: options.take_flag(&format!("{prefix}.ignore-parse-errors"))?,
    })
}

impl Format {
    /// Takes the format's options out of `options`.
    pub fn new(
        table: &TableDefinition,
        options: &mut Options,
        warnings: &mut Vec<String>,
    ) -> Result<Self> {
        let mode = table.change_mode();
        let is_upsert = mode == ChangeMode::Upsert;
        let setting = options.require(if is_upsert || options.get("value.format").is_some() {
            "value.format"
        } else {
            "format"
        })?;
        let name =
            setting.choice(if is_upsert { &["json"] } else { &["json", "debezium-json"] })?;
        let value = json_options(options, &setting.key.replace("format", name), warnings)?;
        match (mode, table.primary_key.is_empty()) {
            (ChangeMode::Upsert, true) => {
                return Err(error!(InvalidSql, "an upsert-kafka table needs a PRIMARY KEY")
                    .with_hint("Add PRIMARY KEY (column) NOT ENFORCED."));
            }
            (ChangeMode::Append, false) => {
                return Err(error!(
                    InvalidSql,
                    "a PRIMARY KEY has no meaning for records that are only appended"
                )
                .with_hint(
                    "Use 'connector' = 'upsert-kafka' if each record replaces the row of its key.",
                ));
            }
            _ => {}
        }
        let key_setting = if is_upsert {
            Some(options.require("key.format")?)
        } else {
            options.take("key.format")
        };
        let key = match key_setting
            .as_ref()
            .map(|setting| setting.choice(&["json", "raw"]))
            .transpose()?
        {
            Some("json") => Some(KeyFormat::Json(json_options(options, "key.json", warnings)?)),
            raw => raw.map(|_| KeyFormat::Raw),
        };
        let mut format = Self {
            columns: table.columns.clone(),
            primary_key: table.primary_key.clone(),
            mode,
            value,
            key,
            key_fields: Vec::new(),
        };
        format.key_fields = format.find_key_fields(options, key_setting.as_ref())?;
        Ok(format)
    }

    fn find_key_fields(
        &self,
        options: &mut Options,
        key_format: Option<&Setting>,
    ) -> Result<Vec<(usize, String)>> {
        let include = options
            .take("value.fields-include")
            .map(|include| include.choice(&["ALL", "EXCEPT_KEY"]))
            .transpose()?;
        let Some(key_format) = key_format else { return Ok(Vec::new()) };
        let mut columns = self.primary_key.clone();
        if self.mode != ChangeMode::Upsert {
            let listed = options.require("key.fields")?;
            let position = |name: &str| {
                let unknown = || {
                    listed
                        .invalid(format!("names `{name}`, which is not a column"))
                        .suggest(name, self.columns.iter().map(|column| &*column.name))
                };
                self.columns.iter().position(|column| column.name == name).ok_or_else(unknown)
            };
            // As in Flink, a value that includes the key's fields overrides the key.
            columns = listed.list().into_iter().map(position).collect::<Result<_>>()?;
            columns.retain(|_| include == Some("EXCEPT_KEY"));
        }
        let is_bytes = |column: &usize| {
            self.columns[*column].ty.kind.is_text() || self.columns[*column].ty.kind.is_binary()
        };
        if matches!(self.key, Some(KeyFormat::Raw))
            && (columns.len() > 1 || !columns.iter().all(is_bytes))
        {
            return Err(key_format
                .unsupported()
                .with_hint("A raw key is one STRING or BYTES column."));
        }
        let prefix =
            options.take("key.fields-prefix").map(|prefix| prefix.value).unwrap_or_default();
        let name = |column: usize| {
            self.columns[column]
                .name
                .strip_prefix(&prefix)
                .unwrap_or(&self.columns[column].name)
                .to_owned()
        };
        Ok(columns.into_iter().map(|column| (column, name(column))).collect())
    }
}
