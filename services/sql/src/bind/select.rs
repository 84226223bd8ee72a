//! Binds queries: the clauses of `SELECT` in the order in which they apply.

use std::collections::HashSet;

use thawline_core::{Result, Value, error};
use thawline_expr::{Expr, Op};

use super::Binder;
use super::scope::{Column, Relation, Scope};
use crate::plan::{Aggregate, SortKey, Step};
use crate::syntax::ast::{self, Body, Form, Item, Query, Select};

/// A query's result, with its columns not yet computed.
pub struct Selected {
    pub relation: Relation,
    /// See [`Scope::correlation`].
    pub correlation: Vec<Expr>,
    /// Set for an aggregate without `GROUP BY`, which has an answer even for no rows.
    pub global: Option<Global>,
    pub order_by: Vec<SortKey>,
}

pub struct Global {
    /// The node's columns that are 0, not NULL, for no rows.
    pub counts: Vec<usize>,
    /// Not yet applied.
    pub having: Option<Expr>,
}

impl Selected {
    /// As in Flink, a count that is not correlated has no row, and so is NULL, until it has input.
    pub fn always_has_a_row(&self) -> bool {
        self.global.is_some() && !self.correlation.is_empty()
    }
}

impl From<Relation> for Selected {
    fn from(relation: Relation) -> Self {
        Self { relation, correlation: Vec::new(), global: None, order_by: Vec::new() }
    }
}

pub fn is_correlated(expr: &Expr) -> bool {
    expr.any(&|part| matches!(part.op, Op::Outer(_)))
}

