//! Runs a query's plan on the job's own operators, with views as its sources.
//!
//! Constraints travel down the plan to choose each view's keys. A join reads its narrower side
//! first, and hands the keys that it found to the other.

use std::collections::BTreeSet;
use std::ops::ControlFlow;
use std::sync::Arc;

use thawline_core::sort::KeyRange;
use thawline_core::table::{Scan, SourceColumn};
use thawline_core::{Code, Result, codec};
use thawline_expr::{Expr, evaluate_constant};
use thawline_sql::plan::{Join, JoinKind, NodeId, Plan, SortKey, Step, View};
use thawline_state::layout::HASH_BYTES;
use thawline_state::{Destination, Snapshot};

use super::answer::{Meter, exceeded};
use super::constraints::Restriction;
use super::{Access, Collector, Constraints, Limits};
use crate::Engine;
use crate::changes::Changes;
use crate::output::{Emit, Output};
use crate::worker::{Dataflow, Pass};

/// With more keys than this on one side of a join, scanning the other is about as fast.
const MAX_JOIN_KEYS: u64 = 100_000;

pub fn view_of<'a>(plan: &'a Plan, scan: &Scan) -> &'a View {
    plan.views
        .iter()
        .find(|view| view.name == scan.table)
        .expect("the query was planned on this job")
}

/// The view's column behind one of a scan's.
pub fn declared(scan: &Scan, column: usize) -> Option<usize> {
    if let SourceColumn::Declared(index) = scan.columns[column] { Some(index) } else { None }
}

/// An order over a step's input, if the step only moves the columns that it is over.
pub fn moved_order(
    order: &[SortKey],
    place: impl Fn(usize) -> Option<usize>,
) -> Option<Vec<SortKey>> {
    order
        .iter()
        .map(|key| {
            Some(SortKey {
                expr: Expr::column(place(key.expr.as_column()?)?, &key.expr.ty),
                ..key.clone()
            })
        })
        .collect()
}

struct Evaluation<'a> {
    flow: &'a Dataflow,
    engine: Engine,
    plan: &'a Plan,
    snapshot: &'a Snapshot,
    limits: &'a Limits,
    meter: Meter<'a>,
    is_done: Vec<bool>,
}

pub fn evaluate(
    flow: &Arc<Dataflow>,
    root: NodeId,
    order: &[SortKey],
    collector: Collector,
    plan: &Plan,
    snapshot: &Snapshot,
    limits: &Limits,
) -> Result<Collector> {
    let mut engine = Engine::running(flow.clone(), 1);
    engine.first_worker().answer = Some((root, collector));
    let is_done = vec![false; flow.nodes.len()];
    let mut evaluation =
        Evaluation { flow, engine, plan, snapshot, limits, meter: Meter::new(limits), is_done };
    match evaluation.run(root, Constraints::default(), Some(order.to_vec())) {
        Err(error) if error.code == Code::BadRecord => {
            Err(error
                .with_hint("Guard the expression, for example with NULLIF, TRY_CAST or a filter."))
        }
        Err(error) if error.code != Code::Cancelled => Err(error),
        _ => Ok(evaluation.engine.first_worker().answer.take().expect("it was set above").1),
    }
}

