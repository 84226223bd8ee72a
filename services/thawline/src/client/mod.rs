//! The commands that talk to a server.

mod bridge;
mod connection;
pub mod print;
mod waiting;

use std::path::PathBuf;

pub use connection::Connection;
use connection::segment;
use reqwest::Method;
use serde_json::{Value as Json, json};
use thawline_core::{Result, error};

use thawline::config::read_text;

#[derive(clap::Args)]
pub struct Common {
    #[command(flatten)]
    server: connection::Arguments,
    /// Print the server's JSON rather than a table.
    #[arg(long, global = true)]
    json: bool,
}

#[derive(clap::Args)]
pub struct Paging {
    /// The rows in a page. [default: 1000]
    #[arg(long)]
    limit: Option<u64>,
    /// Go on from an earlier page.
    #[arg(long, allow_hyphen_values = true)]
    cursor: Option<String>,
    /// Answer once this record is applied.
    #[arg(long, value_name = "TOPIC:PARTITION:OFFSET")]
    wait_for: Vec<String>,
}

#[derive(clap::Subcommand)]
pub enum Command {
    /// Manage jobs.
    Job {
        #[command(subcommand)]
        command: JobCommand,
        #[command(flatten)]
        common: Common,
    },
    /// Look rows of a view up.
    Get {
        #[arg(value_name = "JOB.VIEW")]
        view: String,
        #[arg(value_name = "COLUMN=VALUE")]
        filters: Vec<String>,
        #[command(flatten)]
        paging: Paging,
        #[command(flatten)]
        common: Common,
    },
    /// Run a SELECT over a job's views.
    Sql {
        statement: String,
        /// The values of $1, $2 and so on.
        #[arg(long = "param", value_name = "VALUE", allow_hyphen_values = true)]
        params: Vec<String>,
        #[command(flatten)]
        paging: Paging,
        #[command(flatten)]
        common: Common,
    },
    /// Serve MCP on standard input and output, for clients that start their own servers.
    Mcp(connection::Arguments),
}

#[derive(clap::Subcommand)]
pub enum JobCommand {
    /// Submit a script as a job.
    Submit {
        name: String,
        #[arg(value_name = "FILE.sql")]
        file: PathBuf,
        /// Show progress until the job is live with this script.
        #[arg(long)]
        wait: bool,
    },
    /// List the jobs.
    List,
    /// Show a job's state, positions and sizes.
    Show { name: String },
    /// Show the plan of a script, or of a running job.
    Explain {
        #[arg(value_name = "FILE.sql|NAME")]
        subject: PathBuf,
    },
    /// Stop applying records; reads go on.
    Pause { name: String },
    /// Resume a paused job, or retry a failed one.
    Resume { name: String },
    /// Step a failed job over one record, and resume it.
    Skip {
        name: String,
        #[arg(value_name = "TOPIC:PARTITION:OFFSET")]
        record: String,
    },
    /// Store a checkpoint now.
    Checkpoint { name: String },
    /// Delete a job and its state.
    Delete { name: String },
}

/// An answer, and how to show it as text.
type Shown = (Json, fn(&Json) -> String);

pub fn run(command: Command) -> Result<()> {
    let (common, (answer, show)) = match command {
        Command::Mcp(server) => return bridge::run(&Connection::new(&server)?),
        Command::Job { command, common } => {
            (common.json, job(&Connection::new(&common.server)?, command)?)
        }
        Command::Get { view, filters, paging, common } => {
            (common.json, get(&Connection::new(&common.server)?, &view, &filters, paging)?)
        }
        Command::Sql { statement, params, paging: Paging { limit, cursor, wait_for }, common } => {
            let body = json!({"sql": statement, "params": params, "limit": limit, "cursor": cursor, "wait_for": wait_for});
            (
                common.json,
                (
                    Connection::new(&common.server)?.call(
                        Method::POST,
                        "/v1/query",
                        |request| request.json(&body),
                    )?,
                    print::rows as _,
                ),
            )
        }
    };
    print::line(&if common { answer.to_string() } else { show(&answer) })
}

pub fn submit(server: &Connection, name: &str, script: String, wait: bool) -> Result<Json> {
    let path = format!("/v1/jobs/{}", segment(name));
    let status = server.call(Method::PUT, &path, |request| {
        request.header("content-type", "application/sql").body(script)
    })?;
    if wait { waiting::until_live(server, &path) } else { Ok(status) }
}

fn job(server: &Connection, command: JobCommand) -> Result<Shown> {
    let on_job = |method, name: &str, action: &str| {
        server.call(method, &format!("/v1/jobs/{}{action}", segment(name)), |request| request)
    };
    Ok(match command {
        JobCommand::Submit { name, file, wait } => {
            (submit(server, &name, read_text(&file)?, wait)?, print::summary)
        }
        JobCommand::List => (server.call(Method::GET, "/v1/jobs", |request| request)?, print::jobs),
        JobCommand::Show { name } => (on_job(Method::GET, &name, "")?, print::status),
        JobCommand::Explain { subject } if subject.is_file() || subject.extension().is_some() => {
            let script = read_text(&subject)?;
            (server.call(Method::POST, "/v1/explain", |request| request.body(script))?, print::plan)
        }
        JobCommand::Explain { subject } => {
            (on_job(Method::GET, &subject.to_string_lossy(), "/plan")?, print::plan)
        }
        JobCommand::Pause { name } => (on_job(Method::POST, &name, "/pause")?, print::summary),
        JobCommand::Resume { name } => (on_job(Method::POST, &name, "/resume")?, print::summary),
        JobCommand::Skip { name, record } => {
            let (path, body) =
                (format!("/v1/jobs/{}/skip", segment(&name)), json!({"record": record}));
            (server.call(Method::POST, &path, |request| request.json(&body))?, print::summary)
        }
        JobCommand::Checkpoint { name } => {
            (on_job(Method::POST, &name, "/checkpoints")?, |stored| {
                format!(
                    "checkpoint {} is stored: {} bytes, {} of them new",
                    stored["number"], stored["bytes"], stored["uploaded_bytes"]
                )
            })
        }
        JobCommand::Delete { name } => (on_job(Method::DELETE, &name, "")?, |answer| {
            format!("{} is deleted", print::cell(&answer["deleted"]))
        }),
    })
}

fn get(server: &Connection, view: &str, filters: &[String], paging: Paging) -> Result<Shown> {
    let usage = |given: &str, form| {
        error!(BadRequest, "`{given}` is not {form}")
            .with_hint("For example: thawline get shop.spend customer_id=42")
    };
    let (job, view) = view.split_once('.').ok_or_else(|| usage(view, "JOB.VIEW"))?;
    let filters = filters
        .iter()
        .map(|filter| filter.split_once('=').ok_or_else(|| usage(filter, "COLUMN=VALUE")))
        .collect::<Result<Vec<_>>>()?;
    let options =
        [("_limit", paging.limit.map(|limit| limit.to_string())), ("_cursor", paging.cursor)];
    let options: Vec<_> = options
        .into_iter()
        .chain(paging.wait_for.into_iter().map(|position| ("_wait_for", Some(position))))
        .collect();
    let path = format!("/v1/jobs/{}/views/{}/rows", segment(job), segment(view));
    Ok((
        server.call(Method::GET, &path, |request| request.query(&filters).query(&options))?,
        print::rows,
    ))
}
