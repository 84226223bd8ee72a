//! Binds `ROW_NUMBER` and `LIMIT`, which both keep the first rows in some order.

use thawline_core::{Error, Result, Value, bail, error};
use thawline_expr::{Expr, call};

use super::expression::place;
use super::scope::{Column, Scope, TimeAttribute};
use super::{Binder, Selected};
use crate::plan::{Rank, SortKey, Step};
use crate::syntax::ast::{self, Form, Name, Query, Window};
use crate::syntax::needs_event_time;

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
        let Form::Call(name, modifiers) = &expr.form else {
            unreachable!("only calls have windows")
        };
        match name.as_str() {
            "ROW_NUMBER" if expr.args.is_empty() && modifiers.filter.is_none() => {}
            "ROW_NUMBER" => bail!(InvalidSql, "ROW_NUMBER takes no arguments and no FILTER"),
            "RANK" | "DENSE_RANK" => {
                return Err(
                    error!(Unsupported, "{name} is not supported").with_hint("Use ROW_NUMBER.")
                );
            }
            _ if self.is_batch() => {
                return Err(error!(Unsupported, "{name} OVER is not supported")
                    .with_hint("Use GROUP BY in a subquery, and join it."));
            }
            _ => return Err(needs_event_time(&format!("{name} OVER"))),
        }
        let mut window = modifiers.over.clone().unwrap_or_default();
        if let Some(base) = &window.base {
            let found = named
                .iter()
                .find(|(name, defined)| name.text == base.text && defined.base.is_none());
            let (_, base) = found.ok_or_else(|| {
                error!(InvalidSql, "there is no window `{}`", base.text).at(base.at)
            })?;
            window.partition_by.splice(..0, base.partition_by.clone());
            window.order_by.splice(..0, base.order_by.clone());
        }
        let partition = self.expressions(&window.partition_by, scope)?;
        let order = window
            .order_by
            .iter()
            .map(|sort| self.sort_key(sort, scope, None))
            .collect::<Result<_>>()?;
        let by_event_time = match &window.order_by[..] {
            [] => bail!(InvalidSql, "ROW_NUMBER needs an ORDER BY"),
            [only] => (scope.time_attribute(&only.expr) == Some(TimeAttribute::Event))
                .then_some(only.descending),
            _ => None,
        };
        if by_event_time == Some(false) {
            return Err(needs_event_time("keeping the first rows by event time")
                .with_hint("Order by CAST(time AS TIMESTAMP(3)), which keeps late rows too."));
        }
        // Among equal event times, Flink's deduplication keeps the row that came last.
        let rank = self.rank(scope, partition, order, by_event_time.is_some())?;
        scope.computed.insert(place(expr), rank);
        Ok(())
    }

    /// Adds a column of ranks. A filter on it later bounds the step.
    fn rank(
        &mut self,
        scope: &mut Scope,
        mut partition: Vec<Expr>,
        mut order: Vec<SortKey>,
        latest_wins_ties: bool,
    ) -> Result<Expr> {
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
        let rank = self.rank(&mut scope, Vec::new(), order_by.clone(), false)?;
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
