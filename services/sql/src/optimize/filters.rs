//! Moves filters toward the sources, turns equalities into join keys, and bounds ranks.
//!
//! A step that several consumers share is left as it is, so that it is still computed once. A
//! condition that can fail never moves ahead of a condition or a join that may be guarding it.

use std::collections::HashMap;

use thawline_core::{Result, Value};
use thawline_expr::Expr;

use super::comparison;
use crate::plan::time::{Shape, Window};
use crate::plan::{Graph, Join, JoinKind, NodeId, Rank, Step};

pub fn push_filters(old: &Graph, roots: &mut [NodeId]) -> Result<Graph> {
    let mut pusher = Pusher {
        old,
        new: Graph::default(),
        is_shared: shared_nodes(old, roots),
        done: HashMap::new(),
    };
    for root in roots {
        *root = pusher.push(*root, Vec::new())?;
    }
    Ok(pusher.new)
}

fn shared_nodes(graph: &Graph, roots: &[NodeId]) -> Vec<bool> {
    // A rank without a bound and a join without a key are not worth sharing before a filter
    // completes them.
    let mut awaits_filter = Vec::new();
    for node in &graph.nodes {
        awaits_filter.push(match node.step.inner() {
            Step::Rank(rank) => rank.limit.is_none(),
            Step::Join(join) if join.kind == JoinKind::Inner => {
                join.keys.is_empty() || node.inputs.iter().any(|input| awaits_filter[*input])
            }
            Step::Project(_) => awaits_filter[node.inputs[0]],
            _ => false,
        });
    }
    let mut paths = vec![0_usize; graph.nodes.len()];
    roots.iter().for_each(|root| paths[*root] += 1);
    let mut is_shared = vec![false; paths.len()];
    for (id, node) in graph.nodes.iter().enumerate().rev() {
        is_shared[id] = paths[id] > 1 && !awaits_filter[id];
        let through = if is_shared[id] { 1 } else { paths[id] };
        node.inputs.iter().for_each(|input| paths[*input] = paths[*input].saturating_add(through));
    }
    is_shared
}

struct Pusher<'a> {
    old: &'a Graph,
    new: Graph,
    is_shared: Vec<bool>,
    done: HashMap<(NodeId, Vec<Expr>), NodeId>,
}

/// Takes out the conjuncts that `below` can restate over a step's input.
fn movable(
    conjuncts: &mut Vec<Expr>,
    may_fail_below: bool,
    below: impl Fn(&Expr) -> Option<Expr>,
) -> Vec<Expr> {
    let (mut moved, mut kept) = (Vec::new(), Vec::new());
    for conjunct in conjuncts.drain(..) {
        match below(&conjunct)
            .filter(|below| !below.can_fail() || may_fail_below && kept.is_empty())
        {
            Some(below) => moved.push(below),
            None => kept.push(conjunct),
        }
    }
    *conjuncts = kept;
    moved
}

/// A conjunct over the input, if it uses only outputs among `exprs` that are cheap to compute twice.
fn through(conjunct: &Expr, exprs: &[Expr]) -> Option<Expr> {
    let is_cheap = |expr: &Expr| {
        !expr.any(&|part| part.name().is_some_and(|name| !matches!(name, "CAST" | "$FIELD")))
    };
    conjunct
        .columns()
        .iter()
        .all(|column| exprs.get(*column).is_some_and(is_cheap))
        .then(|| conjunct.inline(exprs))
}

