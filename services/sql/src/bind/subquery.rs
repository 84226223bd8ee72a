//! Turns subqueries into joins.
//!
//! A subquery hands its conditions on the enclosing query up, to become the join's. Where it
//! groups or ranks, those conditions first become equalities, whose inner sides join its keys.

use std::collections::BTreeSet;

use thawline_core::{Kind, Result, bail};
use thawline_expr::{Expr, Op, call};

use super::scope::{Column, Scope};
use super::select::is_correlated;
use super::{Binder, Selected};
use crate::plan::{Aggregate, AggregateCall, Function, JoinKind, NodeId, Step};
use crate::syntax::ast::{self, Form, Query};

/// An expression of a subquery, over the enclosing query's `width` columns and then its own.
pub fn over_join(expr: &Expr, width: usize) -> Expr {
    expr.replace(&mut |part| match part.op {
        Op::Column(index) => Some(Expr::column(width + index, &part.ty)),
        Op::Outer(index) => Some(Expr::column(index, &part.ty)),
        _ => None,
    })
}

/// `inner = outer`, with the sides in that order, if the condition is such an equality.
fn as_equality(condition: &Expr) -> Option<Expr> {
    matches!(condition.name()?, "=" | "IS NOT DISTINCT FROM").then_some(())?;
    let mut equality = condition.clone();
    equality.args.sort_by_key(is_correlated);
    (!is_correlated(&equality.args[0]) && equality.args[1].columns().is_empty()).then_some(equality)
}

fn not(expr: Expr) -> Result<Expr> {
    call("NOT", vec![expr])
}

