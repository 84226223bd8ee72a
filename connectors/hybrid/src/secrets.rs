//! Resolves `${secret:NAME}`, and keeps every secret out of what is shown.

use std::collections::BTreeMap;

use thawline_core::options::Options;
use thawline_core::{Error, Result};

const REFERENCE: &str = "${secret:";

/// The server's secrets by name. Names match in any letter case, as environment variables need.
#[derive(Clone, Default)]
pub struct Secrets(BTreeMap<String, String>);

impl Secrets {
    pub fn new(secrets: impl IntoIterator<Item = (String, String)>) -> Self {
        Self(secrets.into_iter().map(|(name, value)| (name.to_uppercase(), value)).collect())
    }

    pub(crate) fn resolve(&self, options: &mut Options, redactor: &mut Redactor) -> Result<()> {
        for setting in options.iter_mut() {
            // The planner has already acted on these.
            if setting.value.contains(REFERENCE)
                && (setting.key == "connector" || setting.key.ends_with("format"))
            {
                return Err(setting.invalid("cannot be a secret"));
            }
            let (mut resolved, mut rest) = (String::new(), setting.value.as_str());
            while let Some((before, reference)) = rest.split_once(REFERENCE) {
                let (name, after) = reference
                    .split_once('}')
                    .ok_or_else(|| setting.invalid("has a ${secret: that is never closed"))?;
                let secret = self.0.get(&name.to_uppercase()).ok_or_else(|| {
                    let error = setting.invalid(format!("names the secret `{name}`, which the server does not have"));
                    error.with_hint(format!("Set THAWLINE_SECRET_{} for the server, or add it under [secrets] in its configuration.", name.to_uppercase()))
                })?;
                redactor.hide(secret);
                resolved.extend([before, secret]);
                rest = after;
            }
            setting.value = resolved + rest;
        }
        Ok(())
    }
}

/// The secrets that one job uses, referenced or typed in place.
#[derive(Clone, Default)]
pub struct Redactor(Vec<String>);

impl Redactor {
    pub(crate) fn hide(&mut self, secret: &str) {
        // A list, such as one of brokers, is also shown item by item.
        let items = secret.split([',', ';']).map(str::trim).filter(|item| item.len() > 3);
        self.0.extend(items.chain([secret]).filter(|secret| !secret.is_empty()).map(str::to_owned));
        self.0.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
    }

    /// Hides the credentials of catalogs, stores and registries that are typed in place.
    pub(crate) fn hide_credentials(&mut self, options: &mut Options) {
        const ENDINGS: [&str; 9] = [
            "password",
            "secret",
            "token",
            "credential",
            "credentials-json",
            "key-id",
            "key",
            "user-info",
            "connection-string",
        ];
        for setting in options.iter_mut() {
            let (key, value) = (setting.key.to_lowercase(), setting.value.as_str());
            let is_header = key.starts_with("header.") && !key.ends_with("delegation");
            if is_header || ENDINGS.iter().any(|ending| key.ends_with(ending)) {
                self.hide(value);
                value.split_once([':', ' ']).into_iter().for_each(|(_, secret)| self.hide(secret));
            }
            // A URL may hold a password before its host, or among its parameters.
            let before_host = value
                .split_once("://")
                .and_then(|(_, rest)| rest.rsplit_once('@')?.0.split_once(':'));
            let parameter =
                value.split_once("password=").and_then(|(_, rest)| rest.split('&').next());
            before_host
                .map(|(_, password)| password)
                .into_iter()
                .chain(parameter)
                .for_each(|secret| self.hide(secret));
        }
    }

    pub fn text(&self, text: &str) -> String {
        self.0.iter().fold(text.to_owned(), |text, secret| text.replace(secret, "[hidden]"))
    }

    pub fn error(&self, error: Error) -> Error {
        error.map_text(|text| self.text(text))
    }
}
