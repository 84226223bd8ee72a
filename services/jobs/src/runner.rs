//! A job's threads: one works and retries, the other probes its topics.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::{self, Receiver};
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

use thawline_core::parallel::{self, Duty, STACK_BYTES};
use thawline_core::{Code, Result, error};
use thawline_hybrid::Topic;
use thawline_state::Store;

use crate::control::Thread;
use crate::{Job, bootstrap, live, now_ms};

const PROBE_INTERVAL: Duration = Duration::from_millis(500);
/// Readers that demand freshness share probes rather than each causing one.
const LEAST_PROBE_INTERVAL: Duration = Duration::from_millis(2);
const BACKOFF: std::ops::Range<Duration> = Duration::from_millis(100)..Duration::from_secs(5);

/// In the order of the job's tables.
pub type Topics = [Option<Topic>];

/// The channel closes once the job has stopped and let go of its state.
pub fn spawn(job: Arc<Job>, store: Option<Store>) -> Result<Receiver<()>> {
    let (alive, ended) = mpsc::channel();
    let topics = Arc::new(OnceLock::new());
    let (watched, watched_topics) = (job.clone(), topics.clone());
    thread::Builder::new().name("probe".into()).spawn(move || watch(&watched, &watched_topics))?;
    thread::Builder::new().name("job".into()).stack_size(STACK_BYTES).spawn(move || {
        parallel::take_up(Duty::Job);
        supervise(&job, store, &topics);
        if job.control.flags().is_deleted {
            job.published.store(None);
            // What cannot be removed now is removed at the next start.
            _ = std::fs::remove_dir_all(job.state_directory());
        }
        drop(alive);
    })?;
    Ok(ended)
}

fn supervise(job: &Job, mut store: Option<Store>, topics: &OnceLock<Vec<Option<Topic>>>) {
    let mut backoff = BACKOFF.start;
    loop {
        let started = Instant::now();
        let work = AssertUnwindSafe(|| {
            if topics.get().is_none() && job.control.flags().failure.is_none() {
                _ = topics.set(job.tables.iter().map(Topic::of).collect::<Result<_>>()?);
                job.freshness.nudge.wake();
            }
            job.control.wait_to_work()?;
            let Some(topics) = topics.get() else { return Ok(()) };
            let store = match &mut store {
                Some(store) => store,
                none => none.insert(bootstrap::run(job, topics)?),
            };
            live::follow(job, store, topics)
        });
        let outcome = catch_unwind(work).unwrap_or_else(|panic| {
            let cause = panic
                .downcast_ref::<String>()
                .map(String::as_str)
                .or(panic.downcast_ref::<&str>().copied());
            Err(error!(Internal, "the job panicked: {}", cause.unwrap_or("no reason given")))
        });
        match outcome {
            _ if job.is_stopped() => return,
            Err(error) if error.code == Code::Unavailable => {
                job.note_trouble(Thread::Worker, Some(error));
                backoff = if started.elapsed() > 4 * BACKOFF.end {
                    BACKOFF.start
                } else {
                    BACKOFF.end.min(2 * backoff)
                };
                job.control.back_off(backoff);
            }
            Err(error) if error.code != Code::Cancelled => job.fail(error),
            _ => {}
        }
    }
}

fn watch(job: &Job, topics: &OnceLock<Vec<Option<Topic>>>) {
    while !job.is_stopped() {
        if let Some((topics, published)) = topics.get().zip(job.published.load_full()) {
            let (asked_at_ms, standings) = (now_ms(), published.progress.tables.clone());
            drop(published);
            let ends = topics.iter().zip(&standings).map(|(topic, standing)| {
                topic.as_ref().map_or(Ok(Vec::new()), |topic| topic.ends(&standing.topic_id))
            });
            match ends.collect() {
                Ok(ends) => {
                    job.freshness.note(asked_at_ms, ends);
                    job.settle_freshness();
                    job.note_trouble(Thread::Probe, None);
                    job.signal.wake();
                }
                Err(error) if error.code == Code::Unavailable => {
                    job.note_trouble(Thread::Probe, Some(error))
                }
                Err(error) if job.control.check().is_ok() => job.fail(error),
                Err(_) => {}
            }
            thread::sleep(LEAST_PROBE_INTERVAL);
        }
        job.freshness.nudge.wait(PROBE_INTERVAL);
    }
}
