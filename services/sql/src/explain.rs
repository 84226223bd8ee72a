//! Describes a plan: for each operator, how it is keyed and what it stores.

use serde::Serialize;
use thawline_expr::Expr;

use crate::plan::time::{Frame, Operation};
use crate::plan::{Function, JoinKind, Node, NodeId, Plan, Step};

#[derive(Clone, Serialize)]
pub struct Explanation {
    pub text: String,
    pub operators: Vec<OperatorExplanation>,
}

#[derive(Clone, Serialize)]
pub struct OperatorExplanation {
    pub id: NodeId,
    pub kind: &'static str,
    pub detail: String,
    pub inputs: Vec<NodeId>,
    pub shuffle_key: Option<Vec<String>>,
    pub changelog: &'static str,
    pub upsert_key: Option<Vec<String>>,
    pub stores: Option<String>,
    /// Whether the state grows with the input, for as long as the job runs.
    pub unbounded: bool,
}

pub fn explain(plan: &Plan) -> Explanation {
    let operators: Vec<_> = (0..plan.nodes.len()).map(|id| describe(plan, id)).collect();
    let mut text = String::new();
    for operator in &operators {
        let inputs: Vec<_> = operator.inputs.iter().map(|input| format!("#{input}")).collect();
        let from =
            if inputs.is_empty() { String::new() } else { format!(" <- {}", inputs.join(", ")) };
        text += &format!("#{} {}{from}: {}\n", operator.id, operator.kind, operator.detail);
        let key = |name, key: &Option<Vec<String>>| {
            key.as_ref().map(|key| format!("{name} ({})", key.join(", ")))
        };
        let facts = [
            Some(operator.changelog.to_owned()),
            key("upsert key", &operator.upsert_key),
            key("shuffle key", &operator.shuffle_key),
        ];
        text += &format!("    {}\n", facts.into_iter().flatten().collect::<Vec<_>>().join("; "));
        if let Some(stores) = &operator.stores {
            text += &format!(
                "    stores {stores}; {}\n",
                if operator.unbounded { "grows without bound" } else { "bounded" }
            );
        }
    }
    Explanation { text, operators }
}

fn pick(node: &Node, columns: &[usize]) -> Vec<String> {
    columns.iter().map(|column| node.fields[*column].name.clone()).collect()
}

fn show<'a>(node: &Node, exprs: impl IntoIterator<Item = &'a Expr>) -> Vec<String> {
    let names = node.names();
    exprs.into_iter().map(|expr| expr.show(&names)).collect()
}

fn describe(plan: &Plan, id: NodeId) -> OperatorExplanation {
    let node = &plan.nodes[id];
    let mut operator = OperatorExplanation {
        id,
        kind: "",
        detail: node.names().join(", "),
        inputs: node.inputs.clone(),
        shuffle_key: None,
        changelog: if node.is_updating { "updating" } else { "append-only" },
        upsert_key: node.unique_keys.first().map(|key| pick(node, key)),
        stores: None,
        unbounded: false,
    };
    describe_step(plan, &node.step, &mut operator);
    let is_live = |node: &Node| !matches!(node.step, Step::Values { .. });
    operator.unbounded &= node.inputs.iter().any(|input| is_live(&plan.nodes[*input]));
    if node.step.has_ttl() {
        operator.unbounded &=
            matches!(&node.step, Step::Join(join) if join.ttls_ms.contains(&None));
        operator.stores = operator.stores.map(|stores| format!("{stores}, until its TTL ends"));
    }
    operator
}

