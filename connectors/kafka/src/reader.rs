//! Fetches a topic's records from given offsets.

use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::types::RDKafkaErrorCode;
use rdkafka::{Offset, TopicPartitionList};
use thawline_core::{Error, Result, error};

use crate::probe::cannot_start;
use crate::{Connection, Records, native};

#[derive(Default)]
pub struct Polled {
    pub records: Records,
    /// Partitions that were read to their end, each with that end. It may lie past the last record,
    /// behind transaction markers, aborted records or a compacted tail.
    pub ends: Vec<(usize, i64)>,
    /// Why reading cannot go on after these records. An offset that is out of range is one reason.
    pub failure: Option<Error>,
}

pub struct Reader {
    /// `None` only while it is dropped.
    consumer: Option<BaseConsumer>,
    topic: String,
    needs_headers: bool,
}

impl Reader {
    /// Fetches up to about `queue_bytes` ahead, and calls `wake` when something arrives.
    pub fn new(
        connection: &Connection,
        topic: &str,
        queue_bytes: usize,
        needs_headers: bool,
        wake: impl Fn() + Send + Sync + 'static,
    ) -> Result<Self> {
        let fetch_bytes = (queue_bytes / 4).max(1 << 20);
        let mut config = connection.client();
        // Assigning partitions needs a group's name, though the group is never joined.
        config.set("group.id", "thawline").set("max.poll.interval.ms", "86400000");
        // The default would skip silently to the end when retention has passed an offset.
        config.set("auto.offset.reset", "error").set("enable.partition.eof", "true");
        config.set("fetch.wait.max.ms", "250").set("fetch.queue.backoff.ms", "2");
        config
            .set("fetch.max.bytes", fetch_bytes.to_string())
            .set("max.partition.fetch.bytes", (1 << 20).to_string());
        // Each queued record costs a few hundred bytes besides its own.
        config
            .set("queued.max.messages.kbytes", (queue_bytes >> 10).to_string())
            .set("queued.min.messages", (queue_bytes >> 9).to_string());
        let mut consumer: BaseConsumer = config.create().map_err(cannot_start)?;
        consumer.set_nonempty_callback(wake);
        // Otherwise it may not ask for the partitions' leaders for a second.
        _ = consumer.fetch_metadata(Some(topic), Duration::from_secs(1));
        Ok(Self { consumer: Some(consumer), topic: topic.to_owned(), needs_headers })
    }

    fn consumer(&self) -> &BaseConsumer {
        self.consumer.as_ref().expect("the reader is open")
    }

    fn list(&self, offsets: &[(usize, i64)]) -> TopicPartitionList {
        let mut list = TopicPartitionList::new();
        offsets.iter().for_each(|&(partition, offset)| {
            _ = list.add_partition(&self.topic, partition as i32).set_offset(Offset::Offset(offset))
        });
        list
    }

    /// Stops fetching some partitions, and starts on others, each at its offset.
    pub fn reassign(&mut self, stopped: &[(usize, i64)], started: &[(usize, i64)]) -> Result<()> {
        let failed = |cause| error!(Unavailable, "cannot read topic `{}`: {cause}", self.topic);
        if !stopped.is_empty() {
            self.consumer().incremental_unassign(&self.list(stopped)).map_err(failed)?;
        }
        if !started.is_empty() {
            self.consumer().incremental_assign(&self.list(started)).map_err(failed)?;
        }
        Ok(())
    }

    /// Takes what has been fetched, up to about `most_bytes`, without waiting.
    pub fn poll(&mut self, most_bytes: usize) -> Polled {
        let mut polled = Polled::default();
        loop {
            let count =
                native::consume(self.consumer().client(), self.needs_headers, |status, record| {
                    match status {
                        _ if polled.failure.is_some() => {}
                        Ok(()) => polled.records.push(record),
                        Err(RDKafkaErrorCode::PartitionEOF) => {
                            polled.ends.push((record.partition, record.offset))
                        }
                        // The client looks its group up, but reading needs no rights on it.
                        Err(RDKafkaErrorCode::GroupAuthorizationFailed) => {}
                        Err(_) => {
                            let (topic, cause) = (
                                &self.topic,
                                String::from_utf8_lossy(record.value.unwrap_or_default()),
                            );
                            polled.failure = Some(error!(
                                Unavailable,
                                "cannot read topic `{topic}` partition {}: {cause}",
                                record.partition as i32
                            ));
                        }
                    }
                });
            if count == 0 || polled.failure.is_some() || polled.records.bytes() >= most_bytes {
                return polled;
            }
        }
    }
}

impl Drop for Reader {
    /// Closing takes a tenth of a second or more, which nothing should wait for.
    fn drop(&mut self) {
        let consumer = self.consumer.take();
        _ = std::thread::Builder::new().name("kafka-close".into()).spawn(move || drop(consumer));
    }
}
