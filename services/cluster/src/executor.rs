//! `thawline-cluster executor`.

use std::fs;
use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::sync::Arc;

use ballista_executor::executor_process::{ExecutorProcessConfig, start_executor_process};
use ballista_executor::metrics::ExecutorMetricCollectionPolicy;
use thawline::config::{Flags, host_and_port};
use thawline::logging;
use thawline_core::sort::Spill;
use thawline_core::{Result, error, parallel};
use thawline_jobs::{Secrets, claim_directory};
use thawline_objects::Objects;
use thawline_state::Storage;
use tokio::runtime::Runtime;

use crate::attempts::{Attempts, Machine};
use crate::{advertised, ballista_failed, host_of, plan};

#[derive(clap::Args)]
pub struct Arguments {
    /// As HOST:PORT.
    #[arg(long, value_name = "ADDR")]
    scheduler: String,
    /// Where other executors fetch its shuffle files.
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:50051")]
    listen: SocketAddr,
    /// Where the scheduler sends it tasks. [default: the port after that of --listen]
    #[arg(long, value_name = "PORT")]
    control_port: Option<u16>,
    /// The host by which the rest of the cluster reaches it. [default: that of --listen]
    #[arg(long, value_name = "HOST")]
    advertise: Option<String>,
    /// How many tasks run at once. [default: one for each core]
    #[arg(long, value_name = "N")]
    tasks: Option<NonZeroUsize>,
    #[command(flatten)]
    flags: Flags,
}

pub fn run(arguments: Arguments, runtime: &Runtime) -> Result<()> {
    let (config, listen) = (arguments.flags.load()?, arguments.listen);
    logging::start(config.log_format, "info");
    let (scheduler_host, scheduler_port) = host_and_port(&arguments.scheduler)?;
    let (external_host, budget) = (advertised(arguments.advertise, listen)?, config.budget()?);
    let url = config.checkpoint_url.as_ref().ok_or_else(|| {
        error!(BadRequest, "an executor needs a checkpoint store to write to")
            .with_hint("Give it the --checkpoint-url of the servers.")
    })?;
    let objects = Objects::open(url, &config.checkpoint_options())?;

    let _claim = claim_directory(&config.data_dir)?;
    let [shuffles, scratch] =
        ["cluster-shuffle", "cluster-scratch"].map(|name| config.data_dir.join(name));
    for directory in [&shuffles, &scratch] {
        _ = fs::remove_dir_all(directory);
        fs::create_dir(directory)?;
    }
    let most_tasks = parallel::cores().min(budget.max_workers());
    let concurrent_tasks = arguments.tasks.map_or(most_tasks, usize::from);
    let attempts = Attempts::start(Machine {
        objects,
        secrets: Secrets::new(config.secrets),
        storage: Storage::new(budget.clone())?,
        spill: Spill::new(&scratch, budget),
        shuffles: shuffles.clone(),
    })?;
    let process = ExecutorProcessConfig {
        bind_host: host_of(listen),
        external_host: Some(external_host),
        port: listen.port(),
        grpc_port: arguments.control_port.unwrap_or(listen.port().wrapping_add(1)),
        scheduler_host: scheduler_host.to_owned(),
        scheduler_port,
        scheduler_connect_timeout_seconds: u16::MAX,
        concurrent_tasks,
        work_dir: Some(shuffles.to_string_lossy().into_owned()),
        // For the files of a lost scheduler's jobs, on an executor that is never idle.
        job_data_ttl_seconds: 3 * 24 * 3600,
        job_data_clean_up_interval_seconds: 600,
        grpc_max_decoding_message_size: plan::MESSAGE_BYTES,
        grpc_max_encoding_message_size: plan::MESSAGE_BYTES,
        executor_heartbeat_interval_seconds: 1,
        metric_collection_policy: ExecutorMetricCollectionPolicy::Off,
        override_physical_codec: Some(Arc::new(plan::Codec::new(Some(attempts)))),
        ..ExecutorProcessConfig::default()
    };
    tracing::info!(scheduler = arguments.scheduler, %listen, tasks = concurrent_tasks, "joining");
    runtime.block_on(async {
        // Ballista would wait for its tasks, whose files nobody could fetch afterwards.
        let stop = thawline::stop_signal()?;
        let stop = async {
            stop.await;
            tokio::time::sleep(std::time::Duration::from_secs(1)).await
        };
        tokio::select! {
            ended = start_executor_process(Arc::new(process)) => ended.map_err(ballista_failed),
            () = stop => Ok(()),
        }
    })
}
