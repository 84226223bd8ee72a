//! `thawline demo`: the main job, on an in-process Kafka and a temporary Iceberg table.

mod lake;
mod orders;

use std::time::{Duration, Instant};

use indicatif::HumanCount;
use orders::{Shop, TOPIC};
use rdkafka::mocking::MockCluster;
use reqwest::Method;
use thawline_core::{Error, Result, error};

use crate::client::{self, Connection};
use crate::serve;
use thawline::config::Config;
use thawline::logging::{self, LogFormat};

const HISTORY_ORDERS: usize = 500_000;
/// Orders that Kafka has and the lake does not yet.
const RECENT_ORDERS: usize = 1_000;
const ROWS_PATH: &str = "/v1/jobs/shop/views/spend/rows?customer_id=42";

#[derive(clap::Args)]
pub struct Arguments {
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8470")]
    listen: String,
    /// Exit by itself this long after the job is live, for example 5s.
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    exit_after: Option<Duration>,
}

fn failed(cause: impl std::fmt::Display) -> Error {
    error!(Internal, "the demo cannot set itself up: {cause}")
}

pub fn run(arguments: Arguments) -> Result<()> {
    logging::start(LogFormat::Text, "warn");
    let (runtime, directory) = (serve::runtime()?, tempfile::tempdir()?);
    let _entered = runtime.enter();
    let (interrupted, (stop, stopped)) =
        (thawline::stop_signal()?, tokio::sync::oneshot::channel::<()>());
    let config = Config {
        listen: arguments.listen,
        data_dir: directory.path().join("data"),
        ..Config::default()
    };
    let (server, jobs, _) = runtime.block_on(serve::open(config))?;
    let url = server.url();
    let served = runtime.spawn(server.serve(jobs, async move {
        tokio::select! {
        () = interrupted => {}
        _ = stopped => {}
        }
    }));

    println!(
        "Writing {} generated orders to an in-process Kafka and an Iceberg table.",
        HumanCount(HISTORY_ORDERS as u64)
    );
    let kafka = MockCluster::new(1).map_err(failed)?;
    kafka.create_topic(TOPIC, orders::PARTITIONS as i32, 1).map_err(failed)?;
    let mut shop = Shop::new(&kafka.bootstrap_servers())?;
    runtime
        .block_on(lake::write(directory.path(), &shop.place(HISTORY_ORDERS, None)?))
        .map_err(failed)?;
    shop.place(RECENT_ORDERS, None)?;
    println!("This Kafka keeps 5 MiB a partition, so most of them are now in the lake alone.\n");

    let location = directory.path().display().to_string().replace('\'', "''");
    let script = include_str!("shop.sql")
        .replace("{directory}", &location)
        .replace("{kafka}", &kafka.bootstrap_servers());
    let (connection, started) = (Connection::to(&url)?, Instant::now());
    let status = client::submit(&connection, "shop", script, true)?;
    println!(
        "Job `shop` is live after {:.2?}, with {} orders applied.\n",
        started.elapsed(),
        HumanCount(status["records"].as_u64().unwrap_or(0))
    );
    println!(
        "Try:      curl '{url}{ROWS_PATH}'\nConsole:  {url}/\nOrders keep arriving; Ctrl-C ends the demo.\n"
    );

    let live_at = Instant::now();
    while !served.is_finished()
        && arguments.exit_after.is_none_or(|limit| live_at.elapsed() < limit)
    {
        shop.place(200, None)?;
        let order = shop.place(1, Some(42))?.remove(0);
        let path = format!("{ROWS_PATH}&_wait_for={TOPIC}:{}:{}", order.partition, order.offset);
        match connection.call(Method::GET, &path, |request| request) {
            Ok(answer) => println!("{}", answer["rows"][0]),
            // The job is the user's to pause or delete from the console.
            Err(error) => println!("{error}"),
        }
        std::thread::sleep(Duration::from_secs(1));
    }
    drop((stop, connection));
    runtime.block_on(served).map_err(failed)?
}
