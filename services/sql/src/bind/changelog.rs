//! Binds `FROM_CHANGELOG` and `TO_CHANGELOG`.

use thawline_core::table::Change;
use thawline_core::{Kind, Result, bail, error};
use thawline_expr::{Expr, call, cast};

use super::Binder;
use super::rank::no_arrival_order;
use super::scope::{Column, Relation};
use crate::plan::{Changelog, Detail, Step, log_of};
use crate::syntax::ast::{ChangelogCall, Name};

/// Each kind of change with a code for it. A side of `op_mapping` may list several, with commas.
fn mapping(function: &ChangelogCall) -> Result<Vec<(Change, String)>> {
    let Some(pairs) = &function.mapping else {
        return Ok(Change::ALL.map(|change| (change, change.name().to_owned())).to_vec());
    };
    let mut mapping: Vec<(Change, String)> = Vec::new();
    for (listed, single) in pairs {
        for item in listed.text.split(',').map(str::trim) {
            let (kind, code, at) = if function.is_to_changelog {
                (item, &*single.text, listed.at)
            } else {
                (single.text.trim(), item, single.at)
            };
            let change =
                Change::ALL.into_iter().find(|change| change.name() == kind).ok_or_else(|| {
                    error!(InvalidSql, "'{kind}' is not a kind of change")
                        .at(at)
                        .suggest(kind, Change::ALL.map(Change::name))
                })?;
            if mapping.iter().any(|known| {
                if function.is_to_changelog { known.0 == change } else { known.1 == code }
            }) {
                return Err(error!(InvalidSql, "op_mapping maps '{item}' twice").at(listed.at));
            }
            mapping.push((change, code.to_owned()));
        }
    }
    Ok(mapping)
}

fn code_of(change: Change) -> Expr {
    Expr::integer(change as i64)
}

/// `CASE value WHEN from THEN to ... ELSE otherwise END`, and the test for whether any case applies.
fn translate(value: &Expr, cases: Vec<(Expr, Expr)>, otherwise: Expr) -> Result<(Expr, Expr)> {
    let is_known = call(
        "$IN_LIST",
        std::iter::once(value.clone()).chain(cases.iter().map(|(from, _)| from.clone())).collect(),
    )?;
    let mut branches = Vec::new();
    for (from, to) in cases {
        branches.extend([call("=", vec![value.clone(), from])?, to]);
    }
    branches.push(otherwise);
    Ok((call("CASE", branches)?, is_known))
}

