//! `thawline serve`.

use std::io::IsTerminal;
use std::net::ToSocketAddrs;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use bytesize::ByteSize;
use thawline_api::{Keys, Server};
use thawline_core::memory::Budget;
use thawline_core::parallel::{self, Duty, STACK_BYTES};
use thawline_core::{Result, error};
use thawline_jobs::{Jobs, Secrets, Settings};
use tokio::runtime::Runtime;
use tokio::signal::unix::{SignalKind, signal};
use tracing_subscriber::EnvFilter;

use crate::config::{Config, LogFormat};

const LEAST_MEMORY: ByteSize = ByteSize::mib(64);

#[derive(clap::Args)]
pub struct Arguments {
    /// A TOML file; config/thawline.toml shows every key.
    #[arg(long, value_name = "FILE", env = "THAWLINE_CONFIG")]
    config: Option<PathBuf>,
    /// [default: 127.0.0.1:8470]
    #[arg(long, value_name = "ADDR")]
    listen: Option<String>,
    /// Where jobs and their state are kept. [default: thawline-data]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// One budget for sorts, caches, memtables and fetch queues. [default: 4GiB]
    #[arg(long, value_name = "SIZE")]
    memory: Option<ByteSize>,
    /// Where checkpoints and job definitions go: file://, s3://, gs:// or az://.
    #[arg(long, value_name = "URL")]
    checkpoint_url: Option<String>,
}

pub fn run(arguments: Arguments) -> Result<()> {
    let mut config = Config::load(arguments.config.as_deref())?;
    config.listen = arguments.listen.unwrap_or(config.listen);
    config.data_dir = arguments.data_dir.unwrap_or(config.data_dir);
    config.memory = arguments.memory.unwrap_or(config.memory);
    config.checkpoint_url = arguments.checkpoint_url.or(config.checkpoint_url);
    parallel::allow_many_files();
    start_logging(config.log_format, "info");
    runtime()?.block_on(async {
        let stop = stop_signal()?;
        let (server, jobs, keys) = open(config).await?;
        arguments
            .config
            .into_iter()
            .for_each(|file| _ = tokio::spawn(reload_keys(file, keys.clone())));
        println!("listening on {}", server.url());
        server.serve(jobs, stop).await
    })
}

pub fn start_logging(format: LogFormat, level: &str) {
    // Libraries' messages can hold connection strings, which nothing here could redact.
    let filter = EnvFilter::try_from_env("THAWLINE_LOG")
        .unwrap_or_else(|_| EnvFilter::new(format!("off,thawline={level}")));
    let logs = tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(std::io::stderr)
        .with_target(false);
    match format {
        LogFormat::Text => logs.with_ansi(std::io::stderr().is_terminal()).init(),
        LogFormat::Json => logs.json().init(),
    }
}

pub fn runtime() -> Result<Runtime> {
    Ok(tokio::runtime::Builder::new_multi_thread()
        .enable_all()
        .thread_stack_size(STACK_BYTES)
        .on_thread_start(|| parallel::take_up(Duty::Lookups))
        .build()?)
}

/// Ends at SIGTERM or SIGINT.
pub fn stop_signal() -> Result<impl Future<Output = ()> + Send + 'static> {
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

/// Binds before any job starts, so that a server which may not listen does no work.
pub async fn open(config: Config) -> Result<(Server, Arc<Jobs>, Arc<Keys>)> {
    let Config {
        listen,
        data_dir,
        memory,
        allowed_hosts,
        allowed_origins,
        tls,
        limits,
        secrets,
        keys,
        ..
    } = config;
    if memory < LEAST_MEMORY {
        return Err(error!(BadRequest, "a memory budget of {memory} is too small").with_hint(
            format!("Give at least {LEAST_MEMORY}, with its unit, as in --memory 4GiB."),
        ));
    }
    let address = listen.to_socket_addrs().ok().and_then(|mut addresses| addresses.next());
    let listen = address.ok_or_else(|| {
        error!(BadRequest, "`{listen}` is not an address to listen on")
            .with_hint("Write it as 127.0.0.1:8470.")
    })?;
    let keys = Arc::new(Keys::new(keys)?);
    let server = Server::bind(
        thawline_api::Config { listen, allowed_hosts, allowed_origins, tls, limits },
        keys.clone(),
    )
    .await?;
    let text = |(name, value): (String, serde_json::Value)| {
        (name, value.as_str().map_or_else(|| value.to_string(), str::to_owned))
    };
    let settings = Settings {
        data_dir,
        budget: Budget::new(memory.as_u64() as usize),
        secrets: Secrets::new(secrets),
        checkpoint_url: config.checkpoint_url.filter(|url| !url.is_empty()),
        checkpoint_options: config.checkpoint_options.into_iter().map(text).collect(),
        checkpoint_interval: config.checkpoint_interval,
        checkpoints_kept: config.checkpoints_kept,
    };
    Ok((server, tokio::task::block_in_place(|| Jobs::open(settings))?, keys))
}

/// Compares contents, not times, since Kubernetes swaps a mounted file by a link.
async fn reload_keys(file: PathBuf, keys: Arc<Keys>) {
    let mut known = None;
    loop {
        let contents = tokio::fs::read(&file).await.ok();
        if std::mem::replace(&mut known, contents) != known
            && let Err(error) =
                Config::load(Some(&file)).and_then(|config| keys.replace(config.keys))
        {
            tracing::error!("keeping the keys as they were: {error}");
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}
