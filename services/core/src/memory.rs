//! Divides a node's one memory budget.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

const MIB: usize = 1 << 20;

#[derive(Clone)]
pub struct Budget {
    total_bytes: usize,
    open_buffers: Arc<AtomicUsize>,
}

impl Budget {
    pub fn new(total_bytes: usize) -> Self {
        Self { total_bytes, open_buffers: Arc::default() }
    }

    /// RocksDB's block cache, against which its memtables are charged too.
    pub fn cache_bytes(&self) -> usize {
        self.total_bytes / 2
    }

    pub fn memtable_bytes(&self) -> usize {
        self.total_bytes / 8
    }

    /// How much of a job's files is read into the page cache as it starts to serve. That cache is
    /// outside the budget, but a machine is assumed to have about as much again.
    pub fn read_ahead_bytes(&self) -> usize {
        self.total_bytes
    }

    /// What one Kafka consumer may fetch ahead, and what one live epoch reads.
    pub fn fetch_bytes(&self) -> usize {
        (self.total_bytes / 64).clamp(MIB, 64 * MIB)
    }

    /// What one live epoch may write before it is retried smaller.
    pub fn epoch_bytes(&self) -> usize {
        self.total_bytes / 8
    }

    /// Each worker also holds batches and read buffers, which the last quarter of the budget covers.
    pub fn max_workers(&self) -> usize {
        (self.total_bytes / (64 * MIB)).max(2)
    }

    /// Counts one more buffer that spills, among those that share a quarter of the budget.
    pub fn open_buffer(&self) -> Share {
        self.open_buffers.fetch_add(1, Relaxed);
        Share(self.clone())
    }
}

pub struct Share(Budget);

impl Share {
    /// Shrinks as other buffers open. Beyond the upper bound a sort only misses the cache more.
    pub fn bytes(&self) -> usize {
        (self.0.total_bytes / 4 / self.0.open_buffers.load(Relaxed)).clamp(MIB / 4, 32 * MIB)
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.0.open_buffers.fetch_sub(1, Relaxed);
    }
}
