//! A bootstrap as a DataFusion plan: a chain of stages, with a hash repartition after each.

use std::fmt;
use std::sync::Arc;

use ballista_core::config::{
    BALLISTA_CLIENT_IO_RETRY_WAIT_TIME_MS, BALLISTA_SHUFFLE_READER_FORCE_REMOTE_READ,
    BALLISTA_SHUFFLE_SORT_BASED_ENABLED,
};
use ballista_core::extension::SessionConfigExt;
use ballista_core::serde::BallistaPhysicalExtensionCodec;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::EquivalenceProperties;
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::stream::RecordBatchReceiverStreamBuilder;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties,
};
use datafusion::prelude::SessionConfig;
use datafusion_proto::physical_plan::PhysicalExtensionCodec;
use serde::{Deserialize, Serialize};
use thawline_core::parallel::{Portion, STACK_BYTES};
use thawline_core::{Code, error};
use thawline_jobs::cluster::{self, Failure, Ticket, decode, encode};

use crate::attempts::Attempts;
use crate::post::{self, by_address, schema};
use crate::{ballista_failed, recovery, task};

/// A task's plan names a file for each pair of tasks.
pub const MESSAGE_BYTES: u32 = 64 << 20;
/// Begins an encoded stage. No message of Ballista's own starts with a zero.
const TAG: &[u8] = b"\0thawline";
/// Ballista passes errors on as text, which it quotes again and again.
const FAILURE_MARK: &str = "thawline-failure-";

pub fn session() -> SessionConfig {
    SessionConfig::new_with_ballista()
        // Our rows are whole blocks, so nothing may gather thousands of them in memory.
        .with_batch_size(1)
        .set_bool(BALLISTA_SHUFFLE_SORT_BASED_ENABLED, false)
        // A file on the executor's own disk may be from a run that was cancelled.
        .set_bool(BALLISTA_SHUFFLE_READER_FORCE_REMOTE_READ, true)
        .set_usize(BALLISTA_CLIENT_IO_RETRY_WAIT_TIME_MS, 500)
}

/// The last stage is repartitioned too, since Ballista runs no task again for the sake of a plan's root.
pub fn chain(ticket: &Ticket, stages: usize, tasks: usize) -> Result<Arc<dyn ExecutionPlan>> {
    let mut input = None;
    for stage in 0..stages {
        let stage = StageExec::new(Call { ticket: ticket.clone(), stage, tasks }, input, None);
        let partitioning = Partitioning::Hash(by_address(), tasks);
        input = Some(Arc::new(RepartitionExec::try_new(Arc::new(stage), partitioning)?) as _);
    }
    Ok(input.expect("a bootstrap has stages"))
}

/// All that a plan says of a stage.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct Call {
    ticket: Ticket,
    stage: usize,
    tasks: usize,
}

#[derive(Clone)]
struct StageExec {
    call: Call,
    input: Option<Arc<dyn ExecutionPlan>>,
    /// Only on an executor.
    attempts: Option<Arc<Attempts>>,
    properties: Arc<PlanProperties>,
}

impl StageExec {
    fn new(
        call: Call,
        input: Option<Arc<dyn ExecutionPlan>>,
        attempts: Option<Arc<Attempts>>,
    ) -> Self {
        let properties = PlanProperties::new(
            EquivalenceProperties::new(schema()),
            Partitioning::UnknownPartitioning(call.tasks),
            EmissionType::Final,
            Boundedness::Bounded,
        );
        Self { call, input, attempts, properties: Arc::new(properties) }
    }
}

impl fmt::Debug for StageExec {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "ThawlineStage: {:?}", self.call)
    }
}

impl DisplayAs for StageExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

impl ExecutionPlan for StageExec {
    fn name(&self) -> &str {
        "ThawlineStage"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        self.input.iter().collect()
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        self.input.iter().map(|_| false).collect()
    }

    fn with_new_children(
        self: Arc<Self>,
        mut children: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(Self { input: children.pop(), ..Self::clone(&self) }))
    }

    fn execute(
        &self,
        index: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let attempts = self.attempts.clone().expect("only executors execute");
        let (Call { ticket, stage, tasks }, mut output) =
            (self.call.clone(), RecordBatchReceiverStreamBuilder::new(schema(), 2));
        let input = self.input.as_ref().map(|input| input.execute(index, context)).transpose()?;
        let (inbox, outbox) = post::open((index, tasks), input, output.tx())?;
        let work = move || {
            let call = (&ticket, stage, Portion { index, count: tasks });
            task::run(&attempts, call, (inbox, &outbox)).map_err(as_error)
        };
        output.spawn_blocking(move || {
            let thread = std::thread::Builder::new().name("task".into()).stack_size(STACK_BYTES);
            thread.spawn(work)?.join().unwrap_or_else(|_| {
                Err(as_error(error!(Internal, "a task panicked; see its executor's log").into()))
            })
        });
        Ok(output.build())
    }
}

/// Ballista runs a task again after an error of input or output. A conflict needs a new attempt.
fn as_error(mut failure: Failure) -> DataFusionError {
    let is_passing = failure.error.code == Code::Unavailable;
    if failure.error.code == Code::Conflict {
        failure.error = failure.error.with_code(Code::Unavailable).with_hint("It starts over.");
    }
    let text = FAILURE_MARK.to_owned() + &hex::encode(encode(&failure));
    if is_passing { std::io::Error::other(text).into() } else { DataFusionError::Execution(text) }
}

pub fn failure_in(message: &str) -> Failure {
    let ours = message.split_once(FAILURE_MARK).and_then(|(_, rest)| {
        let digits = rest.split(|c: char| !c.is_ascii_hexdigit()).next()?;
        decode(&hex::decode(digits).ok()?, "a failure").ok()
    });
    ours.unwrap_or_else(|| ballista_failed(&message[..message.floor_char_boundary(600)]).into())
}

/// Ballista's, which also knows our stage.
pub struct Codec {
    ballista: BallistaPhysicalExtensionCodec,
    attempts: Option<Arc<Attempts>>,
}

impl Codec {
    pub fn new(attempts: Option<Arc<Attempts>>) -> Self {
        Self { ballista: BallistaPhysicalExtensionCodec::default(), attempts }
    }
}

impl fmt::Debug for Codec {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("ThawlineCodec")
    }
}

impl PhysicalExtensionCodec for Codec {
    fn try_decode(
        &self,
        bytes: &[u8],
        inputs: &[Arc<dyn ExecutionPlan>],
        context: &TaskContext,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let Some(call) = bytes.strip_prefix(TAG) else {
            return self.ballista.try_decode(bytes, inputs, context);
        };
        let call =
            decode(call, "a stage").map_err(|error| as_error(cluster::mismatch(error).into()))?;
        Ok(Arc::new(StageExec::new(call, inputs.first().cloned(), self.attempts.clone())))
    }

    fn try_encode(&self, node: Arc<dyn ExecutionPlan>, bytes: &mut Vec<u8>) -> Result<()> {
        if let Some(reader) = node.downcast_ref() {
            return self
                .ballista
                .try_encode(Arc::new(recovery::without_earlier_runs(reader)?), bytes);
        }
        let Some(stage) = node.downcast_ref::<StageExec>() else {
            return self.ballista.try_encode(node, bytes);
        };
        bytes.extend([TAG, &encode(&stage.call)].concat());
        Ok(())
    }
}
