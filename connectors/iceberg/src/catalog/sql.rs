//! Iceberg's SQL catalog, in SQLite or PostgreSQL. It is only read.

use std::time::Duration;

use sqlx::{AnyConnection, Connection};
use thawline_core::options::{Options, Setting};
use thawline_core::{Error, Result, error};
use url::Url;

const TIMEOUT: Duration = Duration::from_secs(15);

#[derive(Clone)]
pub struct Database {
    /// The name under which the database lists its tables.
    pub catalog_name: String,
    url: String,
    file: Option<String>,
}

/// Takes libpq's, SQLAlchemy's and JDBC's spellings.
fn postgres_url(uri: &Setting, options: &mut Options) -> Result<String> {
    let unsupported = || {
        error!(Unsupported, "only SQLite and PostgreSQL catalogs are supported")
            .at(uri.location)
            .with_hint("Write 'uri' = 'sqlite:////absolute/path/catalog.db' or 'postgresql://host/database'.")
    };
    let (_, rest) = (uri.value.trim().trim_start_matches("jdbc:").split_once("://"))
        .filter(|(scheme, _)| matches!(scheme.split('+').next(), Some("postgres" | "postgresql")))
        .ok_or_else(unsupported)?;
    let mut url = Url::parse(&format!("postgres://{rest}"))
        .map_err(|cause| uri.invalid(format!("is not a URL: {cause}")))?;
    if url.query_pairs().any(|(name, value)| name == "ssl" && value == "true")
        && !rest.contains("sslmode")
    {
        url.query_pairs_mut().append_pair("sslmode", "verify-full");
    }
    for name in ["user", "password"] {
        url.query_pairs_mut().extend_pairs(
            options.take(&format!("jdbc.{name}")).map(|setting| (name, setting.value)),
        );
    }
    Ok(url.into())
}

fn failed(cause: sqlx::Error) -> Error {
    let state = cause.as_database_error().and_then(|error| error.code()).unwrap_or_default();
    // SQLite's code for a lock, and PostgreSQL's classes for connections, resources and restarts.
    let is_passing = state == "5" || state.len() == 5 && ["08", "53", "57"].contains(&&state[..2]);
    match cause {
        _ if is_passing || matches!(cause, sqlx::Error::Io(_)) => error!(Unavailable, "{cause}"),
        _ if state.starts_with("28") => {
            error!(Forbidden, "{cause}").with_hint("Check the catalog's user and password.")
        }
        _ => error!(Storage, "{cause}")
            .with_hint("Check the catalog's database, then resume the job."),
    }
}

impl Database {
    pub fn new(name: &str, options: &mut Options) -> Result<Self> {
        let uri = options.require("uri")?;
        // SQLAlchemy puts the path after three slashes, and JDBC straight after the colon.
        let schemes = ["sqlite:///", "sqlite+pysqlite:///", "jdbc:sqlite:file:", "jdbc:sqlite:"];
        let file =
            schemes.iter().find_map(|scheme| uri.value.strip_prefix(scheme)).map(str::to_owned);
        let url = match &file {
            Some(path) => format!(
                "sqlite://{}?mode=ro",
                path.replace('%', "%25").replace('?', "%3F").replace('#', "%23")
            ),
            None => postgres_url(&uri, options)?,
        };
        // Each table's metadata says where its files are.
        options.take("warehouse");
        Ok(Self {
            catalog_name: options.take("catalog-name").map_or(name.to_owned(), |name| name.value),
            url,
            file,
        })
    }

    /// Where a table's metadata is.
    pub fn locate(&self, parts: &[String]) -> Result<Option<String>> {
        const QUERY: &str = "SELECT metadata_location FROM iceberg_tables \
            WHERE catalog_name = $1 AND table_namespace = $2 AND table_name = $3";
        if let Some(path) = self.file.as_ref().filter(|path| !std::path::Path::new(path).is_file())
        {
            return Err(error!(NotFound, "the catalog's database {path} does not exist")
                .with_hint("An absolute path takes four slashes: 'sqlite:////data/catalog.db'."));
        }
        let (table, namespace) = parts.split_last().expect("a table has a name");
        let ask = async {
            sqlx::any::install_default_drivers();
            let mut connection = AnyConnection::connect(&self.url).await?;
            let query = sqlx::query_scalar(QUERY)
                .bind(&self.catalog_name)
                .bind(namespace.join("."))
                .bind(table);
            let location = query.fetch_optional(&mut connection).await?;
            connection.close().await.map(|()| location)
        };
        let answer = thawline_objects::block_on(async { tokio::time::timeout(TIMEOUT, ask).await });
        answer
            .map_err(|_| error!(Unavailable, "the catalog's database gave no answer"))?
            .map_err(failed)
    }
}
