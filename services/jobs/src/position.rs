//! Positions that a reader can wait for.
//!
//! A position's token holds the next offset of each partition, under a hash of the topic's name, so
//! it means the same wherever the job runs, and shows no name that may be a secret.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use thawline_core::error::excerpt;
use thawline_core::{Result, error};
use thawline_hybrid::{RecordId, Standing, Table};

use crate::Job;

type Positions = BTreeMap<u32, Vec<i64>>;

fn topic_hash(name: &str) -> u32 {
    xxhash_rust::xxh3::xxh3_64(name.as_bytes()) as u32
}

/// Where two tables read one topic, only what both have applied counts.
pub(crate) fn positions(job: &Job, standings: &[Standing]) -> Positions {
    let mut lowest = Positions::new();
    for (name, standing) in
        standings.iter().filter_map(|standing| Some((job.topic_of(standing)?, standing)))
    {
        let known = lowest.entry(topic_hash(name)).or_insert_with(|| standing.positions());
        known.iter_mut().enumerate().for_each(|(partition, position)| {
            *position = standing.position(partition).min(*position)
        });
    }
    lowest
}

pub(crate) fn token(positions: &Positions) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(crate::stored::encode(positions))
}

fn decode(token: &str) -> Option<Positions> {
    serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(token).ok()?).ok()
}

pub(crate) fn is_at_least(token: &str, positions: &Positions) -> bool {
    decode(token).is_some_and(|ahead| Goal(entries(positions).collect()).is_met(&ahead))
}

fn entries(positions: &Positions) -> impl Iterator<Item = (u32, usize, i64)> {
    positions.iter().flat_map(|(hash, topic)| {
        topic.iter().enumerate().map(|(partition, next)| (*hash, partition, *next))
    })
}

/// Each entry is a topic's hash, a partition, and the position that it must reach.
#[derive(Default)]
pub struct Goal(Vec<(u32, usize, i64)>);

impl Goal {
    /// Adds `topic:partition:offset`, or a token from an earlier answer.
    pub(crate) fn add(&mut self, text: &str, tables: &[Table]) -> Result<()> {
        let is_read = if let Some(RecordId { topic, partition, offset }) = RecordId::parse(text) {
            self.0.push((topic_hash(&topic), partition as usize, offset + 1));
            tables.iter().any(|table| table.reads(&topic))
        } else {
            let mut topics = decode(text).ok_or_else(|| {
                error!(BadRequest, "{} is not something to wait for", excerpt(text)).with_hint(
                    "Give topic:partition:offset, or the `position` of an earlier answer.",
                )
            })?;
            // A changed script may have given up some of the topics.
            let was_empty = topics.is_empty();
            topics.retain(|hash, _| {
                tables.iter().any(|table| table.may_read(|name| topic_hash(name) == *hash))
            });
            self.0.extend(entries(&topics));
            was_empty || !topics.is_empty()
        };
        is_read.then_some(()).ok_or_else(|| {
            error!(BadRequest, "{} is in a topic that this job does not read", excerpt(text))
                .with_hint("The job's status lists its topics.")
        })
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn is_met(&self, positions: &Positions) -> bool {
        let reached = |hash, partition| {
            positions.get(hash).and_then(|topic| topic.get(partition)).copied().unwrap_or(0)
        };
        self.0.iter().all(|(hash, partition, next)| reached(hash, *partition) >= *next)
    }
}
