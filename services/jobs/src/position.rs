//! Positions that a reader can wait for.
//!
//! A position's token holds the next offset of each partition, under a hash of the topic's name, so
//! it means the same wherever the job runs, and shows no name that may be a secret.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use thawline_core::{Result, error};
use thawline_hybrid::{Standing, Table};

fn topic_hash(name: &str) -> u32 {
    xxhash_rust::xxh3::xxh3_64(name.as_bytes()) as u32
}

pub(crate) fn token(tables: &[Table], standings: &[Standing]) -> String {
    let topics = tables
        .iter()
        .zip(standings)
        .filter_map(|(table, standing)| Some((topic_hash(table.topic_name()?), standing)));
    let mut lowest = std::collections::BTreeMap::<u32, Vec<i64>>::new();
    // Where two tables read one topic, only what both have applied counts.
    for (hash, standing) in topics {
        let known = lowest.entry(hash).or_insert_with(|| vec![i64::MAX; standing.partitions.len()]);
        known.iter_mut().enumerate().for_each(|(partition, position)| {
            *position = standing.position(partition).min(*position)
        });
    }
    BASE64_URL_SAFE_NO_PAD.encode(crate::stored::encode(&lowest))
}

/// Each entry is a table, a partition, and the position that it must reach.
#[derive(Default)]
pub struct Goal(Vec<(usize, usize, i64)>);

impl Goal {
    /// Adds `topic:partition:offset`, or a token from an earlier answer.
    pub(crate) fn add(&mut self, text: &str, tables: &[Table]) -> Result<()> {
        let malformed = || {
            error!(
                BadRequest,
                "{} is not something to wait for",
                thawline_core::error::excerpt(text)
            )
            .with_hint("Give topic:partition:offset, or the `position` of an earlier answer.")
        };
        let wanted: Vec<(u32, usize, i64)> = match text.split(':').collect::<Vec<_>>()[..] {
            [topic, partition, offset] => {
                let next = offset
                    .parse::<i64>()
                    .ok()
                    .filter(|offset| *offset >= 0)
                    .and_then(|offset| offset.checked_add(1));
                vec![(
                    topic_hash(topic),
                    partition.parse().map_err(|_| malformed())?,
                    next.ok_or_else(malformed)?,
                )]
            }
            _ => {
                let bytes = BASE64_URL_SAFE_NO_PAD.decode(text).map_err(|_| malformed())?;
                let topics: std::collections::BTreeMap<u32, Vec<i64>> =
                    serde_json::from_slice(&bytes).map_err(|_| malformed())?;
                topics
                    .into_iter()
                    .flat_map(|(hash, positions)| {
                        positions
                            .into_iter()
                            .enumerate()
                            .map(move |(partition, next)| (hash, partition, next))
                    })
                    .collect()
            }
        };
        for (hash, partition, next) in wanted {
            let before = self.0.len();
            let readers = (0..tables.len())
                .filter(|table| tables[*table].topic_name().map(topic_hash) == Some(hash));
            self.0.extend(readers.map(|table| (table, partition, next)));
            if self.0.len() == before {
                return Err(error!(
                    BadRequest,
                    "{} is in a topic that this job does not read",
                    thawline_core::error::excerpt(text)
                )
                .with_hint("The job's status lists its topics."));
            }
        }
        Ok(())
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn is_met(&self, standings: &[Standing]) -> bool {
        self.0
            .iter()
            .all(|(table, partition, next)| standings[*table].position(*partition) >= *next)
    }
}
