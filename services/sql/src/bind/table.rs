//! Binds `CREATE TABLE`: the source, the fold of its changes, and its computed columns.

use thawline_core::table::{ChangeMode, Metadata, ORDER_TYPE, Scan, SourceColumn, TableDefinition};
use thawline_core::{Field, Kind, Result, error};
use thawline_expr::{Expr, call, cast};

use super::Binder;
use super::scope::{Column, Relation, Scope, TimeAttribute, unknown_column};
use crate::optimize::EVENT_TIME;
use crate::plan::{Changelog, Step};
use crate::syntax::ast::{Name, Origin, Table, TableColumn};

impl Binder<'_> {
    pub fn table(&mut self, table: &Table) -> Result<(TableDefinition, Relation)> {
        let definition = define(table)?;
        // The source evaluates the watermark, and its columns must be there to bind that.
        let (relation, watermark) = self.source(table, &definition, None)?;
        let (relation, _) = if watermark.is_some() {
            self.source(table, &definition, watermark)?
        } else {
            (relation, None)
        };
        Ok((definition, relation))
    }

    /// Also gives the watermark, over the source's columns.
    fn source(
        &mut self,
        table: &Table,
        definition: &TableDefinition,
        watermark: Option<Expr>,
    ) -> Result<(Relation, Option<Expr>)> {
        let mode = definition.change_mode();
        let mut fields = definition.columns.clone();
        let mut columns: Vec<_> = (0..fields.len()).map(SourceColumn::Declared).collect();
        let declared = fields.len();
        for (name, metadata) in Metadata::ALL {
            fields.push(Field::new(name, metadata.ty()));
            columns.push(SourceColumn::Metadata(metadata));
        }
        let change = fields.len();
        fields.extend([
            Field::new("$change", Kind::Int.not_null()),
            Field::new("$order", ORDER_TYPE),
        ]);
        columns.extend([SourceColumn::Change, SourceColumn::Order]);
        fields.extend(watermark.iter().map(|_| Field::new("$watermark", Kind::BigInt.not_null())));
        columns.extend(watermark.iter().map(|_| SourceColumn::Watermark));
        let key = (!definition.primary_key.is_empty()).then(|| definition.primary_key.clone());
        let scan = Scan { table: definition.name.clone(), columns, wanted: vec![Vec::new()] };
        let unique_key = key.clone().filter(|_| mode == ChangeMode::Static);
        let mut node = self
            .graph
            .add(Step::Source { scan, fields, unique_key, mention: 0, watermark }, &[])?;
        if matches!(mode, ChangeMode::Upsert | ChangeMode::Retract) {
            let (payload, is_complete) = ((0..change).collect(), mode == ChangeMode::Retract);
            let ttl_ms = self.settings.ttl_ms.filter(|_| mode == ChangeMode::Upsert);
            node = self.graph.add(
                Step::Changelog(Changelog {
                    key,
                    change,
                    order: change + 1,
                    payload,
                    with_order: true,
                    is_complete,
                    ttl_ms,
                }),
                &[node],
            )?;
        }
        let mut stored = self.graph[node].columns();
        let order =
            stored.drain(change..).take(2).next_back().filter(|_| mode != ChangeMode::Static);
        let mut scope = Scope::new(Relation { node, columns: Vec::new(), order }, None);
        let mut next_declared = stored[..declared].iter().cloned();
        for column in &table.columns {
            let expr = match &column.origin {
                Origin::Record(_) => next_declared.next(),
                Origin::Metadata { key, ty, .. } => {
                    Some(self.metadata(key, &ty.kind, &stored[declared..], mode)?)
                }
                Origin::Computed(_) => None,
            };
            scope.relation.columns.extend(expr.map(|expr| Column {
                comment: column.comment.clone(),
                ..Column::new(&column.name.text, expr)
            }));
        }
        for (position, column) in table.columns.iter().enumerate() {
            if let Origin::Computed(expr) = &column.origin {
                let computed = Column::new(&column.name.text, self.expression(expr, &mut scope)?);
                scope.relation.columns.insert(
                    position,
                    Column {
                        time: scope.time_attribute(expr),
                        comment: column.comment.clone(),
                        ..computed
                    },
                );
            }
        }
        let mut watermark = None;
        if let Some((name, strategy)) = &table.watermark {
            let position = scope.relation.position(name)?;
            let time = scope.relation.columns[position].expr.clone();
            let strategy = match strategy.name() {
                Some("SOURCE_WATERMARK") => self.refusal(
                    error!(Unsupported, "SOURCE_WATERMARK is not supported")
                        .at(strategy.at)
                        .with_hint("Write WATERMARK FOR ts AS ts - INTERVAL '5' SECOND."),
                    time.ty.clone(),
                ),
                _ => self.expression(strategy, &mut scope)?,
            };
            if !time.ty.kind.is_timestamp() || !strategy.ty.kind.is_timestamp() {
                return Err(
                    error!(InvalidSql, "a WATERMARK and its column must be timestamps").at(name.at)
                );
            }
            watermark = Some(call("$MILLIS", vec![strategy])?);
            let column = &mut scope.relation.columns[position];
            (column.expr, column.time) = (
                Expr::typed_call(EVENT_TIME, vec![time.clone()], time.ty),
                Some(TimeAttribute::Event),
            );
        }
        Ok((scope.relation.materialize(&mut self.graph)?, watermark))
    }

    fn metadata(
        &mut self,
        key: &Name,
        kind: &Kind,
        available: &[Expr],
        mode: ChangeMode,
    ) -> Result<Expr> {
        let position = Metadata::ALL
            .iter()
            .position(|(name, _)| *name == key.text)
            .filter(|_| mode != ChangeMode::Static);
        let is_flinks = key.text == "leader-epoch" || key.text.starts_with("value.");
        match position.map(|position| available[position].clone()) {
            Some(time) if time.ty.kind.is_timestamp() && kind.is_integer() => {
                Err(error!(InvalidSql, "the metadata 'timestamp' is a TIMESTAMP_LTZ(3)").at(key.at))
            }
            Some(value) => cast(value, kind, false).map_err(|error| error.at(key.at)),
            None if is_flinks => Ok(self.refusal(
                error!(Unsupported, "the metadata '{}' cannot be read", key.text).at(key.at),
                kind.clone().or_null(),
            )),
            None => Err(error!(InvalidSql, "this table has no metadata '{}'", key.text)
                .at(key.at)
                .suggest(&key.text, Metadata::ALL.map(|(name, _)| name))),
        }
    }
}

