//! Records that have been fetched, but lie past where the job may read for now.

use std::collections::VecDeque;

use thawline_kafka::{Polled, Record, Records};

#[derive(Default)]
struct Queue {
    chunks: VecDeque<Records>,
    /// How many records of the first chunk have left.
    released: usize,
    /// The offset that fetching has reached.
    fetched: i64,
}

/// By partition.
#[derive(Default)]
pub struct Held(Vec<Queue>);

impl Held {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn bytes(&self, partition: usize) -> usize {
        self.0.get(partition).map_or(0, |queue| queue.chunks.iter().map(Records::bytes).sum())
    }

    pub fn fetched(&self, partition: usize) -> i64 {
        self.0.get(partition).map_or(0, |queue| queue.fetched)
    }

    fn queue(&mut self, partition: usize) -> &mut Queue {
        if self.0.len() <= partition {
            self.0.resize_with(partition + 1, Queue::default);
        }
        &mut self.0[partition]
    }

    /// Takes in what was polled, and puts in its place what lies below each partition's limit.
    pub fn exchange(
        &mut self,
        polled: &mut Polled,
        limit: &dyn Fn(usize) -> i64,
        most_bytes: usize,
    ) {
        const CHUNK_BYTES: usize = 64 << 10;
        for record in std::mem::take(&mut polled.records).iter() {
            let queue = self.queue(record.partition);
            if queue.chunks.back().is_none_or(|chunk| chunk.bytes() > CHUNK_BYTES) {
                queue.chunks.push_back(Records::default());
            }
            queue.chunks.back_mut().expect("there is a chunk").push(record);
            queue.fetched = record.offset + 1;
        }
        for (partition, end) in std::mem::take(&mut polled.ends) {
            self.queue(partition).fetched = self.fetched(partition).max(end);
        }
        let mut is_drained = true;
        for (partition, queue) in self.0.iter_mut().enumerate() {
            let limit = limit(partition);
            while let Some(record) = queue
                .first()
                .filter(|record| record.offset < limit && polled.records.bytes() < most_bytes)
            {
                polled.records.push(record);
                queue.pop();
            }
            let reached = queue.first().map_or(queue.fetched, |record| record.offset);
            polled.ends.push((partition, reached.min(limit)));
            is_drained &= queue.chunks.is_empty() && queue.fetched <= limit;
        }
        if is_drained {
            self.0.clear();
        }
    }
}

impl Queue {
    fn first(&self) -> Option<Record<'_>> {
        self.chunks.front().map(|chunk| chunk.get(self.released))
    }

    fn pop(&mut self) {
        self.released += 1;
        if self.chunks.pop_front_if(|chunk| chunk.len() == self.released).is_some() {
            self.released = 0;
        }
    }
}
