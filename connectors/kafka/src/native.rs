//! The two librdkafka calls that the safe crate lacks.

use std::ffi::{CStr, CString, c_void};
use std::ptr::{NonNull, null_mut};
use std::slice;
use std::time::Duration;

use rdkafka::bindings as rd;
use rdkafka::client::{Client, ClientContext};
use rdkafka::types::RDKafkaErrorCode;

use crate::Record;
use crate::records::pack;

/// Calls librdkafka's destructor for a pointer that we own.
struct Owned<T>(NonNull<T>, unsafe extern "C" fn(*mut T));

impl<T> Owned<T> {
    fn new(pointer: *mut T, destroy: unsafe extern "C" fn(*mut T)) -> Option<Self> {
        NonNull::new(pointer).map(|pointer| Self(pointer, destroy))
    }

    fn get(&self) -> *mut T {
        self.0.as_ptr()
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: the pointer came from librdkafka together with this destructor, and is freed once.
        unsafe { self.1(self.get()) }
    }
}

/// A topic's id, which is zero on brokers that have none, and its number of partitions.
pub fn describe_topic(
    client: &Client<impl ClientContext>,
    broker: i32,
    topic: &str,
    timeout: Duration,
) -> Result<(u128, usize), RDKafkaErrorCode> {
    const FAILED: RDKafkaErrorCode = RDKafkaErrorCode::Fail;
    let (kafka, name, timeout_ms) =
        (client.native_ptr(), CString::new(topic).map_err(|_| FAILED)?, timeout.as_millis() as i32);
    // SAFETY: `client` outlives everything made here. The request copies its arguments, and the result
    // is read only while `event` owns it.
    unsafe {
        let queue =
            Owned::new(rd::rd_kafka_queue_new(kafka), rd::rd_kafka_queue_destroy).ok_or(FAILED)?;
        let topics = rd::rd_kafka_TopicCollection_of_topic_names([name.as_ptr()].as_mut_ptr(), 1);
        let topics = Owned::new(topics, rd::rd_kafka_TopicCollection_destroy).ok_or(FAILED)?;
        let options = rd::rd_kafka_AdminOptions_new(
            kafka,
            rd::rd_kafka_admin_op_t::RD_KAFKA_ADMIN_OP_DESCRIBETOPICS,
        );
        let options = Owned::new(options, rd::rd_kafka_AdminOptions_destroy).ok_or(FAILED)?;
        rd::rd_kafka_AdminOptions_set_request_timeout(options.get(), timeout_ms, null_mut(), 0);
        rd::rd_kafka_AdminOptions_set_broker(options.get(), broker, null_mut(), 0);
        rd::rd_kafka_DescribeTopics(kafka, topics.get(), options.get(), queue.get());
        let event = Owned::new(
            rd::rd_kafka_queue_poll(queue.get(), 2 * timeout_ms),
            rd::rd_kafka_event_destroy,
        );
        let event = event.ok_or(RDKafkaErrorCode::OperationTimedOut)?;
        check(rd::rd_kafka_event_error(event.get()))?;
        let (result, mut count) = (rd::rd_kafka_event_DescribeTopics_result(event.get()), 0);
        let descriptions = rd::rd_kafka_DescribeTopics_result_topics(result, &raw mut count);
        let description = *(count == 1).then_some(descriptions).ok_or(FAILED)?;
        check(rd::rd_kafka_error_code(rd::rd_kafka_TopicDescription_error(description)))?;
        rd::rd_kafka_TopicDescription_partitions(description, &raw mut count);
        let id = rd::rd_kafka_TopicDescription_topic_id(description);
        let halves = [
            rd::rd_kafka_Uuid_most_significant_bits(id),
            rd::rd_kafka_Uuid_least_significant_bits(id),
        ];
        Ok((u128::from(halves[0] as u64) << 64 | u128::from(halves[1] as u64), count))
    }
}

fn check(error: rd::rd_kafka_resp_err_t) -> Result<(), RDKafkaErrorCode> {
    match error.into() {
        RDKafkaErrorCode::NoError => Ok(()),
        code => Err(code),
    }
}

pub const BATCH: usize = 256;

/// Hands over up to [`BATCH`] messages that are waiting, without blocking, and counts them. Only one
/// thread may call this for a client at a time. Unlike the safe crate's, an event keeps its offset, and
/// its value is its text.
pub fn consume(
    client: &Client<impl ClientContext>,
    needs_headers: bool,
    mut visit: impl FnMut(Result<(), RDKafkaErrorCode>, Record),
) -> usize {
    let mut packed = Vec::new();
    let mut pointers = [null_mut(); BATCH];
    // SAFETY: `client` outlives the queue's handle and the messages. librdkafka fills `count` pointers,
    // and each message's bytes live until it is destroyed, after `visit`.
    unsafe {
        let Some(queue) = Owned::new(
            rd::rd_kafka_queue_get_consumer(client.native_ptr()),
            rd::rd_kafka_queue_destroy,
        ) else {
            return 0;
        };
        let count = rd::rd_kafka_consume_batch_queue(queue.get(), 0, pointers.as_mut_ptr(), BATCH)
            .max(0) as usize;
        for owned in pointers[..count]
            .iter()
            .filter_map(|pointer| Owned::new(*pointer, rd::rd_kafka_message_destroy))
        {
            let message = owned.0.as_ref();
            let bytes = |start: *mut c_void, length| {
                (!start.is_null()).then(|| slice::from_raw_parts(start.cast::<u8>(), length))
            };
            let status = check(message.err);
            let (mut headers, mut kind) =
                (null_mut(), rd::rd_kafka_timestamp_type_t::RD_KAFKA_TIMESTAMP_NOT_AVAILABLE);
            packed.clear();
            if needs_headers
                && status.is_ok()
                && check(rd::rd_kafka_message_headers(message, &raw mut headers)).is_ok()
            {
                for index in 0..rd::rd_kafka_header_cnt(headers) {
                    let (mut name, mut value, mut length) = (std::ptr::null(), std::ptr::null(), 0);
                    rd::rd_kafka_header_get_all(
                        headers,
                        index,
                        &raw mut name,
                        &raw mut value,
                        &raw mut length,
                    );
                    pack(Some(CStr::from_ptr(name).to_bytes()), &mut packed);
                    pack(bytes(value.cast_mut(), length), &mut packed);
                }
            }
            visit(
                status,
                Record {
                    partition: message.partition as usize,
                    offset: message.offset,
                    timestamp_ms: rd::rd_kafka_message_timestamp(message, &raw mut kind),
                    is_append_time: kind
                        == rd::rd_kafka_timestamp_type_t::RD_KAFKA_TIMESTAMP_LOG_APPEND_TIME,
                    packed_headers: &packed,
                    key: bytes(message.key, message.key_len),
                    value: match status {
                        Ok(()) => bytes(message.payload, message.len),
                        Err(_) => {
                            Some(CStr::from_ptr(rd::rd_kafka_message_errstr(message)).to_bytes())
                        }
                    },
                },
            );
        }
        count
    }
}
