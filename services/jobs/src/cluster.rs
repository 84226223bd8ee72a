//! What a server, a cluster's scheduler and its executors tell each other about a bootstrap.
//!
//! The scheduler learns only a ticket and a number of stages. The rest goes through the checkpoint
//! store, and executors resolve secrets by themselves.
//!
//! | Under `state/GENERATION/bootstrap/ATTEMPT/` | Holds |
//! | --- | --- |
//! | `orders` | What to read, from the server. Executors give the attempt up once it is gone. |
//! | `cuts/NODE-TASKS` | How a view's keys are divided, from the first task to have any |
//! | `files/RANDOM` | An SST file. Each run of a task has its own. |
//! | `outcome` | The files of the runs that count, and where the job stands with them |
//!
//! A failed attempt is removed at once, and a good one by the job's first checkpoint.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use thawline_core::{Code, Error, Result, bail, error};
use thawline_hybrid::{Division, Pin, RecordId};
use thawline_objects::{Contents, Objects};
use thawline_sql::plan::{NodeId, Plan};

pub use crate::definition::random_id;
pub use crate::shared::transient;
pub use crate::stored::{Progress, decode, encode};
pub use crate::time::after_history as watermarks_after_history;
use crate::{checkpoint, definition};

pub const RELEASE: &str = env!("CARGO_PKG_VERSION");

/// Names one attempt at a bootstrap.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Ticket {
    pub release: String,
    pub generation: String,
    pub attempt: String,
}

pub fn mismatch(what: impl std::fmt::Display) -> Error {
    error!(Unavailable, "version mismatch: {what}")
        .with_hint("Run the same release on the server, the scheduler and the executors.")
}

impl Ticket {
    /// `own` is the part of the cluster that asks.
    pub fn check(&self, own: &str) -> Result<()> {
        if self.release != RELEASE {
            let theirs = &self.release;
            return Err(mismatch(format!("the server is {theirs}, and {own} is {RELEASE}")));
        }
        if !definition::is_id(&self.generation) || !definition::is_id(&self.attempt) {
            bail!(BadRequest, "that is not the name of a bootstrap");
        }
        Ok(())
    }

    pub(crate) fn attempts(generation: &str) -> String {
        checkpoint::directory(generation) + "/bootstrap"
    }

    pub fn directory(&self) -> String {
        format!("{}/{}", Self::attempts(&self.generation), self.attempt)
    }

    pub fn key(&self, name: &str) -> String {
        format!("{}/{name}", self.directory())
    }

    /// `None` if there is no such object.
    pub fn read<T: DeserializeOwned>(&self, objects: &Objects, name: &str) -> Result<Option<T>> {
        match objects.get(&self.key(name)) {
            Err(error) if error.code == Code::NotFound => Ok(None),
            bytes => decode(&bytes?, name).map(Some).map_err(|error| mismatch(&error.message)),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Stage {
    Sight,
    Settle,
    Scan,
    Replay,
    /// Keyed nodes, none of which depends on another.
    Build(Vec<NodeId>),
    Report,
}

impl Stage {
    pub fn builds(&self, node: NodeId) -> bool {
        matches!(self, Self::Build(nodes) if nodes.contains(&node))
    }
}

#[derive(Serialize, Deserialize)]
pub struct Orders {
    /// An attempt with the same one can be taken up again.
    pub(crate) fingerprint: u64,
    pub sql: String,
    /// Of the plan that the server has made of it.
    pub plan_checksum: u64,
    pub pins: Vec<Pin>,
    pub skipped: Vec<RecordId>,
    pub divisions: Vec<Division>,
    pub stages: Vec<Stage>,
}

pub fn checksum(value: &impl Serialize) -> u64 {
    xxhash_rust::xxh3::xxh3_64(&encode(value))
}

/// Each is a task for every portion of the work, and a shuffle leads to the next.
pub(crate) fn stages(plan: &Plan, divisions: &[Division]) -> Vec<Stage> {
    let mut stages = Vec::new();
    if divisions.iter().any(|division| division.has_positions) {
        stages.extend([Stage::Sight, Stage::Settle]);
    }
    stages.push(Stage::Scan);
    stages.extend(divisions.iter().any(|division| division.must_replay).then_some(Stage::Replay));
    let (mut depths, mut levels) = (Vec::new(), Vec::<Vec<_>>::new());
    for (id, node) in plan.nodes.iter().enumerate() {
        let below = node.inputs.iter().map(|input| depths[*input]).max().unwrap_or(0);
        depths.push(below + usize::from(node.step.is_keyed()));
        if node.step.is_keyed() {
            levels.resize_with(levels.len().max(below + 1), Vec::new);
            levels[below].push(id);
        }
    }
    stages.into_iter().chain(levels.into_iter().map(Stage::Build)).chain([Stage::Report]).collect()
}

#[derive(Serialize, Deserialize)]
pub struct Outcome {
    pub progress: Progress,
    /// By their names under the attempt.
    pub files: Vec<(String, Contents)>,
}

/// The body of `PUT /bootstraps/RELEASE/GENERATION/ATTEMPT`. It also says that the server still waits.
#[derive(Serialize, Deserialize)]
pub struct Request {
    pub stages: usize,
    pub rows: u64,
    /// False once the server has seen it run.
    pub may_start: bool,
}

/// The scheduler's answer.
#[derive(Serialize, Deserialize)]
pub enum State {
    Unknown,
    LacksExecutors,
    /// The first stage that is not done, and how many of its tasks are, of how many.
    Running {
        stage: usize,
        tasks_done: usize,
        tasks: usize,
        /// Why a task is being tried again.
        trouble: Option<Error>,
    },
    Done,
    Failed(Failure),
}

#[derive(Serialize, Deserialize)]
pub struct Failure {
    pub error: Error,
    /// The division whose gap only a new bootstrap can close.
    pub needs_rebuild: Option<usize>,
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self { error, needs_rebuild: None }
    }
}
