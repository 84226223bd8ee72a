//! Spares the tasks whose files are still there.
//!
//! To make one lost file again, Ballista rolls back every stage before it, and runs all their tasks
//! again. So a task that has succeeded on a living executor is answered with that success.

use std::collections::HashMap;
use std::sync::OnceLock;

use async_trait::async_trait;
use ballista_core::JobId;
use ballista_core::error::Result;
use ballista_core::serde::protobuf::task_status::Status;
use ballista_core::serde::protobuf::{MultiTaskDefinition, TaskId, TaskStatus};
use ballista_core::serde::scheduler::ExecutorMetadata;
use ballista_scheduler::state::executor_manager::ExecutorManager;
use ballista_scheduler::state::task_manager::TaskLauncher;
use parking_lot::Mutex;

use crate::scheduler::Ballista;

/// The last run of a task. Each writes over the files of those before it.
#[derive(Default)]
struct Run {
    id: u32,
    success: Option<(String, TaskStatus)>,
    /// Why it, or the run before it, has failed.
    trouble: Option<String>,
}

#[derive(Default)]
pub struct Launcher {
    pub ballista: OnceLock<Ballista>,
    /// By job, stage and partition.
    runs: Mutex<HashMap<(String, u32, u32), Run>>,
}

impl Launcher {
    pub fn note(&self, status: &TaskStatus) {
        let (task, mut runs) =
            ((status.job_id.clone(), status.stage_id, status.partition_id), self.runs.lock());
        let Some(run) = runs.get_mut(&task).filter(|run| run.id == status.task_id) else { return };
        match &status.status {
            Some(Status::Successful(success)) => {
                let status = TaskStatus { metrics: Vec::new(), ..status.clone() };
                (run.success, run.trouble) = (Some((success.executor_id.clone(), status)), None);
            }
            Some(Status::Failed(failed)) if failed.count_to_failures => {
                run.trouble = Some(failed.error.clone())
            }
            _ => {}
        }
    }

    /// Why one of a job's tasks is being tried again.
    pub fn trouble(&self, job: &JobId) -> Option<String> {
        let (job, runs) = (job.to_string(), self.runs.lock());
        runs.iter().filter(|(name, _)| name.0 == job).find_map(|(_, run)| run.trouble.clone())
    }

    pub fn retain(&self, is_running: impl Fn(&JobId) -> bool) {
        self.runs.lock().retain(|(job, ..), _| is_running(&job.clone().into()));
    }

    /// False if the task has to run.
    async fn spare(
        &self,
        ballista: &Ballista,
        stage: &MultiTaskDefinition,
        task: TaskId,
    ) -> Result<bool> {
        let (state, name) =
            (&ballista.state, (stage.job_id.clone(), stage.stage_id, task.partition_id));
        let success = self.runs.lock().get(&name).and_then(|run| run.success.clone());
        if let Some((executor, status)) = success
            && let Ok(executor) = state.executor_manager.get_executor_metadata(&executor).await
            && let Some(job) =
                state.task_manager.get_running_job_cache().get(&JobId::from(stage.job_id.clone()))
        {
            let status = TaskStatus {
                task_id: task.task_id,
                stage_attempt_num: stage.stage_attempt_num,
                ..status
            };
            let (most_of_task, most_of_stage) =
                (state.config.task_max_failures, state.config.stage_max_failures);
            let mut graph = job.execution_graph.write().await;
            return graph
                .update_task_status(&executor, vec![status], most_of_task, most_of_stage)
                .map(|_| true);
        }
        let mut runs = self.runs.lock();
        let run = runs.entry(name).or_default();
        (run.id, run.success) = (task.task_id, None);
        Ok(false)
    }
}

#[async_trait]
impl TaskLauncher for Launcher {
    async fn launch_tasks(
        &self,
        executor: &ExecutorMetadata,
        mut stages: Vec<MultiTaskDefinition>,
        executors: &ExecutorManager,
    ) -> Result<()> {
        let (ballista, mut spared) = (self.ballista.get().expect("it is set before any job"), 0);
        for stage in &mut stages {
            for task in std::mem::take(&mut stage.task_ids) {
                match self.spare(ballista, stage, task).await? {
                    true => spared += 1,
                    false => stage.task_ids.push(task),
                }
            }
        }
        stages.retain(|stage| !stage.task_ids.is_empty());
        if !stages.is_empty() {
            executors
                .launch_multi_task(&executor.id, stages, ballista.scheduler_name.clone())
                .await?;
        }
        if spared > 0 {
            executors.unbind_tasks(vec![(executor.id.clone(), spared)]).await?;
            super::offer_tasks(ballista, executor.id.clone()).await?;
        }
        Ok(())
    }
}
