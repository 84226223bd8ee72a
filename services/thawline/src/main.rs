//! The `thawline` command.

mod client;
mod demo;
mod inspect;
mod key;
mod serve;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Flink SQL views over Iceberg history and live Kafka, served from RocksDB.
#[derive(Parser)]
#[command(name = "thawline", version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the server.
    Serve(serve::Arguments),
    /// Run a job on generated orders, with nothing external.
    Demo(demo::Arguments),
    /// Write a script for a lake table and a topic, and show where the two meet.
    Inspect(inspect::Arguments),
    /// Make API keys.
    #[command(subcommand)]
    Key(key::Command),
    #[command(flatten)]
    Client(client::Command),
}

fn main() -> ExitCode {
    let outcome = match Arguments::parse().command {
        Command::Serve(arguments) => serve::run(arguments),
        Command::Demo(arguments) => demo::run(arguments),
        Command::Inspect(arguments) => inspect::run(arguments),
        Command::Key(command) => key::run(command),
        Command::Client(command) => client::run(command),
    };
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    eprintln!("error: {}\nhint: {}", error.message, error.hint);
    ExitCode::FAILURE
}
