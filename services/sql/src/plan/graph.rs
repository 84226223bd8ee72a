//! Builds a plan's nodes. Adding a step that is already there gives the existing node, which is how
//! views come to share work.

use std::collections::HashMap;
use std::ops::Index;

use thawline_core::{Result, error};
use thawline_expr::{Expr, Op};

use super::{Join, JoinKey, JoinKind, Node, NodeId, Step, properties};

const MAX_NODES: usize = 10_000;
const MAX_COLUMNS: usize = 10_000;

#[derive(Default)]
pub struct Graph {
    pub nodes: Vec<Node>,
    known: HashMap<(Step, Vec<NodeId>), NodeId>,
}

impl Index<NodeId> for Graph {
    type Output = Node;

    fn index(&self, id: NodeId) -> &Node {
        &self.nodes[id]
    }
}

impl Graph {
    pub fn add(&mut self, step: Step, inputs: &[NodeId]) -> Result<NodeId> {
        let identity = (step, inputs.to_vec());
        if let Some(id) = self.known.get(&identity) {
            return Ok(*id);
        }
        let step = identity.0.clone();
        if step.find_expr(|expr| matches!(expr.op, Op::Outer(_))).is_some() {
            return Err(error!(
                Unsupported,
                "a subquery uses a column of its enclosing query outside WHERE"
            )
            .with_hint(
                "Refer to the enclosing query in the subquery's own WHERE clause, or use a join.",
            ));
        }
        let nodes: Vec<_> = inputs.iter().map(|input| &self[*input]).collect();
        let node = Node {
            fields: properties::fields(&step, &nodes),
            is_updating: properties::is_updating(&step, &nodes),
            unique_keys: properties::unique_keys(&step, &nodes),
            inputs: inputs.to_vec(),
            step,
        };
        if self.nodes.len() == MAX_NODES || node.fields.len() > MAX_COLUMNS {
            return Err(error!(LimitExceeded, "the plan has more than {MAX_NODES} steps, or a step has more than {MAX_COLUMNS} columns").with_hint("Split the SQL into smaller parts."));
        }
        self.nodes.push(node);
        self.known.insert(identity, self.nodes.len() - 1);
        Ok(self.nodes.len() - 1)
    }

    pub fn width(&self, id: NodeId) -> usize {
        self[id].fields.len()
    }

    pub fn project(&mut self, input: NodeId, exprs: Vec<Expr>) -> Result<NodeId> {
        if exprs == self[input].columns() {
            return Ok(input);
        }
        self.add(Step::Project(exprs), &[input])
    }

    /// Gives computed columns the names that the script gave them, for plans and messages.
    pub fn rename(&mut self, id: NodeId, names: impl IntoIterator<Item = String>) {
        if matches!(self[id].step, Step::Project(_)) {
            self.nodes[id].fields.iter_mut().zip(names).for_each(|(field, name)| field.name = name);
        }
    }

    pub fn filter(&mut self, input: NodeId, conjuncts: Vec<Expr>) -> Result<NodeId> {
        Expr::all(conjuncts)
            .map_or(Ok(input), |predicate| self.add(Step::Filter(predicate), &[input]))
    }

    /// One row of no columns.
    pub fn unit(&mut self) -> Result<NodeId> {
        self.add(Step::Values { rows: vec![Vec::new()], types: Vec::new() }, &[])
    }

    /// Joins on conjuncts over the columns of both inputs. Equalities become the key, and a
    /// condition on one side filters that side where the kind of join allows.
    pub fn join(
        &mut self,
        kind: JoinKind,
        inputs: [NodeId; 2],
        conjuncts: Vec<Expr>,
        ttls_ms: [Option<u64>; 2],
    ) -> Result<NodeId> {
        let width = self.width(inputs[0]);
        let side_of = |expr: &Expr| {
            let columns = expr.columns();
            let [first, last] =
                [columns.first()?, columns.last()?].map(|column| usize::from(*column >= width));
            (first == last).then_some(first)
        };
        let local = |expr: &Expr| {
            expr.map_columns(|column| if column < width { column } else { column - width })
        };
        let (mut keys, mut filters, mut rest) = (Vec::new(), [Vec::new(), Vec::new()], Vec::new());
        for conjunct in conjuncts.into_iter().flat_map(Expr::conjuncts) {
            let nulls_match = conjunct.name() == Some("IS NOT DISTINCT FROM");
            if (nulls_match || conjunct.name() == Some("="))
                && let (Some(first), Some(second)) =
                    (side_of(&conjunct.args[0]), side_of(&conjunct.args[1]))
                && first != second
            {
                // A key is computed for every row, so one that can fail stays behind its guards.
                let guarded = |key: &Expr, side| {
                    let guards =
                        rest.iter().filter(|guard| side_of(guard) == Some(side)).cloned().collect();
                    match Expr::all(guards).filter(|_| key.can_fail() && !nulls_match) {
                        Some(guard) => thawline_expr::call(
                            "CASE",
                            vec![guard, key.clone(), Expr::null(key.ty.kind.clone())],
                        ),
                        None => Ok(key.clone()),
                    }
                };
                let sides = [
                    local(&guarded(&conjunct.args[first], 0)?),
                    local(&guarded(&conjunct.args[second], 1)?),
                ];
                let key = JoinKey { sides, nulls_match };
                keys.extend((!keys.contains(&key)).then_some(key));
            } else if let Some(side) = side_of(&conjunct)
                .filter(|side| !kind.keeps_unmatched(*side) && !conjunct.can_fail())
            {
                filters[side].push(local(&conjunct));
            } else {
                rest.push(conjunct);
            }
        }
        let [left_filters, right_filters] = filters;
        let inputs =
            [self.filter(inputs[0], left_filters)?, self.filter(inputs[1], right_filters)?];
        let payloads = inputs.map(|input| (0..self.width(input)).collect());
        // A filter runs on whole batches, which is faster than a residual that runs key by key.
        let after = if kind == JoinKind::Inner { std::mem::take(&mut rest) } else { Vec::new() };
        let join = self.add(
            Step::Join(Join { kind, keys, residual: Expr::all(rest), payloads, ttls_ms }),
            &inputs,
        )?;
        self.filter(join, after)
    }
}

impl Join {
    /// The whole condition, over the columns of both inputs, for a join that has not been pruned.
    pub fn conjuncts(&self) -> Result<Vec<Expr>> {
        let equality = |key: &JoinKey| {
            let sides = vec![
                key.sides[0].clone(),
                key.sides[1].map_columns(|column| column + self.payloads[0].len()),
            ];
            thawline_expr::call(if key.nulls_match { "IS NOT DISTINCT FROM" } else { "=" }, sides)
        };
        self.keys.iter().map(equality).chain(self.residual.clone().map(Ok)).collect()
    }
}
