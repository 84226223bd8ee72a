//! What replicas tell each other through the object store.
//!
//! A job's definition is a series of numbered revisions, each created by a conditional write, so of
//! two edits one wins and the other starts over. Each replica also writes a heartbeat. Nothing is
//! wrong if two replicas briefly both take themselves for a job's owner: checkpoints commit by
//! conditional writes too, and Kafka lets only one of them publish.

use std::collections::{BTreeMap, HashSet};

use thawline_core::{Code, Result, error};
use thawline_objects::Objects;

use crate::definition::Definition;
use crate::stored;

const SILENCE_MS: i64 = 10_000;
const FORGOTTEN_MS: i64 = 3_600_000;
const TOMBSTONE: &[u8] = b"null";

/// Sorts as its number does.
pub fn numbered(number: u64) -> String {
    format!("{number:020}")
}

/// The store is retried until it works, whatever it says is wrong.
pub fn transient(error: thawline_core::Error) -> thawline_core::Error {
    match error.code {
        Code::Forbidden | Code::NotFound => error.with_code(Code::Unavailable),
        _ => error,
    }
}

pub struct Shared {
    pub objects: Objects,
}

#[derive(Default)]
pub struct Survey {
    /// Each job's latest revision, and whether that deletes it.
    pub jobs: BTreeMap<String, (u64, bool)>,
    pub live_nodes: HashSet<String>,
}

impl Shared {
    pub fn beat(&self, node: &str) -> Result<()> {
        self.objects.put(&format!("control/nodes/{node}"), Vec::new())
    }

    pub fn leave(&self, node: &str) -> Result<()> {
        self.objects.delete(&format!("control/nodes/{node}"))
    }

    /// Heartbeats are compared with that of `own`, so only the store's clock matters.
    pub fn survey(&self, own: &str) -> Result<Survey> {
        let (mut survey, listed) = (Survey::default(), self.objects.list("control")?);
        let now_ms = listed
            .iter()
            .find(|object| object.key == format!("nodes/{own}"))
            .map_or(0, |own| own.modified_ms);
        for object in &listed {
            match object.key.split('/').collect::<Vec<_>>()[..] {
                ["jobs", name, revision]
                    if crate::jobs::is_name(name)
                        && let Ok(revision) = revision.parse() =>
                {
                    survey.jobs.insert(
                        name.to_owned(),
                        (revision, object.bytes == TOMBSTONE.len() as u64),
                    );
                }
                ["nodes", node] if now_ms - object.modified_ms < SILENCE_MS => {
                    survey.live_nodes.insert(node.to_owned());
                }
                ["nodes", node] if now_ms - object.modified_ms > FORGOTTEN_MS => {
                    self.leave(node)?
                }
                _ => {}
            }
        }
        Ok(survey)
    }

    fn revisions(&self, job: &str) -> Result<Vec<u64>> {
        let listed = self.objects.list(&format!("control/jobs/{job}"))?;
        Ok(listed.iter().filter_map(|object| object.key.parse().ok()).collect())
    }

    fn key(job: &str, revision: u64) -> String {
        format!("control/jobs/{job}/{}", numbered(revision))
    }

    /// The latest revision, which is 0 if there is none.
    pub fn read(&self, job: &str) -> Result<(u64, Option<Definition>)> {
        for _ in 0..10 {
            let Some(revision) = self.revisions(job)?.pop() else { return Ok((0, None)) };
            match self.objects.get(&Self::key(job, revision)) {
                Err(error) if error.code == Code::NotFound => {}
                Ok(bytes) if bytes == TOMBSTONE => return Ok((revision, None)),
                bytes => {
                    let definition = stored::decode_versioned(&bytes?, Self::key(job, revision))?;
                    return Ok((revision, Some(Definition { revision, ..definition })));
                }
            }
        }
        Err(error!(Unavailable, "the definition of job `{job}` keeps changing"))
    }

    /// False if another edit may have come first. Older revisions go, since scripts can hold passwords.
    pub fn write(&self, job: &str, revision: u64, definition: Option<&Definition>) -> Result<bool> {
        if !self.objects.create(&Self::key(job, revision), stored::encode(&definition))? {
            return Ok(false);
        }
        // The number may have been free only because later edits had removed it.
        let mut revisions = self.revisions(job)?;
        let is_latest = revisions.pop() == Some(revision);
        revisions
            .into_iter()
            .try_for_each(|old| self.objects.delete(&Self::key(job, old)))
            .map(|()| is_latest)
    }
}
