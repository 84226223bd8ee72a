//! Asks about a topic. A reader's connection is busy with long polls, so probes have their own, which
//! all with the same settings share.

use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::error::KafkaError;
use rdkafka::types::RDKafkaErrorCode;
use rdkafka::{ClientConfig, ClientContext, Offset, TopicPartitionList};
use thawline_core::{Error, Result, error};

use crate::{Connection, native};

const TIMEOUT: Duration = Duration::from_secs(4);

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Topic {
    /// Differs after the topic has been deleted and made again. Zero on brokers before 2.8.
    pub id: u128,
    pub partitions: usize,
}

#[derive(Clone, Copy)]
pub enum When {
    Earliest,
    /// The end of what a reader may see, which an open transaction holds back.
    Latest,
    /// The first record at or after a time in milliseconds, or else the end.
    From(i64),
}

/// Keeps the reason for the last failure to connect, which a timeout alone would not give.
#[derive(Default)]
struct LastError(Mutex<Option<String>>);

impl ClientContext for LastError {
    fn error(&self, error: KafkaError, reason: &str) {
        match error.rdkafka_error_code() {
            Some(RDKafkaErrorCode::AllBrokersDown | RDKafkaErrorCode::GroupAuthorizationFailed) => {
            }
            Some(RDKafkaErrorCode::BrokerTransportFailure) => {
                _ = self.0.lock().get_or_insert_with(|| reason.to_owned())
            }
            _ => *self.0.lock() = Some(reason.to_owned()),
        }
    }
}

impl ConsumerContext for LastError {}

pub struct Probe {
    consumer: Arc<BaseConsumer<LastError>>,
    connection: Connection,
    topic: String,
    /// The broker that is asked about the topic, until it fails to answer.
    broker: Mutex<Option<i32>>,
}

pub(crate) fn cannot_start(cause: KafkaError) -> Error {
    error!(InvalidSql, "Kafka's client cannot start with these properties: {cause}")
        .with_hint("Check the table's 'properties.*' options.")
}

impl Probe {
    pub fn new(connection: &Connection, topic: &str) -> Result<Self> {
        static CLIENTS: Mutex<Vec<(Connection, Weak<BaseConsumer<LastError>>)>> =
            Mutex::new(Vec::new());
        // A client reads its certificates once, and they may have been renewed since.
        if connection.client().config_map().keys().any(|key| key.ends_with(".location")) {
            return Self::with(connection, topic, &connection.client());
        }
        let mut clients = CLIENTS.lock();
        clients.retain(|(_, client)| client.strong_count() > 0);
        let mut known = clients.iter().filter(|(known, _)| known.is_same(connection));
        if let Some(consumer) = known.find_map(|(_, client)| client.upgrade()) {
            return Ok(Self::using(connection, topic, consumer));
        }
        let probe = Self::with(connection, topic, &connection.client())?;
        clients.push((connection.clone(), Arc::downgrade(&probe.consumer)));
        Ok(probe)
    }

    /// One whose [`When::Latest`] lies past open transactions.
    pub fn uncommitted(connection: &Connection, topic: &str) -> Result<Self> {
        Self::with(
            connection,
            topic,
            connection.client().set("isolation.level", "read_uncommitted"),
        )
    }

    fn with(connection: &Connection, topic: &str, config: &ClientConfig) -> Result<Self> {
        let consumer = config.create_with_context(LastError::default()).map_err(cannot_start)?;
        Ok(Self::using(connection, topic, Arc::new(consumer)))
    }

    fn using(connection: &Connection, topic: &str, consumer: Arc<BaseConsumer<LastError>>) -> Self {
        Self {
            consumer,
            connection: connection.clone(),
            topic: topic.to_owned(),
            broker: Mutex::default(),
        }
    }

    fn unavailable(&self, cause: impl std::fmt::Display) -> Error {
        // One poll ends at any event, and the reason may lie behind others.
        (0..64).for_each(|_| _ = self.consumer.poll(Duration::from_micros(200)));
        let reason = self.last_error().clone().unwrap_or_else(|| cause.to_string());
        error!(
            Unavailable,
            "Kafka at {} gave no answer about topic `{}`: {reason}",
            self.connection.servers(),
            self.topic
        )
    }