impl Binder<'_> {
    /// The inner sides of the scope's correlation, once that is a list of equalities.
    pub(super) fn correlation_keys(&mut self, scope: &mut Scope) -> Result<Vec<Expr>> {
        let equalities: Option<Vec<_>> = scope.correlation.iter().map(as_equality).collect();
        scope.correlation = match (equalities, scope.outer) {
            (Some(equalities), _) => equalities,
            (None, outer) => self.join_outer_values(
                scope,
                outer.expect("a correlation has an enclosing query").relation.node,
            )?,
        };
        Ok(scope.correlation.iter().map(|equality| equality.args[0].clone()).collect())
    }

    /// Evaluates the correlation against every distinct value that the enclosing query has for it.
    fn join_outer_values(&mut self, scope: &mut Scope, outer: NodeId) -> Result<Vec<Expr>> {
        let mut used = BTreeSet::new();
        for condition in &scope.correlation {
            condition.visit(&mut |part| {
                used.extend(if let Op::Outer(index) = part.op { Some(index) } else { None })
            });
        }
        let values = self.distinct_values(
            outer,
            used.iter().map(|index| self.graph[outer].column(*index)).collect(),
        )?;
        let width = self.graph.width(scope.relation.node);
        let local = |part: &Expr| match part.op {
            Op::Outer(index) => Some(Expr::column(width + used.range(..index).count(), &part.ty)),
            _ => None,
        };
        let conditions = scope
            .correlation
            .iter()
            .map(|condition| condition.replace(&mut |part| local(part)))
            .collect();
        scope.relation.node = self.graph.join(
            JoinKind::Inner,
            [scope.relation.node, values],
            conditions,
            [self.settings.ttl_ms; 2],
        )?;
        let equality = |index: &usize| {
            let value = Expr::leaf(Op::Outer(*index), self.graph[outer].fields[*index].ty.clone());
            call("IS NOT DISTINCT FROM", local(&value).into_iter().chain([value.clone()]).collect())
        };
        used.iter().map(equality).collect()
    }

    /// Points the correlation at the node's columns from `first` on, where its keys now are.
    pub(super) fn move_correlation(&self, scope: &mut Scope, first: usize) {
        for (equality, column) in scope.correlation.iter_mut().zip(first..) {
            equality.args[0] = self.graph[scope.relation.node].column(column);
        }
    }

    fn distinct_values(&mut self, input: NodeId, keys: Vec<Expr>) -> Result<NodeId> {
        self.graph.add(
            Step::Aggregate(Aggregate { keys, calls: Vec::new(), ttl_ms: self.settings.ttl_ms }),
            &[input],
        )
    }

    /// Joins `right` to the scope, and gives the scope's former width.
    fn attach(
        &mut self,
        kind: JoinKind,
        right: NodeId,
        conditions: &[Expr],
        scope: &mut Scope,
    ) -> Result<usize> {
        let width = self.graph.width(scope.relation.node);
        let conditions = conditions.iter().map(|condition| over_join(condition, width)).collect();
        scope.relation.node = self.graph.join(
            kind,
            [scope.relation.node, right],
            conditions,
            [self.settings.ttl_ms; 2],
        )?;
        Ok(width)
    }

    /// Gives each of the scope's rows a global aggregate's one row, even where that had no input.
    fn attach_global(
        &mut self,
        selected: Selected,
        scope: &mut Scope,
    ) -> Result<(Vec<Column>, Option<Expr>)> {
        let Selected { mut relation, correlation, global, .. } = selected;
        let global = global.expect("the caller checked");
        let width = self.attach(JoinKind::Left, relation.node, &correlation, scope)?;
        let mut joined = self.graph[scope.relation.node].columns();
        for count in global.counts {
            joined[width + count] =
                call("COALESCE", vec![joined[width + count].clone(), Expr::integer(0)])?;
        }
        let restate = |expr: &Expr| over_join(expr, width).inline(&joined);
        relation.columns.iter_mut().for_each(|column| column.expr = restate(&column.expr));
        Ok((relation.columns, global.having.as_ref().map(restate)))
    }

    pub(super) fn scalar_subquery(&mut self, query: &Query, scope: &mut Scope) -> Result<Expr> {
        let selected = self.query(query, Some(scope))?;
        if selected.relation.columns.len() != 1 {
            bail!(InvalidSql, "a subquery that gives a value must select one column");
        }
        if selected.always_has_a_row() {
            let (mut columns, having) = self.attach_global(selected, scope)?;
            let value = columns.remove(0).expr;
            return call(
                "CASE",
                vec![
                    having.unwrap_or(Expr::boolean(true)),
                    value.clone(),
                    Expr::null(value.ty.kind),
                ],
            );
        }
        let Selected { relation, correlation, .. } = self.settle(selected)?;
        let mut inner = Scope { correlation, ..Scope::new(relation, Some(scope)) };
        let keys = self.correlation_keys(&mut inner)?;
        let (input, value) = (inner.relation.node, inner.relation.columns[0].expr.clone());
        let is_single = self.graph[input].is_unique_on(&keys);
        let ty = value.ty.or_null();
        inner.relation.node = if is_single {
            self.graph.project(input, [keys.clone(), vec![value]].concat())?
        } else {
            let any = AggregateCall {
                function: Function::Max,
                arg: Some(value),
                distinct: false,
                ty: ty.clone(),
            };
            let count = AggregateCall {
                function: Function::Count,
                arg: None,
                distinct: false,
                ty: Kind::BigInt.not_null(),
            };
            self.graph.add(
                Step::Aggregate(Aggregate {
                    keys: keys.clone(),
                    calls: vec![any, count],
                    ttl_ms: self.settings.ttl_ms,
                }),
                &[input],
            )?
        };
        self.move_correlation(&mut inner, 0);
        let (right, correlation) = (inner.relation.node, inner.correlation);
        let first = self.attach(JoinKind::Left, right, &correlation, scope)? + keys.len();
        let mut values = self.graph[scope.relation.node].columns().split_off(first);
        if is_single {
            return Ok(values.remove(0));
        }
        values[1] = call("COALESCE", vec![values[1].clone(), Expr::integer(0)])?;
        Ok(Expr::typed_call("$ONLY", values, ty))
    }

    /// The subquery of `EXISTS`, `IN` or `SOME`, and the operands that it is compared with.
    fn tested(&mut self, test: &ast::Expr, scope: &mut Scope) -> Result<(Selected, Vec<Expr>)> {
        let (Form::Exists(query) | Form::Some(_, query)) = &test.form else {
            unreachable!("not a subquery test")
        };
        let operands = self.expressions(&test.args, scope)?;
        if operands.iter().any(is_correlated) {
            bail!(
                Unsupported,
                "comparing a column of the enclosing query with a nested subquery is not supported"
            );
        }
        let selected = self.query(query, Some(scope))?;
        if !operands.is_empty() && operands.len() != selected.relation.columns.len() {
            bail!(
                InvalidSql,
                "{} values are compared with {} columns",
                operands.len(),
                selected.relation.columns.len()
            );
        }
        Ok((selected, operands))
    }

    /// Joins on whether some row of the subquery meets its correlation and `tests`.
    fn match_any(
        &mut self,
        kind: JoinKind,
        selected: &Selected,
        tests: &[Expr],
        scope: &mut Scope,
    ) -> Result<usize> {
        // Only the distinct values that the conditions look at matter, so only those are stored.
        let mut keys: Vec<Expr> = Vec::new();
        let mut input = selected.relation.node;
        let mut over_keys = |condition: &Expr| {
            condition.replace(&mut |part| {
                let is_own = !is_correlated(part) && !part.is_constant();
                is_own.then(|| {
                    keys.extend((!keys.contains(part)).then(|| part.clone()));
                    Expr::column(
                        keys.iter().position(|key| key == part).expect("just added"),
                        &part.ty,
                    )
                })
            })
        };
        let conditions: Vec<_> =
            selected.correlation.iter().chain(tests).map(&mut over_keys).collect();
        input = if self.graph[input].is_unique_on(&keys) {
            self.graph.project(input, keys)?
        } else {
            self.distinct_values(input, keys)?
        };
        self.attach(kind, input, &conditions, scope)
    }

    /// Applies a condition that is only a subquery test as a semi or anti join, if it is one.
    pub(super) fn try_semi_join(
        &mut self,
        conjunct: &ast::Expr,
        scope: &mut Scope,
    ) -> Result<bool> {
        let is_negated = conjunct.name() == Some("NOT");
        let test = if is_negated { &conjunct.args[0] } else { conjunct };
        if !matches!(test.form, Form::Exists(_) | Form::Some(..)) {
            return Ok(false);
        }
        let (selected, operands) = self.tested(test, scope)?;
        if selected.always_has_a_row() {
            let answer = self.test_one_row(test, selected, &operands, scope)?;
            scope.relation.node = self.graph.filter(
                scope.relation.node,
                vec![if is_negated { not(answer)? } else { answer }],
            )?;
            return Ok(true);
        }
        let selected = self.settle(selected)?;
        let tests = comparisons(test, &as_outer(&operands), &selected.relation.exprs())?;
        self.match_any(
            if is_negated { JoinKind::Anti } else { JoinKind::Semi },
            &selected,
            &tests,
            scope,
        )?;
        if is_negated && let Some(unknown) = unknown_comparisons(&tests)? {
            self.match_any(JoinKind::Anti, &selected, &unknown, scope)?;
        }
        Ok(true)
    }

    /// The three-valued answer of a subquery test.
    pub(super) fn subquery_test(&mut self, test: &ast::Expr, scope: &mut Scope) -> Result<Expr> {
        let (selected, operands) = self.tested(test, scope)?;
        if selected.always_has_a_row() {
            return self.test_one_row(test, selected, &operands, scope);
        }
        let selected = self.settle(selected)?;
        let tests = comparisons(test, &as_outer(&operands), &selected.relation.exprs())?;
        let mut mark = |tests: &[Expr]| {
            let column = self.match_any(JoinKind::Mark, &selected, tests, scope)?;
            Result::<_>::Ok(self.graph[scope.relation.node].column(column))
        };
        let matched = mark(&tests)?;
        let Some(unknown) = unknown_comparisons(&tests)? else { return Ok(matched) };
        call(
            "CASE",
            vec![
                matched,
                Expr::boolean(true),
                mark(&unknown)?,
                Expr::null(Kind::Boolean),
                Expr::boolean(false),
            ],
        )
    }

    fn test_one_row(
        &mut self,
        test: &ast::Expr,
        selected: Selected,
        operands: &[Expr],
        scope: &mut Scope,
    ) -> Result<Expr> {
        let (columns, having) = self.attach_global(selected, scope)?;
        let values: Vec<_> = columns.into_iter().map(|column| column.expr).collect();
        let has_row = call("IS TRUE", vec![having.unwrap_or(Expr::boolean(true))])?;
        call("AND", [vec![has_row], comparisons(test, operands, &values)?].concat())
    }
}

