//! A job's threads: one works and retries, one probes its topics, and one takes its checkpoints.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::{Duration, Instant};

use thawline_core::parallel::{self, Duty, STACK_BYTES};
use thawline_core::{Code, Error, Result, error};
use thawline_state::{Committed, Store};

use crate::bootstrap::{self, Phase};
use crate::control::{Ending, Thread};
use crate::definition::Version;
use crate::shared::transient;
use crate::{Job, checkpoint, live, probe, stored};

const BACKOFF: std::ops::Range<Duration> = Duration::from_millis(100)..Duration::from_secs(5);
const CHECKPOINT_POLL: Duration = Duration::from_millis(500);

/// Doubles from one fault to the next, and starts over after a quiet time.
#[derive(Default)]
pub struct Backoff(Option<(Duration, Instant)>);

impl Backoff {
    pub fn next(&mut self) -> Duration {
        let recent = self.0.filter(|(_, at)| at.elapsed() < 5 * BACKOFF.end);
        self.0
            .insert((
                recent.map_or(BACKOFF.start, |(wait, _)| BACKOFF.end.min(2 * wait)),
                Instant::now(),
            ))
            .0
    }
}

/// The channel closes once the job has stopped and let go of its state.
pub fn spawn(job: &Arc<Job>, store: Option<Store>) -> Result<Receiver<()>> {
    let (alive, ended) = mpsc::channel();
    let start = |name: &str, duty, work: Box<dyn FnOnce(&Job) + Send>| {
        let job = job.clone();
        thread::Builder::new().name(name.into()).stack_size(STACK_BYTES).spawn(move || {
            parallel::take_up(duty);
            work(&job);
        })
    };
    start("probe", Duty::Lookups, Box::new(probe::watch))?;
    if job.node.registry.shared.is_some() {
        start("checkpoint", Duty::Query, Box::new(checkpoint::keep))?;
    }
    let work = move |job: &Job| {
        supervise(job, store);
        clean_up(job);
        drop(alive);
    };
    start("job", Duty::Epochs, Box::new(work)).map(|_| Ok(ended))?
}

/// What cannot be removed now is removed at the next start.
fn clean_up(job: &Job) {
    let ending = job.control.flags().ending;
    if ending == Some(Ending::Shutdown) {
        return;
    }
    job.successor.store(None);
    let store = job.published.swap(None).map(|published| published.store.clone());
    // Reads that began before a takeover still open its files.
    while ending == Some(Ending::Replaced) && store.as_ref().is_some_and(Store::is_shared) {
        thread::sleep(Duration::from_millis(20));
    }
    drop(store);
    for directory in [
        job.state_directory(),
        job.scratch_directory("bootstrap"),
        job.scratch_directory("restore"),
    ] {
        _ = stored::remove_directory(&directory);
    }
}

fn supervise(job: &Job, mut store: Option<Store>) {
    let mut backoff = Backoff::default();
    loop {
        let work = AssertUnwindSafe(|| match &store {
            Some(store) => job.control.wait_to_work().and_then(|()| live::follow(job, store)),
            None => job
                .control
                .wait_for_retry()
                .and_then(|()| obtain_state(job))
                .map(|found| store = found),
        });
        let outcome = catch_unwind(work).unwrap_or_else(|panic| {
            let cause = panic
                .downcast_ref::<String>()
                .map(String::as_str)
                .or(panic.downcast_ref::<&str>().copied());
            Err(error!(Internal, "the job panicked: {}", cause.unwrap_or("no reason given")))
        });
        let outcome = outcome
            .or_else(|error| if job.needs_rebuild() { rebuild(job, error) } else { Err(error) });
        match outcome {
            _ if job.is_stopped() => return,
            Err(error) if error.code == Code::Unavailable => {
                job.note_trouble(Thread::Worker, Some(error));
                job.control.back_off(backoff.next());
            }
            Err(error) if error.code != Code::Cancelled => job.fail(error),
            _ => {}
        }
    }
}

/// From the disk, a checkpoint or a bootstrap. `None` while that is up to another replica.
fn obtain_state(job: &Job) -> Result<Option<Store>> {
    if let Some(shared) =
        job.node.registry.shared.as_ref().filter(|_| !job.state_directory().exists())
    {
        let was_restored = checkpoint::restore(job, &shared.objects).map_err(transient)?;
        job.control.change(|flags| {
            (flags.was_restored, flags.lacks_checkpoint) = (was_restored, !was_restored)
        });
    }
    let is_stored = job.state_directory().exists();
    if !is_stored {
        if job.control.check().is_err()
            || !job.control.flags().is_owner
            || job.version()?.awaits_checkpoint
        {
            job.note_trouble(Thread::Worker, None);
            job.gauge.lock().phase = Phase::Waiting;
            job.control.back_off(CHECKPOINT_POLL);
            return Ok(None);
        }
        parallel::on_duty(Duty::Bootstrap, || bootstrap::run(job))?;
    }
    job.note_trouble(Thread::Worker, None);
    _ = stored::remove_directory(&job.scratch_directory("bootstrap"));
    let store = job.node.storage.open_to_serve(&job.state_directory())?;
    let (plan, progress) = stored::read_store(&store)?;
    // A checkpoint may come from a release that planned the script in another way.
    if stored::encode(&plan) != stored::encode(&job.plan) {
        job.control.change(|flags| flags.ending = flags.ending.or(Some(Ending::Shutdown)));
        job.wake();
        job.node.takeover_nudge.wake();
        return Ok(None);
    }
    // Other replicas may be far ahead of this disk.
    let is_behind =
        is_stored && job.node.registry.shared.is_some() && progress.fresh_at_ms.is_some();
    job.control.change(|flags| flags.was_restored |= is_behind);
    job.publish(&store, &progress, &Committed::default());
    job.freshness.nudge.wake();
    Ok(Some(store))
}

/// Has the same script warm again beside the job, and waits for that to end either way.
fn rebuild(job: &Job, gap: Error) -> Result<()> {
    let registry = &job.node.registry;
    let rebuilt = Version::new(&job.version()?.sql, &registry.node_id);
    registry.edit(&job.name, |definition| {
        let serving = definition
            .as_mut()
            .filter(|definition| definition.current.generation == job.generation);
        serving
            .into_iter()
            .for_each(|definition| _ = definition.change.get_or_insert_with(|| rebuilt.clone()));
        Ok(())
    })?;
    job.node.takeover_nudge.wake();
    job.note_trouble(
        Thread::Worker,
        Some(
            gap.clone()
                .with_code(Code::Unavailable)
                .with_hint("The job is being rebuilt from the lake."),
        ),
    );
    let is_warming = || {
        registry.all().get(&job.name).is_some_and(|own| {
            own.change.as_ref().is_some_and(|change| change.generation != job.generation)
        })
    };
    while is_warming()
        && job.successor.load().as_ref().is_none_or(|successor| !successor.has_failed())
    {
        job.control.check_running()?;
        job.control.back_off(CHECKPOINT_POLL);
    }
    job.version().and(Err(gap))
}
