//! `thawline inspect`: a script for a lake table and a topic, and how the two meet.

use std::fmt::Write;

use serde_json::json;
use thawline_core::memory::Budget;
use thawline_core::options::{Options, Setting};
use thawline_core::sort::Spill;
use thawline_core::table::{CatalogDefinition, TableDefinition};
use thawline_core::{Location, Result, bail};
use thawline_hybrid::{Inspection, Redactor, Tables, inspect};

use crate::client::print;
use thawline::config::Config;

type Pairs = Vec<(String, String)>;

#[derive(clap::Args)]
pub struct Arguments {
    /// catalog.namespace.table, or the location of a metadata file.
    #[arg(long)]
    table: String,
    /// An option of CREATE CATALOG, such as uri=https://example.com/catalog.
    #[arg(long, value_name = "KEY=VALUE", value_parser = pair)]
    catalog: Vec<(String, String)>,
    #[arg(long)]
    topic: String,
    #[arg(long, value_name = "HOST:PORT")]
    bootstrap_servers: String,
    /// A Kafka property, such as security.protocol=SSL.
    #[arg(long, value_name = "KEY=VALUE", value_parser = pair)]
    property: Vec<(String, String)>,
    /// Another option of the table, such as format=csv or history.snapshot=audit.
    #[arg(long, value_name = "KEY=VALUE", value_parser = pair)]
    option: Vec<(String, String)>,
    /// Print JSON rather than a script.
    #[arg(long)]
    json: bool,
}

fn pair(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=')
        .map(|(key, value)| (key.trim().to_owned(), value.to_owned()))
        .ok_or("write it as KEY=VALUE")
}

/// Later pairs replace earlier ones.
fn merged<'a>(defaults: impl IntoIterator<Item = (&'a str, &'a str)>, given: Pairs) -> Pairs {
    let kept = defaults.into_iter().filter(|(key, _)| given.iter().all(|(other, _)| other != key));
    kept.map(|(key, value)| (key.to_owned(), value.to_owned()))
        .collect::<Vec<_>>()
        .into_iter()
        .chain(given)
        .collect()
}

pub fn run(arguments: Arguments) -> Result<()> {
    let Arguments { table, catalog, topic, bootstrap_servers, property, option, json } = arguments;
    if topic.contains(';') {
        bail!(BadRequest, "inspect takes one topic");
    }
    let is_rest = catalog.iter().any(|(key, value)| key == "uri" && value.starts_with("http"));
    let catalog = (!catalog.is_empty()).then(|| {
        merged(
            [("type", "iceberg"), ("catalog-type", if is_rest { "rest" } else { "sql" })],
            catalog,
        )
    });
    let properties = property.into_iter().map(|(key, value)| {
        (format!("properties.{}", key.trim_start_matches("properties.")), value)
    });
    let defaults = [
        ("connector", "kafka"),
        ("topic", &topic),
        ("properties.bootstrap.servers", &bootstrap_servers),
        ("format", "json"),
        ("history.table", &table),
    ];
    let mut script = Script {
        catalog_name: table.split('.').next().unwrap_or_default().to_owned(),
        name: if table.contains(".metadata.json") {
            topic.clone()
        } else {
            table.rsplit('.').next().unwrap_or_default().to_owned()
        },
        options: merged(defaults, properties.chain(option).collect()),
        catalog,
    };
    let tables = script.check()?;
    let spill = Spill::new(&std::env::temp_dir(), Budget::new(256 << 20));
    let hide = |error: thawline_core::Error| tables.redactor.error(error).unplaced();
    let mut found = inspect(&tables.tables[0], &spill).map_err(hide)?;
    found.problem = found.problem.map(hide);
    script.adapt(&found);

    let (standing, sql) = (&found.standing, script.text(&found, &tables.redactor));
    let partitions = (0..found.ends.len()).map(|number| {
        let (seam, earliest, end) = (standing.position(number), found.earliest[number], found.ends[number]);
        json!({"partition": number, "seam": seam, "earliest": earliest, "end": end, "overlap": (seam.min(end) - earliest).max(0), "gap": (earliest - seam).max(0)})
    });
    let report = json!({
        "sql": sql,
        "snapshot": standing.snapshot.map(|id| id.to_string()),
        "rows": standing.history_rows,
        "duplicate_rows": standing.duplicate_rows,
        "missing_offsets": standing.missing_offsets,
        "partitions": partitions.collect::<Vec<_>>(),
        "problem": found.problem,
    });
    print::line(&if json { report.to_string() } else { comments(&report) + "\n" + &sql })?;
    found.problem.map_or(Ok(()), Err)
}

