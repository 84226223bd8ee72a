//! The keyed operators, each written once for both drivers.

mod aggregate;
mod changelog;
mod expiry;
mod group;
mod interner;
mod join;
mod log;
mod publish;
mod rank;
mod shuffle;
mod store;
mod time;

pub use group::Group;
pub use shuffle::Shuffle;
use thawline_core::table::Change;
use thawline_core::{Kind, Result, codec};
use thawline_expr::Expr;
use thawline_sql::plan::{Node, NodeId, Step};
use thawline_state::KeyState;

use crate::changes::Changes;
use crate::output::Emit;
use crate::worker::Dataflow;

/// However the input is cut into epochs, the rows emitted sum to the answer over all of it.
pub trait Operator: Send {
    /// Encodes the changes of input `side` as records to be sorted by key.
    fn shuffle(&mut self, side: usize, changes: &Changes, out: &mut Shuffle) -> Result<()>;

    /// Writes whatever `shuffle` has held back in order to combine it.
    fn flush(&mut self, _out: &mut Shuffle) -> Result<()> {
        Ok(())
    }

    /// Applies one key's records to its state, and emits how the result changes.
    fn apply(&mut self, group: &mut Group, state: &mut KeyState, out: &mut dyn Emit) -> Result<()>;

    /// Emits a key's whole result from its state. Only an aggregate is asked to.
    fn emit_stored(
        &mut self,
        _key: &[u8],
        _state: &mut KeyState,
        _out: &mut dyn Emit,
    ) -> Result<()> {
        unreachable!("only an aggregate's result is read back")
    }
}

/// Views and sinks keep their keys in order; all other state is spread by hash.
pub fn is_hashed(step: &Step) -> bool {
    !matches!(step, Step::Store { .. } | Step::Publish { .. })
}

pub fn build(flow: &Dataflow, id: NodeId) -> Result<Box<dyn Operator>> {
    let node = &flow.nodes[id];
    let input = &flow.nodes[node.inputs[0]];
    // Once state expires, a row may be inserted twice, or retracted after it is gone.
    let is_lossy = flow.nodes[..=id].iter().any(|node| node.step.has_ttl());
    let is_updating = node.inputs.iter().any(|input| flow.nodes[*input].is_updating)
        || matches!(node.step, Step::Log(_));
    let (operator, ttl_ms): (Box<dyn Operator>, _) = match node.step.inner() {
        Step::Timed(step) => (time::build(step, is_updating, &flow.clocks[id], flow.zone)?, None),
        Step::Aggregate(step) => (
            Box::new(aggregate::Aggregate::new(step, is_updating, is_lossy, flow.zone)?),
            step.ttl_ms,
        ),
        Step::Rank(step) => {
            let logs_inserts = matches!(node.step, Step::Log(_))
                && only_inserts(&flow.nodes, node.inputs[0], input.fields.len() - 2);
            (
                Box::new(rank::Rank::new(step, is_updating && !logs_inserts, is_lossy, flow.zone)?),
                step.ttl_ms,
            )
        }
        Step::Changelog(step) if step.key.is_some() => {
            (Box::new(changelog::Upsert::new(step)), step.ttl_ms)
        }
        Step::Changelog(step) => (Box::new(changelog::Arrivals::new(step)), step.ttl_ms),
        Step::Join(step) => (
            Box::new(join::Join::new(step, [input, &flow.nodes[node.inputs[1]]], flow.zone)?),
            None,
        ),
        Step::Store { key, is_unique } => {
            (Box::new(store::Store::new(key, *is_unique, node.fields.len(), is_lossy)), None)
        }
        Step::Publish { key, width, is_upsert, .. } => {
            (Box::new(publish::Publish::new(key, *width, *is_upsert)), None)
        }
        step => unreachable!("{step:?} is not keyed"),
    };
    let operator: Box<dyn Operator> = match &node.step {
        Step::Log(_) => Box::new(log::Log::new(operator)),
        Step::Closing(step) => {
            Box::new(time::Closing::new(step, operator, is_updating, &flow.clocks[id], flow.zone)?)
        }
        _ => operator,
    };
    Ok(match ttl_ms {
        Some(ttl_ms) => Box::new(expiry::Expiring::new(operator, ttl_ms)),
        None => operator,
    })
}

/// Whether a log's column of changes is the constant for an insertion.
fn only_inserts(nodes: &[Node], id: NodeId, column: usize) -> bool {
    let inputs = |column| nodes[id].inputs.iter().all(|input| only_inserts(nodes, *input, column));
    match &nodes[id].step {
        Step::Project(exprs) if !nodes[id].is_updating => exprs[column]
            .as_column()
            .map_or(exprs[column] == Expr::integer(Change::Insert as i64), inputs),
        Step::Filter(_) | Step::Union => inputs(column),
        _ => false,
    }
}

/// The types of a node's shuffle key, for showing a key.
pub fn key_kinds(flow: &Dataflow, id: NodeId) -> Vec<Kind> {
    let Node { step, inputs, .. } = &flow.nodes[id];
    let columns = |columns: &[usize]| {
        columns.iter().map(|column| flow.nodes[inputs[0]].fields[*column].ty.kind.clone()).collect()
    };
    match step.inner() {
        Step::Timed(step) => step.inputs[0].keys.iter().map(|key| key.ty.kind.clone()).collect(),
        Step::Aggregate(step) => step.keys.iter().map(|key| key.ty.kind.clone()).collect(),
        Step::Rank(step) => step.partition.iter().map(|key| key.ty.kind.clone()).collect(),
        Step::Join(step) => step.keys.iter().map(|key| key.sides[0].ty.kind.clone()).collect(),
        Step::Changelog(step) => columns(step.key.as_ref().unwrap_or(&step.payload)),
        Step::Store { key, .. } | Step::Publish { key, .. } => columns(key),
        _ => Vec::new(),
    }
}

/// Adds to the count stored under `sub`, and gives it as it was and as it is. A count may be
/// negative while a retraction is ahead of its row, unless `is_lossy` says that the row is gone.
fn add_count(
    state: &mut KeyState,
    sub: &[u8],
    weight: i64,
    is_lossy: bool,
    scratch: &mut Vec<u8>,
) -> Result<(i64, i64)> {
    let old = state.get(sub)?.map_or(0, |mut stored| codec::read_int(&mut stored));
    let new = (old + weight).max(if is_lossy { 0 } else { i64::MIN });
    scratch.clear();
    codec::write_int(new, scratch);
    state.set(sub, (new != 0).then_some(scratch)).map(|()| (old, new))
}

#[inline]
fn replace(buffer: &mut Vec<u8>, bytes: &[u8]) {
    buffer.clear();
    codec::append(bytes, buffer);
}
