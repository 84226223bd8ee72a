//! Produces records, partitioned as Java's producer would.

use std::time::Duration;

use parking_lot::Mutex;
use rdkafka::error::KafkaError;
use rdkafka::message::{self, Message, OwnedHeaders};
use rdkafka::producer::{BaseProducer, BaseRecord, DeliveryResult, Producer, ProducerContext};
use rdkafka::types::RDKafkaErrorCode;
use rdkafka::{ClientConfig, ClientContext};
use thawline_core::{Code, Error, Result, error};

use crate::probe::cannot_start;
use crate::{Bookmark, Connection, Header};

const TIMEOUT: Duration = Duration::from_secs(10);
const POLL: Duration = Duration::from_micros(500);

pub struct Outgoing<'a> {
    pub topic: &'a str,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    pub headers: &'a [Header<'a>],
}

#[derive(Default)]
struct FirstFailure(Mutex<Option<Error>>);

impl ClientContext for FirstFailure {}

impl ProducerContext for FirstFailure {
    type DeliveryOpaque = ();

    fn delivery(&self, outcome: &DeliveryResult, (): ()) {
        if let Err((cause, record)) = outcome {
            let (mut known, error) = (self.0.lock(), refused(record.topic(), cause));
            // A bad record's neighbours are purged, and may be reported before it.
            if known
                .as_ref()
                .is_none_or(|known| known.code != Code::BadRecord && error.code == Code::BadRecord)
            {
                *known = Some(error);
            }
        }
    }
}

fn refused(topic: &str, cause: &KafkaError) -> Error {
    match cause.rdkafka_error_code() {
        Some(RDKafkaErrorCode::MessageSizeTooLarge | RDKafkaErrorCode::InvalidRecord) => {
            error!(BadRecord, "topic `{topic}` does not take a record: {cause}")
                .with_hint("Check the topic's max.message.bytes, and keep 'properties.batch.size' below it. A compacted topic needs keys.")
        }
        _ => error!(Unavailable, "cannot write to topic `{topic}`: {cause}")
            .with_hint("Check that the topic exists, and that its brokers are up."),
    }
}

fn in_transaction(cause: KafkaError) -> Error {
    error!(Unavailable, "a Kafka transaction failed: {cause}")
}

pub struct Writer(BaseProducer<FirstFailure>, ClientConfig);

impl Writer {
    /// With a transactional id, it shuts out every earlier writer with that id, and aborts what they
    /// left open.
    pub fn new(connection: &Connection, transactional_id: Option<&str>) -> Result<Self> {
        let mut config = connection.producer();
        config.set("partitioner", "murmur2_random").set("linger.ms", "0");
        config
            .set("enable.idempotence", "true")
            .set("message.timeout.ms", TIMEOUT.as_millis().to_string());
        config
            .set("queue.buffering.max.kbytes", "32768")
            .set("message.max.bytes", (16 << 20).to_string());
        if let Some(id) = transactional_id {
            config.set("transactional.id", id).set("retry.backoff.ms", "10");
        }
        Self::start(config)
    }

    fn start(config: ClientConfig) -> Result<Self> {
        let producer: BaseProducer<_> =
            config.create_with_context(FirstFailure::default()).map_err(cannot_start)?;
        if config.get("transactional.id").is_some() {
            producer.init_transactions(TIMEOUT).map_err(in_transaction)?;
        }
        Ok(Self(producer, config))
    }

    /// After a failed transaction, librdkafka purges the next one's records too.
    pub fn restart(&mut self) -> Result<()> {
        Self::start(self.1.clone()).map(|writer| *self = writer)
    }

    pub fn send(&self, Outgoing { topic, key, value, headers }: Outgoing) -> Result<()> {
        let mut record = BaseRecord { key, payload: value, ..BaseRecord::to(topic) };
        if !headers.is_empty() {
            record =
                record.headers(headers.iter().fold(OwnedHeaders::new(), |all, (name, value)| {
                    all.insert(message::Header {
                        key: &String::from_utf8_lossy(name).replace('\0', ""),
                        value: *value,
                    })
                }));
        }
        loop {
            record = match self.0.send(record) {
                Ok(()) => return Ok(()),
                Err((KafkaError::MessageProduction(RDKafkaErrorCode::QueueFull), record)) => record,
                // An earlier record's failure ends the transaction.
                Err((cause, _)) => return self.flush().and(Err(refused(topic, &cause))),
            };
            self.0.poll(POLL);
        }
    }

    /// Fails unless every record sent so far has been stored.
    pub fn flush(&self) -> Result<()> {
        while self.0.in_flight_count() > 0 {
            self.0.poll(POLL);
        }
        self.0.context().0.lock().take().map_or(Ok(()), Err)
    }

    /// Stores what `send` sends and flushes, together with the bookmark's new text, or neither.
    pub fn transact(
        &self,
        bookmark: &Bookmark,
        text: &str,
        send: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        self.0.begin_transaction().map_err(in_transaction)?;
        let outcome = send().and_then(|()| {
            for (group, offsets) in bookmark.pages(text)? {
                let group = rdkafka::consumer::Consumer::group_metadata(&*group);
                let group = group.ok_or_else(|| error!(Internal, "a bookmark has no group"))?;
                self.0
                    .send_offsets_to_transaction(&offsets, &group, TIMEOUT)
                    .map_err(in_transaction)?;
            }
            self.0.commit_transaction(TIMEOUT).map_err(in_transaction)
        });
        // An open transaction would hold the topic's readers up until the next writer aborts it.
        outcome.inspect_err(|_| {
            _ = self.flush();
            _ = self.0.abort_transaction(Duration::from_secs(1));
        })
    }
}
