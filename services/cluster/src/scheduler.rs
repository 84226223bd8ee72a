//! `thawline-cluster scheduler`: Ballista's, and on the same port, the calls that servers make.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::extract::{Path, State as Shared};
use axum::routing::{get, put};
use axum::serve::ListenerExt;
use axum::{Json, body::Bytes};
use ballista_core::JobId;
use ballista_core::serde::protobuf::job_status::Status;
use ballista_core::serde::{BallistaCodec, BallistaLogicalExtensionCodec};
use ballista_scheduler::cluster::BallistaCluster;
use ballista_scheduler::config::{SchedulerConfig, TaskDistributionPolicy};
use ballista_scheduler::metrics::NoopMetricsCollector;
use ballista_scheduler::scheduler_server::SchedulerServer;
use ballista_scheduler::state::execution_stage::ExecutionStage;
use datafusion::prelude::SessionContext;
use datafusion_proto::protobuf::{LogicalPlanNode, PhysicalPlanNode};
use thawline::logging::{self, LogFormat};
use thawline_core::{Result, error};
use thawline_jobs::cluster::{Request, State, Ticket, decode};
use thawline_state::layout::KEY_GROUPS;
use tokio::sync::Mutex;

use crate::{advertised, ballista_failed, plan, recovery};

/// A bootstrap that no server has asked after for this long is cancelled.
const LEASE: Duration = Duration::from_secs(600);
/// Executors send a heartbeat every second.
pub const SILENCE_SECONDS: u64 = 10;
/// Smaller tasks cost less to run again, and larger ones combine more rows before the shuffle.
const ROWS_PER_TASK: u64 = 8_000_000;
/// More than any script that a server accepts has keyed operators in a row.
const MOST_STAGES: usize = 2_000;

#[derive(clap::Args)]
pub struct Arguments {
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:50050")]
    listen: SocketAddr,
    /// The host by which executors reach it. [default: that of --listen]
    #[arg(long, value_name = "HOST")]
    advertise: Option<String>,
    #[arg(long, default_value = "text", env = "THAWLINE_LOG_FORMAT")]
    log_format: LogFormat,
}

pub type Ballista = SchedulerServer<LogicalPlanNode, PhysicalPlanNode>;

struct Submitted {
    job: JobId,
    tasks: usize,
    asked_at: Instant,
    /// For how many seconds on end it has had nothing to run.
    stalled_seconds: u64,
}

struct Scheduler {
    ballista: Ballista,
    launcher: Arc<recovery::Launcher>,
    submitted: Mutex<HashMap<Ticket, Submitted>>,
}

pub async fn run(arguments: Arguments) -> Result<()> {
    logging::start(arguments.log_format, "info");
    let (listen, stop) = (arguments.listen, thawline::stop_signal()?);
    let external_host = advertised(arguments.advertise, listen)?;
    let listener = tokio::net::TcpListener::bind(listen).await.map_err(|cause| {
        error!(BadRequest, "cannot listen on {listen}: {cause}")
            .with_hint("Choose another --listen.")
    })?;
    let listen = listener.local_addr()?;
    let config = SchedulerConfig {
        external_host,
        bind_port: listen.port(),
        task_distribution: TaskDistributionPolicy::RoundRobin,
        executor_timeout_seconds: SILENCE_SECONDS,
        expire_dead_executor_interval_seconds: 1,
        finished_job_data_clean_up_interval_seconds: 1,
        finished_job_state_clean_up_interval_seconds: LEASE.as_secs(),
        // An outage of Kafka, a catalog or a store may last five minutes or more.
        task_max_failures: 150,
        ..SchedulerConfig::default()
    };
    let cluster = BallistaCluster::new_from_config(&config).await.map_err(ballista_failed)?;
    let codec = BallistaCodec::new(
        Arc::new(BallistaLogicalExtensionCodec::default()),
        Arc::new(plan::Codec::new(None)),
    );
    let launcher = Arc::<recovery::Launcher>::default();
    let mut ballista = Ballista::new_with_task_launcher(
        config.scheduler_name(),
        cluster,
        codec,
        Arc::new(config),
        Arc::new(NoopMetricsCollector::default()),
        launcher.clone(),
    );
    ballista.init().await.map_err(ballista_failed)?;
    launcher.ballista.get_or_init(|| ballista.clone());
    let grpc = recovery::routes(ballista.clone(), launcher.clone());
    let scheduler = Arc::new(Scheduler { ballista, launcher, submitted: Mutex::default() });
    let routes = axum::Router::new()
        .route("/healthz", get(async || "ok"))
        .route("/bootstraps/{release}/{generation}/{attempt}", put(ask).delete(cancel))
        .with_state(scheduler.clone())
        .merge(grpc);
    println!("listening on {listen}");
    let listener = listener.tap_io(|connection| _ = connection.set_nodelay(true));
    tokio::select! {
        served = axum::serve(listener, routes).into_future() => Ok(served?),
        watched = scheduler.watch() => watched,
        () = stop => Ok(()),
    }
}

