//! Catalog options, and finding a table's metadata through them.

mod rest;
mod sql;

use std::collections::BTreeMap;
use std::sync::Arc;

use thawline_core::options::{Options, Setting};
use thawline_core::table::CatalogDefinition;
use thawline_core::{Result, error};

use crate::metadata::TableMetadata;
use crate::properties;

/// Iceberg's own names for the options of storage.
pub type Properties = BTreeMap<String, String>;

/// These tune another client.
const TUNING: [&str; 12] = [
    "cache",
    "property-version",
    "default-database",
    "clients",
    "pool",
    "init_catalog_tables",
    "echo",
    "io-impl",
    "py-io-impl",
    "jdbc.schema-version",
    "token-refresh-enabled",
    "rest-metrics-reporting-enabled",
];

#[derive(Clone)]
enum Service {
    Sql(sql::Database),
    Rest(Arc<rest::Client>),
    /// The location of one table's metadata.
    File(String),
}

#[derive(Clone)]
pub struct Catalog {
    name: String,
    service: Service,
    storage: Properties,
}

pub enum Metadata {
    At(String),
    Given(Box<TableMetadata>),
}

pub struct Found {
    pub metadata: Metadata,
    /// Storage options for the locations that begin with each prefix. Longer prefixes come later.
    pub grants: Vec<(String, Properties)>,
}

impl Catalog {
    pub fn new(definition: &CatalogDefinition, warnings: &mut Vec<String>) -> Result<Self> {
        let mut options = definition.options.clone();
        options.require("type")?.choice(&["iceberg"])?;
        let service = match options.require("catalog-type")?.choice(&["sql", "jdbc", "rest"])? {
            "rest" => Service::Rest(rest::Client::new(&mut options)?.into()),
            _ => Service::Sql(sql::Database::new(&definition.name, &mut options)?),
        };
        let storage = properties::take(&mut options, "");
        let tuning = options.take_where(|key| TUNING.iter().any(|start| key.starts_with(start)));
        warnings.extend(tuning.iter().map(Setting::no_effect));
        options.finish().map(|()| Self { name: definition.name.clone(), service, storage })
    }
}

#[derive(Clone)]
pub struct TableName {
    catalog: Catalog,
    /// The namespace's levels, then the table.
    parts: Vec<String>,
}

impl std::fmt::Display for TableName {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match &self.catalog.service {
            Service::File(location) => f.write_str(location),
            _ => write!(f, "{}.{}", self.catalog.name, self.parts.join(".")),
        }
    }
}

impl TableName {
    /// Reads `catalog.namespace.table`, or the location of a metadata file, whose storage options are
    /// those of `options` behind `prefix`.
    pub fn new(
        setting: &Setting,
        catalogs: &[Catalog],
        options: &mut Options,
        prefix: &str,
    ) -> Result<Self> {
        let text = setting.value.trim();
        if text.trim_end_matches(".gz").ends_with(".metadata.json") {
            let (service, storage) =
                (Service::File(text.to_owned()), properties::take(options, prefix));
            return Ok(Self {
                catalog: Catalog { name: String::new(), service, storage },
                parts: Vec::new(),
            });
        }
        let mut parts: Vec<_> =
            text.split('.').map(|part| part.trim().trim_matches('`').to_owned()).collect();
        if parts.len() < 3 || parts.iter().any(String::is_empty) {
            return Err(setting.invalid(
                "must be catalog.namespace.table, or a file that ends in .metadata.json",
            ));
        }
        let name = parts.remove(0);
        let catalog = catalogs.iter().find(|catalog| catalog.name == name).ok_or_else(|| {
            let error = setting
                .invalid(format!("names the catalog `{name}`, which the script does not create"));
            error
                .with_hint("Add CREATE CATALOG.")
                .suggest(&name, catalogs.iter().map(|catalog| &*catalog.name))
        })?;
        Ok(Self { catalog: catalog.clone(), parts })
    }

    pub(crate) fn vends_credentials(&self) -> bool {
        matches!(self.catalog.service, Service::Rest(_))
    }

    pub(crate) fn find(&self) -> Result<Found> {
        let own = self.catalog.storage.clone();
        let at = |location| Found {
            metadata: Metadata::At(location),
            grants: vec![(String::new(), own.clone())],
        };
        let found = match &self.catalog.service {
            Service::File(location) => Ok(Some(at(location.clone()))),
            Service::Sql(database) => database.locate(&self.parts).map(|location| location.map(at)),
            Service::Rest(client) => client.load(&self.parts, &own),
        };
        found.map_err(|error| error.context(format!("cannot load the Iceberg table {self}")))?.ok_or_else(|| {
            let error = error!(NotFound, "there is no Iceberg table {self}");
            match &self.catalog.service {
                Service::Sql(database) => error.with_hint(format!(
                    "Check its name. The database must list it under the catalog `{}`; 'catalog-name' chooses another.",
                    database.catalog_name
                )),
                _ => error,
            }
        })
    }
}