fn as_outer(exprs: &[Expr]) -> Vec<Expr> {
    exprs
        .iter()
        .map(|expr| {
            expr.replace(&mut |part| {
                Some(Expr::leaf(Op::Outer(part.as_column()?), part.ty.clone()))
            })
        })
        .collect()
}

fn comparisons(test: &ast::Expr, operands: &[Expr], values: &[Expr]) -> Result<Vec<Expr>> {
    let Form::Some(operator, _) = test.form else { return Ok(Vec::new()) };
    if operands.len() > 1 && operator != "=" {
        bail!(Unsupported, "several columns can only be compared with a subquery by IN");
    }
    operands
        .iter()
        .zip(values)
        .map(|(operand, value)| call(operator, vec![operand.clone(), value.clone()]))
        .collect()
}

/// Conditions that find a row whose comparison is not false, given that none is true.
fn unknown_comparisons(tests: &[Expr]) -> Result<Option<Vec<Expr>>> {
    let is_null = |expr: &Expr| call("IS NULL", vec![expr.clone()]);
    match tests {
        _ if tests.iter().all(|test| !test.ty.nullable) => Ok(None),
        // This form lets the subquery's side shrink to two rows.
        [only] => {
            Ok(Some(vec![call("OR", vec![is_null(&only.args[0])?, is_null(&only.args[1])?])?]))
        }
        _ => tests
            .iter()
            .map(|test| {
                if test.ty.nullable {
                    not(call("IS FALSE", vec![test.clone()])?)
                } else {
                    Ok(test.clone())
                }
            })
            .collect::<Result<_>>()
            .map(Some),
    }
}
