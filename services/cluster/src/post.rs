//! A task's end of Ballista's shuffles. A row is a parcel for one task of the next stage.
//!
//! Ballista only repartitions by hash, so each task has an *address*: a number whose hash leads to it.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use arrow::array::{AsArray, LargeBinaryArray, RecordBatch, UInt32Array};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef, UInt32Type};
use datafusion::error::Result as Fused;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::expressions::Column;
use datafusion::physical_plan::repartition::BatchPartitioner;
use futures::StreamExt;
use serde::{Deserialize, Serialize};
use thawline_core::{Result, bail, error};
use thawline_jobs::cluster::{decode, encode};
use thawline_sql::plan::NodeId;
use tokio::runtime::Handle;
use tokio::sync::mpsc::Sender;
use tokio::time::timeout;

use crate::scheduler::SILENCE_SECONDS;

/// What a parcel holds. A plain number is that of a division.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Label {
    Sighting(usize),
    Repeats(usize),
    Reading(usize),
    /// A block of lake rows, sorted by position.
    Rows(usize),
    Section(usize),
    /// A block of a keyed node's input, sorted by key, and the task that it is for in the end.
    Records(NodeId, usize),
    Built,
    /// The last parcel from the task of that number. It holds a digest of the sections that it saw.
    End(usize),
}

pub fn schema() -> SchemaRef {
    let bytes = |name| Field::new(name, DataType::LargeBinary, false);
    let address = Field::new("address", DataType::UInt32, false);
    Schema::new(vec![address, bytes("label"), bytes("body")]).into()
}

pub fn by_address() -> Vec<Arc<dyn PhysicalExpr>> {
    vec![Arc::new(Column::new("address", 0))]
}

fn addresses(tasks: usize) -> Fused<Vec<u32>> {
    let candidates = UInt32Array::from_iter_values(0..64 * tasks as u32);
    let candidates = RecordBatch::try_from_iter([("address", Arc::new(candidates) as _)])?;
    let mut addresses = vec![None; tasks];
    let mut partitioner =
        BatchPartitioner::new_hash_partitioner(by_address(), tasks, Default::default())?;
    partitioner.partition(candidates, |task, found| {
        addresses[task] = Some(found.column(0).as_primitive::<UInt32Type>().value(0));
        Ok(())
    })?;
    Ok(addresses.into_iter().map(|found| found.expect("some number leads to each task")).collect())
}

pub struct Inbox {
    stream: Option<SendableRecordBatchStream>,
    address: u32,
    tasks: usize,
    runtime: Handle,
    sender: Sender<Fused<RecordBatch>>,
}

pub struct Outbox {
    sender: Sender<Fused<RecordBatch>>,
    addresses: Vec<u32>,
    sent_bytes: AtomicUsize,
}

pub fn open(
    (index, tasks): (usize, usize),
    stream: Option<SendableRecordBatchStream>,
    sender: Sender<Fused<RecordBatch>>,
) -> Fused<(Inbox, Outbox)> {
    let (addresses, runtime) = (addresses(tasks)?, Handle::current());
    Ok((
        Inbox { stream, address: addresses[index], tasks, runtime, sender: sender.clone() },
        Outbox { sender, addresses, sent_bytes: 0.into() },
    ))
}

impl Inbox {
    /// Fails unless all that each task of the stage before has sent arrives, and only once.
    pub fn for_each(mut self, mut take: impl FnMut(Label, &[u8]) -> Result<()>) -> Result<()> {
        let Some(stream) = &mut self.stream else { return Ok(()) };
        let (mut senders, mut digests) = (Vec::new(), HashSet::new());
        while let Some(parcels) = self.runtime.block_on(stream.next()) {
            let parcels = parcels.map_err(|failure| {
                // If its executor is lost, the scheduler is about to notice, and to cancel this task.
                let patience = Duration::from_secs(SILENCE_SECONDS + 5);
                _ = self.runtime.block_on(async { timeout(patience, self.sender.closed()).await });
                error!(Unavailable, "a shuffle file cannot be fetched: {failure}")
            })?;
            let [labels, bodies] = [1, 2].map(|column| parcels.column(column).as_binary::<i64>());
            for (row, address) in parcels.column(0).as_primitive::<UInt32Type>().iter().enumerate()
            {
                if address != Some(self.address) {
                    bail!(Internal, "two executors hash an address in different ways");
                }
                match decode(labels.value(row), "a label")? {
                    Label::End(sender) => {
                        senders.push(sender);
                        digests.insert(bodies.value(row).to_vec());
                    }
                    label => take(label, bodies.value(row))?,
                }
            }
        }
        if digests.len() > 1 {
            bail!(Conflict, "a topic gave other records when a lost task read it again");
        }
        senders.sort_unstable();
        if !senders.iter().copied().eq(0..self.tasks) {
            bail!(Conflict, "a shuffle of {} tasks delivered the files of {senders:?}", self.tasks);
        }
        Ok(())
    }
}

impl Outbox {
    pub fn send(&self, task: usize, label: Label, body: Vec<u8>) -> Result<()> {
        self.sent_bytes.fetch_add(body.len(), Relaxed);
        let column = |bytes: Vec<u8>| {
            Arc::new(LargeBinaryArray::new(
                OffsetBuffer::from_lengths([bytes.len()]),
                bytes.into(),
                None,
            ))
        };
        let address = Arc::new(UInt32Array::from(vec![self.addresses[task]]));
        let parcel =
            RecordBatch::try_new(schema(), vec![address, column(encode(&label)), column(body)])?;
        self.sender.blocking_send(Ok(parcel)).or_else(|_| self.check())
    }

    pub fn end(&self, own: usize, digest: u64) -> Result<()> {
        (0..self.addresses.len())
            .try_for_each(|task| self.send(task, Label::End(own), digest.to_le_bytes().into()))
    }

    /// Before Ballista compresses them.
    pub fn sent_bytes(&self) -> usize {
        self.sent_bytes.load(Relaxed)
    }

    /// Fails once Ballista has given the task up.
    pub fn check(&self) -> Result<()> {
        if self.sender.is_closed() {
            bail!(Cancelled, "the task was cancelled");
        }
        Ok(())
    }
}