impl Binder<'_> {
    /// A query that refers to nothing around it.
    pub fn relation(&mut self, query: &Query) -> Result<Relation> {
        let selected = self.query(query, None)?;
        self.finish(selected, query)
    }

    /// A query whose rows are stored or published.
    pub fn result(&mut self, query: &Query) -> Result<Relation> {
        let selected = self.query(query, None)?;
        if !selected.order_by.is_empty() && query.limit.is_none() {
            return Err(error!(
                Unsupported,
                "ORDER BY without LIMIT is not supported in a view, except by ascending event time"
            )
            .at(query.order_by.first().map_or(query.at, |sort| sort.expr.at))
            .with_hint("Add a LIMIT, or order when you read, with an index on the column."));
        }
        self.finish(selected, query)
    }

    fn finish(&mut self, selected: Selected, query: &Query) -> Result<Relation> {
        self.settle(selected)?
            .relation
            .materialize(&mut self.graph)
            .map_err(|error| error.at(query.at))
    }

    pub(super) fn query(&mut self, query: &Query, outer: Option<&Scope>) -> Result<Selected> {
        let mut selected = self.unlimited(query, outer)?;
        if query.limit.is_none() && outer.is_none() && !self.is_batch() {
            self.sort_by_event_time(&mut selected)?;
        }
        self.limit(selected, query, outer).map_err(|error| error.at(query.at))
    }

    /// All of a query but its `LIMIT` and `OFFSET`.
    pub fn unlimited(&mut self, query: &Query, outer: Option<&Scope>) -> Result<Selected> {
        let mut shadowed = Vec::new();
        for (alias, inner) in &query.with {
            let relation = self.relation(inner)?.aliased(alias)?;
            shadowed
                .push((&alias.name.text, self.relations.insert(alias.name.text.clone(), relation)));
        }
        let selected =
            self.body(&query.body, &query.order_by, outer).map_err(|error| error.at(query.at));
        for (name, previous) in shadowed.into_iter().rev() {
            self.relations.remove(name);
            self.relations.extend(previous.map(|relation| (name.clone(), relation)));
        }
        selected
    }

    pub(super) fn body(
        &mut self,
        body: &Body,
        order_by: &[ast::Sort],
        outer: Option<&Scope>,
    ) -> Result<Selected> {
        let relation = match body {
            Body::Select(select) => return self.select(select, order_by, outer),
            Body::Nested(query) if order_by.is_empty() => return self.query(query, outer),
            Body::Nested(query) => self.relation(query)?,
            Body::Values(rows) => self.values(rows)?,
            Body::Set { operator, all, operands, at } => self
                .set_operation(*operator, *all, operands, outer)
                .map_err(|error| error.at(*at))?,
        };
        let mut scope = Scope::new(relation, None);
        let columns = scope.relation.columns.clone();
        let order_by = self.sort_keys(order_by, &columns, &mut scope)?;
        Ok(Selected { order_by, ..scope.relation.into() })
    }

    /// Applies what a global aggregate left open. Flink's streams give it no row until it has input.
    pub fn settle(&mut self, mut selected: Selected) -> Result<Selected> {
        let having = selected.global.take().and_then(|global| global.having);
        selected.relation.node =
            self.graph.filter(selected.relation.node, having.into_iter().collect())?;
        Ok(selected)
    }

    fn select(
        &mut self,
        select: &Select,
        order_by: &[ast::Sort],
        outer: Option<&Scope>,
    ) -> Result<Selected> {
        let ttls = select
            .state_ttls
            .iter()
            .map(|hint| Ok((hint.key.clone(), hint.duration_ms()?)))
            .collect::<Result<Vec<_>>>()?;
        let relation = match &select.from {
            Some(from) => self.from(from, &ttls)?,
            None => self.graph.unit().map(|unit| Relation::of(&self.graph, unit))?,
        };
        let tables = || relation.columns.iter().filter_map(|column| column.table.as_deref());
        if let Some(hint) =
            select.state_ttls.iter().find(|hint| !tables().any(|table| table == hint.key))
        {
            return Err(error!(InvalidSql, "STATE_TTL names `{}`, which is not in FROM", hint.key)
                .at(hint.location)
                .suggest(&hint.key, tables()));
        }
        // A hint is for the joins if there are any, and otherwise for the aggregate.
        let is_join = matches!(select.from, Some(ast::From { source: ast::Source::Join(_), .. }));
        let ttl_ms =
            ttls.first().filter(|_| !is_join).map_or(self.settings.ttl_ms, |(_, ttl)| *ttl);
        let mut scope = Scope::new(relation, outer);
        if let Some(filter) = &select.filter {
            self.filter(filter, &mut scope)?;
        }
        let late_exprs: Vec<_> = select
            .items
            .iter()
            .filter_map(|item| if let Item::Expr { expr, .. } = item { Some(expr) } else { None })
            .chain([&select.having, &select.qualify].into_iter().flatten())
            .chain(order_by.iter().map(|sort| &sort.expr))
            .chain(select.windows.iter().flat_map(|(_, window)| window.exprs()))
            .collect();
        self.group(select, &late_exprs, ttl_ms, &mut scope)?;
        let groups = scope.relation.node;
        let windows = super::rank::window_calls(&late_exprs);
        let is_only_group = windows.is_empty() && select.qualify.is_none();
        let counts = scope
            .grouping
            .as_ref()
            .and_then(|grouping| grouping.global_counts.clone())
            .filter(|_| is_only_group);
        if windows.is_empty() {
            scope.aliases = self.items(&select.items, &mut scope)?;
        }
        let mut having = None;
        match &select.having {
            Some(condition) if counts.is_some() => {
                having = Some(self.condition(condition, &mut scope)?)
            }
            Some(condition) => self.filter(condition, &mut scope)?,
            None => {}
        }
        if !windows.is_empty() {
            if windows.iter().all(|call| call.name() == Some("ROW_NUMBER")) {
                for call in windows {
                    self.row_number(call, &select.windows, &mut scope)
                        .map_err(|error| error.at(call.at))?;
                }
            } else {
                self.over(&windows, &select.windows, &mut scope)?;
            }
            scope.aliases = self.items(&select.items, &mut scope)?;
        }
        if let Some(condition) = &select.qualify {
            self.filter(condition, &mut scope)?;
        }
        let columns = scope.aliases.clone();
        let mut order_by = self.sort_keys(order_by, &columns, &mut scope)?;
        scope.relation.columns = columns;
        if select.distinct && counts.is_none() {
            self.distinct(&mut scope, &mut order_by, ttl_ms)?;
        }
        let is_correlated_total = !scope.correlation.is_empty()
            && scope.grouping.as_ref().is_some_and(|grouping| grouping.global_counts.is_some());
        if is_correlated_total && scope.relation.node != groups {
            return Err(error!(
                Unsupported,
                "a subquery or window beside a correlated aggregate is not supported"
            )
            .with_hint("Move it to the enclosing query."));
        }
        let global = counts.map(|counts| Global { counts, having });
        Ok(Selected { relation: scope.relation, correlation: scope.correlation, global, order_by })
    }

    /// `WHERE`, `HAVING` or `QUALIFY`.
    fn filter(&mut self, condition: &ast::Expr, scope: &mut Scope) -> Result<()> {
        let has_subquery = |conjunct: &&ast::Expr| {
            let mut found = false;
            conjunct.visit(&mut |part| {
                found |= matches!(part.form, Form::Scalar(_) | Form::Exists(_) | Form::Some(..))
            });
            found
        };
        // Plain conditions go first, so that the joins for subqueries store fewer rows.
        let (with_subqueries, plain): (Vec<_>, Vec<_>) =
            condition.conjuncts().into_iter().partition(has_subquery);
        for group in std::iter::once(&plain[..]).chain(with_subqueries.chunks(1)) {
            let mut conjuncts = Vec::new();
            for conjunct in group {
                if !self.try_semi_join(conjunct, scope).map_err(|error| error.at(conjunct.at))? {
                    conjuncts.extend(self.condition(conjunct, scope)?.conjuncts());
                }
            }
            scope.correlation.extend(conjuncts.extract_if(.., |conjunct| is_correlated(conjunct)));
            scope.relation.node = self.graph.filter(scope.relation.node, conjuncts)?;
        }
        Ok(())
    }

    fn items(&mut self, items: &[Item], scope: &mut Scope) -> Result<Vec<Column>> {
        let mut columns = Vec::new();
        for item in items {
            match item {
                Item::Star { table, at } => {
                    let is_wanted = |column: &&Column| match table {
                        Some(table) => column.table.as_ref() == Some(&table.text),
                        None => !column.needs_table,
                    };
                    let before = columns.len();
                    for column in scope.relation.columns.iter().filter(is_wanted) {
                        let name = [ast::Name { text: column.name.clone(), at: *at }];
                        let expr = scope
                            .over_groups(column.expr.clone())
                            .ok_or_else(|| super::scope::not_grouped(&name))?;
                        columns.push(Column { expr, ..column.clone() });
                    }
                    if columns.len() == before {
                        let name = table.as_ref().map_or("*", |table| &table.text);
                        return Err(error!(InvalidSql, "`{name}` names no table in FROM").at(*at));
                    }
                }
                Item::Expr { expr, alias } => {
                    let (own_name, source) = match &expr.form {
                        Form::Name(parts) => (parts.last(), scope.column(parts).cloned()),
                        Form::Field(name) => (Some(name), None),
                        _ => (None, None),
                    };
                    let name = alias.as_ref().or(own_name).map_or_else(
                        || format!("EXPR${}", columns.len()),
                        |name| name.text.clone(),
                    );
                    let column = Column::new(name, self.expression(expr, scope)?);
                    columns.push(Column {
                        time: scope.time_attribute(expr),
                        comment: source.and_then(|source| source.comment),
                        ..column
                    });
                }
            }
        }
        let mut taken = HashSet::new();
        for column in &mut columns {
            let mut candidates = std::iter::once(column.name.clone())
                .chain((0..).map(|copy| format!("{}{copy}", column.name)));
            let name = candidates
                .find(|name| taken.insert(name.clone()))
                .expect("the candidates never end");
            *column = Column {
                name,
                table: None,
                needs_table: false,
                time: column
                    .time
                    .filter(|_| scope.grouping.is_none() || scope.relation.order.is_some()),
                ..column.clone()
            };
        }
        Ok(columns)
    }

    fn sort_keys(
        &mut self,
        order_by: &[ast::Sort],
        columns: &[Column],
        scope: &mut Scope,
    ) -> Result<Vec<SortKey>> {
        let mut keys = Vec::new();
        for sort in order_by {
            let selected = match &sort.expr.form {
                Form::Constant(constant)
                    if let Some(Value::Int(position)) = constant.as_literal() =>
                {
                    let column = usize::try_from(position)
                        .ok()
                        .and_then(|position| columns.get(position.checked_sub(1)?));
                    Some(column.ok_or_else(|| {
                        error!(InvalidSql, "there is no column {position} to order by")
                            .at(sort.expr.at)
                    })?)
                }
                Form::Name(parts) if parts.len() == 1 => {
                    columns.iter().find(|column| column.name == parts[0].text)
                }
                _ => None,
            };
            let key = self.sort_key(
                sort,
                scope,
                selected
                    .filter(|column| column.time != Some(super::scope::TimeAttribute::Processing)),
            )?;
            keys.push(key);
        }
        Ok(keys)
    }

    fn distinct(
        &mut self,
        scope: &mut Scope,
        order_by: &mut [SortKey],
        ttl_ms: Option<u64>,
    ) -> Result<()> {
        let shown = scope.relation.exprs();
        let keys = [shown.clone(), self.correlation_keys(scope)?].concat();
        let node = self.graph.add(
            Step::Aggregate(Aggregate { keys, calls: Vec::new(), ttl_ms }),
            &[scope.relation.node],
        )?;
        (scope.relation.node, scope.relation.order) = (node, None);
        scope.relation.rebase(&self.graph, 0);
        scope.relation.columns.iter_mut().for_each(|column| column.time = None);
        self.move_correlation(scope, shown.len());
        for key in order_by {
            let index = shown.iter().position(|expr| *expr == key.expr);
            key.expr = self.graph[node].column(index.ok_or_else(|| {
                error!(InvalidSql, "with DISTINCT, ORDER BY can only use selected columns")
            })?);
        }
        Ok(())
    }
}
