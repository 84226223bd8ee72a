//! Translates Iceberg's options for storage into the object store's.

use thawline_core::options::Options;
use thawline_core::{Result, bail};

use crate::catalog::Properties;

/// Where two mean the same, the later wins.
const NAMES: [(&str, &str); 21] = [
    ("client.region", "aws_region"),
    ("client.access-key-id", "aws_access_key_id"),
    ("client.secret-access-key", "aws_secret_access_key"),
    ("s3.region", "aws_region"),
    ("s3.endpoint", "aws_endpoint"),
    ("s3.access-key-id", "aws_access_key_id"),
    ("s3.secret-access-key", "aws_secret_access_key"),
    ("s3.session-token", "aws_session_token"),
    ("s3.anonymous", "aws_skip_signature"),
    ("gcs.oauth2.token", "google_bearer_token"),
    ("gcs.credentials-json", "google_service_account_key"),
    ("gcs.service.host", "google_base_url"),
    ("gcs.no-auth", "google_skip_signature"),
    ("adls.account-name", "azure_storage_account_name"),
    ("adls.account-key", "azure_storage_account_key"),
    ("adls.auth.shared-key.account.name", "azure_storage_account_name"),
    ("adls.auth.shared-key.account.key", "azure_storage_account_key"),
    ("adls.sas-token", "azure_storage_sas_key"),
    ("adls.tenant-id", "azure_storage_tenant_id"),
    ("adls.client-id", "azure_storage_client_id"),
    ("adls.client-secret", "azure_storage_client_secret"),
];
const PATH_STYLE: &str = "s3.path-style-access";
const CONNECTION_STRING: &str = "adls.connection-string";

/// Takes the options for storage, each behind `prefix`.
pub fn take(options: &mut Options, prefix: &str) -> Properties {
    let keys =
        NAMES.iter().map(|(key, _)| *key).chain([PATH_STYLE, CONNECTION_STRING, "gcs.project-id"]);
    keys.filter_map(|key| Some((key.to_owned(), options.take(&format!("{prefix}{key}"))?.value)))
        .collect()
}

/// The earliest moment at which vended credentials end, in milliseconds since 1970.
pub fn expiry_ms(properties: &Properties) -> Option<u64> {
    properties
        .iter()
        .filter(|(key, _)| key.contains("expires-at"))
        .filter_map(|(_, value)| value.parse().ok())
        .min()
}

/// The URL and the options with which to open the bucket `authority`.
pub fn translate(
    scheme: &str,
    authority: &str,
    properties: &Properties,
) -> Result<(String, Vec<(String, String)>)> {
    let (scheme, family) = match scheme {
        "s3" | "s3a" | "s3n" => ("s3", "aws_"),
        "gs" | "gcs" => ("gs", "google_"),
        "abfs" | "abfss" | "wasb" | "wasbs" => ("abfss", "azure_"),
        _ => bail!(Unsupported, "files on {scheme}:// are not supported"),
    };
    let named = NAMES
        .iter()
        .filter_map(|(key, name)| Some((name.to_string(), properties.get(*key)?.clone())));
    let mut options: Vec<_> = named.collect();
    let mut add = |name: &str, value: &str| options.push((name.to_owned(), value.to_owned()));
    let host = authority.rsplit('@').next().unwrap_or_default();
    for account in [host.split('.').next().unwrap_or_default(), host] {
        properties
            .get(&format!("adls.sas-token.{account}"))
            .into_iter()
            .for_each(|token| add("azure_storage_sas_key", token));
    }
    for part in properties.get(CONNECTION_STRING).into_iter().flat_map(|text| text.split(';')) {
        match part.split_once('=') {
            Some(("AccountName", name)) => add("azure_storage_account_name", name),
            Some(("AccountKey", key)) => add("azure_storage_account_key", key),
            Some(("SharedAccessSignature", token)) => add("azure_storage_sas_key", token),
            Some(("BlobEndpoint", endpoint)) => add("azure_storage_endpoint", endpoint),
            _ => {}
        }
    }
    let endpoint =
        properties.get("s3.endpoint").and_then(|endpoint| url::Url::parse(endpoint).ok());
    let wants_host_style =
        properties.get(PATH_STYLE).is_some_and(|style| style.eq_ignore_ascii_case("false"));
    if let Some(endpoint) = endpoint
        .filter(|url| wants_host_style && url.domain().is_some_and(|name| name.contains('.')))
    {
        add(
            "aws_endpoint",
            endpoint.as_str().replacen("://", &format!("://{authority}."), 1).trim_end_matches('/'),
        );
        add("aws_virtual_hosted_style_request", "true");
    }
    options.retain(|(name, _)| name.starts_with(family));
    Ok((format!("{scheme}://{authority}"), options))
}