fn define(table: &Table) -> Result<TableDefinition> {
    let mut columns = Vec::new();
    let mut names = std::collections::HashSet::new();
    for column in &table.columns {
        if !names.insert(&column.name.text) {
            return Err(error!(InvalidSql, "the column `{}` is declared twice", column.name.text)
                .at(column.name.at));
        }
        if let Origin::Record(ty) = &column.origin {
            columns.push(Field::new(&column.name.text, ty.clone()));
        }
    }
    let mut primary_key = Vec::new();
    for name in &table.primary_key {
        let position =
            columns.iter().position(|column| column.name == name.text).ok_or_else(|| {
                let known: Vec<_> = columns
                    .iter()
                    .map(|column| Column::new(&column.name, Expr::boolean(true)))
                    .collect();
                unknown_column(&known, name)
                    .context("a PRIMARY KEY is made of the record's own columns")
            })?;
        columns[position].ty.nullable = false;
        primary_key.push(position);
    }
    let metadata_name = |column: &TableColumn| match &column.origin {
        Origin::Metadata { key, .. } => Metadata::ALL
            .iter()
            .find(|(name, _)| *name == key.text)
            .map(|(_, metadata)| (*metadata, column.name.text.clone())),
        _ => None,
    };
    let metadata_names = table.columns.iter().filter_map(metadata_name).collect();
    Ok(TableDefinition {
        name: table.name.text.clone(),
        location: table.name.at,
        columns,
        primary_key,
        metadata_names,
        options: table.options.clone(),
    })
}
