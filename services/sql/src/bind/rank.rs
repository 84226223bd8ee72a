//! Binds `ROW_NUMBER` and `LIMIT`, which both keep the first rows in some order.

use thawline_core::{Error, Result, Value, bail, error};
use thawline_expr::{Expr, call};

use super::expression::place;
use super::scope::{Column, Scope, TimeAttribute};
use super::{Binder, Selected};
use crate::plan::{Rank, SortKey, Step};
use crate::syntax::ast::{self, Form, Name, Query, Window};

pub fn window_calls<'a>(exprs: &[&'a ast::Expr]) -> Vec<&'a ast::Expr> {
    let mut calls = Vec::new();
    for expr in exprs {
        expr.visit(&mut |part| {
            calls.extend(
                matches!(&part.form, Form::Call(_, modifiers) if modifiers.over.is_some())
                    .then_some(part),
            )
        });
    }
    calls
}

pub fn no_arrival_order(what: &str) -> Error {
    error!(Unsupported, "{what} needs the order in which rows arrived, and rows have none after a join or an aggregate, or in a lake table")
        .with_hint("Apply it before the join, or pick the row with ROW_NUMBER() OVER (... ORDER BY a column).")
}

impl Binder<'_> {
    /// Processing time stands for the order of arrival.
    pub(super) fn sort_key(
        &mut self,
        sort: &ast::Sort,
        scope: &mut Scope,
        selected: Option<&Column>,
    ) -> Result<SortKey> {
        let expr = match (selected, scope.time_attribute(&sort.expr)) {
            (Some(column), _) => column.expr.clone(),
            (_, Some(TimeAttribute::Processing)) if !self.is_batch() => {
                scope.relation.order.clone().ok_or_else(|| {
                    no_arrival_order("ordering by processing time").at(sort.expr.at)
                })?
            }
            _ => self.expression(&sort.expr, scope)?,
        };
        Ok(SortKey { expr, descending: sort.descending, nulls_first: sort.nulls_first })
    }

    pub(super) fn row_number(
        &mut self,
        expr: &ast::Expr,
        named: &[(Name, Window)],
        scope: &mut Scope,
    ) -> Result<()> {
        let window = super::over::resolve(expr, named)?;
        if !expr.args.is_empty()
            || window.frame.is_some()
            || matches!(&expr.form, Form::Call(_, modifiers) if modifiers.filter.is_some())
        {
            bail!(InvalidSql, "ROW_NUMBER takes no arguments, no FILTER and no frame");
        }
        let partition = self.expressions(&window.partition_by, scope)?;
        let order = window
            .order_by
            .iter()
            .map(|sort| self.sort_key(sort, scope, None))
            .collect::<Result<_>>()?;
        let latest_wins_ties = match &window.order_by[..] {
            [] => bail!(InvalidSql, "ROW_NUMBER needs an ORDER BY"),
            [only] => {
                only.descending && scope.time_attribute(&only.expr) == Some(TimeAttribute::Event)
            }
            _ => false,
        };
        // Among equal event times, Flink's deduplication keeps the row that came last.
        let rank = self.rank(scope, partition, order, (latest_wins_ties, false))?;
        scope.computed.insert(place(expr), rank);
        Ok(())
    }

    /// Adds a column of ranks. A filter on it later bounds the step.
    fn rank(
        &mut self,
        scope: &mut Scope,
        mut partition: Vec<Expr>,
        mut order: Vec<SortKey>,
        (latest_wins_ties, is_limit): (bool, bool),
    ) -> Result<Expr> {
        let has_one_sort_key = order.len() == 1 && !is_limit;
        partition.extend(self.correlation_keys(scope)?);
        let arrival = scope
            .relation
            .order
            .clone()
            .filter(|arrival| !order.iter().any(|key| key.expr == *arrival));
        order.extend(arrival.map(|arrival| SortKey {
            descending: latest_wins_ties,
            ..SortKey::ascending(arrival)
        }));
        let width = self.graph.width(scope.relation.node);
        let rank = Rank {
            partition,
            order,
            limit: None,
            payload: (0..width).collect(),
            with_rank: true,
            has_one_sort_key,
            ttl_ms: self.settings.ttl_ms,
        };
        scope.relation.node = self.graph.add(Step::Rank(rank), &[scope.relation.node])?;
        Ok(self.graph[scope.relation.node].column(width))
    }

    pub(super) fn limit(
        &mut self,
        selected: Selected,
        query: &Query,
        outer: Option<&Scope>,
    ) -> Result<Selected> {
        let count = |expr: &Option<ast::Expr>| match expr.as_ref().map(|expr| &expr.form) {
            None => Ok(None),
            Some(Form::Constant(constant))
                if let Some(Value::Int(count @ 0..)) = constant.as_literal() =>
            {
                Ok(Some(count))
            }
            Some(_) => Err(error!(InvalidSql, "LIMIT and OFFSET take a whole number here")),
        };
        let (limit, offset) = (count(&query.limit)?, count(&query.offset)?.unwrap_or(0));
        let last = match limit {
            Some(1..) if offset == 0 && selected.global.is_some() => return Ok(selected),
            Some(limit) => limit.saturating_add(offset),
            None if offset == 0 => return Ok(selected),
            None if self.is_batch() => i64::MAX,
            None => bail!(Unsupported, "OFFSET without LIMIT is not supported"),
        };
        let Selected { relation, correlation, order_by, .. } = self.settle(selected)?;
        let mut scope = Scope { correlation, ..Scope::new(relation, outer) };
        let rank = self.rank(&mut scope, Vec::new(), order_by.clone(), (false, true))?;
        let mut bounds = vec![call("<=", vec![rank.clone(), Expr::integer(last)])?];
        if offset > 0 {
            bounds.push(call(">", vec![rank, Expr::integer(offset)])?);
        }
        scope.relation.node = self.graph.filter(scope.relation.node, bounds)?;
        Ok(Selected {
            relation: scope.relation,
            correlation: scope.correlation,
            global: None,
            order_by,
        })
    }
}
