//! Binds `FROM`: named tables, joins and `UNNEST`.

use thawline_core::{Kind, Result, bail, error};
use thawline_expr::{Expr, call};

use super::Binder;
use super::scope::{Column, Relation, Scope, TimeAttribute};
use super::subquery::over_join;
use crate::plan::{JoinKind, Step};
use crate::syntax::ast::{self, Alias, Condition, From, JoinSide, Name, Source};
use crate::syntax::needs_event_time;

/// The `STATE_TTL` hint: a lifetime for each table alias that it names.
type Ttls = [(String, Option<u64>)];

impl Binder<'_> {
    pub(super) fn from(&mut self, from: &From, ttls: &Ttls) -> Result<Relation> {
        let relation = match &from.source {
            Source::Table(parts) => {
                let alias = Alias { name: parts[parts.len() - 1].clone(), columns: Vec::new() };
                self.named(parts).and_then(|relation| relation.aliased(&alias))
            }
            Source::Query { query, .. } => self.relation(query),
            Source::Unnest { .. } => {
                let unit = self.graph.unit()?;
                return self.unnest(Relation::of(&self.graph, unit), from, false);
            }
            Source::Changelog(call) => self.changelog_function(call),
            Source::Join(join) => self.join(join, ttls),
        };
        let relation = relation.map_err(|error| error.at(from.at))?;
        from.alias.as_ref().map_or(Ok(relation.clone()), |alias| relation.aliased(alias))
    }

    fn named(&mut self, parts: &[Name]) -> Result<Relation> {
        match (parts, &mut self.resolver) {
            ([name], _) if let Some(relation) = self.relations.get(&name.text) => Ok(relation.clone()),
            (_, Some(resolve)) => resolve(&mut self.graph, parts),
            ([name], None) => {
                Err(error!(InvalidSql, "there is no table or view `{}`", name.text).suggest(&name.text, self.relations.keys().map(String::as_str)))
            }
            _ => Err(error!(Unsupported, "a catalog's table cannot be named in a query")
                .with_hint("Declare it: CREATE TABLE name (...) WITH ('connector' = 'iceberg', 'table' = 'catalog.namespace.table').")),
        }
    }

    fn join(&mut self, join: &ast::Join, ttls: &Ttls) -> Result<Relation> {
        let left = self.from(&join.left, ttls)?;
        let is_lateral = matches!(
            join.right.source,
            Source::Unnest { .. } | Source::Query { is_lateral: true, .. }
        );
        if is_lateral && !matches!(join.side, JoinSide::Inner | JoinSide::Left) {
            bail!(InvalidSql, "UNNEST and LATERAL take an inner or a left join");
        }
        let width = self.graph.width(left.node);
        let (mut right, mut conjuncts) = match &join.right.source {
            Source::Unnest { .. } => return self.join_unnest(left, join),
            Source::Query { query, is_lateral: true } => self.lateral(query, &left, &join.right)?,
            _ => (self.from(&join.right, ttls)?, Vec::new()),
        };
        right.columns.iter_mut().for_each(|column| column.expr = over_join(&column.expr, width));
        let left_tables: Vec<_> =
            left.columns.iter().filter_map(|column| column.table.as_ref()).collect();
        if let Some(table) = right
            .columns
            .iter()
            .filter_map(|column| column.table.as_ref())
            .find(|table| left_tables.contains(table))
        {
            return Err(error!(InvalidSql, "`{table}` is in FROM twice")
                .at(join.right.at)
                .with_hint("Give each an alias of its own."));
        }
        let shared = shared_columns(&join.condition, &left, &right, join.right.at)?;
        let columns = [left.columns, right.columns].concat();
        for (left, right) in &shared {
            conjuncts
                .push(call("=", vec![columns[*left].expr.clone(), columns[*right].expr.clone()])?);
        }
        let mut scope = Scope::new(Relation { node: left.node, columns, order: None }, None);
        if let Condition::On(condition) = &join.condition {
            self.refuse_interval_join(condition, &scope)?;
            conjuncts.push(self.condition(condition, &mut scope)?);
            if scope.relation.node != left.node {
                return Err(error!(Unsupported, "a subquery in ON is not supported")
                    .at(condition.at)
                    .with_hint("Move it to WHERE or into a view."));
            }
        }
        let ttl_of = |from: &From| {
            let name = from
                .alias
                .as_ref()
                .map(|alias| &alias.name)
                .or(if let Source::Table(parts) = &from.source { parts.last() } else { None });
            ttls.iter()
                .find(|(table, _)| name.is_some_and(|name| name.text == *table))
                .map_or(self.settings.ttl_ms, |(_, ttl)| *ttl)
        };
        let (mut inputs, mut ttls_ms) =
            ([left.node, right.node], [ttl_of(&join.left), ttl_of(&join.right)]);
        let total = width + self.graph.width(right.node);
        // A right join is a left join the other way round.
        let place = |column| {
            if join.side == JoinSide::Right { (column + total - width) % total } else { column }
        };
        if join.side == JoinSide::Right {
            inputs.reverse();
            ttls_ms.reverse();
        }
        let kind = match join.side {
            JoinSide::Inner => JoinKind::Inner,
            JoinSide::Left | JoinSide::Right => JoinKind::Left,
            JoinSide::Full => JoinKind::Full,
        };
        let node = self.graph.join(
            kind,
            inputs,
            conjuncts.iter().map(|conjunct| conjunct.map_columns(place)).collect(),
            ttls_ms,
        )?;
        let joined: Vec<_> =
            (0..total).map(|column| self.graph[node].column(place(column))).collect();
        let mut columns = scope.relation.columns;
        columns.iter_mut().for_each(|column| column.expr = column.expr.inline(&joined));
        merge_shared(&mut columns, &shared, join.side)?;
        let relation = Relation { node, columns, order: None };
        // A later outer join must pad the merged columns, not compute them from padding.
        if shared.is_empty() { Ok(relation) } else { relation.materialize(&mut self.graph) }
    }

    /// The right side of a lateral join, and its conditions over both sides.
    fn lateral(
        &mut self,
        query: &ast::Query,
        left: &Relation,
        from: &From,
    ) -> Result<(Relation, Vec<Expr>)> {
        let selected = self.query(query, Some(&Scope::new(left.clone(), None)))?;
        // In a job, Flink's rule holds: an aggregate without input has no row.
        if self.is_batch() && selected.always_has_a_row() {
            return Err(error!(
                Unsupported,
                "LATERAL with an aggregate that has no GROUP BY is not supported in a query"
            )
            .with_hint("Write it as a subquery in the select list."));
        }
        let selected = self.settle(selected)?;
        let (mut relation, input) = (selected.relation, selected.correlation);
        let own_width = self.graph.width(relation.node);
        relation.node = self.graph.project(
            relation.node,
            [self.graph[relation.node].columns(), relation.exprs()].concat(),
        )?;
        relation.order = None;
        relation.rebase(&self.graph, own_width);
        let conjuncts = input
            .iter()
            .map(|condition| over_join(condition, self.graph.width(left.node)))
            .collect();
        Ok((
            from.alias.as_ref().map_or(Ok(relation.clone()), |alias| relation.aliased(alias))?,
            conjuncts,
        ))
    }

    fn join_unnest(&mut self, left: Relation, join: &ast::Join) -> Result<Relation> {
        let mut scope =
            Scope::new(self.unnest(left, &join.right, join.side == JoinSide::Left)?, None);
        let conjuncts = match &join.condition {
            Condition::None => Vec::new(),
            Condition::On(condition) => self.condition(condition, &mut scope)?.conjuncts(),
            _ => bail!(Unsupported, "UNNEST cannot be joined with USING or NATURAL"),
        };
        if join.side == JoinSide::Left && !conjuncts.is_empty() {
            bail!(Unsupported, "LEFT JOIN UNNEST takes only ON TRUE");
        }
        scope.relation.node = self.graph.filter(scope.relation.node, conjuncts)?;
        Ok(scope.relation)
    }

    fn unnest(&mut self, left: Relation, from: &From, keep_empty: bool) -> Result<Relation> {
        let Source::Unnest { collection, with_ordinality } = &from.source else {
            unreachable!("the caller checked")
        };
        let mut scope = Scope::new(left, None);
        let mut collection = self.expression(collection, &mut scope)?;
        if let Kind::Multiset(element) = &collection.ty.kind {
            let ty = Kind::Array(element.clone()).nullable_if(collection.ty.nullable);
            collection = Expr::typed_call("$COPIES", vec![collection], ty);
        }
        if collection.ty.kind.item().is_none() {
            return Err(error!(
                InvalidSql,
                "UNNEST takes an array, a map or a multiset, not {}", collection.ty.kind
            )
            .at(from.at));
        }
        let mut relation = scope.relation;
        let width = self.graph.width(relation.node);
        relation.node =
            self.graph.add(Step::Unnest { collection, keep_empty }, &[relation.node])?;
        let [item, position] =
            [width, width + 1].map(|column| self.graph[relation.node].column(column));
        let mut columns: Vec<_> = match &item.ty.kind {
            Kind::Row(fields) => fields
                .iter()
                .enumerate()
                .map(|(index, field)| Column::new(&field.name, item.clone().field(index)))
                .collect(),
            _ => vec![Column::new(
                from.alias.as_ref().map_or("EXPR$0", |alias| &alias.name.text),
                item,
            )],
        };
        columns.extend(with_ordinality.then(|| Column::new("ORDINALITY", position.clone())));
        let items = Relation { columns, ..relation.clone() };
        relation.columns.extend(
            from.alias.as_ref().map_or(Ok(items.clone()), |alias| items.aliased(alias))?.columns,
        );
        relation.order =
            relation.order.map(|order| call("ROW", vec![order, position])).transpose()?;
        relation.materialize(&mut self.graph)
    }

    /// Flink runs a join that is bounded in event time by other rules than a regular join's.
    pub(super) fn refuse_interval_join(&self, condition: &ast::Expr, scope: &Scope) -> Result<()> {
        let mut bounds = 0;
        for conjunct in condition.conjuncts() {
            let mut times = Vec::new();
            conjunct.visit(&mut |part| {
                if let ast::Form::Name(parts) = &part.form {
                    times.extend(
                        scope
                            .column(parts)
                            .filter(|column| column.time == Some(TimeAttribute::Event))
                            .map(|column| &column.table),
                    );
                }
            });
            bounds |= match conjunct.name() {
                _ if times.iter().all(|table| *table == times[0]) => 0,
                Some("BETWEEN" | "=") => 2,
                Some("<" | "<=" | ">" | ">=") => bounds + 1,
                _ => 0,
            };
        }
        if bounds >= 2 {
            Err(needs_event_time("an interval join").at(condition.at))
        } else {
            Ok(())
        }
    }
}

