//! Drops the columns that nothing uses, from every step down to the sources, and merges
//! neighbouring projections. State holds only what is left.

use std::collections::BTreeSet;

use thawline_core::Result;
use thawline_core::table::{Change, SourceColumn};
use thawline_expr::{Expr, call};

use crate::plan::time::TimedInput;
use crate::plan::{Graph, JoinKind, Node, NodeId, Step};

type Columns = BTreeSet<usize>;

/// A node of the new graph, and where each kept column of the old node is in it.
#[derive(Clone, Default)]
struct Moved {
    node: NodeId,
    places: Vec<Option<usize>>,
}

impl Moved {
    fn place(&self, column: usize) -> usize {
        self.places[column].expect("a column in use was kept")
    }

    fn restate(&self, expr: &Expr) -> Expr {
        expr.map_columns(|column| self.place(column))
    }
}

/// Each root keeps all its columns, in order.
pub fn prune(old: &Graph, roots: &mut [NodeId]) -> Result<Graph> {
    let mut used: Vec<Option<Columns>> = vec![None; old.nodes.len()];
    let mut consumers = vec![0; old.nodes.len()];
    for root in roots.iter() {
        used[*root] = Some((0..old.width(*root)).collect());
        consumers[*root] += 1;
    }
    // Each step without its unused outputs, and the old positions of those it still has.
    let mut narrowed = vec![None; old.nodes.len()];
    for (id, node) in old.nodes.iter().enumerate().rev() {
        let Some(wanted) = used[id].take() else { continue };
        let widths: Vec<_> = node.inputs.iter().map(|input| old.width(*input)).collect();
        let mut step = node.step.clone();
        let (kept, needs) = narrow(&mut step, &wanted, node.fields.len(), &widths);
        for (input, columns) in node.inputs.iter().zip(needs) {
            used[*input].get_or_insert_default().extend(columns);
            consumers[*input] += 1;
        }
        narrowed[id] = Some((step, kept));
    }
    let mut new = Graph::default();
    let mut moved = vec![Moved::default(); old.nodes.len()];
    for (id, (step, kept)) in
        narrowed.into_iter().enumerate().filter_map(|(id, narrowed)| Some((id, narrowed?)))
    {
        let inputs: Vec<_> = old[id].inputs.iter().map(|input| moved[*input].clone()).collect();
        let is_sole_consumer = old[id].inputs.iter().all(|input| consumers[*input] == 1);
        moved[id] = rebuild(&mut new, &old[id], step, &kept, &inputs, is_sole_consumer)?;
    }
    roots.iter_mut().for_each(|root| *root = moved[*root].node);
    Ok(reachable(new, roots))
}

fn keep<T>(items: &mut Vec<T>, is_kept: impl Fn(usize) -> bool) {
    let mut positions = 0..;
    items.retain(|_| positions.next().is_some_and(&is_kept));
}

