//! Plans a reader's `SELECT` over the views of one job.

use std::sync::Arc;

use thawline_core::table::{Scan, SourceColumn};
use thawline_core::{Field, Kind, Result, Type, error};
use thawline_expr::{Expr, Op};

use crate::bind::{Binder, Column, Relation};
use crate::optimize::{prune, push_filters};
use crate::plan::{Graph, Node, NodeId, Plan, SortKey, Step};
use crate::syntax::Parser;
use crate::syntax::ast::{self, Form, Name};

/// The call that stands for the moment at which a query runs.
pub const NOW: &str = "$NOW";

/// A parsed statement.
pub struct Select(ast::Query);

impl Select {
    pub fn parse(sql: &str) -> Result<Self> {
        Parser::new(sql)?.only_query().map(Self)
    }
}

pub struct Query {
    /// Each source's table is a view of the job. The last node gives `fields`, then the sort keys.
    pub nodes: Vec<Node>,
    pub root: NodeId,
    pub fields: Vec<Field>,
    /// Over the root's columns.
    pub order: Vec<SortKey>,
    pub limit: Option<Expr>,
    pub offset: Option<Expr>,
    /// Each use of a parameter, with the type that it has there.
    pub parameters: Vec<(usize, Type)>,
}

/// `find` gives the plan of a job (named or not) and the index of a view in it, or the reason why
/// the caller may not read it. A parameter with no entry in `typed` takes its type from its context.
pub fn plan_query(
    select: &Select,
    typed: &[(usize, Kind)],
    mut find: impl FnMut(Option<&str>, &str) -> Result<(Arc<Plan>, usize)>,
) -> Result<Query> {
    let mut resolve = |graph: &mut Graph, parts: &[Name]| {
        let (plan, view) = match parts {
            [view] => find(None, &view.text)?,
            [job, view] => find(Some(&job.text), &view.text)?,
            _ => return Err(error!(InvalidSql, "a view is named job.view")),
        };
        let view = &plan.views[view];
        let columns = (0..view.fields.len()).map(SourceColumn::Declared).collect();
        let scan = Scan { table: view.name.clone(), columns, wanted: Vec::new() };
        let node = graph.add(
            Step::Source {
                scan,
                fields: view.fields.clone(),
                unique_key: view.key.clone(),
                mention: graph.nodes.len(),
                watermark: None,
            },
            &[],
        )?;
        Ok(Relation::of(graph, node))
    };
    let mut binder = Binder::default();
    binder.resolver = Some(&mut resolve);
    binder.typed_parameters = typed;
    let selected = binder.unlimited(&select.0, None)?;
    let mut selected = binder.settle(selected)?;
    let fields: Vec<_> = selected
        .relation
        .columns
        .iter()
        .map(|Column { name, expr, .. }| Field::new(name, expr.ty.clone()))
        .collect();
    let mut exprs = selected.relation.exprs();
    for key in &mut selected.order_by {
        let position = exprs.iter().position(|expr| *expr == key.expr).unwrap_or(exprs.len());
        exprs.extend((position == exprs.len()).then(|| key.expr.clone()));
        key.expr = Expr::column(position, &key.expr.ty);
    }
    let mut roots = [binder.graph.project(selected.relation.node, exprs)?];
    let graph = prune(&push_filters(&binder.graph, &mut roots)?, &mut roots)?;
    binder.check_refusals(&graph)?;
    let (limit, offset) = (count(select.0.limit.as_ref())?, count(select.0.offset.as_ref())?);
    let mut query = Query {
        nodes: graph.nodes,
        root: roots[0],
        fields,
        order: selected.order_by,
        limit,
        offset,
        parameters: Vec::new(),
    };
    query.parameters = query.parameter_uses();
    match query.parameters.iter().find(|(_, ty)| ty.kind == Kind::Null) {
        Some((index, _)) => Err(error!(InvalidSql, "nothing gives ${} a type", index + 1)
            .with_hint("Write CAST($1 AS type).")),
        None => Ok(query),
    }
}

fn count(expr: Option<&ast::Expr>) -> Result<Option<Expr>> {
    let Some(expr) = expr else { return Ok(None) };
    match &expr.form {
        Form::Constant(constant) if constant.ty.kind.is_integer() => Ok(Some(constant.clone())),
        Form::Parameter(index) => {
            Ok(Some(Expr::leaf(Op::Parameter(*index), Kind::BigInt.or_null())))
        }
        _ => {
            Err(error!(InvalidSql, "LIMIT and OFFSET take a whole number or a parameter")
                .at(expr.at))
        }
    }
}

impl Query {
    fn parameter_uses(&mut self) -> Vec<(usize, Type)> {
        let mut uses = Vec::new();
        for expr in self
            .nodes
            .iter_mut()
            .flat_map(|node| node.step.exprs_mut())
            .chain(&mut self.limit)
            .chain(&mut self.offset)
        {
            expr.visit(&mut |part| {
                uses.extend(if let Op::Parameter(index) = part.op {
                    Some((index, part.ty.clone()))
                } else {
                    None
                })
            });
        }
        uses
    }
}
