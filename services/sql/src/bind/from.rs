//! Binds `FROM`: named tables, joins and `UNNEST`.

use thawline_core::{Kind, Result, bail, error};
use thawline_expr::{Expr, call};

use super::Binder;
use super::scope::{Column, Relation, Scope, TimeAttribute};
use super::subquery::over_join;
use crate::plan::time::{Operation, Timed, TimedInput};
use crate::plan::{JoinKind, NodeId, Step};
use crate::syntax::ast::{self, Alias, Condition, From, JoinSide, Name, Source};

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
            Source::Window(call) => self.window_function(call),
            Source::Recognize(clause) => self.recognize(clause),
            Source::AsOf(..) => {
                Err(error!(Unsupported, "FOR SYSTEM_TIME AS OF stands on the right side of a join"))
            }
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
            Source::AsOf(table, _) => (self.from(table, ttls)?, Vec::new()),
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
        let (left_order, columns) = (left.order, [left.columns, right.columns].concat());
        for (left, right) in &shared {
            conjuncts
                .push(call("=", vec![columns[*left].expr.clone(), columns[*right].expr.clone()])?);
        }
        let mut scope = Scope::new(Relation { node: left.node, columns, order: None }, None);
        if let Condition::On(condition) = &join.condition {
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
        let conjuncts = conjuncts.iter().map(|conjunct| conjunct.map_columns(place)).collect();
        let (node, order) = match &join.right.source {
            Source::AsOf(_, time) => {
                (self.temporal_join(join.side, inputs, conjuncts, time, &mut scope)?, left_order)
            }
            _ => (self.graph.join(kind, inputs, conjuncts, ttls_ms)?, None),
        };
        let joined: Vec<_> =
            (0..total).map(|column| self.graph[node].column(place(column))).collect();
        let mut columns = scope.relation.columns;
        columns.iter_mut().for_each(|column| column.expr = column.expr.inline(&joined));
        merge_shared(&mut columns, &shared, join.side)?;
        let relation = Relation { node, columns, order };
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

    fn temporal_join(
        &mut self,
        side: JoinSide,
        inputs: [NodeId; 2],
        conjuncts: Vec<Expr>,
        time: &ast::Expr,
        scope: &mut Scope,
    ) -> Result<NodeId> {
        self.needs_stream("a temporal join")?;
        if scope.time_attribute(time) == Some(TimeAttribute::Processing) {
            return Err(super::window::by_processing_time("a temporal join").at(time.at));
        }
        let kind = match side {
            JoinSide::Inner => JoinKind::Inner,
            JoinSide::Left => JoinKind::Left,
            _ => bail!(Unsupported, "a temporal join is an inner or a left join"),
        };
        let (time, widths) =
            (self.expression(time, scope)?, inputs.map(|input| self.graph.width(input)));
        if time.columns().last().is_none_or(|last| *last >= widths[0]) {
            bail!(InvalidSql, "FOR SYSTEM_TIME AS OF takes the event time of the left side");
        }
        let sides = vec![
            TimedInput::new(Vec::new(), Some(time), widths[0]),
            TimedInput::new(Vec::new(), None, widths[1]),
        ];
        let operation = Operation::Temporal { kind, condition: Expr::all(conjuncts) };
        self.graph.add(Step::Timed(Timed { inputs: sides, operation, is_local: false }), &inputs)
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
