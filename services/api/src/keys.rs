//! API keys, and what each may do.

use std::collections::HashMap;
use std::sync::Arc;

use arc_swap::ArcSwap;
use axum::http::{HeaderMap, header};
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use serde::Deserialize;
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;
use thawline_core::{Result, bail, error};

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    Admin,
    Reader,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Key {
    pub id: String,
    /// A generated secret has 256 random bits, so a slow hash would add nothing.
    pub secret_sha256: String,
    pub role: Role,
    /// For a reader: `job`, `job.view` or `*`.
    #[serde(default)]
    pub allow: Vec<String>,
}

impl Key {
    /// A new key, and the `id:secret` to hand to its user.
    pub fn generate(id: &str, role: Role, allow: Vec<String>) -> Result<(Self, String)> {
        let credential =
            format!("{id}:{}", BASE64_URL_SAFE_NO_PAD.encode(rand::random::<[u8; 32]>()));
        let key = Self { id: id.to_owned(), role, allow, ..Self::admin(&credential)? };
        key.check().map(|_| (key, credential))
    }

    pub fn admin(credential: &str) -> Result<Self> {
        let parts = credential
            .trim()
            .split_once(':')
            .filter(|(id, secret)| !id.is_empty() && !secret.is_empty());
        let (id, secret) = parts.ok_or_else(|| {
            error!(BadRequest, "a key has the form id:secret")
                .with_hint("Make one with `thawline key create`.")
        })?;
        Ok(Self {
            id: id.to_owned(),
            secret_sha256: hex::encode(Sha256::digest(secret)),
            role: Role::Admin,
            allow: Vec::new(),
        })
    }

    /// Gives the hash as bytes.
    fn check(&self) -> Result<[u8; 32]> {
        let (mut hash, id) = ([0; 32], &self.id);
        let problem = match self.role {
            _ if id.is_empty() || id.contains(|c: char| c == ':' || c.is_whitespace()) => {
                "has an id that is empty or holds a colon or a space"
            }
            _ if hex::decode_to_slice(self.secret_sha256.trim(), &mut hash).is_err() => {
                "needs 64 hexadecimal digits as its secret_sha256"
            }
            Role::Admin if !self.allow.is_empty() => "is an admin, which `allow` cannot limit",
            Role::Reader if self.allow.is_empty() => {
                "is a reader, and must be allowed a job, a job.view or *"
            }
            _ => return Ok(hash),
        };
        Err(error!(BadRequest, "the key `{id}` {problem}")
            .with_hint("Make keys with `thawline key create`."))
    }
}

/// Whoever sent a request. Without a key, the server has none and listens on loopback only.
#[derive(Clone)]
pub struct Caller(Option<Arc<Key>>);

impl Caller {
    fn allows(&self, test: impl Fn(&str) -> bool) -> bool {
        self.0.as_ref().is_none_or(|key| {
            key.role == Role::Admin
                || key.allow.iter().any(|allowed| allowed == "*" || test(allowed))
        })
    }

    pub fn is_admin(&self) -> bool {
        self.0.as_ref().is_none_or(|key| key.role == Role::Admin)
    }

    pub fn require_admin(&self) -> Result<()> {
        if !self.is_admin() {
            bail!(Forbidden, "this call needs an admin key");
        }
        Ok(())
    }

    pub fn reads_whole(&self, job: &str) -> bool {
        self.allows(|allowed| allowed == job)
    }

    pub fn reads_some_of(&self, job: &str) -> bool {
        self.allows(|allowed| allowed.split('.').next() == Some(job))
    }

    pub fn reads(&self, job: &str, view: &str) -> bool {
        self.allows(|allowed| allowed == job || allowed.split_once('.') == Some((job, view)))
    }
}

type ById = HashMap<String, ([u8; 32], Arc<Key>)>;

pub struct Keys {
    /// `None` while the server has never had a key. Removing the last one does not open it up.
    by_id: ArcSwap<Option<ById>>,
}

impl Keys {
    pub fn new(keys: Vec<Key>) -> Result<Self> {
        let this = Self { by_id: ArcSwap::default() };
        this.replace(keys).map(|()| this)
    }

    /// Changes nothing if any key is malformed.
    pub fn replace(&self, keys: Vec<Key>) -> Result<()> {
        let mut by_id = ById::new();
        for key in keys {
            if let Some((_, twin)) = by_id.insert(key.id.clone(), (key.check()?, Arc::new(key))) {
                return Err(error!(BadRequest, "there are two keys with the id `{}`", twin.id)
                    .with_hint("Remove one, or choose another id."));
            }
        }
        if self.are_required() || !by_id.is_empty() {
            self.by_id.store(Arc::new(Some(by_id)));
        }
        Ok(())
    }

    pub fn are_required(&self) -> bool {
        self.by_id.load().is_some()
    }

    pub(crate) fn authenticate(&self, headers: &HeaderMap) -> Result<Caller> {
        let guard = self.by_id.load();
        let Some(by_id) = &**guard else { return Ok(Caller(None)) };
        let given = headers
            .get(header::AUTHORIZATION)
            .and_then(|value| value.to_str().ok()?.trim().split_once(' '));
        let decoded;
        let credential = match given {
            Some((scheme, token)) if scheme.eq_ignore_ascii_case("Bearer") => token.trim(),
            Some((scheme, token)) if scheme.eq_ignore_ascii_case("Basic") => {
                decoded = BASE64_STANDARD.decode(token.trim()).unwrap_or_default();
                str::from_utf8(&decoded).unwrap_or_default()
            }
            _ => bail!(Unauthorized, "this server needs an API key"),
        };
        let (id, secret) = credential.split_once(':').unwrap_or_default();
        // An unknown id takes the same steps as a wrong secret.
        let (hash, key) = by_id.get(id).map_or((&[0; 32], None), |(hash, key)| (hash, Some(key)));
        let is_right = bool::from(Sha256::digest(secret)[..].ct_eq(hash));
        key.filter(|_| is_right)
            .map(|key| Caller(Some(key.clone())))
            .ok_or_else(|| error!(Unauthorized, "the API key is not valid"))
    }

    /// Whether a caller's key is still as it was, for answers that stay open.
    pub(crate) fn still_hold(&self, caller: &Caller) -> bool {
        match (&**self.by_id.load(), &caller.0) {
            (Some(by_id), Some(key)) => {
                by_id.get(&key.id).is_some_and(|(_, current)| current == key)
            }
            (keys, _) => keys.is_none(),
        }
    }
}
