//! Binds `GROUP BY`, with its grouping sets.

use thawline_core::{Kind, Result, Value, bail, error};
use thawline_expr::{Expr, call};

use super::Binder;
use super::aggregate::{Calls, check_arity, is_aggregate};
use super::expression::place;
use super::scope::{Grouping, Scope, TimeAttribute};
use super::window::is_group_window;
use crate::plan::{Aggregate, Function, JoinKind, NodeId, Step};
use crate::syntax::MAX_GROUPING_SETS;
use crate::syntax::ast::{self, Form, Item, Select};

impl Binder<'_> {
    /// Groups the scope's rows if the query has `GROUP BY`, `HAVING` or an aggregate in `exprs`.
    pub(super) fn group(
        &mut self,
        select: &Select,
        exprs: &[&ast::Expr],
        ttl_ms: Option<u64>,
        scope: &mut Scope,
    ) -> Result<()> {
        let mut found = Vec::new();
        for expr in exprs {
            expr.visit(&mut |part| match &part.form {
                Form::Call(name, modifiers) if is_aggregate(name) && modifiers.over.is_none() => {
                    found.push((part, name, modifiers))
                }
                _ => {}
            });
        }
        if found.is_empty() && select.group_by.is_empty() && select.having.is_none() {
            return Ok(());
        }
        self.group_window(select, scope)?;
        let (keys, sets) = self.grouping_sets(select, scope)?;
        let mut bound = Vec::new();
        for (expr, name, modifiers) in found {
            check_arity(name, expr.args.len()).map_err(|error| error.at(expr.at))?;
            let filter = modifiers
                .filter
                .as_ref()
                .map(|filter| self.condition(filter, scope))
                .transpose()?;
            bound.push((expr, name, modifiers, self.expressions(&expr.args, scope)?, filter));
        }
        let correlated = self.correlation_keys(scope)?;
        let (input, step_keys) = self.expand(scope.relation.node, &keys, &sets)?;
        let set_number = step_keys
            .get(keys.len())
            .map_or(Expr::integer(0), |number| Expr::column(keys.len(), &number.ty));
        let mut calls = Calls {
            calls: Vec::new(),
            first: step_keys.len() + correlated.len(),
            is_global: select.group_by.is_empty() || sets.iter().any(Vec::is_empty),
            order: scope.relation.order.take(),
        };
        for (expr, name, modifiers, args, filter) in bound {
            let result = match name.starts_with("GROUP") {
                true => describe_set(&args, &keys, &sets, &set_number),
                false => calls.bind(name, args, modifiers, filter),
            };
            scope.computed.insert(place(expr), result.map_err(|error| error.at(expr.at))?);
        }
        let counts = (0..calls.calls.len())
            .filter(|call| calls.calls[*call].function == Function::Count)
            .map(|call| calls.first + call);
        let counts: Vec<_> = counts.collect();
        let is_padded = self.is_batch() && correlated.is_empty() && calls.is_global;
        let first_correlated = step_keys.len();
        let step = Aggregate { keys: [step_keys, correlated].concat(), calls: calls.calls, ttl_ms };
        scope.relation.node = self.graph.add(Step::Aggregate(step), &[input])?;
        if is_padded {
            scope.relation.node =
                self.pad_totals(scope.relation.node, &sets, keys.len(), &counts)?;
        }
        // Windows come in the order in which they close.
        let key_of = |wanted, bound: usize| {
            let columns = scope
                .relation
                .columns
                .iter()
                .filter(|column| column.time == Some(wanted))
                .map(|column| &column.expr);
            let mut bounds =
                columns.chain(scope.window.as_ref().map(|window| &window.columns[bound]));
            bounds.find_map(|bound| keys.iter().position(|key| key == bound))
        };
        let end = key_of(TimeAttribute::WindowStart, 0).and(key_of(TimeAttribute::WindowEnd, 1));
        scope.relation.order = end.map(|end| self.graph[scope.relation.node].column(end));
        let global_counts = (select.group_by.is_empty() && !is_padded).then_some(counts);
        self.move_correlation(scope, first_correlated);
        scope.grouping = Some(Grouping {
            keys: keys.into_iter().zip(self.graph[scope.relation.node].columns()).collect(),
            global_counts,
        });
        Ok(())
    }

    /// In batch SQL, a grouping set without keys has its row even when there is no input.
    fn pad_totals(
        &mut self,
        groups: NodeId,
        sets: &[Vec<usize>],
        keys: usize,
        counts: &[usize],
    ) -> Result<NodeId> {
        let fields = &self.graph[groups].fields;
        let row = |set: usize| -> Vec<_> {
            let value = |column| {
                if counts.contains(&column) {
                    Some(0)
                } else {
                    (column == keys && sets.len() > 1).then_some(set as i64)
                }
            };
            fields
                .iter()
                .enumerate()
                .map(|(column, field)| Expr::literal(value(column), field.ty.kind.clone()))
                .collect()
        };
        let rows: Vec<_> = (0..sets.len()).filter(|set| sets[*set].is_empty()).map(row).collect();
        let types = rows[0].iter().map(|value| value.ty.clone()).collect();
        let totals = self.graph.add(Step::Values { rows, types }, &[])?;
        let missing = self.graph.join(JoinKind::Anti, [totals, groups], Vec::new(), [None; 2])?;
        self.graph.add(Step::Union, &[groups, missing])
    }

    /// The distinct keys, and each grouping set as indexes into them.
    fn grouping_sets(
        &mut self,
        select: &Select,
        scope: &mut Scope,
    ) -> Result<(Vec<Expr>, Vec<Vec<usize>>)> {
        let (mut keys, mut sets) = (Vec::new(), vec![Vec::new()]);
        for choices in &select.group_by {
            let mut product = Vec::new();
            for choice in choices {
                let mut indexes = Vec::new();
                for expr in choice {
                    let bound = match &scope.window {
                        Some(window) if is_group_window(expr) => window.columns.clone(),
                        _ => vec![self.expression(group_key(expr, select, scope), scope)?],
                    };
                    for key in bound {
                        indexes.push(
                            keys.iter().position(|known| *known == key).unwrap_or(keys.len()),
                        );
                        keys.extend((!keys.contains(&key)).then_some(key));
                    }
                }
                product.extend(sets.iter().map(|set| [&set[..], &indexes].concat()));
                if product.len() > MAX_GROUPING_SETS {
                    bail!(LimitExceeded, "there are more than {MAX_GROUPING_SETS} grouping sets");
                }
            }
            sets = product;
        }
        for set in &mut sets {
            set.sort_unstable();
            set.dedup();
        }
        Ok((keys, sets))
    }

    /// With several grouping sets, copies each row once per set. Gives the input and its keys.
    fn expand(
        &mut self,
        input: NodeId,
        keys: &[Expr],
        sets: &[Vec<usize>],
    ) -> Result<(NodeId, Vec<Expr>)> {
        if sets.len() == 1 {
            return Ok((input, keys.to_vec()));
        }
        let mut copies = Vec::new();
        for (number, set) in sets.iter().enumerate() {
            let keys = keys.iter().enumerate().map(|(index, key)| {
                if set.contains(&index) { key.clone() } else { Expr::null(key.ty.kind.clone()) }
            });
            let exprs = self.graph[input]
                .columns()
                .into_iter()
                .chain(keys)
                .chain([Expr::integer(number as i64)])
                .collect();
            copies.push(self.graph.project(input, exprs)?);
        }
        let union = self.graph.add(Step::Union, &copies)?;
        Ok((union, self.graph[union].columns().split_off(self.graph.width(input))))
    }
}