impl Binder<'_> {
    pub(super) fn changelog_function(&mut self, function: &ChangelogCall) -> Result<Relation> {
        let mut input = self.from(&function.input, &[])?;
        input.columns.iter_mut().for_each(|column| column.table = None);
        let keys = function
            .partition_by
            .iter()
            .map(|name| input.position(name))
            .collect::<Result<Vec<_>>>()?;
        let op =
            function.op.clone().unwrap_or(Name { text: "op".to_owned(), at: function.input.at });
        let result = match function.is_to_changelog {
            true => self.log_changes(function, input, &keys, &op)?,
            false => self.fold_changes(function, input, &keys, &op)?,
        };
        result.materialize(&mut self.graph)
    }

    fn fold_changes(
        &mut self,
        function: &ChangelogCall,
        mut input: Relation,
        keys: &[usize],
        op: &Name,
    ) -> Result<Relation> {
        if self.graph[input.node].is_updating {
            bail!(Unsupported, "FROM_CHANGELOG takes a table that only appends");
        }
        let mapping = mapping(function)?;
        let maps = |change| mapping.iter().any(|(mapped, _)| *mapped == change);
        let is_upsert = maps(Change::UpdateAfter) && !maps(Change::UpdateBefore);
        if is_upsert && keys.is_empty() {
            return Err(error!(
                InvalidSql,
                "op_mapping has UPDATE_AFTER without UPDATE_BEFORE, which needs PARTITION BY"
            )
            .with_hint("Write input => TABLE name PARTITION BY key."));
        }
        let op = input.position(op)?;
        let code = cast(input.columns[op].expr.clone(), &Kind::STRING, false)?;
        let failure = Expr::typed_call(
            "$FAIL",
            vec![Expr::text("FROM_CHANGELOG has no mapping for the code"), code.clone()],
            Kind::Int.not_null(),
        );
        let (change, is_known) = translate(
            &code,
            mapping.iter().map(|(change, code)| (Expr::text(code), code_of(*change))).collect(),
            failure,
        )?;
        input.node = self
            .graph
            .filter(input.node, function.skip_errors.then_some(is_known).into_iter().collect())?;
        let by_columns = function
            .order_by
            .iter()
            .map(|name| Ok(input.columns[input.position(name)?].expr.clone()));
        let mut ordering =
            by_columns.chain(input.order.clone().map(Ok)).collect::<Result<Vec<_>>>()?;
        let has_order = !ordering.is_empty();
        let order = match ordering.len() {
            0 if is_upsert => {
                return Err(no_arrival_order("FROM_CHANGELOG of upserts")
                    .with_hint("Add ORDER BY after PARTITION BY."));
            }
            0 => Expr::integer(0),
            1 => ordering.remove(0),
            _ => call("ROW", ordering)?,
        };
        let others =
            (0..input.columns.len()).filter(|column| *column != op && !keys.contains(column));
        let columns: Vec<_> = keys
            .iter()
            .copied()
            .chain(others)
            .map(|column| Column { time: None, ..input.columns[column].clone() })
            .collect();
        let width = columns.len();
        let log = self.graph.project(
            input.node,
            columns
                .iter()
                .map(|column| column.expr.clone())
                .chain([change, order.clone()])
                .collect(),
        )?;
        let step = Changelog {
            key: is_upsert.then(|| (0..keys.len()).collect()),
            change: width,
            order: width + 1,
            payload: (0..width).collect(),
            with_order: true,
            is_complete: !is_upsert,
            ttl_ms: self.settings.ttl_ms.filter(|_| is_upsert),
        };
        let mut result = Relation {
            node: self.graph.add(Step::Changelog(step), &[log])?,
            columns,
            order: has_order.then_some(order),
        };
        result.rebase(&self.graph, 0);
        Ok(result)
    }

    fn log_changes(
        &mut self,
        function: &ChangelogCall,
        input: Relation,
        keys: &[usize],
        op: &Name,
    ) -> Result<Relation> {
        if input.columns.iter().any(|column| column.name == op.text) {
            return Err(error!(InvalidSql, "the input already has a column `{}`", op.text)
                .at(op.at)
                .with_hint("Choose another with op => DESCRIPTOR(name)."));
        }
        let has_order = input.order.is_some() || self.graph[input.node].is_updating;
        let input = input.materialize(&mut self.graph)?;
        let log = log_of(&mut self.graph, input.node, Detail::Changes)?;
        let [change, order] =
            [0, 1].map(|column| self.graph[log].column(self.graph.width(input.node) + column));
        let cases = mapping(function)?
            .into_iter()
            .map(|(change, code)| (code_of(change), Expr::literal(code, Kind::STRING)))
            .collect();
        let (code, is_mapped) = translate(&change, cases, Expr::null(Kind::STRING))?;
        let mut columns: Vec<_> =
            input.columns.into_iter().map(|column| Column { time: None, ..column }).collect();
        let identity = if keys.is_empty() {
            self.graph[input.node].unique_keys.first().cloned()
        } else {
            Some(keys.to_vec())
        };
        if let Some(identity) = identity.filter(|_| !function.full_deletes) {
            let is_delete = call("=", vec![change, code_of(Change::Delete)])?;
            for (_, column) in
                columns.iter_mut().enumerate().filter(|(index, _)| !identity.contains(index))
            {
                column.expr = call("$NULL_WHERE", vec![column.expr.clone(), is_delete.clone()])?;
            }
        }
        let others = (0..columns.len())
            .filter(|column| !keys.contains(column))
            .map(|column| columns[column].clone());
        let columns = keys
            .iter()
            .map(|key| columns[*key].clone())
            .chain([Column::new(&op.text, code)])
            .chain(others)
            .collect();
        Ok(Relation {
            node: self.graph.filter(log, vec![is_mapped])?,
            columns,
            order: has_order.then_some(order),
        })
    }
}