/// The pairs of columns that `USING` or `NATURAL` equates, as indexes into both sides' columns.
fn shared_columns(
    condition: &Condition,
    left: &Relation,
    right: &Relation,
    at: thawline_core::Location,
) -> Result<Vec<(usize, usize)>> {
    let names = match condition {
        Condition::Using(names) => names.clone(),
        Condition::Natural => {
            let is_shared = |column: &&Column| {
                !column.needs_table && right.columns.iter().any(|other| other.name == column.name)
            };
            left.columns
                .iter()
                .filter(is_shared)
                .map(|column| Name { text: column.name.clone(), at })
                .collect()
        }
        _ => Vec::new(),
    };
    names
        .iter()
        .map(|name| Ok((left.position(name)?, left.columns.len() + right.position(name)?)))
        .collect()
}

/// Puts one column for each shared pair first.
fn merge_shared(
    columns: &mut Vec<Column>,
    shared: &[(usize, usize)],
    side: JoinSide,
) -> Result<()> {
    let mut merged = Vec::new();
    for (left, right) in shared {
        let expr = match side {
            JoinSide::Inner | JoinSide::Left => columns[*left].expr.clone(),
            JoinSide::Right => columns[*right].expr.clone(),
            JoinSide::Full => {
                call("COALESCE", vec![columns[*left].expr.clone(), columns[*right].expr.clone()])?
            }
        };
        merged.push(Column::new(&columns[*left].name, expr));
        [left, right].into_iter().for_each(|index| columns[*index].needs_table = true);
    }
    columns.splice(..0, merged);
    Ok(())
}
