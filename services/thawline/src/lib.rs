//! What the server shares with a cluster's processes: its configuration, its logs and its way to stop.

pub mod config;
pub mod logging;

use thawline_core::Result;
use tokio::signal::unix::{SignalKind, signal};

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
