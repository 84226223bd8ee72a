//! Reads a table's files wherever they are, with credentials that the catalog may renew.

use std::collections::HashMap;
use std::fs::File;
use std::io::Read;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use thawline_core::time::now_ms;
use thawline_core::{Code, Error, Result, error};
use thawline_objects::{Objects, block_on};

use crate::catalog::{Metadata, Properties};
use crate::metadata::TableMetadata;
use crate::{TableName, properties};

pub struct Storage {
    table: TableName,
    access: Mutex<Access>,
}

struct Access {
    grants: Vec<(String, Properties)>,
    /// Halfway to the end of the credentials.
    renew_at_ms: Option<u64>,
    renewals: u64,
    /// By grant and bucket.
    clients: HashMap<(usize, String), Client>,
}

#[derive(Clone)]
struct Client {
    objects: Objects,
    grant: Arc<Properties>,
    renewals: u64,
}

pub fn local_path(location: &str) -> Option<&str> {
    let path =
        location.strip_prefix("file://").or(location.strip_prefix("file:")).unwrap_or(location);
    (!path.contains("://")).then_some(path)
}

pub fn unreadable(location: &str, cause: impl std::fmt::Display) -> Error {
    error!(Storage, "cannot read {location}: {cause}")
        .with_hint("Check the table's files, then resume the job.")
}

impl Access {
    fn new(grants: Vec<(String, Properties)>, renewals: u64) -> Self {
        let expiry_ms =
            grants.iter().filter_map(|(_, properties)| properties::expiry_ms(properties)).min();
        let renew_at_ms =
            expiry_ms.map(|expiry_ms| now_ms().midpoint(expiry_ms).max(now_ms() + 200));
        Self { grants, renew_at_ms, renewals, clients: HashMap::new() }
    }
}

impl Client {
    /// A signed URL in a message would give vended credentials away.
    fn redact(&self, text: &str) -> String {
        let secrets = self.grant.iter().filter(|(key, _)| {
            ["token", "key", "secret", "connection"].iter().any(|word| key.contains(word))
        });
        let pieces =
            secrets.flat_map(|(_, value)| value.split(['&', ';'])).filter(|piece| piece.len() > 7);
        let text = pieces.fold(text.to_owned(), |text, piece| text.replace(piece, "[hidden]"));
        text.split(' ')
            .map(|word| word.split_once("sig=").map_or(word, |(before, _)| before))
            .collect::<Vec<_>>()
            .join(" ")
    }
}

impl Storage {
    pub fn open(table: &TableName) -> Result<(Self, TableMetadata)> {
        let found = table.find()?;
        let storage = Self { table: table.clone(), access: Access::new(found.grants, 0).into() };
        let location = match found.metadata {
            Metadata::Given(metadata) => return Ok((storage, *metadata)),
            Metadata::At(location) => location,
        };
        let mut json = Vec::from(storage.get(&location)?);
        if location.ends_with(".gz.metadata.json") || location.ends_with(".gz") {
            let packed = std::mem::take(&mut json);
            flate2::read::GzDecoder::new(&packed[..])
                .read_to_end(&mut json)
                .map_err(|cause| unreadable(&location, cause))?;
        }
        serde_json::from_slice(&json)
            .map(|metadata| (storage, metadata))
            .map_err(|cause| unreadable(&location, cause))
    }

    /// `refused` is the count of renewals at which a request failed.
    fn client(&self, location: &str, refused: Option<u64>) -> Result<(Client, String)> {
        let mut access = self.access.lock();
        if refused == Some(access.renewals)
            || access.renew_at_ms.is_some_and(|at_ms| at_ms < now_ms())
        {
            *access = Access::new(self.table.find()?.grants, access.renewals + 1);
        }
        let parts = location
            .split_once("://")
            .and_then(|(scheme, rest)| Some((scheme, rest.split_once('/')?)));
        let (scheme, (bucket, key)) =
            parts.ok_or_else(|| unreadable(location, "it is not a URL"))?;
        let grant =
            access.grants.iter().rposition(|(prefix, _)| location.starts_with(prefix)).unwrap_or(0);
        let slot = (grant, bucket.to_owned());
        if !access.clients.contains_key(&slot) {
            let (url, options) = properties::translate(scheme, bucket, &access.grants[grant].1)?;
            let (objects, grant) =
                (Objects::open(&url, &options)?, access.grants[grant].1.clone().into());
            let client = Client { objects, grant, renewals: access.renewals };
            access.clients.insert(slot.clone(), client);
        }
        Ok((access.clients[&slot].clone(), key.to_owned()))
    }

    fn remotely<T>(&self, location: &str, read: impl Fn(&Objects, &str) -> Result<T>) -> Result<T> {
        let (client, key) = self.client(location, None)?;
        let attempt = |client: &Client| {
            read(&client.objects, &key).map_err(|error| error.map_text(|text| client.redact(text)))
        };
        let outcome = match attempt(&client) {
            Err(error) if error.code != Code::NotFound && self.table.vends_credentials() => {
                attempt(&self.client(location, Some(client.renewals))?.0)
            }
            outcome => outcome,
        };
        outcome.map_err(|error| match error.code {
            Code::NotFound => unreadable(location, "it does not exist"),
            _ => error.context(format!("cannot read {location}")),
        })
    }

    pub fn get(&self, location: &str) -> Result<Bytes> {
        match local_path(location) {
            Some(path) => {
                std::fs::read(path).map(Bytes::from).map_err(|cause| unreadable(location, cause))
            }
            None => self.remotely(location, Objects::get),
        }
    }

    pub fn ranges(&self, location: &str, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        let Some(path) = local_path(location) else {
            return self
                .remotely(location, |objects, key| block_on(objects.fetch_ranges(key, ranges)));
        };
        let read = |file: &File, range: &Range<u64>| {
            let mut bytes = vec![0; (range.end - range.start) as usize];
            file.read_exact_at(&mut bytes, range.start).map(|()| Bytes::from(bytes))
        };
        let parts = File::open(path)
            .and_then(|file| ranges.iter().map(|range| read(&file, range)).collect());
        parts.map_err(|cause| unreadable(location, cause))
    }
}
