//! Restates an updating node as the log of its changes.

use std::collections::HashMap;

use thawline_core::table::{Change, SourceColumn};
use thawline_core::{Kind, Result};
use thawline_expr::{Expr, call};

use super::time::no_watermark;
use super::{Graph, NodeId, Step};
use crate::bind::no_arrival_order;

#[derive(Clone, Copy, PartialEq)]
pub enum Detail {
    Changes,
    /// Each change's order also holds the watermark of the record that caused it.
    Timed,
    /// The same, but an update or a delete need not name the old row.
    Versions,
}

/// From the order of a change in a timed log.
pub fn cause_watermark(order: Expr) -> Expr {
    match &order.ty.kind {
        Kind::Row(fields) if fields[1].name == "step" => cause_watermark(order.field(0)),
        Kind::Row(_) => order.field(1),
        _ => no_watermark(),
    }
}

/// A node that appends a row for every change of `id`: its columns, the kind of change, its order.
pub fn log_of(graph: &mut Graph, id: NodeId, detail: Detail) -> Result<NodeId> {
    log(graph, id, detail, &mut HashMap::new())
}

/// Stands in a log for the order of rows that have none.
fn no_order() -> Expr {
    Expr::boolean(true)
}

fn log(
    graph: &mut Graph,
    id: NodeId,
    detail: Detail,
    known: &mut HashMap<NodeId, NodeId>,
) -> Result<NodeId> {
    if let Some(log) = known.get(&id) {
        return Ok(*log);
    }
    let node = graph[id].clone();
    let insert = Expr::integer(Change::Insert as i64);
    let suffix = |graph: &Graph, log: NodeId| graph[log].columns().split_off(graph.width(log) - 2);
    let what = if detail == Detail::Changes { "TO_CHANGELOG" } else { "event time over updates" };
    let cause = |order: Expr, watermark: Option<Expr>| match detail {
        Detail::Changes => Ok(order),
        _ => call("ROW", vec![order, watermark.unwrap_or_else(no_watermark)]),
    };
    let log = match &node.step {
        Step::Source { scan, .. } => {
            let find = |wanted| {
                scan.columns
                    .iter()
                    .position(|column| *column == wanted)
                    .map(|column| node.column(column))
            };
            let order = cause(
                find(SourceColumn::Order).unwrap_or_else(no_order),
                find(SourceColumn::Watermark),
            )?;
            graph.project(id, [node.columns(), vec![insert, order]].concat())?
        }
        Step::Changelog(step) => {
            let input = &graph[node.inputs[0]];
            // The optimizer has put the watermark last.
            let order = cause(
                input.column(step.order),
                input.columns().pop().filter(|last| last.ty == no_watermark().ty),
            )?;
            let is_its_own_log = match detail {
                Detail::Changes => step.is_complete,
                Detail::Timed => step.key.is_none(),
                Detail::Versions => true,
            };
            if is_its_own_log {
                let columns = step
                    .payload
                    .iter()
                    .chain([&step.order, &step.change])
                    .map(|column| input.column(*column));
                graph.project(node.inputs[0], columns.chain([order]).collect())?
            } else {
                let log = graph
                    .project(node.inputs[0], [input.columns(), vec![insert, order]].concat())?;
                graph.add(Step::Log(node.step.clone().into()), &[log])?
            }
        }
        Step::Project(exprs) => {
            let log = self::log(graph, node.inputs[0], detail, known)?;
            graph.project(log, [exprs.clone(), suffix(graph, log)].concat())?
        }
        Step::Filter(predicate) => {
            let log = self::log(graph, node.inputs[0], detail, known)?;
            graph.filter(log, vec![predicate.clone()])?
        }
        Step::Unnest { .. } => {
            let log = self::log(graph, node.inputs[0], detail, known)?;
            let unnested = graph.add(node.step.clone(), &[log])?;
            let mut columns = graph[unnested].columns();
            columns[graph.width(log) - 2..].rotate_left(2);
            graph.project(unnested, columns)?
        }
        Step::Aggregate(_) | Step::Rank(_) => {
            let log = self::log(graph, node.inputs[0], detail, known)?;
            if suffix(graph, log)[1].ty == no_order().ty {
                return Err(no_arrival_order(&format!("{what} of an aggregate or a Top-N")));
            }
            graph.add(Step::Log(node.step.clone().into()), &[log])?
        }
        Step::Log(_) if detail == Detail::Changes => graph.project(
            id,
            [node.columns(), vec![insert, node.column(node.fields.len() - 1)]].concat(),
        )?,
        Step::Union => {
            let logs = node
                .inputs
                .iter()
                .map(|input| self::log(graph, *input, detail, known))
                .collect::<Result<Vec<_>>>()?;
            if logs.iter().any(|log| suffix(graph, *log)[1].ty != suffix(graph, logs[0])[1].ty) {
                return Err(no_arrival_order(&format!("{what} of this UNION")));
            }
            graph.add(Step::Union, &logs)?
        }
        _ if node.is_updating => return Err(no_arrival_order(what)),
        _ => graph.project(id, [node.columns(), vec![insert, no_order()]].concat())?,
    };
    known.insert(id, log);
    Ok(log)
}
