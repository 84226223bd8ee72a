//! Has a cluster build the state, and fetches the files that it reports.

use std::fs;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use thawline_core::{Code, Error, Result, error, parallel};
use thawline_engine::StageProgress;
use thawline_hybrid::Division;
use thawline_objects::{Objects, Web};
use thawline_state::BulkLoad;

use super::{Bootstrap, Gauge, Phase};
use crate::Job;
use crate::cluster::{self, Failure, Orders, Outcome, Request, Stage, State, Ticket};
use crate::control::{Ending, Thread};
use crate::shared::transient;
use crate::stored::{self, Progress};

const POLL: std::ops::Range<Duration> = Duration::from_millis(5)..Duration::from_millis(500);
const DOWNLOADS: usize = 4;

struct Attempt<'a> {
    job: &'a Job,
    objects: &'a Objects,
    web: Web,
    url: String,
    ticket: Ticket,
    orders: Orders,
    /// Whether it has failed in a way that taking it up again would not mend.
    is_void: AtomicBool,
}

impl Bootstrap<'_> {
    pub(super) fn build_on_cluster(&mut self, address: &str) -> Result<(Progress, BulkLoad)> {
        let job = self.job;
        let objects = &job.node.registry.shared.as_ref().expect("a cluster needs a store").objects;
        let found = self.find_attempt(objects).map_err(transient)?;
        let is_new = found.is_none();
        let (ticket, orders) = found.map_or_else(|| self.begin_attempt(objects), Ok)?;
        let Ticket { release, generation, attempt } = &ticket;
        let url = format!("http://{address}/bootstraps/{release}/{generation}/{attempt}");
        let web = Web::new("the bootstrap cluster", None);
        let attempt = Attempt { job, objects, web, url, ticket, orders, is_void: false.into() };
        let built = attempt.wait(is_new).and_then(|outcome| attempt.fetch(outcome, self));
        let is_deleted = job.control.flags().ending.is_some_and(|end| end != Ending::Shutdown);
        // While the scheduler, the store or this server is away, the cluster goes on.
        if is_deleted || attempt.is_void.load(Relaxed) {
            attempt.end();
        }
        built
    }

    fn ticket(&self, attempt: String) -> Ticket {
        Ticket {
            release: cluster::RELEASE.into(),
            generation: self.job.generation.clone(),
            attempt,
        }
    }

    /// One that an earlier process or another replica began.
    fn find_attempt(&self, objects: &Objects) -> Result<Option<(Ticket, Orders)>> {
        for attempt in objects.directories(&Ticket::attempts(&self.job.generation))? {
            let ticket = self.ticket(attempt);
            let orders = ticket.read::<serde_json::Value>(objects, "orders")?;
            let orders = orders.and_then(|orders| serde_json::from_value::<Orders>(orders).ok());
            if let Some(orders) = orders.filter(|orders| orders.fingerprint == self.fingerprint()) {
                return Ok(Some((ticket, orders)));
            }
        }
        Ok(None)
    }

    fn begin_attempt(&mut self, objects: &Objects) -> Result<(Ticket, Orders)> {
        let (job, (lakes, standings)) = (self.job, self.pin()?);
        let divide = |standing: thawline_hybrid::Standing| {
            Division::new(&*job.source(&standing)?, lakes[standing.scan].as_ref(), standing)
        };
        let divisions = standings.into_iter().map(divide).collect::<Result<Vec<_>>>()?;
        let orders = Orders {
            fingerprint: self.fingerprint(),
            sql: self.version.sql.clone(),
            plan_checksum: cluster::checksum(&job.plan),
            pins: self.version.pins.clone(),
            skipped: self.version.skipped.clone(),
            stages: cluster::stages(&job.plan, &divisions),
            divisions,
        };
        let ticket = self.ticket(cluster::random_id());
        stored::remove_directory(&self.spill.directory)?;
        objects
            .delete_all(&Ticket::attempts(&job.generation))
            .and_then(|()| objects.put(&ticket.key("orders"), stored::encode(&orders)))
            .map_err(transient)?;
        Ok((ticket, orders))
    }
}