fn describe_step(plan: &Plan, step: &Step, operator: &mut OperatorExplanation) {
    let node = &plan.nodes[operator.id];
    let input = |side: usize| &plan.nodes[node.inputs[side]];
    let columns = operator.detail.clone();
    let mut keyed = |key: Vec<String>, stores: String, unbounded: bool| {
        (operator.shuffle_key, operator.stores, operator.unbounded) =
            (Some(key), Some(stores), unbounded);
    };
    let (kind, detail) = match step {
        Step::Source { scan, .. } => {
            let skips = scan.wanted.iter().all(|ranges| !ranges.is_empty());
            (
                "source",
                format!(
                    "{} ({columns}){}",
                    scan.table,
                    if skips { ", skipping lake data that the filters rule out" } else { "" }
                ),
            )
        }
        Step::Values { rows, .. } => ("values", format!("{} rows", rows.len())),
        Step::Project(exprs) => ("project", show(input(0), exprs).join(", ")),
        Step::Filter(predicate) => ("filter", show(input(0), [predicate]).concat()),
        Step::Union => ("union", columns),
        Step::Weigh(factor) => ("weigh", show(input(0), [factor]).concat()),
        Step::Unnest { collection, .. } => ("unnest", show(input(0), [collection]).concat()),
        Step::Changelog(step) => {
            let stores = if step.key.is_some() {
                "the latest row of each key, and a marker for each deleted key"
            } else {
                "the arrival of each row"
            };
            keyed(
                pick(input(0), step.key.as_ref().unwrap_or(&step.payload)),
                stores.to_owned(),
                true,
            );
            (if step.key.is_some() { "upsert" } else { "changelog" }, columns)
        }
        Step::Aggregate(step) => {
            let keeps_values = |call: &&crate::plan::AggregateCall| {
                call.distinct
                    || call.function == Function::Collect
                    || matches!(call.function, Function::Min | Function::Max)
                        && input(0).is_updating
            };
            let multisets = step.calls.iter().filter(keeps_values).count();
            let values = if multisets > 0 {
                format!(", and the distinct values of {multisets} of its calls")
            } else {
                String::new()
            };
            keyed(
                show(input(0), &step.keys),
                format!("one accumulator per key{values}"),
                !step.keys.is_empty() || multisets > 0,
            );
            ("aggregate", columns)
        }
        Step::Join(join) => {
            let key = |side: usize| show(input(side), join.keys.iter().map(|key| &key.sides[side]));
            let kept = |side: usize| match input(side)
                .is_unique_on(join.keys.iter().map(|key| &key.sides[side]))
            {
                true => "one row per key",
                false => "every row",
            };
            keyed(
                key(0),
                format!("{} of the left side and {} of the right", kept(0), kept(1)),
                true,
            );
            let names =
                [pick(input(0), &join.payloads[0]), pick(input(1), &join.payloads[1])].concat();
            let equalities =
                key(0).into_iter().zip(key(1)).map(|(left, right)| format!("{left} = {right}"));
            let condition: Vec<_> = equalities
                .chain(join.residual.iter().map(|residual| residual.show(&names)))
                .collect();
            let kind = match join.kind {
                JoinKind::Inner => "inner join",
                JoinKind::Left => "left join",
                JoinKind::Full => "full join",
                JoinKind::Semi => "semi join",
                JoinKind::Anti => "anti join",
                JoinKind::Mark => "mark join",
            };
            (
                kind,
                if condition.is_empty() {
                    "every pair".to_owned()
                } else {
                    condition.join(" AND ")
                },
            )
        }
        Step::Rank(rank) => {
            let limit = rank.limit.filter(|limit| *limit < i64::MAX as u64);
            let cap = limit.filter(|_| !input(0).is_updating);
            let stores = cap
                .map_or("every row, since one that leaves must be replaced".to_owned(), |cap| {
                    format!("the first {cap} of each key's rows")
                });
            keyed(
                show(input(0), &rank.partition),
                stores,
                cap.is_none() || !rank.partition.is_empty(),
            );
            let keys = show(input(0), rank.order.iter().map(|key| &key.expr));
            let order: Vec<_> = keys
                .iter()
                .zip(&rank.order)
                .map(|(name, key)| format!("{name}{}", if key.descending { " DESC" } else { "" }))
                .collect();
            let kind = if limit == Some(1) { "deduplicate" } else { "top-n" };
            (
                kind,
                format!(
                    "first {} by {}",
                    limit.map_or("rows".to_owned(), |limit| limit.to_string()),
                    order.join(", ")
                ),
            )
        }
        Step::Log(inner) => {
            describe_step(plan, inner, operator);
            (operator.kind, format!("{}, emitting every change", operator.detail))
        }
        Step::Window(_) => unreachable!("windows have been lowered"),
        Step::Closing(step) => {
            describe_step(plan, &step.inner, operator);
            (operator.stores, operator.unbounded) = (
                operator.stores.take().map(|stores| format!("{stores}, until the window closes")),
                false,
            );
            let kind = match *step.inner {
                Step::Aggregate(_) => "window aggregate",
                Step::Join(_) => "window join",
                _ => "window top-n",
            };
            (kind, operator.detail.clone())
        }
        Step::Timed(step) => {
            let (kind, stores, unbounded) = describe_timed(&step.operation);
            keyed(
                show(input(0), &step.inputs[0].keys),
                stores.to_owned(),
                unbounded && !step.inputs[0].keys.is_empty(),
            );
            (kind, columns)
        }
        Step::Publish { key, number, .. } => {
            keyed(
                pick(node, key),
                "the bootstrap's rows, until they are published".to_owned(),
                false,
            );
            ("sink", plan.sinks[*number].table.clone())
        }
        Step::Store { key, is_unique } => {
            let stores = if *is_unique {
                "each row under its key"
            } else {
                "each distinct row with its number of copies"
            };
            keyed(pick(node, key), stores.to_owned(), !key.is_empty());
            let owners = plan
                .views
                .iter()
                .filter(|view| view.stores.iter().any(|store| store.node == operator.id));
            let is_index = matches!(input(0).step, Step::Store { .. });
            (
                if is_index { "index" } else { "view" },
                owners.map(|view| view.name.as_str()).collect::<Vec<_>>().join(", "),
            )
        }
    };
    (operator.kind, operator.detail) = (kind, detail);
}

/// The kind, what it stores, and whether that grows with the keys.
fn describe_timed(operation: &Operation) -> (&'static str, &'static str, bool) {
    match operation {
        Operation::Sliding { .. } => {
            ("window aggregate", "one accumulator per key and per step of an open window", false)
        }
        Operation::Sessions { .. } => ("session", "the rows of open sessions", false),
        Operation::First { ttl_ms } => (
            "deduplicate",
            "a mark for each key, and its first row until the watermark passes",
            ttl_ms.is_none(),
        ),
        Operation::Over(over) => {
            let ends = over.ttl_ms.is_some() || matches!(over.frame, Frame::Range(Some(_)));
            ("over", "each key's frame, and rows until the watermark passes", !ends)
        }
        Operation::Interval { .. } => {
            ("interval join", "rows until the watermark passes their last partner", false)
        }
        Operation::Temporal { .. } => (
            "temporal join",
            "each key's current version, and rows until the watermark passes",
            true,
        ),
        Operation::Pattern(pattern) => (
            "pattern",
            "partial matches, and rows until the watermark passes",
            pattern.within_ms.is_none(),
        ),
    }
}
