//! Shows a job's progress until it is live.

use std::time::{Duration, Instant};

use indicatif::{HumanCount, HumanDuration, ProgressBar, ProgressStyle};
use reqwest::Method;
use serde_json::Value as Json;
use thawline_core::{Result, error};

use super::connection::{Connection, error_in};
use super::print::cell;

const STEPS: f64 = 1000.0;
/// Where there is no terminal for a bar, a line is printed this often.
const LINE_INTERVAL: Duration = Duration::from_secs(2);

pub fn until_live(server: &Connection, path: &str) -> Result<Json> {
    let style = ProgressStyle::with_template("{bar:24.cyan/blue} {percent:>3}% {wide_msg}")
        .expect("the template is valid");
    let bar = ProgressBar::new(STEPS as u64)
        .with_style(style)
        .with_finish(indicatif::ProgressFinish::AndClear);
    let (started, mut printed_at) = (Instant::now(), Instant::now());
    loop {
        let status = server.call(Method::GET, path, |request| request)?;
        let is_changing = status["change"].is_object();
        let status = if is_changing { status["change"].clone() } else { status };
        match (status["state"].as_str(), error_in(&status)) {
            (Some("live"), _) if !is_changing => return Ok(status),
            (Some("failed"), Some(error)) => return Err(error.context("the job failed")),
            (Some("paused"), _) => {
                return Err(error!(Conflict, "the job is paused")
                    .with_hint("Resume it with `thawline job resume`."));
            }
            (_, Some(trouble)) => bar.set_message(format!("retrying: {trouble}")),
            (_, None) => bar.set_message(describe(&status["progress"])),
        }
        bar.set_position((status["progress"]["fraction"].as_f64().unwrap_or(1.0) * STEPS) as u64);
        if bar.is_hidden() && printed_at.elapsed() > LINE_INTERVAL {
            printed_at = Instant::now();
            eprintln!("{}", bar.message());
        }
        std::thread::sleep(
            (started.elapsed() / 10).clamp(Duration::from_millis(10), Duration::from_millis(100)),
        );
    }
}

pub fn describe(progress: &Json) -> String {
    if progress.is_null() {
        return "catching up".to_owned();
    }
    let [rows, total, rate] = ["rows", "total_rows", "rows_per_second"]
        .map(|name| HumanCount(progress[name].as_f64().unwrap_or(0.0) as u64));
    let left = progress["seconds_left"]
        .as_f64()
        .and_then(|seconds| Duration::try_from_secs_f64(seconds.ceil()).ok());
    let left = left.map(|left| format!(", {} left", HumanDuration(left))).unwrap_or_default();
    format!("{}: {rows} of {total} rows, {rate} rows/s{left}", cell(&progress["phase"]))
}
