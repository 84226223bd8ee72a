//! A reader's planned query. One that only picks rows and columns of a view is answered from stored
//! bytes, like a lookup; any other runs on the operators.

use std::sync::Arc;

use thawline_core::sort::Spill;
use thawline_core::{Code, Field, Kind, Result, Value, codec, error, json};
use thawline_expr::{Expr, Op, evaluate_constant};
use thawline_sql::plan::{JoinKind, Plan, SortKey, Step};
use thawline_sql::{NOW, Query};
use thawline_state::Snapshot;

use super::answer::COMPUTED;
use super::constraints::Restriction;
use super::evaluation::{declared, evaluate, moved_order, view_of};
use super::{Access, Bookmark, Collector, Constraints, Limits, Rows, lookup};
use crate::worker::Dataflow;

pub struct Arguments<'a> {
    pub parameters: &'a [serde_json::Value],
    pub now_ms: i64,
}

impl Arguments<'_> {
    fn bind(&self, expr: &Expr) -> Result<Expr> {
        let mut failure = None;
        let bound = expr.replace(&mut |part| match part.op {
            Op::Parameter(index) => {
                let value = json::read(&self.parameters[index], &part.ty.kind);
                let refusal = |error: thawline_core::Error| {
                    error.with_code(Code::BadRequest).context(format!("parameter ${}", index + 1))
                };
                Some(Expr::literal(
                    value.map_err(|error| failure = Some(refusal(error))).unwrap_or_default(),
                    part.ty.kind.clone(),
                ))
            }
            _ => (part.name() == Some(NOW))
                .then(|| Expr::literal(self.now_ms * 1000, part.ty.kind.clone())),
        });
        failure.map_or(Ok(bound), Err)
    }
}

/// A query over one view's columns, whose conditions are all restrictions.
struct Selection {
    view: usize,
    columns: Vec<usize>,
    conjuncts: Vec<Expr>,
    order: Vec<SortKey>,
}

pub struct Prepared {
    plan: Arc<Plan>,
    query: Query,
    selection: Option<Selection>,
}

fn selection(query: &Query, plan: &Plan) -> Option<Selection> {
    let mut node = &query.nodes[query.root];
    let (mut columns, mut conjuncts) = (node.columns(), Vec::new());
    loop {
        let below = match &node.step {
            Step::Filter(predicate) => {
                conjuncts.extend(predicate.clone().conjuncts());
                node.columns()
            }
            Step::Project(exprs) => exprs.clone(),
            Step::Source { scan, .. } => (0..scan.columns.len())
                .map(|column| Some(Expr::column(declared(scan, column)?, &node.fields[column].ty)))
                .collect::<Option<_>>()?,
            _ => return None,
        };
        columns.iter_mut().chain(&mut conjuncts).for_each(|expr| *expr = expr.inline(&below));
        let mut columns: Vec<_> = columns.iter().map(Expr::as_column).collect::<Option<_>>()?;
        conjuncts.iter().all(|conjunct| Restriction::of(conjunct).is_some()).then_some(())?;
        if let Step::Source { scan, .. } = &node.step {
            let order = moved_order(&query.order, |column| Some(columns[column]))?;
            columns.truncate(query.fields.len());
            return Some(Selection {
                view: plan.views.iter().position(|view| std::ptr::eq(view, view_of(plan, scan)))?,
                columns,
                conjuncts,
                order,
            });
        }
        node = &query.nodes[node.inputs[0]];
    }
}

impl Prepared {
    pub fn new(query: Query, plan: Arc<Plan>) -> Self {
        Self { selection: selection(&query, &plan), plan, query }
    }

    pub fn fields(&self) -> &[Field] {
        &self.query.fields
    }

    /// The parameters whose values are finer or wider than the types they took from their context, as
    /// 2.5 is beside an INT column, each with a type that holds it. Such a query is planned again.
    pub fn misfits(&self, parameters: &[serde_json::Value]) -> Vec<(usize, Kind)> {
        let misfit = |(index, ty): &(usize, thawline_core::Type)| {
            let value =
                parameters.get(*index).filter(|value| json::read(value, &ty.kind).is_err())?;
            let wider: Vec<_> = match ty.kind {
                Kind::TimestampLtz(_) => (6..=9).map(Kind::TimestampLtz).collect(),
                Kind::Date | Kind::Timestamp(_) => (6..=9).map(Kind::Timestamp).collect(),
                _ if ty.kind.is_numeric() => [Kind::BigInt]
                    .into_iter()
                    .chain((0..=38).map(|scale| Kind::Decimal(38, scale)))
                    .chain([Kind::Double])
                    .collect(),
                _ => Vec::new(),
            };
            wider
                .into_iter()
                .find(|kind| json::read(value, kind).is_ok())
                .map(|kind| (*index, kind))
        };
        self.query.parameters.iter().filter_map(misfit).collect()
    }

