//! Remote services behind blocking calls: object stores (a local directory, S3, GCS or Azure), and
//! JSON over HTTP.

mod connect;
mod transfer;
mod web;

use std::ops::Range;
use std::sync::{Arc, LazyLock};

use bytes::Bytes;
pub use connect::Signer;
use futures::TryStreamExt;
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt, PutMode};
use thawline_core::{Error, Result, error};
use tokio::runtime::Runtime;
pub use transfer::{Contents, checksum_of};
pub use web::Web;

/// Runs a future on the threads that all remote storage shares. Not for async code.
pub fn block_on<T>(work: impl Future<Output = T>) -> T {
    static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
        let mut builder = tokio::runtime::Builder::new_multi_thread();
        builder.thread_name("objects").enable_all().build().expect("threads can be started")
    });
    RUNTIME.block_on(work)
}

/// The objects under one URL. Keys are relative to it, with `/` between their parts.
#[derive(Clone)]
pub struct Objects {
    store: Arc<dyn ObjectStore>,
    root: Path,
    is_local: bool,
}

pub struct Listed {
    pub key: String,
    pub bytes: u64,
    /// By the store's clock.
    pub modified_ms: i64,
}

/// Of an XML answer, only the code and the message: S3 quotes the session token in the rest.
fn describe(cause: &object_store::Error) -> String {
    let text = cause.to_string();
    let Some(body) = ["<?xml", "<Error"].iter().filter_map(|start| text.find(start)).min() else {
        return text;
    };
    let element =
        |name: &str| Some(text[body..].split_once(&format!("<{name}>"))?.1.split_once('<')?.0);
    text[..body].to_owned()
        + &["Code", "Message"].into_iter().filter_map(element).collect::<Vec<_>>().join(": ")
}

fn failed(cause: object_store::Error) -> Error {
    use object_store::Error::{NotFound, PermissionDenied, Unauthenticated};
    match cause {
        NotFound { path, .. } => error!(NotFound, "there is no object {path}"),
        PermissionDenied { .. } | Unauthenticated { .. } => {
            error!(Forbidden, "the object store refused: {}", describe(&cause))
                .with_hint("Check the credentials, and what they are allowed.")
        }
        _ => error!(Unavailable, "the object store failed: {}", describe(&cause)),
    }
}

impl Objects {
    fn path(&self, key: &str) -> Result<Path> {
        Path::parse(format!("{}/{key}", self.root))
            .map_err(|cause| error!(Storage, "{key} cannot name an object: {cause}"))
    }

    /// The library leaves a local file to the page cache.
    fn make_durable(&self, path: &Path) -> Result<()> {
        let file = std::path::Path::new("/").join(path.as_ref());
        for path in file.ancestors().take(if self.is_local { 3 } else { 0 }) {
            match std::fs::File::open(path) {
                // Another replica has already replaced it.
                Err(error) if error.kind() == std::io::ErrorKind::NotFound => {}
                opened => opened?.sync_all()?,
            }
        }
        Ok(())
    }

    pub async fn fetch(&self, key: &str) -> Result<Bytes> {
        self.store.get(&self.path(key)?).await.map_err(failed)?.bytes().await.map_err(failed)
    }

    /// Ranges that lie close together take one request.
    pub async fn fetch_ranges(&self, key: &str, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        self.store.get_ranges(&self.path(key)?, ranges).await.map_err(failed)
    }

    pub fn get(&self, key: &str) -> Result<Bytes> {
        block_on(self.fetch(key))
    }

    pub fn has(&self, key: &str) -> Result<bool> {
        match block_on(self.store.head(&self.path(key)?)) {
            Err(object_store::Error::NotFound { .. }) => Ok(false),
            found => found.map(|_| true).map_err(failed),
        }
    }

    pub fn put(&self, key: &str, bytes: Vec<u8>) -> Result<()> {
        block_on(self.store.put(&self.path(key)?, bytes.into())).map(drop).map_err(failed)
    }

    /// Writes an object unless it exists, atomically. False if it holds something else.
    pub fn create(&self, key: &str, bytes: Vec<u8>) -> Result<bool> {
        let (path, bytes) = (self.path(key)?, Bytes::from(bytes));
        match block_on(self.store.put_opts(&path, bytes.clone().into(), PutMode::Create.into())) {
            Ok(_) => self.make_durable(&path).map(|()| true),
            // A retried request may have met its own first attempt.
            Err(object_store::Error::AlreadyExists { .. }) => match self.get(key) {
                Err(error) if error.code == thawline_core::Code::NotFound => Ok(false),
                stored => Ok(stored? == bytes),
            },
            Err(cause) => Err(failed(cause)),
        }
    }

    pub fn delete(&self, key: &str) -> Result<()> {
        match block_on(self.store.delete(&self.path(key)?)) {
            Ok(()) | Err(object_store::Error::NotFound { .. }) => Ok(()),
            Err(cause) => Err(failed(cause)),
        }
    }

    /// Everything under `directory`, in order, with keys relative to it.
    pub fn list(&self, directory: &str) -> Result<Vec<Listed>> {
        let prefix = self.path(directory)?;
        let listing = self.store.list(Some(&prefix)).map_ok(|object| Listed {
            key: object.location.as_ref().get(prefix.as_ref().len() + 1..).unwrap_or("").to_owned(),
            bytes: object.size,
            modified_ms: object.last_modified.timestamp_millis(),
        });
        let mut listed: Vec<_> = block_on(listing.try_collect()).map_err(failed)?;
        listed.sort_by(|a, b| a.key.cmp(&b.key));
        Ok(listed)
    }

    /// The names of the directories straight under `directory`.
    pub fn directories(&self, directory: &str) -> Result<Vec<String>> {
        let listing = block_on(self.store.list_with_delimiter(Some(&self.path(directory)?)));
        let prefixes = listing.map_err(failed)?.common_prefixes;
        Ok(prefixes.iter().filter_map(|prefix| prefix.filename().map(str::to_owned)).collect())
    }

    pub fn delete_all(&self, directory: &str) -> Result<()> {
        for object in self.list(directory)? {
            self.delete(&format!("{directory}/{}", object.key))?;
        }
        if self.is_local {
            // Empty directories, and uploads that were cut short, are not listed.
            _ = std::fs::remove_dir_all(format!("/{}", self.path(directory)?));
        }
        Ok(())
    }
}
