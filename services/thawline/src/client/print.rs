//! The server's answers as tables and lines.

use std::io::{ErrorKind, Write};

use bytesize::ByteSize;
use comfy_table::{ContentArrangement, Table, presets};
use serde_json::Value as Json;
use thawline_core::Result;

use super::connection::error_in;

/// Prints, and takes a closed pipe, as after `| head`, for the reader's choice.
pub fn line(text: &str) -> Result<()> {
    match writeln!(std::io::stdout(), "{text}") {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

/// Control characters are escaped, so that data cannot drive the terminal.
pub fn cell(value: &Json) -> String {
    let text = match value {
        Json::Null => "NULL".to_owned(),
        Json::String(text) => text.clone(),
        other => other.to_string(),
    };
    text.chars()
        .map(|c| if c.is_control() { c.escape_default().to_string() } else { c.to_string() })
        .collect()
}

fn items(list: &Json) -> impl Iterator<Item = &Json> {
    list.as_array().into_iter().flatten()
}

fn names(list: &Json) -> String {
    items(list).map(cell).collect::<Vec<_>>().join(", ")
}

fn table(header: &[&str], rows: impl Iterator<Item = Vec<String>>) -> String {
    let mut table = Table::new();
    table
        .load_preset(presets::UTF8_FULL_CONDENSED)
        .set_content_arrangement(ContentArrangement::Dynamic)
        .set_header(header)
        .add_rows(rows);
    table.to_string()
}

fn cells(object: &Json, fields: &[&str]) -> Vec<String> {
    fields
        .iter()
        .map(|field| if object[field].is_null() { "-".to_owned() } else { cell(&object[field]) })
        .collect()
}

pub fn rows(answer: &Json) -> String {
    let rows = || items(&answer["rows"]).filter_map(Json::as_object);
    let Some(first) = rows().next() else { return "no rows".to_owned() + &more(answer) };
    let header: Vec<_> = first.keys().map(|name| cell(&name.as_str().into())).collect();
    table(
        &header.iter().map(String::as_str).collect::<Vec<_>>(),
        rows().map(|row| row.values().map(cell).collect()),
    ) + &more(answer)
}

fn more(answer: &Json) -> String {
    answer["next_cursor"]
        .as_str()
        .map(|cursor| format!("\ntruncated: for the next page, add --cursor={cursor}"))
        .unwrap_or_default()
}

fn warnings(answer: &Json) -> String {
    items(&answer["warnings"]).map(|warning| format!("\nwarning: {}", cell(warning))).collect()
}

pub fn plan(answer: &Json) -> String {
    answer["text"].as_str().unwrap_or_default().trim_end().to_owned() + &warnings(answer)
}

pub fn jobs(answer: &Json) -> String {
    let row = |job: &Json| {
        let lag: i64 = items(&job["tables"]).filter_map(|table| table["lag"].as_i64()).sum();
        let views = items(&job["views"]).map(|view| view["name"].clone()).collect();
        [
            cells(job, &["name", "state", "records", "staleness_ms"]),
            vec![lag.to_string(), names(&views)],
        ]
        .concat()
    };
    table(
        &["job", "state", "records", "staleness (ms)", "lag", "views"],
        items(&answer["jobs"]).map(row),
    )
}

pub fn summary(job: &Json) -> String {
    let mut text = format!("{} is {}", cell(&job["name"]), cell(&job["state"]).replace('_', " "));
    match error_in(job) {
        Some(error) => {
            text +=
                &format!("\nerror: {}\nhint: {}", cell(&error.message.as_str().into()), error.hint)
        }
        None if job["progress"]["total_rows"].as_u64() > Some(0) => {
            text += &format!(" ({})", super::waiting::describe(&job["progress"]))
        }
        None => {}
    }
    text + &warnings(job)
}

pub fn status(job: &Json) -> String {
    const PARTITION: [&str; 5] = ["partition", "seam", "position", "end", "lag"];
    const SOURCE: [&str; 7] = [
        "name",
        "topic",
        "history",
        "snapshot",
        "history_rows",
        "duplicate_rows",
        "missing_offsets",
    ];
    let partitions = items(&job["tables"]).flat_map(|table| {
        items(&table["partitions"])
            .map(|each| [cells(table, &["name"]), cells(each, &PARTITION)].concat())
    });
    let view = |view: &Json| {
        [
            cells(view, &["name", "rows"]),
            vec![
                names(&view["key"]),
                items(&view["indexes"]).map(names).collect::<Vec<_>>().join("; "),
            ],
        ]
        .concat()
    };
    let operator = |operator: &Json| {
        let hottest = items(&operator["hot_keys"])
            .take(3)
            .map(|hot| format!("{} x{}", cell(&hot["key"]), hot["changes"]))
            .collect::<Vec<_>>()
            .join(", ");
        [
            cells(operator, &["id", "kind", "rows"]),
            vec![ByteSize(operator["bytes"].as_u64().unwrap_or(0)).to_string(), hottest],
        ]
        .concat()
    };
    [
        summary(job),
        table(
            &["table", "topic", "history", "snapshot", "history rows", "duplicates", "missing"],
            items(&job["tables"]).map(|table| cells(table, &SOURCE)),
        ),
        table(&[&["table"][..], &PARTITION].concat(), partitions),
        table(&["view", "rows", "key", "indexes"], items(&job["views"]).map(view)),
        table(
            &["operator", "kind", "entries", "size", "hottest keys"],
            items(&job["operators"]).map(operator),
        ),
    ]
    .join("\n")
}
