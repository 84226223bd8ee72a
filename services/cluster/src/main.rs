//! The `thawline-cluster` command: Ballista's scheduler and executor, with a codec for our stages.

mod attempts;
mod executor;
mod plan;
mod post;
mod recovery;
mod scheduler;
mod task;

use std::net::SocketAddr;
use std::process::ExitCode;

use clap::Parser;
use thawline_core::parallel::{self, STACK_BYTES};
use thawline_core::{Error, Result, error};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Runs Thawline's bootstraps on Apache DataFusion Ballista.
#[derive(Parser)]
#[command(name = "thawline-cluster", version)]
enum Command {
    /// Hand out the tasks of the bootstraps that servers ask for.
    Scheduler(scheduler::Arguments),
    /// Run a scheduler's tasks.
    Executor(executor::Arguments),
}

/// Ballista's own faults are those of the network or of a process, so a retry may mend them.
fn ballista_failed(cause: impl std::fmt::Display) -> Error {
    error!(Unavailable, "Ballista: {cause}")
        .with_hint("Check the cluster's addresses, and the logs of its scheduler and executors.")
}

/// As it stands before a port.
fn host_of(listen: SocketAddr) -> String {
    if listen.is_ipv6() { format!("[{}]", listen.ip()) } else { listen.ip().to_string() }
}

/// The host by which the rest of the cluster reaches this process.
fn advertised(given: Option<String>, listen: SocketAddr) -> Result<String> {
    match given {
        Some(host) => Ok(host.parse().map_or(host, |ip| host_of(SocketAddr::new(ip, 0)))),
        None if !listen.ip().is_unspecified() => Ok(host_of(listen)),
        None => Err(error!(BadRequest, "others cannot reach this process at {}", listen.ip())
            .with_hint("Give its host name or address with --advertise.")),
    }
}

fn run(command: Command) -> Result<()> {
    parallel::allow_many_files();
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    let runtime = runtime.enable_all().thread_stack_size(STACK_BYTES).build()?;
    let outcome = match command {
        Command::Scheduler(arguments) => runtime.block_on(scheduler::run(arguments)),
        Command::Executor(arguments) => executor::run(arguments, &runtime),
    };
    runtime.shutdown_background();
    outcome
}

fn main() -> ExitCode {
    let Err(error) = run(Command::parse()) else { return ExitCode::SUCCESS };
    eprintln!("error: {}\nhint: {}", error.message, error.hint);
    ExitCode::FAILURE
}