/// Removes unwanted outputs from a step. Gives the outputs left, and what each input must supply.
fn narrow(
    step: &mut Step,
    wanted: &Columns,
    width: usize,
    input_widths: &[usize],
) -> (Columns, Vec<Columns>) {
    let mut kept = wanted.clone();
    let is_wanted = |column| wanted.contains(&column);
    let mut needs = Columns::new();
    match step {
        Step::Source { scan, fields, unique_key, watermark, .. } => {
            watermark.take_if(|_| {
                !wanted.iter().any(|column| scan.columns[*column] == SourceColumn::Watermark)
            });
            kept.extend(watermark.iter().flat_map(Expr::columns));
            *watermark = watermark
                .take()
                .map(|expr| expr.map_columns(|column| kept.range(..column).count()));
            keep(&mut scan.columns, |column| kept.contains(&column));
            keep(fields, |column| kept.contains(&column));
            *unique_key = unique_key.take().and_then(|key| {
                key.iter().map(|column| kept.iter().position(|kept| kept == column)).collect()
            });
        }
        Step::Values { rows, types } => {
            rows.iter_mut().for_each(|row| keep(row, is_wanted));
            keep(types, is_wanted);
        }
        Step::Project(exprs) => keep(exprs, is_wanted),
        Step::Union => return (kept.clone(), vec![kept; input_widths.len()]),
        Step::Filter(_) | Step::Weigh(_) | Step::Unnest { .. } => {
            needs.extend(wanted.range(..input_widths[0]))
        }
        Step::Store { .. } | Step::Publish { .. } => needs.extend(0..width),
        Step::Changelog(step) => {
            step.with_order = is_wanted(step.payload.len());
            keep(&mut step.payload, is_wanted);
            needs
                .extend(step.payload.iter().chain(step.key.iter().flatten()).chain([&step.change]));
            needs.extend((step.with_order || step.key.is_some()).then_some(step.order));
        }
        Step::Aggregate(step) => {
            kept.extend(0..step.keys.len());
            keep(&mut step.calls, |call| is_wanted(step.keys.len() + call));
        }
        Step::Rank(step) => {
            step.with_rank = is_wanted(step.payload.len());
            keep(&mut step.payload, is_wanted);
            needs.extend(&step.payload);
        }
        Step::Log(inner) => {
            let (mut kept, mut needs) = narrow(
                inner,
                &wanted.range(..width - 2).copied().collect(),
                width - 2,
                input_widths,
            );
            kept.extend(width - 2..width);
            needs[0].extend(input_widths[0] - 2..input_widths[0]);
            return (kept, needs);
        }
        Step::Window(_) => unreachable!("windows have been lowered"),
        Step::Closing(step) => {
            let (kept, mut needs) = narrow(&mut step.inner, wanted, width, input_widths);
            needs
                .iter_mut()
                .zip(&step.lateness)
                .for_each(|(needs, own)| needs.extend(own.iter().flat_map(Expr::columns)));
            return (kept, needs);
        }
        Step::Timed(step) => {
            let mut first = if step.emits_keys() { step.inputs[0].keys.len() } else { 0 };
            kept.extend((0..first).chain(width - step.added_fields().len()..width));
            let narrow_input = |input: &mut TimedInput| {
                let own = first;
                first += input.payload.len();
                keep(&mut input.payload, |column| is_wanted(own + column));
                let computed: Columns = input.exprs_mut().flat_map(|expr| expr.columns()).collect();
                computed.into_iter().chain(input.payload.iter().copied()).collect()
            };
            return (kept, step.inputs.iter_mut().map(narrow_input).collect());
        }
        Step::Join(join) => {
            let left_width = join.payloads[0].len();
            let mut stored: Columns = wanted
                .iter()
                .copied()
                .filter(|column| *column < left_width || join.kind.emits_pairs())
                .collect();
            stored.extend(join.residual.iter().flat_map(Expr::columns));
            join.residual = join
                .residual
                .take()
                .map(|residual| residual.map_columns(|column| stored.range(..column).count()));
            let needs = [0, 1].map(|side| {
                keep(&mut join.payloads[side], |column| {
                    stored.contains(&(side * left_width + column))
                });
                join.payloads[side]
                    .iter()
                    .copied()
                    .chain(join.keys.iter().flat_map(|key| key.sides[side].columns()))
                    .collect()
            });
            stored.retain(|column| *column < left_width || join.kind.emits_pairs());
            stored.extend((join.kind == JoinKind::Mark).then_some(left_width));
            return (stored, needs.to_vec());
        }
    }
    needs.extend(step.exprs_mut().iter().flat_map(|expr| expr.columns()));
    (kept, vec![needs])
}

/// Points a narrowed step at its inputs' new columns.
fn restate(step: &mut Step, inputs: &[Moved]) {
    let move_all = |columns: &mut Vec<usize>, input: &Moved| {
        columns.iter_mut().for_each(|column| *column = input.place(*column))
    };
    match step {
        Step::Log(inner) => return restate(inner, inputs),
        Step::Closing(step) => {
            for (own, input) in step.lateness.iter_mut().zip(inputs) {
                *own = own.each_ref().map(|expr| input.restate(expr));
            }
            return restate(&mut step.inner, inputs);
        }
        Step::Timed(step) => {
            for (own, input) in step.inputs.iter_mut().zip(inputs) {
                move_all(&mut own.payload, input);
                own.exprs_mut().for_each(|expr| *expr = input.restate(expr));
            }
            return;
        }
        Step::Join(join) => {
            for (side, input) in inputs.iter().enumerate() {
                move_all(&mut join.payloads[side], input);
                join.keys
                    .iter_mut()
                    .for_each(|key| key.sides[side] = input.restate(&key.sides[side]));
            }
            return;
        }
        Step::Changelog(step) => {
            step.key
                .iter_mut()
                .chain([&mut step.payload])
                .for_each(|columns| move_all(columns, &inputs[0]));
            step.change = inputs[0].place(step.change);
            step.order = inputs[0].places[step.order].unwrap_or_default();
        }
        Step::Rank(step) => move_all(&mut step.payload, &inputs[0]),
        _ => {}
    }
    if let Some(input) = inputs.first() {
        step.exprs_mut().into_iter().for_each(|expr| *expr = input.restate(expr));
    }
}