fn comments(report: &serde_json::Value) -> String {
    let [snapshot, rows, duplicates, missing] =
        ["snapshot", "rows", "duplicate_rows", "missing_offsets"]
            .map(|name| print::cell(&report[name]));
    let mut text = format!(
        "Snapshot {snapshot}: {rows} rows, {duplicates} duplicates, {missing} missing offsets.\n"
    );
    for each in report["partitions"].as_array().into_iter().flatten() {
        let [number, seam, earliest, end, overlap, gap] =
            ["partition", "seam", "earliest", "end", "overlap", "gap"].map(|name| &each[name]);
        _ = writeln!(
            text,
            "Partition {number}: seam {seam}; Kafka holds {earliest} to {end}; overlap {overlap}; gap {gap}."
        );
    }
    if let Some(problem) = report["problem"].as_object() {
        _ = writeln!(
            text,
            "A job would fail with {}: {}",
            print::cell(&problem["code"]),
            print::cell(&problem["message"])
        );
    }
    text.split_terminator(['\n', '\r']).map(|line| format!("-- {line}\n")).collect()
}

struct Script {
    catalog_name: String,
    catalog: Option<Pairs>,
    name: String,
    options: Pairs,
}

fn quoted(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

/// A secret becomes a reference to one that is named after its option.
fn with_clause(pairs: &Pairs, redactor: &Redactor) -> String {
    let line = |(key, value): &(String, String)| {
        let name = key
            .trim_start_matches("properties.")
            .to_uppercase()
            .replace(|c: char| !c.is_ascii_alphanumeric(), "_");
        let is_secret = !value.contains("${secret:") && redactor.text(value) != *value;
        let value =
            if is_secret { format!("${{secret:{name}}}") } else { value.replace('\'', "''") };
        format!("  '{}' = '{value}'", key.replace('\'', "''"))
    };
    format!("WITH (\n{}\n);\n", pairs.iter().map(line).collect::<Vec<_>>().join(",\n"))
}

impl Script {
    fn check(&self) -> Result<Tables> {
        let location = Location { line: 1, column: 1 };
        let setting = |(key, value): &(String, String)| Setting {
            key: key.clone(),
            value: value.clone(),
            location,
        };
        let options = |pairs: &Pairs| Options::new(pairs.iter().map(setting).collect(), location);
        let catalogs = self.catalog.iter().map(|pairs| CatalogDefinition {
            name: self.catalog_name.clone(),
            options: options(pairs),
        });
        let (columns, primary_key, metadata_names) = Default::default();
        let table = TableDefinition {
            name: self.name.clone(),
            location,
            columns,
            primary_key,
            metadata_names,
            options: options(&self.options),
        };
        let secrets = thawline_hybrid::Secrets::new(Config::load(None)?.secrets);
        Tables::new(catalogs.collect(), vec![table], &secrets)
            .map_err(thawline_core::Error::unplaced)
    }

    fn adapt(&mut self, found: &Inspection) {
        self.options.extend(found.offset_column.iter().flat_map(|offset| {
            let partition = format!("{}partition", offset.trim_end_matches("offset"));
            [
                ("history.partition-column".to_owned(), partition),
                ("history.offset-column".to_owned(), offset.clone()),
            ]
        }));
        let format =
            self.options.iter().position(|(key, value)| key == "format" && value == "json");
        if let Some(format) = format.filter(|_| !found.primary_key.is_empty()) {
            self.options.splice(
                format..=format,
                ["key.format", "value.format"].map(|key| (key.to_owned(), "json".to_owned())),
            );
            self.options
                .iter_mut()
                .filter(|(key, _)| key == "connector")
                .for_each(|(_, value)| *value = "upsert-kafka".to_owned());
        }
    }

    fn text(&self, found: &Inspection, redactor: &Redactor) -> String {
        let catalog = self.catalog.as_ref().map(|pairs| {
            format!(
                "CREATE CATALOG {} {}\n",
                quoted(&self.catalog_name),
                with_clause(pairs, redactor)
            )
        });
        let mut text = catalog.unwrap_or_default();
        for name in found.columns.iter().filter_map(|column| column.as_ref().err()) {
            _ = writeln!(text, "-- The column {name:?} holds a Variant, and is left out.");
        }
        let mut lines: Vec<_> = found
            .columns
            .iter()
            .flatten()
            .map(|column| format!("  {} {}", quoted(&column.name), column.ty))
            .collect();
        if self.options.iter().any(|(_, value)| value == "upsert-kafka") {
            lines.push(format!(
                "  PRIMARY KEY ({}) NOT ENFORCED",
                found.primary_key.iter().map(|name| quoted(name)).collect::<Vec<_>>().join(", ")
            ));
        }
        let (table, view) = (quoted(&self.name), quoted(&format!("{}_count", self.name)));
        _ = write!(
            text,
            "CREATE TABLE {table} (\n{}\n) {}",
            lines.join(",\n"),
            with_clause(&self.options, redactor)
        );
        text + &format!(
            "\nCREATE MATERIALIZED VIEW {view} AS SELECT COUNT(*) AS total FROM {table};"
        )
    }
}