impl Pusher<'_> {
    /// The new node for `id` filtered by `conjuncts`.
    fn push(&mut self, id: NodeId, conjuncts: Vec<Expr>) -> Result<NodeId> {
        if self.is_shared[id] && !conjuncts.is_empty() {
            let shared = self.push(id, Vec::new())?;
            return self.new.filter(shared, conjuncts);
        }
        let task = (id, conjuncts);
        if let Some(done) = self.done.get(&task) {
            return Ok(*done);
        }
        let result = self.rewrite(id, task.1.clone())?;
        self.done.insert(task, result);
        Ok(result)
    }

    fn rewrite(&mut self, id: NodeId, mut conjuncts: Vec<Expr>) -> Result<NodeId> {
        let node = &self.old[id];
        let mut step = node.step.clone();
        let is_log = matches!(step, Step::Log(_));
        let moved = match if let Step::Log(inner) = &mut step { inner } else { &mut step } {
            Step::Filter(predicate) => {
                return self
                    .push(node.inputs[0], [predicate.clone().conjuncts(), conjuncts].concat());
            }
            Step::Join(join) => return self.join(join, &node.inputs, conjuncts),
            Step::Project(exprs) => {
                movable(&mut conjuncts, true, |conjunct| through(conjunct, exprs))
            }
            Step::Union => std::mem::take(&mut conjuncts),
            Step::Weigh(_)
            | Step::Unnest { .. }
            | Step::Window(Window { shape: Shape::Grid(_), .. }) => {
                let columns = self.old[node.inputs[0]].columns();
                movable(&mut conjuncts, false, |conjunct| through(conjunct, &columns))
            }
            // A constant condition must not take a global aggregate's input away.
            Step::Aggregate(aggregate) if !aggregate.keys.is_empty() && !is_log => {
                movable(&mut conjuncts, false, |conjunct| through(conjunct, &aggregate.keys))
            }
            Step::Rank(rank) => {
                bound(rank, &mut conjuncts);
                let is_partition = |column: &usize| {
                    rank.partition.iter().any(|key| key.as_column() == Some(*column))
                };
                movable(&mut conjuncts, false, |conjunct| {
                    conjunct.columns().iter().all(is_partition).then(|| conjunct.clone())
                })
            }
            _ => Vec::new(),
        };
        let inputs = node
            .inputs
            .iter()
            .map(|input| self.push(*input, moved.clone()))
            .collect::<Result<Vec<_>>>()?;
        let new = self.new.add(step, &inputs)?;
        self.new.rename(new, node.names());
        self.new.filter(new, conjuncts)
    }

    fn join(&mut self, join: &Join, inputs: &[NodeId], mut conjuncts: Vec<Expr>) -> Result<NodeId> {
        let width = join.payloads[0].len();
        let mut sides = [inputs[0], inputs[1]];
        for (side, input) in sides.iter_mut().enumerate() {
            let first = side * width;
            let own = first..first + join.payloads[side].len();
            let is_padded =
                join.kind.keeps_unmatched(1 - side) || side == 1 && !join.kind.emits_pairs();
            let mut moved = movable(&mut conjuncts, false, |conjunct| {
                (!is_padded && conjunct.columns().iter().all(|column| own.contains(column)))
                    .then(|| conjunct.map_columns(|column| column - first))
            });
            // An equality that can fail, such as `a.x + 1 = b.y`, is still the key of a join below, and
            // a comparison of times may be its interval.
            let is_cross_join = matches!(&self.old[*input].step, Step::Join(below) if below.kind == JoinKind::Inner);
            let is_own_equality = |conjunct: &mut Expr| {
                (conjunct.name() == Some("=")
                    || conjunct.args.len() == 2
                        && conjunct.args.iter().all(|arg| arg.ty.kind.is_timestamp()))
                    && conjunct.args.iter().all(|arg| !arg.is_constant())
                    && conjunct.columns().iter().all(|c| own.contains(c))
            };
            let equalities = conjuncts.extract_if(.., |conjunct| {
                is_cross_join && !is_padded && is_own_equality(conjunct)
            });
            moved.extend(equalities.map(|equality| equality.map_columns(|column| column - first)));
            *input = self.push(*input, moved)?;
        }
        let mut condition = join.conjuncts()?;
        if join.kind == JoinKind::Inner {
            condition.append(&mut conjuncts);
        }
        let new = self.new.join(join.kind, sides, condition, join.ttls_ms)?;
        self.new.filter(new, conjuncts)
    }
}

/// Takes upper bounds on the rank as the step's limit.
fn bound(rank: &mut Rank, conjuncts: &mut Vec<Expr>) {
    let rank_column = rank.payload.len();
    conjuncts.retain(|conjunct| {
        let Some((_, operator, other)) = comparison(conjunct, |column| column == rank_column)
        else {
            return true;
        };
        let (last, is_implied) = match (operator, other.as_literal()) {
            ("<=", Some(Value::Int(last))) => (last, true),
            ("<", Some(Value::Int(end))) => (end.saturating_sub(1), true),
            ("=", Some(Value::Int(only))) => (only, only == 1),
            // A bound that differs from row to row leaves every rank in play.
            ("<=" | "<" | "=", _) => (i64::MAX, false),
            _ => return true,
        };
        rank.limit = Some(rank.limit.unwrap_or(u64::MAX).min(last.max(0) as u64));
        !is_implied
    });
}