impl Attempt<'_> {
    fn rows(&self) -> u64 {
        self.orders.divisions.iter().map(|division| division.rows).sum()
    }

    fn ask(&self, may_start: bool) -> Result<State> {
        let request = Request { stages: self.orders.stages.len(), rows: self.rows(), may_start };
        let answer = self.web.send(self.web.client()?.put(&self.url).json(&request));
        answer.and_then(|answer| answer.json()).map_err(|error| {
            let hint = "Check bootstrap_cluster, and that `thawline-cluster scheduler` runs there.";
            error.with_code(Code::Unavailable).with_hint(hint)
        })
    }

    fn void(&self, error: Error) -> Error {
        self.is_void.store(true, Relaxed);
        error
    }

    fn wait(&self, mut may_start: bool) -> Result<Outcome> {
        let (job, started) = (self.job, Instant::now());
        let outcome = || self.ticket.read(self.objects, "outcome").map_err(transient);
        *job.gauge.lock() =
            Gauge { started: Some(started), total_rows: self.rows(), ..Gauge::default() };
        if !may_start && let Some(outcome) = outcome()? {
            return Ok(outcome);
        }
        loop {
            let trouble = match self
                .ask(may_start)
                .inspect_err(|_| self.is_void.store(may_start, Relaxed))?
            {
                State::Running { stage, tasks_done, tasks, trouble } => {
                    self.show(stage, tasks_done as u64, tasks as u64);
                    may_start = false;
                    trouble
                }
                State::LacksExecutors => Some(
                    error!(Unavailable, "the bootstrap cluster has no executors")
                        .with_hint("Start `thawline-cluster executor`. The job goes on by itself."),
                ),
                State::Failed(Failure { error, needs_rebuild }) => {
                    if let Some(division) =
                        needs_rebuild.and_then(|at| self.orders.divisions.get(at))
                    {
                        job.source(&division.standing)?.request_rebuild();
                    }
                    return Err(self.void(error));
                }
                State::Done | State::Unknown => {
                    let lost =
                        error!(Unavailable, "the cluster's scheduler has lost the bootstrap");
                    return outcome()?.ok_or_else(|| self.void(lost.with_hint("It starts over.")));
                }
            };
            job.note_trouble(Thread::Worker, trouble);
            job.control.back_off((started.elapsed() / 100).clamp(POLL.start, POLL.end));
            job.control.check_running()?;
        }
    }

    /// The scheduler counts tasks, so rows are in proportion to those.
    fn show(&self, stage: usize, done: u64, tasks: u64) {
        let (stages, mut gauge) = (&self.orders.stages, self.job.gauge.lock());
        let built = |stages: &[Stage]| {
            stages.iter().filter(|stage| matches!(stage, Stage::Build(_))).count()
        };
        (gauge.phase, gauge.rows) = match stages.get(stage) {
            Some(Stage::Sight | Stage::Settle) => (Phase::Reading, 0),
            Some(Stage::Scan) => (Phase::Reading, gauge.total_rows * done / tasks.max(1)),
            Some(Stage::Replay) => (Phase::Reading, gauge.total_rows),
            Some(Stage::Build(_)) => {
                let (stages_done, stages) = (built(&stages[..stage]), built(stages));
                let progress =
                    StageProgress { stages_done, stages, records_done: done, records: tasks };
                (Phase::Building(progress), gauge.total_rows)
            }
            Some(Stage::Report) | None => (Phase::Fetching(0, 1), gauge.total_rows),
        };
    }

    /// What an interrupted fetch has left is kept.
    fn fetch(&self, outcome: Outcome, bootstrap: &Bootstrap) -> Result<(Progress, BulkLoad)> {
        let (job, directory, files) = (self.job, &bootstrap.spill.directory, &outcome.files);
        fs::create_dir_all(directory)?;
        job.note_trouble(Thread::Worker, None);
        job.gauge.lock().phase = Phase::Fetching(0, files.iter().map(|(_, file)| file.bytes).sum());
        let load = BulkLoad::new(&job.node.storage, directory, (0..files.len()).collect());
        let report = |bytes| {
            job.gauge.lock().fetched(bytes);
            job.control.wait_to_work()
        };
        parallel::run_tasks(
            &mut [(); DOWNLOADS],
            files.iter().enumerate(),
            |(), (number, file)| {
                let (key, contents) = (self.ticket.key(&file.0), file.1);
                let fault = match self.objects.download(&key, contents, &load.path(number), &report)
                {
                    Ok(false) => "fails its checksum",
                    Err(error) if error.code == Code::NotFound => "is gone",
                    fetched => return fetched.map(drop).map_err(transient),
                };
                Err(self.void(error!(Unavailable, "a file that the cluster built {fault}")))
            },
        )?;
        report(0).map(|()| (outcome.progress, load))
    }

    /// Executors stop once the orders are gone, even if the scheduler cannot be told. What cannot be
    /// removed now goes with the next attempt or checkpoint.
    fn end(&self) {
        if let Err(error) = self.objects.delete_all(&self.ticket.directory()) {
            tracing::warn!(job = self.job.name, "cannot remove a bootstrap's files: {error}");
        }
        _ = self.web.client().and_then(|client| self.web.send(client.delete(&self.url)));
    }
}
