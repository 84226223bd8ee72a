//! Asks where a job's topics end, and which topics have joined its patterns.

use std::time::{Duration, Instant};

use thawline_core::{Code, Result};
use thawline_hybrid::Standing;

use crate::control::Thread;
use crate::{Job, now_ms};

const PROBE_INTERVAL: Duration = Duration::from_millis(500);
/// Readers that demand freshness share probes rather than each causing one.
const LEAST_PROBE_INTERVAL: Duration = Duration::from_millis(2);
const DISCOVERY_INTERVAL: Duration = Duration::from_secs(5);

pub fn watch(job: &Job) {
    let mut discovered_at = None;
    while !job.is_stopped() {
        let published = job.published.load_full().filter(|_| job.defect.is_none());
        if let Some(standings) = published.map(|published| published.progress.tables.clone()) {
            match probe(job, &standings, &mut discovered_at) {
                Ok(()) => job.note_trouble(Thread::Probe, None),
                Err(error) if error.code == Code::Unavailable => {
                    job.note_trouble(Thread::Probe, Some(error))
                }
                Err(error) if job.control.check().is_ok() => job.fail(error),
                Err(_) => {}
            }
            std::thread::sleep(LEAST_PROBE_INTERVAL);
        }
        job.freshness.nudge.wait(PROBE_INTERVAL);
    }
}

fn probe(job: &Job, standings: &[Standing], discovered_at: &mut Option<Instant>) -> Result<()> {
    let asked_at_ms = now_ms();
    if discovered_at.is_none_or(|at| at.elapsed() > DISCOVERY_INTERVAL) {
        let open = job.tables.iter().enumerate().filter(|(_, table)| table.is_open());
        let found = open.map(|(scan, table)| table.find_topics().map(|names| (scan, names)));
        *job.freshness.topics.lock() = found.collect::<Result<_>>()?;
        *discovered_at = Some(Instant::now());
    }
    let ends = |standing: &Standing| match &job.source(standing)?.topic {
        Some(topic) => topic.ends(&standing.topic_id),
        None => Ok(Vec::new()),
    };
    // The job is not complete while a topic waits to join it.
    if job.freshness.new_topic(standings).is_none() {
        job.freshness.note(asked_at_ms, standings.iter().map(ends).collect::<Result<_>>()?);
        job.settle_freshness();
    }
    job.signal.wake();
    Ok(())
}
