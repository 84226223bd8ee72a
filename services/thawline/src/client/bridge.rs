//! Carries MCP between standard input and output and a server's `/mcp`, one message per line.

use std::io::BufRead;
use std::sync::OnceLock;

use reqwest::Method;
use serde_json::{Value as Json, json};
use thawline_core::Result;

use super::{Connection, print};

const INTERNAL_ERROR: i32 = -32603;
const PARSE_ERROR: i32 = -32700;

pub fn run(server: &Connection) -> Result<()> {
    let agreed_version = OnceLock::new();
    // Each message has a thread, so that a slow query does not hold up a ping.
    std::thread::scope(|scope| {
        for line in std::io::stdin().lock().lines() {
            let (line, agreed_version) = (line?, &agreed_version);
            scope.spawn(move || {
                relay(server, line.trim_start_matches('\u{FEFF}').trim(), agreed_version)
                    .iter()
                    .try_for_each(|answer| print::line(&answer.to_string()))
            });
        }
        Ok(())
    })
}

fn relay(server: &Connection, line: &str, agreed_version: &OnceLock<String>) -> Vec<Json> {
    let message: Json = match serde_json::from_str(line) {
        Ok(message) => message,
        Err(_) if line.is_empty() => return Vec::new(),
        Err(cause) => {
            return vec![
                json!({"jsonrpc": "2.0", "id": null, "error": {"code": PARSE_ERROR, "message": cause.to_string()}}),
            ];
        }
    };
    // Over HTTP, a message repeats some of itself in headers.
    let version = message["params"]["_meta"]["io.modelcontextprotocol/protocolVersion"]
        .as_str()
        .or(agreed_version.get().map(String::as_str));
    let headers = [
        ("mcp-protocol-version", version),
        ("mcp-method", message["method"].as_str()),
        ("mcp-name", message["params"]["name"].as_str()),
    ];
    let sent = server.send(Method::POST, "/mcp", |request| {
        let request =
            request.header("accept", "application/json, text/event-stream").json(&message);
        headers
            .into_iter()
            .filter_map(|(name, value)| Some((name, value?)))
            .fold(request, |request, (name, value)| request.header(name, value))
    });
    let answers: Vec<Json> = match sent {
        Ok(body) => body
            .lines()
            .filter_map(|line| serde_json::from_str(line.trim_start_matches("data:")).ok())
            .collect(),
        Err(_) if message["id"].is_null() => Vec::new(),
        Err(error) => vec![
            json!({"jsonrpc": "2.0", "id": message["id"], "error": {"code": INTERNAL_ERROR, "message": error.message, "data": {"error": error}}}),
        ],
    };
    answers
        .iter()
        .filter_map(|answer| answer["result"]["protocolVersion"].as_str())
        .for_each(|version| _ = agreed_version.set(version.to_owned()));
    answers
}