/// The body is read only once the release is known to be ours.
async fn ask(
    Shared(scheduler): Shared<Arc<Scheduler>>,
    Path(ticket): Path<Ticket>,
    body: Bytes,
) -> Json<State> {
    let answer = async {
        ticket.check("the cluster's scheduler")?;
        scheduler.answer(ticket, decode(&body, "the request")?).await
    };
    Json(answer.await.unwrap_or_else(|error| State::Failed(error.into())))
}

async fn cancel(Shared(scheduler): Shared<Arc<Scheduler>>, Path(ticket): Path<Ticket>) {
    let submitted = scheduler.submitted.lock().await.remove(&ticket);
    if let Some(Submitted { job, .. }) = submitted {
        scheduler.cancel(job).await;
    }
}

impl Scheduler {
    async fn answer(&self, ticket: Ticket, request: Request) -> Result<State> {
        let executors = self.ballista.state.executor_manager.get_executors_state().await;
        let executors = executors.map_err(ballista_failed)?;
        let slots =
            executors.iter().map(|(each, ..)| u64::from(each.specification.task_slots)).sum();
        let mut all = self.submitted.lock().await;
        if !all.contains_key(&ticket) {
            match (request.may_start, slots) {
                (false, _) => return Ok(State::Unknown),
                (true, 0) => return Ok(State::LacksExecutors),
                _ => all.insert(ticket.clone(), self.submit(&ticket, &request, slots).await?),
            };
        }
        let submitted = all.get_mut(&ticket).expect("it has been submitted");
        submitted.asked_at = Instant::now();
        let (job, tasks) = (submitted.job.clone(), submitted.tasks);
        drop(all);
        Ok(match self.state_of(&job, tasks).await? {
            State::Running { .. } if slots == 0 => State::LacksExecutors,
            state => state,
        })
    }

    async fn submit(&self, ticket: &Ticket, request: &Request, slots: u64) -> Result<Submitted> {
        if !(1..=MOST_STAGES).contains(&request.stages) {
            return Err(error!(LimitExceeded, "a bootstrap has at most {MOST_STAGES} stages"));
        }
        // Whole waves of tasks leave no slot idle.
        let wanted = request.rows.div_ceil(ROWS_PER_TASK).max(1).next_multiple_of(slots);
        let tasks = wanted.min(KEY_GROUPS.into()) as usize;
        let plan = plan::chain(ticket, request.stages, tasks).map_err(ballista_failed)?;
        let session = Arc::new(SessionContext::new_with_config(plan::session()));
        let job = self.ballista.submit_physical_plan(&ticket.attempt, session, plan, None).await;
        tracing::info!(attempt = ticket.attempt, stages = request.stages, tasks, "started");
        Ok(Submitted {
            job: job.map_err(ballista_failed)?,
            tasks,
            asked_at: Instant::now(),
            stalled_seconds: 0,
        })
    }

    async fn state_of(&self, job: &JobId, tasks: usize) -> Result<State> {
        let jobs = &self.ballista.state.task_manager;
        match jobs.get_job_status(job).await.map_err(ballista_failed)?.and_then(|job| job.status) {
            Some(Status::Successful(_)) => return Ok(State::Done),
            Some(Status::Failed(job)) => return Ok(State::Failed(plan::failure_in(&job.error))),
            _ => {}
        }
        let Some(running) = jobs.get_running_job_cache().get(job).cloned() else {
            return Ok(State::Running { stage: 0, tasks_done: 0, tasks, trouble: None });
        };
        let graph = running.execution_graph.read().await;
        let open = graph.stages().iter().filter_map(|(number, stage)| match stage {
            ExecutionStage::Successful(_) => None,
            ExecutionStage::Running(stage) => Some((*number, stage.successful_tasks())),
            _ => Some((*number, 0)),
        });
        // Ballista counts stages from 1.
        let (number, tasks_done) = open.min().unwrap_or((graph.stage_count(), tasks));
        let trouble = self.launcher.trouble(job).map(|message| plan::failure_in(&message).error);
        Ok(State::Running { stage: number - 1, tasks_done, tasks, trouble })
    }

    async fn cancel(&self, job: JobId) {
        if let Ok(State::Running { .. }) = self.state_of(&job, 0).await {
            tracing::info!(%job, "cancelled");
            // It fails only while the scheduler stops.
            _ = self.ballista.cancel_job(job).await;
        }
    }

    /// Keeps jobs going, and forgets those that are abandoned or stuck. Their servers start over.
    async fn watch(&self) -> Result<()> {
        loop {
            tokio::time::sleep(Duration::from_secs(1)).await;
            let stalled =
                recovery::nudge(&self.ballista, &self.launcher).await.map_err(ballista_failed)?;
            let is_over = |_: &Ticket, each: &mut Submitted| {
                each.stalled_seconds =
                    if stalled.contains(&each.job) { each.stalled_seconds + 1 } else { 0 };
                each.asked_at.elapsed() > LEASE || each.stalled_seconds > SILENCE_SECONDS
            };
            let over: Vec<_> = self.submitted.lock().await.extract_if(is_over).collect();
            for (_, submitted) in over {
                self.cancel(submitted.job).await;
            }
        }
    }
}
