//! `thawline serve`.

use std::net::ToSocketAddrs;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use thawline::config::{Config, Flags, host_and_port};
use thawline::{logging, stop_signal};
use thawline_api::{Keys, Server};
use thawline_core::parallel::{self, Duty, STACK_BYTES};
use thawline_core::{Result, error};
use thawline_jobs::{Jobs, Secrets, Settings};
use tokio::runtime::Runtime;

#[derive(clap::Args)]
pub struct Arguments {
    /// [default: 127.0.0.1:8470]
    #[arg(long, value_name = "ADDR")]
    listen: Option<String>,
    #[command(flatten)]
    flags: Flags,
    /// The scheduler of a cluster that runs bootstraps, as HOST:PORT.
    #[arg(long, value_name = "ADDR")]
    bootstrap_cluster: Option<String>,
}

pub fn run(arguments: Arguments) -> Result<()> {
    let mut config = arguments.flags.load()?;
    config.listen = arguments.listen.unwrap_or(config.listen);
    config.bootstrap_cluster = arguments.bootstrap_cluster.or(config.bootstrap_cluster);
    parallel::allow_many_files();
    logging::start(config.log_format, "info");
    runtime()?.block_on(async {
        let stop = stop_signal()?;
        let (server, jobs, keys) = open(config).await?;
        arguments
            .flags
            .config
            .into_iter()
            .for_each(|file| _ = tokio::spawn(reload_keys(file, keys.clone())));
        println!("listening on {}", server.url());
        server.serve(jobs, stop).await
    })
}

pub fn runtime() -> Result<Runtime> {
    Ok(tokio::runtime::Builder::new_multi_thread()
        .enable_all()
        .thread_stack_size(STACK_BYTES)
        .on_thread_start(|| parallel::take_up(Duty::Lookups))
        .build()?)
}

/// Binds before any job starts, so that a server which may not listen does no work.
pub async fn open(config: Config) -> Result<(Server, Arc<Jobs>, Arc<Keys>)> {
    let (budget, checkpoint_options) = (config.budget()?, config.checkpoint_options());
    let Config {
        listen, data_dir, allowed_hosts, allowed_origins, tls, limits, secrets, keys, ..
    } = config;
    let bootstrap_cluster = config.bootstrap_cluster.filter(|address| !address.is_empty());
    bootstrap_cluster.as_deref().map(host_and_port).transpose()?;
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
    let settings = Settings {
        data_dir,
        budget,
        bootstrap_cluster,
        secrets: Secrets::new(secrets),
        checkpoint_url: config.checkpoint_url,
        checkpoint_options,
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
