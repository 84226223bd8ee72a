//! Catalog options, and loading a table through them.

use std::collections::HashMap;
use std::sync::Arc;

use iceberg::io::LocalFsStorageFactory;
use iceberg::table::Table;
use iceberg::{Catalog as _, CatalogBuilder, ErrorKind, TableIdent};
use iceberg_catalog_sql::SqlCatalogBuilder;
use thawline_core::options::Setting;
use thawline_core::table::CatalogDefinition;
use thawline_core::{Result, error};

#[derive(Clone)]
pub struct Catalog {
    name: String,
    /// The name under which the catalog's database lists its tables.
    stored_name: String,
    path: String,
    warehouse: String,
}

impl Catalog {
    pub fn new(definition: &CatalogDefinition, warnings: &mut Vec<String>) -> Result<Self> {
        let mut options = definition.options.clone();
        options.require("type")?.choice(&["iceberg"])?;
        options.require("catalog-type")?.choice(&["sql", "jdbc"])?;
        let uri = options.require("uri")?;
        // SQLAlchemy puts the path after three slashes, and JDBC straight after the colon.
        let path = ["sqlite:///", "sqlite+pysqlite:///", "jdbc:sqlite:file:", "jdbc:sqlite:"]
            .iter()
            .find_map(|scheme| uri.value.strip_prefix(scheme));
        let path = path.ok_or_else(|| {
            error!(Unsupported, "only SQLite catalogs are supported")
                .at(uri.location)
                .with_hint("Write 'uri' = 'sqlite:////absolute/path/catalog.db'.")
        })?;
        let warehouse = options.take("warehouse");
        if let Some(remote) = warehouse
            .as_ref()
            .filter(|warehouse| crate::file::local_path(&warehouse.value).is_none())
        {
            return Err(error!(
                Unsupported,
                "only a warehouse on the local file system is supported"
            )
            .at(remote.location));
        }
        let stored_name =
            options.take("catalog-name").map_or(definition.name.clone(), |name| name.value);
        let is_tuning = |key: &str| {
            [
                "cache",
                "property-version",
                "default-database",
                "clients",
                "pool",
                "init_catalog_tables",
                "echo",
            ]
            .iter()
            .any(|start| key.starts_with(start))
        };
        warnings.extend(options.take_where(is_tuning).iter().map(Setting::no_effect));
        options.finish()?;
        let warehouse = warehouse.map_or("file:///".to_owned(), |warehouse| warehouse.value);
        Ok(Self { name: definition.name.clone(), stored_name, path: path.to_owned(), warehouse })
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
        write!(f, "{}.{}", self.catalog.name, self.parts.join("."))
    }
}

impl TableName {
    /// Reads `catalog.namespace.table`.
    pub fn new(setting: &Setting, catalogs: &[Catalog]) -> Result<Self> {
        let mut parts: Vec<_> =
            setting.value.split('.').map(|part| part.trim().trim_matches('`').to_owned()).collect();
        if parts.len() < 3 || parts.iter().any(String::is_empty) {
            return Err(setting.invalid("must be catalog.namespace.table"));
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

    pub(crate) async fn load(&self) -> Result<Table> {
        let Catalog { stored_name, path, warehouse, .. } = &self.catalog;
        if !std::path::Path::new(path).is_file() {
            return Err(error!(NotFound, "the catalog's database {path} does not exist")
                .with_hint("An absolute path takes four slashes: 'sqlite:////data/catalog.db'."));
        }
        // Read-only, so that naming some other database here cannot add tables to it.
        let uri = format!(
            "sqlite://{}?mode=ro",
            path.replace('%', "%25").replace('?', "%3F").replace('#', "%23")
        );
        let properties = HashMap::from(
            [("uri", uri), ("warehouse", warehouse.clone())]
                .map(|(key, value)| (key.to_owned(), value)),
        );
        let builder =
            SqlCatalogBuilder::default().with_storage_factory(Arc::new(LocalFsStorageFactory));
        let catalog =
            builder.load(stored_name, properties).await.map_err(|cause| self.unreadable(&cause))?;
        let identifier =
            TableIdent::from_strs(&self.parts).map_err(|cause| self.unreadable(&cause))?;
        catalog.load_table(&identifier).await.map_err(|cause| match cause.kind() {
            ErrorKind::TableNotFound | ErrorKind::NamespaceNotFound => error!(NotFound, "there is no Iceberg table {self}")
                .with_hint(format!("Check its name. The database must list it under the catalog `{stored_name}`; 'catalog-name' chooses another.")),
            _ => self.unreadable(&cause),
        })
    }

    pub(crate) fn unreadable(&self, cause: &iceberg::Error) -> thawline_core::Error {
        let is_busy = cause.to_string().contains("database is locked");
        let error = error!(Storage, "cannot read the Iceberg table {self}: {cause}")
            .with_hint("Check the catalog and the table's files, then resume the job.");
        if is_busy { error.with_code(thawline_core::Code::Unavailable) } else { error }
    }
}
