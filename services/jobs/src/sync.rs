//! Keeps a node in step with the replicas that share its object store.

use std::collections::BTreeSet;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use thawline_core::Result;

use crate::definition::{Definition, is_id};
use crate::node::Node;
use crate::shared::{Shared, Survey, transient};
use crate::{Job, Jobs, checkpoint};

const INTERVAL: Duration = Duration::from_secs(1);
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(2);
const SWEEP_INTERVAL: Duration = Duration::from_secs(600);

#[derive(Default)]
struct Memory {
    beat_at: Option<Instant>,
    swept_at: Option<Instant>,
    generations: BTreeSet<String>,
}

pub fn follow(jobs: &Jobs) {
    let (node, mut memory) = (&jobs.node, Memory::default());
    while let Some(shared) =
        node.registry.shared.as_ref().filter(|_| !jobs.is_stopping.load(SeqCst))
    {
        let trouble = step(jobs, shared, &mut memory).err().map(transient);
        match (std::mem::replace(&mut *node.sync_trouble.lock(), trouble.clone()), trouble) {
            (None, Some(error)) => tracing::warn!("retrying the checkpoint store: {error}"),
            (Some(_), None) => tracing::info!("the checkpoint store answers again"),
            _ => {}
        }
        node.sync_nudge.wait(INTERVAL);
    }
}

/// Lets another replica take this one's jobs at once. A store that is down is not waited for.
pub fn leave(node: Arc<Node>) {
    let (done, left) = mpsc::channel::<()>();
    std::thread::spawn(move || {
        _ = node.registry.shared.as_ref().map(|shared| shared.leave(&node.registry.node_id));
        drop(done);
    });
    _ = left.recv_timeout(INTERVAL);
}

fn step(jobs: &Jobs, shared: &Shared, memory: &mut Memory) -> Result<()> {
    let registry = &jobs.node.registry;
    if memory.beat_at.is_none_or(|at| at.elapsed() >= HEARTBEAT_INTERVAL) {
        let at = Instant::now();
        shared.beat(&registry.node_id)?;
        memory.beat_at = Some(at);
    }
    let survey = shared.survey(&registry.node_id)?;
    let followed = registry.follow(&survey);
    jobs.reconcile()?;
    if followed.as_ref().err().is_none_or(|error| error.code != thawline_core::Code::Unavailable) {
        jobs.is_informed.store(true, SeqCst);
        *jobs.node.confirmed_at.lock() = memory.beat_at;
    }
    let known = registry.known();
    for (serving, definition) in
        jobs.all().values().filter_map(|job| Some((job, known.get(&job.name)?)))
    {
        serving
            .with_successor()
            .iter()
            .try_for_each(|job| settle_owner(job, definition, &survey))?;
        // The old version's checkpoints are needed until the new one has its own.
        let is_change = definition
            .change
            .as_ref()
            .is_some_and(|change| change.generation == serving.generation);
        if is_change && serving.checkpoints.shown().is_some() {
            registry.edit(&serving.name, |definition| {
                definition
                    .iter_mut()
                    .for_each(|definition| definition.promote(&serving.generation));
                Ok(())
            })?;
        }
    }
    jobs.reconcile().and(followed)?;
    let generations = generations(&jobs.node);
    if !memory.generations.is_subset(&generations)
        || memory.swept_at.is_none_or(|at| at.elapsed() > SWEEP_INTERVAL)
    {
        sweep(&jobs.node, shared)?;
        memory.swept_at = Some(Instant::now());
    }
    memory.generations = generations;
    Ok(())
}

/// A replica on which the job has failed lets another try.
fn settle_owner(job: &Job, definition: &Definition, survey: &Survey) -> Result<()> {
    let (registry, Some(version)) = (&job.node.registry, definition.version(&job.generation))
    else {
        return Ok(());
    };
    let is_vacant = version.owner.as_ref().is_none_or(|owner| !survey.live_nodes.contains(owner));
    if version.awaits_checkpoint && job.checkpoints.shown().is_some() {
        return registry
            .edit_version(&job.name, &job.generation, |latest| latest.awaits_checkpoint = false);
    }
    let is_able = !version.awaits_checkpoint || job.published.load().is_some();
    let owner = match (job.has_failed(), registry.is_owner(version)) {
        (true, true) => None,
        (false, false) if is_vacant && is_able => Some(registry.node_id.clone()),
        _ => return Ok(()),
    };
    tracing::info!(job = job.name, is_owner = owner.is_some(), "changing the job's owner");
    registry.edit_version(&job.name, &job.generation, |latest| {
        if latest.owner == version.owner {
            latest.owner.clone_from(&owner);
        }
    })
}

fn generations(node: &Node) -> BTreeSet<String> {
    node.registry
        .known()
        .values()
        .flat_map(Definition::versions)
        .map(|version| version.generation.clone())
        .collect()
}

/// Removes the checkpoints of versions that no job has. A version is defined before it has any, so
/// the definitions are read after the listing.
fn sweep(node: &Node, shared: &Shared) -> Result<()> {
    let stored = shared.objects.directories("state")?;
    node.registry.follow(&shared.survey(&node.registry.node_id)?)?;
    let used = generations(node);
    let mut unused =
        stored.iter().filter(|generation| is_id(generation) && !used.contains(*generation));
    unused.try_for_each(|generation| shared.objects.delete_all(&checkpoint::directory(generation)))
}