impl Evaluation<'_> {
    /// What `wanted`, over a node's output, says about the rows of one of its inputs.
    fn below(&self, id: NodeId, side: usize, wanted: &Constraints) -> Constraints {
        let node = &self.flow.nodes[id];
        if self.flow.consumers[node.inputs[side]].len() > 1 {
            return Constraints::default();
        }
        match &node.step {
            Step::Union => wanted.clone(),
            Step::Project(exprs) => wanted.moved(|column| exprs[column].as_column()),
            Step::Aggregate(step) => wanted.moved(|column| step.keys.get(column)?.as_column()),
            Step::Filter(predicate) => {
                let mut wanted = wanted.clone();
                for restriction in predicate.clone().conjuncts().iter().filter_map(Restriction::of)
                {
                    // The filter itself reports a constant that fails.
                    _ = wanted.restrict(&restriction, |constant| {
                        evaluate_constant(constant, self.flow.zone)
                    });
                }
                wanted
            }
            Step::Join(join)
                if !join.kind.keeps_unmatched(1 - side)
                    && (side == 0 || join.kind.emits_pairs()) =>
            {
                wanted.moved(|column| {
                    join.payloads[side]
                        .get(column.checked_sub(side * join.payloads[0].len())?)
                        .copied()
                })
            }
            _ => Constraints::default(),
        }
    }

    /// Whether constraints narrow the read of some view under a node.
    fn is_narrow(&self, id: NodeId, wanted: &Constraints, depth: usize) -> bool {
        let node = &self.flow.nodes[id];
        match &node.step {
            Step::Values { .. } => true,
            Step::Source { scan, .. } => {
                Access::choose(
                    view_of(self.plan, scan),
                    &wanted.moved(|column| declared(scan, column)),
                    &[],
                )
                .narrowed_by
                    > 0
            }
            _ => {
                depth < 12
                    && node.inputs.iter().enumerate().take(2).any(|(side, input)| {
                        self.is_narrow(*input, &self.below(id, side, wanted), depth + 1)
                    })
            }
        }
    }

    /// Sends a node's rows on, at least those that are `wanted`. `order` is the answer's, for as long
    /// as rows reach the answer in the order in which they are read.
    fn run(&mut self, id: NodeId, wanted: Constraints, order: Option<Vec<SortKey>>) -> Result<()> {
        if std::mem::replace(&mut self.is_done[id], true) {
            return Ok(());
        }
        let node = &self.flow.nodes[id];
        let order = match &node.step {
            Step::Source { scan, .. } => return self.read(id, scan, &wanted, order),
            Step::Values { .. } => return self.engine.feed_values(id),
            Step::Project(exprs) => {
                order.and_then(|order| moved_order(&order, |column| exprs[column].as_column()))
            }
            Step::Filter(_) => order,
            _ => None,
        };
        if let Step::Join(join) = &node.step {
            self.run_join_inputs(id, join, &wanted)?;
        }
        for (side, input) in node.inputs.iter().enumerate() {
            if !self.is_done[*input] {
                self.run(*input, self.below(id, side, &wanted), order.clone())?;
            }
        }
        if node.step.is_keyed() {
            let keep_going = || self.limits.check_time();
            let destination = Destination::Nowhere {
                key_bytes: self.limits.memory_bytes,
                keep_going: &keep_going,
            };
            self.engine.reduce(id, Pass { destination, now_ms: 0, report: &|_| keep_going() })?;
        }
        Ok(())
    }

    fn run_join_inputs(&mut self, id: NodeId, join: &Join, wanted: &Constraints) -> Result<()> {
        let inputs = &self.flow.nodes[id].inputs;
        let mut wanted = [0, 1].map(|side| self.below(id, side, wanted));
        let first = usize::from(
            !join.kind.keeps_unmatched(0)
                && !self.is_narrow(inputs[0], &wanted[0], 0)
                && self.is_narrow(inputs[1], &wanted[1], 0),
        );
        let second = 1 - first;
        self.run(inputs[first], std::mem::take(&mut wanted[first]), None)?;
        let (nothing, pending) = (Default::default(), self.engine.pending(id));
        let found = pending.unwrap_or(&nothing);
        if join.kind != JoinKind::Full
            && found.records() <= MAX_JOIN_KEYS
            && self.flow.consumers[inputs[second]].len() == 1
        {
            let mut lists = vec![BTreeSet::new(); join.keys.len()];
            let mut merge = found.merge(&KeyRange::default())?;
            while let Some(record) = merge.peek() {
                lists
                    .iter_mut()
                    .zip(codec::values(&record.key[HASH_BYTES..]))
                    .for_each(|(list, value)| _ = list.insert(value.to_vec()));
                merge.advance()?;
            }
            for (key, list) in join.keys.iter().zip(lists) {
                key.sides[second]
                    .as_column()
                    .into_iter()
                    .for_each(|column| wanted[second].list(column, list.clone()));
            }
        }
        self.run(inputs[second], std::mem::take(&mut wanted[second]), None)
    }

    fn read(
        &mut self,
        id: NodeId,
        scan: &Scan,
        wanted: &Constraints,
        order: Option<Vec<SortKey>>,
    ) -> Result<()> {
        let (view, wanted) =
            (view_of(self.plan, scan), wanted.moved(|column| declared(scan, column)));
        let order = order.and_then(|order| moved_order(&order, |column| declared(scan, column)));
        let access = Access::choose(view, &wanted, order.as_deref().unwrap_or_default());
        let worker = self.engine.first_worker();
        if let Some((_, collector)) =
            worker.answer.as_mut().filter(|_| order.is_some() && access.is_ordered)
        {
            collector.take_as_ordered();
        }
        let columns: Vec<_> =
            (0..scan.columns.len()).filter_map(|column| declared(scan, column)).collect();
        let mut send =
            |changes: &Changes| worker.emit(id, changes, &|_| format!("in a row of {}", view.name));
        let mut output = Output::new(&self.flow.nodes[id].fields, Some(&mut send));
        let (mut parts, mut rows) = (Vec::new(), 0_usize);
        access.read(self.snapshot, None, |found| {
            if let Some(limit) = self.meter.spend(found.stored_bytes) {
                return Err(exceeded(limit));
            }
            if wanted.admits(found.values) {
                parts.clear();
                columns.iter().for_each(|column| parts.extend_from_slice(found.values[*column]));
                output.row(&[&parts], found.copies.end as i64)?;
                rows += 1;
                // Short batches first, in case a small LIMIT is soon met.
                if matches!(rows, 16 | 128 | 1024) {
                    output.flush()?;
                }
            }
            Ok(ControlFlow::Continue(()))
        })?;
        output.flush()?;
        self.engine.seal()
    }
}
