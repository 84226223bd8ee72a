//! A short text that Kafka keeps for a job, as the metadata of a consumer group's offset. That is
//! the one thing besides records that a transaction can write.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::{Offset, TopicPartitionList};
use thawline_core::{Error, Result, error};

use crate::Connection;
use crate::probe::cannot_start;

const TIMEOUT: Duration = Duration::from_secs(4);
/// Brokers take 4,096 bytes by default. A longer text goes on in further groups.
const PAGE_BYTES: usize = 4000;

pub struct Bookmark {
    connection: Connection,
    name: String,
    topic: String,
    groups: Mutex<Vec<Arc<BaseConsumer>>>,
}

impl Bookmark {
    /// The groups' names begin with `name`. `topic` is any that exists.
    pub fn new(connection: &Connection, name: &str, topic: &str) -> Self {
        Self {
            connection: connection.clone(),
            name: name.to_owned(),
            topic: topic.to_owned(),
            groups: Mutex::default(),
        }
    }

    fn failed(&self, cause: KafkaError) -> Error {
        error!(Unavailable, "cannot reach the offsets of group `{}-0`: {cause}", self.name)
    }

    fn group(&self, page: usize) -> Result<Arc<BaseConsumer>> {
        let mut groups = self.groups.lock();
        while groups.len() <= page {
            let mut config = self.connection.client();
            config.set("group.id", format!("{}-{}", self.name, groups.len()));
            config.set("isolation.level", "read_committed").set("retry.backoff.ms", "10");
            groups.push(Arc::new(config.create().map_err(cannot_start)?));
        }
        Ok(groups[page].clone())
    }

    /// Each page's offset is a hash of the whole text, followed by the number of pages.
    pub(crate) fn pages(&self, text: &str) -> Result<Vec<(Arc<BaseConsumer>, TopicPartitionList)>> {
        let count = text.len().div_ceil(PAGE_BYTES);
        let stamp = (xxhash_rust::xxh3::xxh3_64(text.as_bytes()) >> 24 << 16) as i64 + count as i64;
        let page = |(number, bytes): (usize, &[u8])| {
            let mut list = TopicPartitionList::new();
            let mut entry = list.add_partition(&self.topic, 0);
            entry.set_offset(Offset::Offset(stamp)).map_err(|cause| self.failed(cause))?;
            entry.set_metadata(String::from_utf8_lossy(bytes));
            Ok((self.group(number)?, list))
        };
        text.as_bytes().chunks(PAGE_BYTES).enumerate().map(page).collect()
    }

    /// Outside any transaction. The text must be ASCII.
    pub fn write(&self, text: &str) -> Result<()> {
        let commit = |(group, list): (Arc<BaseConsumer>, _)| group.commit(&list, CommitMode::Sync);
        self.pages(text)?.into_iter().try_for_each(commit).map_err(|cause| self.failed(cause))
    }

    /// Waits for a transaction that is changing it.
    pub fn read(&self) -> Result<Option<String>> {
        let (mut text, mut stamps) = (String::new(), Vec::<i64>::new());
        while stamps.first().is_none_or(|stamp| stamps.len() < *stamp as u16 as usize) {
            let (group, mut list) = (self.group(stamps.len())?, TopicPartitionList::new());
            list.add_partition(&self.topic, 0);
            let list =
                group.committed_offsets(list, TIMEOUT).map_err(|cause| self.failed(cause))?;
            while group.poll(Duration::ZERO).is_some() {}
            let entry = &list.elements()[0];
            entry.error().map_err(|cause| self.failed(cause))?;
            match entry.offset() {
                Offset::Offset(stamp) if stamps.first().is_none_or(|first| *first == stamp) => {
                    stamps.push(stamp)
                }
                _ if stamps.is_empty() => return Ok(None),
                _ => {
                    return Err(error!(
                        Unavailable,
                        "the offsets of group `{}-0` are changing", self.name
                    ));
                }
            }
            text.push_str(entry.metadata());
        }
        Ok(Some(text))
    }
}
