//! What Ballista 54 needs from outside to get over a lost executor.

mod launcher;

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use axum::extract::Request;
use axum::response::IntoResponse;
use ballista_core::JobId;
use ballista_core::error::{BallistaError, Result};
use ballista_core::execution_plans::ShuffleReaderExec;
use ballista_core::serde::protobuf::failed_task::FailedReason;
use ballista_core::serde::protobuf::scheduler_grpc_server::{
    SERVICE_NAME, SchedulerGrpc, SchedulerGrpcServer,
};
use ballista_core::serde::protobuf::task_status::Status;
use ballista_core::serde::protobuf::{
    ExecutorStoppedParams, FailedTask, TaskKilled, UpdateTaskStatusParams,
};
use ballista_core::serde::scheduler::PartitionLocation;
use ballista_scheduler::state::execution_stage::ExecutionStage;
use datafusion::physical_plan::ExecutionPlan;
pub use launcher::Launcher;
use tonic::server::Grpc;
use tonic_prost::ProstCodec;

use crate::plan::MESSAGE_BYTES;
use crate::scheduler::Ballista;

/// The calls that executors make.
pub fn routes(scheduler: Ballista, launcher: Arc<Launcher>) -> axum::Router {
    let all = SchedulerGrpcServer::new(scheduler.clone());
    let update = async move |request: Request| {
        let call = tower::service_fn(|mut request: tonic::Request<UpdateTaskStatusParams>| {
            forgive_cancelled(request.get_mut());
            request.get_ref().task_status.iter().for_each(|status| launcher.note(status));
            scheduler.update_task_status(request)
        });
        let mut grpc =
            Grpc::new(ProstCodec::default()).max_decoding_message_size(MESSAGE_BYTES as usize);
        grpc.unary(call, request).await.into_response()
    };
    tonic::service::Routes::new(all)
        .into_axum_router()
        .route(&format!("/{SERVICE_NAME}/UpdateTaskStatus"), axum::routing::post(update))
}

/// When an executor is lost, Ballista cancels the tasks that read its files. It would then take their
/// reports of that for errors, and fail the job.
fn forgive_cancelled(update: &mut UpdateTaskStatusParams) {
    let cancelled = FailedTask::from(BallistaError::Cancelled);
    for task in &mut update.task_status {
        if let Some(Status::Failed(failed)) = &mut task.status
            && *failed == cancelled
        {
            (failed.failed_reason, failed.retryable) =
                (Some(FailedReason::TaskKilled(TaskKilled {})), true);
        }
    }
}

/// A stage that is rolled back runs all its tasks again, and the next one is told of both runs' files.
pub fn without_earlier_runs(
    reader: &ShuffleReaderExec,
) -> datafusion::error::Result<ShuffleReaderExec> {
    let latest = |files: &Vec<PartitionLocation>| {
        let by_task: BTreeMap<_, _> =
            files.iter().map(|file| (file.map_partition_id, file)).collect();
        by_task.into_values().cloned().collect()
    };
    let (files, partitioning) =
        (reader.partition.iter().map(latest), &reader.properties().partitioning);
    ShuffleReaderExec::try_new(
        reader.stage_id,
        files.collect(),
        reader.schema(),
        partitioning.clone(),
    )
}

/// Ballista looks for a lost executor's files only in the stages that are open at that moment, and offers
/// tasks only when another ends. This has it do both again. Gives the jobs that have nothing to run.
pub async fn nudge(ballista: &Ballista, launcher: &Launcher) -> Result<HashSet<JobId>> {
    let executors = ballista.state.executor_manager.get_executors_state().await;
    let alive: HashSet<_> = executors?.into_iter().map(|(each, ..)| each.id).collect();
    let (jobs, mut lost, mut stalled) =
        (ballista.state.task_manager.get_running_job_cache(), HashSet::new(), HashSet::new());
    launcher.retain(|job| jobs.contains_key(job));
    for (job, running) in jobs.iter() {
        let (graph, mut has_work) = (running.execution_graph.read().await, false);
        for stage in graph.stages().values() {
            let (inputs, is_ready) = match stage {
                ExecutionStage::UnResolved(stage) => (&stage.inputs, false),
                ExecutionStage::Resolved(stage) => (&stage.inputs, true),
                ExecutionStage::Running(stage) => (&stage.inputs, true),
                _ => continue,
            };
            let files =
                inputs.values().flat_map(|input| input.partition_locations.values().flatten());
            lost.extend(
                files.map(|file| &file.executor_meta.id).filter(|id| !alive.contains(*id)).cloned(),
            );
            has_work |= is_ready;
        }
        stalled.extend((!has_work).then(|| job.clone()));
    }
    for executor_id in lost {
        let stopped = ExecutorStoppedParams { executor_id, reason: "its files are lost".into() };
        ballista.executor_stopped(tonic::Request::new(stopped)).await?;
    }
    if let Some(executor_id) = alive.into_iter().next().filter(|_| !jobs.is_empty()) {
        offer_tasks(ballista, executor_id).await?;
    }
    Ok(stalled)
}

/// Any executor's report has tasks offered to all, even a report of nothing.
async fn offer_tasks(ballista: &Ballista, executor_id: String) -> Result<()> {
    let nothing = UpdateTaskStatusParams { executor_id, task_status: Vec::new() };
    Ok(ballista.update_task_status(tonic::Request::new(nothing)).await.map(drop)?)
}
