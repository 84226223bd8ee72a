//! Binds `VALUES`, `UNION`, `INTERSECT` and `EXCEPT`.

use thawline_core::{Kind, Result, bail, error};
use thawline_expr::{Expr, call, unify};

use super::Binder;
use super::scope::{Relation, Scope};
use crate::plan::{Aggregate, AggregateCall, Function, Step};
use crate::syntax::ast::{self, Body, SetOperator};

impl Binder<'_> {
    pub(super) fn values(&mut self, rows: &[Vec<ast::Expr>]) -> Result<Relation> {
        let unit = self.graph.unit()?;
        let mut scope = Scope::new(Relation::of(&self.graph, unit), None);
        let mut bound = Vec::new();
        for row in rows {
            bound.push(self.expressions(row, &mut scope)?);
            if row.len() != rows[0].len() || scope.relation.node != unit {
                return Err(error!(
                    InvalidSql,
                    "every row of VALUES needs the same number of constants"
                )
                .at(row[0].at));
            }
        }
        let types = (0..rows[0].len())
            .map(|column| unify(bound.iter_mut().map(|row| &mut row[column])))
            .collect::<Result<_>>()?;
        let node = self.graph.add(Step::Values { rows: bound, types }, &[])?;
        Ok(Relation::of(&self.graph, node))
    }

    pub(super) fn set_operation(
        &mut self,
        operator: SetOperator,
        all: bool,
        operands: &[Body],
        outer: Option<&Scope>,
    ) -> Result<Relation> {
        let mut relations = Vec::new();
        for operand in operands {
            let selected = self.body(operand, &[], outer)?;
            if !selected.correlation.is_empty() {
                bail!(
                    Unsupported,
                    "a set operation that uses columns of its enclosing query is not supported"
                );
            }
            relations.push(self.settle(selected)?.relation);
        }
        let width = relations[0].columns.len();
        if let Some(other) = relations.iter().find(|other| other.columns.len() != width) {
            bail!(
                InvalidSql,
                "one side has {width} columns and another has {}",
                other.columns.len()
            );
        }
        for column in 0..width {
            unify(relations.iter_mut().map(|relation| &mut relation.columns[column].expr))?;
        }
        let order_type =
            |relation: &Relation| relation.order.as_ref().map(|order| order.ty.clone());
        let keeps_order = operator == SetOperator::Union
            && all
            && relations.iter().all(|other| order_type(other) == order_type(&relations[0]));
        let mut inputs = Vec::new();
        for (side, relation) in relations.iter().enumerate() {
            let last = if operator == SetOperator::Union {
                relation.order.clone().filter(|_| keeps_order)
            } else {
                Some(Expr::integer(side as i64))
            };
            inputs.push(
                self.graph
                    .project(relation.node, relation.exprs().into_iter().chain(last).collect())?,
            );
        }
        let mut result = relations.swap_remove(0);
        result.order.take_if(|_| !keeps_order);
        result.node = self.graph.add(Step::Union, &inputs)?;
        if operator != SetOperator::Union || !all {
            result.columns.iter_mut().for_each(|column| column.time = None);
            result.node = self.count_copies(result.node, width, operator, all)?;
        }
        result.rebase(&self.graph, 0);
        Ok(result)
    }

    /// Groups equal rows, counts each side's copies, and keeps as many as the operator leaves.
    fn count_copies(
        &mut self,
        union: usize,
        width: usize,
        operator: SetOperator,
        all: bool,
    ) -> Result<usize> {
        let mut keys = self.graph[union].columns();
        let mut calls = Vec::new();
        if let Some(side) = keys.split_off(width).pop() {
            for other in [1, 0] {
                let arg = Some(call("NULLIF", vec![side.clone(), Expr::integer(other)])?);
                calls.push(AggregateCall {
                    function: Function::Count,
                    arg,
                    distinct: false,
                    ty: Kind::BigInt.not_null(),
                });
            }
        }
        let counted = self.graph.add(
            Step::Aggregate(Aggregate { keys, calls, ttl_ms: self.settings.ttl_ms }),
            &[union],
        )?;
        let counts = self.graph[counted].columns().split_off(width);
        let zero = || Expr::integer(0);
        let copies = match operator {
            SetOperator::Union => return Ok(counted),
            SetOperator::Intersect => call("LEAST", counts)?,
            SetOperator::Except if all => call("-", counts)?,
            SetOperator::Except => call(
                "CASE",
                vec![call(">", vec![counts[1].clone(), zero()])?, zero(), counts[0].clone()],
            )?,
        };
        let kept = self.graph.filter(counted, vec![call(">", vec![copies.clone(), zero()])?])?;
        if all { self.graph.add(Step::Weigh(copies), &[kept]) } else { Ok(kept) }
    }
}
