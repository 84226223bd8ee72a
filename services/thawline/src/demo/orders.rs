//! Makes orders up, and produces them.

use std::time::Duration;

use rand::prelude::*;
use rdkafka::ClientConfig;
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use thawline_core::{Result, decimal};

use super::failed;

pub const TOPIC: &str = "orders";
pub const PARTITIONS: usize = 2;
const CUSTOMERS: i64 = 20_000;

pub struct Order {
    pub id: i64,
    pub customer: i64,
    pub cents: i64,
    pub partition: i64,
    pub offset: i64,
}

pub struct Shop {
    producer: BaseProducer,
    random: StdRng,
    /// Nothing else writes to the topic, so these are the offsets that the next records get.
    next_offsets: [i64; PARTITIONS],
}

impl Shop {
    pub fn new(brokers: &str) -> Result<Self> {
        let mut config = ClientConfig::new();
        config
            .set("bootstrap.servers", brokers)
            .set("enable.idempotence", "true")
            .set("queue.buffering.max.messages", "0");
        Ok(Self {
            producer: config.create().map_err(failed)?,
            random: StdRng::seed_from_u64(1),
            next_offsets: [0; PARTITIONS],
        })
    }

    /// Returns once Kafka has them. Without a `customer`, each is by a random one.
    pub fn place(&mut self, count: usize, customer: Option<i64>) -> Result<Vec<Order>> {
        let mut orders = Vec::with_capacity(count);
        for _ in 0..count {
            let customer = customer.unwrap_or_else(|| self.random.random_range(0..CUSTOMERS));
            let (id, cents, partition) = (
                self.next_offsets.iter().sum(),
                self.random.random_range(100..20_000),
                customer as usize % PARTITIONS,
            );
            let value = format!(
                r#"{{"order_id":{id},"customer_id":{customer},"amount":{}}}"#,
                decimal::format(i128::from(cents), 2)
            );
            self.producer
                .send(BaseRecord::<(), _>::to(TOPIC).partition(partition as i32).payload(&value))
                .map_err(|(cause, _)| failed(cause))?;
            orders.push(Order {
                id,
                customer,
                cents,
                partition: partition as i64,
                offset: self.next_offsets[partition],
            });
            self.next_offsets[partition] += 1;
        }
        self.producer.flush(Duration::from_secs(60)).map(|()| orders).map_err(failed)
    }
}
