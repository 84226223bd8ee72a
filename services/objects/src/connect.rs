//! Builds the client for a URL.

use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use object_store::aws::{AmazonS3Builder, AwsAuthorizer, AwsCredential, AwsCredentialProvider};
use object_store::azure::MicrosoftAzureBuilder;
use object_store::client::{HttpRequest, HttpRequestBody};
use object_store::gcp::{GcpCredential, GoogleCloudStorageBuilder};
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::{
    ClientConfigKey, ObjectStore, ObjectStoreScheme, RetryConfig, StaticCredentialProvider,
};
use thawline_core::{Error, Result, error};
use url::Url;

use crate::{Objects, block_on, failed};

fn unusable(cause: impl std::fmt::Display) -> Error {
    error!(BadRequest, "cannot use the object store: {cause}")
        .with_hint("Give a file://, s3://, gs:// or az:// URL, and check the store's options.")
}

fn key<K: FromStr>(name: &str) -> Result<K> {
    name.to_lowercase().parse().map_err(|_| unusable(format!("the option `{name}` is unknown")))
}

/// The three builders have the same methods, and no trait in common.
macro_rules! configure {
    ($builder:ty, $url:expr, $options:expr) => {{
        // Callers retry for longer, and show the fault meanwhile.
        let retry = RetryConfig {
            max_retries: 4,
            retry_timeout: Duration::from_secs(5),
            ..Default::default()
        };
        // Endpoints are HTTPS unless the user wrote one that is not.
        let mut builder = <$builder>::from_env()
            .with_url($url)
            .with_retry(retry)
            .with_config(key(ClientConfigKey::AllowHttp.as_ref())?, "true");
        for (name, value) in $options {
            builder = builder.with_config(key(name)?, value);
        }
        builder
    }};
}

/// Keys among the options are not mixed with the environment's session token.
fn s3(url: &str, options: &[(String, String)]) -> Result<AmazonS3Builder> {
    let given = |name: &str| {
        options.iter().rfind(|(known, _)| known == name).map(|(_, value)| value.clone())
    };
    let keys = given("aws_access_key_id").zip(given("aws_secret_access_key"));
    Ok(keys.into_iter().fold(
        configure!(AmazonS3Builder, url, options),
        |builder, (key_id, secret_key)| {
            let credential =
                AwsCredential { key_id, secret_key, token: given("aws_session_token") };
            builder.with_credentials(Arc::new(StaticCredentialProvider::new(credential)))
        },
    ))
}

impl Objects {
    /// `options` are the library's own, and override the cloud's environment variables. A location
    /// without a scheme is a local path. Nothing is contacted.
    pub fn open(location: &str, options: &[(String, String)]) -> Result<Self> {
        let url = match Url::parse(location) {
            Err(url::ParseError::RelativeUrlWithoutBase) => {
                Url::from_file_path(std::path::absolute(location)?)
                    .map_err(|()| unusable(location))?
            }
            parsed => parsed.map_err(unusable)?,
        };
        let unknown = || unusable(format!("{}:// with this host is not supported", url.scheme()));
        let (scheme, root): (_, Path) = ObjectStoreScheme::parse(&url).map_err(|_| unknown())?;
        let store: Arc<dyn ObjectStore> = match scheme {
            ObjectStoreScheme::Local => Arc::new(LocalFileSystem::new()),
            ObjectStoreScheme::AmazonS3 => {
                Arc::new(s3(url.as_str(), options)?.build().map_err(unusable)?)
            }
            ObjectStoreScheme::MicrosoftAzure => Arc::new(
                configure!(MicrosoftAzureBuilder, url.as_str(), options)
                    .build()
                    .map_err(unusable)?,
            ),
            ObjectStoreScheme::GoogleCloudStorage => {
                let (tokens, others): (Vec<_>, Vec<_>) =
                    options.iter().partition(|(name, _)| name == "google_bearer_token");
                let builder = tokens.iter().fold(
                    configure!(GoogleCloudStorageBuilder, url.as_str(), others),
                    |builder, (_, token)| {
                        builder.with_credentials(Arc::new(StaticCredentialProvider::new(
                            GcpCredential { bearer: token.clone() },
                        )))
                    },
                );
                Arc::new(builder.build().map_err(unusable)?)
            }
            _ => return Err(unknown()),
        };
        Ok(Self { store, root, is_local: scheme == ObjectStoreScheme::Local })
    }

    /// The directory that the URL names, if it is on this machine.
    pub fn local_directory(&self) -> Option<std::path::PathBuf> {
        self.is_local.then(|| format!("/{}", self.root).into())
    }
}

/// Signs requests to an AWS service, with the keys in its options or else the environment's.
pub struct Signer {
    credentials: AwsCredentialProvider,
    service: String,
    region: String,
}

impl Signer {
    pub fn new(service: &str, region: &str, options: &[(String, String)]) -> Result<Self> {
        let store = s3("s3://unused", options)?.with_region(region).build().map_err(unusable)?;
        Ok(Self {
            credentials: store.credentials().clone(),
            service: service.to_owned(),
            region: region.to_owned(),
        })
    }

    pub fn headers_to_get(&self, url: &Url) -> Result<reqwest::header::HeaderMap> {
        let credential = block_on(self.credentials.get_credential()).map_err(failed)?;
        let mut request = HttpRequest::new(HttpRequestBody::empty());
        *request.uri_mut() = url.as_str().parse().map_err(unusable)?;
        AwsAuthorizer::new(&credential, &self.service, &self.region).authorize(&mut request, None);
        Ok(request.into_parts().0.headers)
    }
}