/// A key may be given as the name or the position of a selected column.
fn group_key<'a>(expr: &'a ast::Expr, select: &'a Select, scope: &Scope) -> &'a ast::Expr {
    let item = match &expr.form {
        Form::Constant(constant) if let Some(Value::Int(position @ 1..)) = constant.as_literal() => select.items.get(position as usize - 1),
        Form::Name(parts) if parts.len() == 1 && scope.resolve(parts).is_err() => {
            select.items.iter().find(|item| matches!(item, Item::Expr { alias: Some(alias), .. } if alias.text == parts[0].text))
        }
        _ => None,
    };
    if let Some(Item::Expr { expr, .. }) = item { expr } else { expr }
}

/// `GROUPING` of the keys in `args`; with none, `GROUP_ID`, which numbers the repeats of a set.
fn describe_set(
    args: &[Expr],
    keys: &[Expr],
    sets: &[Vec<usize>],
    set_number: &Expr,
) -> Result<Expr> {
    let position = |arg| {
        keys.iter()
            .position(|key| key == arg)
            .ok_or_else(|| error!(InvalidSql, "GROUPING takes only keys of GROUP BY"))
    };
    let positions = args.iter().map(position).collect::<Result<Vec<_>>>()?;
    let mut branches = Vec::new();
    for (number, set) in sets.iter().enumerate() {
        let value = match args {
            [] => sets[..number].iter().filter(|earlier| *earlier == set).count() as i64,
            _ => positions.iter().fold(0, |bits, key| bits << 1 | i64::from(!set.contains(key))),
        };
        branches.extend([
            call("=", vec![set_number.clone(), Expr::integer(number as i64)])?,
            Expr::literal(value, Kind::BigInt),
        ]);
    }
    branches.push(Expr::literal(0_i64, Kind::BigInt));
    call("CASE", branches)
}