fn rebuild(
    new: &mut Graph,
    old: &Node,
    mut step: Step,
    kept: &Columns,
    inputs: &[Moved],
    is_sole_consumer: bool,
) -> Result<Moved> {
    restate(&mut step, inputs);
    let mut nodes: Vec<_> = inputs.iter().map(|input| input.node).collect();
    let mut places: Vec<_> = (0..old.fields.len())
        .map(|column| kept.contains(&column).then(|| kept.range(..column).count()))
        .collect();
    let select = |new: &mut Graph, input: NodeId, columns: Vec<usize>| {
        new.project(input, columns.into_iter().map(|c| new[input].column(c)).collect())
    };
    let node = match step {
        Step::Project(mut exprs) => {
            if let Step::Project(below) = &new[nodes[0]].step
                && can_merge(&exprs, below, is_sole_consumer)
            {
                exprs = exprs.iter().map(|expr| expr.inline(below)).collect();
                nodes[0] = new[nodes[0]].inputs[0];
            }
            let node = new.project(nodes[0], exprs)?;
            if node != nodes[0] {
                new.rename(node, kept.iter().map(|column| old.fields[*column].name.clone()));
            }
            node
        }
        Step::Union => {
            for (node, input) in nodes.iter_mut().zip(inputs) {
                *node =
                    select(new, *node, kept.iter().map(|column| input.place(*column)).collect())?;
            }
            new.add(step, &nodes)?
        }
        // Where nothing asks for the order of rows, a retraction needs no state: it is a weight of -1.
        Step::Changelog(step) if step.key.is_none() && !step.with_order => {
            let removals =
                [Change::UpdateBefore, Change::Delete].map(|change| Expr::integer(change as i64));
            let removes =
                call("IN", [vec![new[nodes[0]].column(step.change)], removals.to_vec()].concat())?;
            let weighed = new.add(
                Step::Weigh(call("CASE", vec![removes, Expr::integer(-1), Expr::integer(1)])?),
                &nodes,
            )?;
            select(new, weighed, step.payload)?
        }
        Step::Filter(_) | Step::Weigh(_) | Step::Unnest { .. } => {
            let added = (new.width(nodes[0])..).map(Some);
            places = inputs[0].places.iter().copied().chain(added).take(places.len()).collect();
            new.add(step, &nodes)?
        }
        _ => new.add(step, &nodes)?,
    };
    Ok(Moved { node, places })
}

/// Whether inlining `below` into `exprs` computes nothing twice, and keeps the tree shallow.
fn can_merge(exprs: &[Expr], below: &[Expr], is_sole_consumer: bool) -> bool {
    let mut computed = Vec::new();
    for expr in exprs {
        expr.visit(&mut |part| {
            computed.extend(part.as_column().filter(|column| !below[*column].args.is_empty()))
        });
    }
    let only_moves = exprs.iter().all(|expr| expr.args.is_empty());
    computed.is_empty()
        || is_sole_consumer
            && only_moves
            && computed.len() == computed.iter().collect::<BTreeSet<_>>().len()
}

/// Leaves out the nodes that merging has made unreachable.
fn reachable(graph: Graph, roots: &mut [NodeId]) -> Graph {
    let mut is_live = vec![false; graph.nodes.len()];
    roots.iter().for_each(|root| is_live[*root] = true);
    for (id, node) in graph.nodes.iter().enumerate().rev() {
        let is_used = is_live[id];
        node.inputs.iter().for_each(|input| is_live[*input] |= is_used);
    }
    let new_ids: Vec<_> = is_live
        .iter()
        .scan(0, |next, is_live| Some(std::mem::replace(next, *next + usize::from(*is_live))))
        .collect();
    let mut nodes = graph.nodes;
    keep(&mut nodes, |id| is_live[id]);
    nodes
        .iter_mut()
        .flat_map(|node| &mut node.inputs)
        .chain(roots)
        .for_each(|id| *id = new_ids[*id]);
    let mut compact = Graph::default();
    compact.nodes = nodes;
    compact
}