    /// It stays until a broker answers, since other probes fail for the same reason.
    fn last_error(&self) -> MutexGuard<'_, Option<String>> {
        while self.consumer.poll(Duration::ZERO).is_some() {}
        self.consumer.context().0.lock()
    }

    /// A live broker. Left to itself the client would wait for a controller, which not every cluster names.
    fn broker(&self) -> Result<i32> {
        if let Some(broker) = *self.broker.lock() {
            return Ok(broker);
        }
        let metadata = self
            .consumer
            .fetch_metadata(Some(&self.topic), TIMEOUT)
            .map_err(|cause| self.unavailable(cause))?;
        let answering = Some(metadata.orig_broker_id()).filter(|id| *id >= 0);
        let broker = answering
            .or(metadata.brokers().first().map(|broker| broker.id()))
            .ok_or_else(|| self.unavailable("it lists no broker"))?;
        Ok(*self.broker.lock().insert(broker))
    }

    /// The names of all topics but Kafka's own.
    pub fn topics(&self) -> Result<Vec<String>> {
        let metadata =
            self.consumer.fetch_metadata(None, TIMEOUT).map_err(|cause| self.unavailable(cause))?;
        let names = metadata.topics().iter().map(|topic| topic.name().to_owned());
        Ok(names.filter(|name| !name.starts_with("__")).collect())
    }

    /// `None` if there is no such topic.
    pub fn describe(&self) -> Result<Option<Topic>> {
        let answer =
            native::describe_topic(self.consumer.client(), self.broker()?, &self.topic, TIMEOUT);
        // The client's own codes are negative.
        if answer.err().is_none_or(|code| code as i32 > 0) {
            self.last_error().take();
        }
        match answer {
            Ok((id, partitions)) => Ok(Some(Topic { id, partitions })),
            Err(RDKafkaErrorCode::UnknownTopicOrPartition | RDKafkaErrorCode::UnknownTopic) => {
                Ok(None)
            }
            Err(code) => {
                *self.broker.lock() = None;
                Err(self.unavailable(code))
            }
        }
    }

    fn list(&self, partitions: usize, offset: Offset) -> TopicPartitionList {
        let mut list = TopicPartitionList::with_capacity(partitions);
        (0..partitions).for_each(|partition| {
            _ = list.add_partition(&self.topic, partition as i32).set_offset(offset)
        });
        list
    }

    fn read(&self, answer: Result<TopicPartitionList, KafkaError>) -> Result<Vec<Option<i64>>> {
        let answer = answer.map_err(|cause| self.unavailable(cause))?;
        let mut elements = answer.elements();
        elements.sort_by_key(|element| element.partition());
        let offset = |element: &rdkafka::topic_partition_list::TopicPartitionListElem| match element
            .error()
        {
            Ok(()) => Ok(element.offset().to_raw().filter(|offset| *offset >= 0)),
            Err(cause) => Err(self.unavailable(cause)),
        };
        elements.iter().map(offset).collect()
    }

    /// An offset for each partition.
    pub fn offsets(&self, partitions: usize, when: When) -> Result<Vec<i64>> {
        // The end is taken first, so that a record which arrives in between is not passed over.
        let (query, ends) = match when {
            When::Earliest => (Offset::Beginning, Vec::new()),
            When::Latest => (Offset::End, Vec::new()),
            When::From(time_ms) => {
                (Offset::Offset(time_ms), self.offsets(partitions, When::Latest)?)
            }
        };
        let offsets =
            self.read(self.consumer.offsets_for_times(self.list(partitions, query), TIMEOUT))?;
        let known = offsets
            .into_iter()
            .enumerate()
            .map(|(partition, offset)| offset.or(ends.get(partition).copied()));
        known.collect::<Option<_>>().ok_or_else(|| self.unavailable("a partition has no leader"))
    }

    /// What a consumer group has committed in each partition.
    pub fn committed(&self, group: &str, partitions: usize) -> Result<Vec<Option<i64>>> {
        let member = Self::with(
            &self.connection,
            &self.topic,
            self.connection.client().set("group.id", group),
        )?;
        member.read(
            member.consumer.committed_offsets(self.list(partitions, Offset::Invalid), TIMEOUT),
        )
    }
}