    fn count(&self, expr: &Option<Expr>, arguments: &Arguments) -> Result<Option<usize>> {
        let Some(expr) = expr else { return Ok(None) };
        match codec::read(
            &mut &evaluate_constant(&arguments.bind(expr)?, self.plan.zone())?[..],
            &Kind::BigInt,
        ) {
            Value::Int(count @ 0..) => Ok(Some(count as usize)),
            _ => Err(error!(BadRequest, "LIMIT and OFFSET must be zero or more")),
        }
    }

    /// The answer if it comes straight from stored rows.
    pub fn select(
        &self,
        snapshot: &Snapshot,
        arguments: &Arguments,
        from: Option<&Bookmark>,
        limits: &Limits,
    ) -> Result<Option<Rows>> {
        let wanted = self.query.parameters.iter().map(|(index, _)| index + 1).max().unwrap_or(0);
        let given = arguments.parameters.len();
        if given != wanted {
            return Err(error!(BadRequest, "the query takes {wanted} parameters, not {given}")
                .with_hint("Send them as \"params\": [...], with $1 first."));
        }
        let Some(selection) = self.selection.as_ref().filter(|_| self.query.offset.is_none())
        else {
            return Ok(None);
        };
        let (view, mut constraints) = (&self.plan.views[selection.view], Constraints::default());
        for restriction in selection.conjuncts.iter().filter_map(Restriction::of) {
            let evaluate =
                |constant: &Expr| evaluate_constant(&arguments.bind(constant)?, self.plan.zone());
            if !constraints.restrict(&restriction, evaluate)? {
                return Ok(None);
            }
        }
        let access = Access::choose(view, &constraints, &selection.order);
        // A bookmark does not count rows, so it cannot carry a LIMIT over to the next page.
        let limit = self.count(&self.query.limit, arguments)?;
        let fits_one_page = limit.is_none_or(|limit| limit <= limits.rows && from.is_none());
        if !access.is_ordered || !fits_one_page {
            return Ok(None);
        }
        let limits = Limits { rows: limit.unwrap_or(limits.rows), ..*limits };
        let Some(mut rows) =
            lookup(snapshot, &access, &constraints, &selection.columns, from, &limits)?
        else {
            return Ok(None);
        };
        if limit == Some(rows.len()) {
            rows.next = None;
        }
        Ok((limit.is_none() || rows.next.is_none()).then_some(rows))
    }

    pub fn execute(
        &self,
        snapshot: &Snapshot,
        arguments: &Arguments,
        from: Option<&Bookmark>,
        limits: &Limits,
        spill: &Spill,
    ) -> Result<Rows> {
        if let Some(rows) = self.select(snapshot, arguments, from, limits)? {
            return Ok(rows);
        }
        let given = match from {
            Some(from) if from.store != COMPUTED => {
                return Err(error!(BadRequest, "the cursor belongs to another read"));
            }
            _ => from.map_or(0, |from| from.copies_done as usize),
        };
        let skipped = self.count(&self.query.offset, arguments)?.unwrap_or(0).saturating_add(given);
        let left = self
            .count(&self.query.limit, arguments)?
            .map_or(usize::MAX, |limit| limit.saturating_sub(given));
        let mut nodes = self.query.nodes.clone();
        for expr in nodes.iter_mut().flat_map(|node| node.step.exprs_mut()) {
            *expr = arguments.bind(expr)?;
        }
        let may_retract = nodes
            .iter()
            .any(|node| matches!(&node.step, Step::Join(join) if join.kind == JoinKind::Full));
        let wanted = skipped.saturating_add(left.min(limits.rows + 1));
        let collector = Collector::new(
            self.query.order.clone(),
            self.query.fields.len(),
            wanted,
            may_retract,
            *limits,
        );
        let flow = Dataflow::new(nodes, self.plan.zone(), spill.clone())?;
        let mut collector = evaluate(
            &flow,
            self.query.root,
            &self.query.order,
            collector,
            &self.plan,
            snapshot,
            limits,
        )?;
        let mut rows = Rows::default();
        if !collector.rows().skip(skipped).take(left).all(|row| rows.push(row, limits)) {
            rows.next = Some(Bookmark {
                store: COMPUTED,
                key: Vec::new(),
                copies_done: (given + rows.len()) as u64,
            });
        }
        Ok(rows)
    }
}
