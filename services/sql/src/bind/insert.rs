//! Binds `INSERT INTO`: a query's columns become the sink's.

use thawline_core::table::{ChangeMode, TableDefinition};
use thawline_core::{Result, bail, error};
use thawline_expr::{Expr, call, cast, comparable};

use super::Binder;
use super::scope::{Column, Relation};
use crate::syntax::ast::{Insert, Origin, Table};

impl Binder<'_> {
    /// The relation has each of the columns that the sink's records hold.
    pub fn insert(
        &mut self,
        insert: &Insert,
        (table, sink): (&Table, &TableDefinition),
    ) -> Result<Relation> {
        let name = &sink.name;
        if sink.change_mode() == ChangeMode::Static {
            bail!(Unsupported, "INSERT INTO an Iceberg table is not supported");
        }
        let is_listed = |name: &str| {
            insert.columns.is_empty() || insert.columns.iter().any(|listed| listed.text == name)
        };
        let mut written = table.columns.iter().filter(|column| is_listed(&column.name.text));
        if let Some(column) = written.find(|column| {
            matches!(&column.origin, Origin::Metadata { key, is_virtual: false, .. } if matches!(&*key.text, "timestamp" | "headers"))
        }) {
            return Err(error!(Unsupported, "writing the metadata column `{}` is not supported", column.name.text)
                .with_hint("Declare it METADATA VIRTUAL, or list the other columns after the table's name."));
        }
        let mut query = self.result(&insert.query)?;
        let names: Vec<_> = sink.columns.iter().map(|column| column.name.as_str()).collect();
        if let Some(unknown) = insert.columns.iter().find(|listed| !names.contains(&&*listed.text))
        {
            return Err(error!(InvalidSql, "`{name}` has no column `{}` to write", unknown.text)
                .at(unknown.at)
                .suggest(&unknown.text, names));
        }
        let listed = if insert.columns.is_empty() {
            names
        } else {
            insert.columns.iter().map(|listed| listed.text.as_str()).collect()
        };
        if listed.len() != query.columns.len()
            || (1..listed.len()).any(|index| listed[..index].contains(&listed[index]))
        {
            bail!(
                InvalidSql,
                "the query has {} columns, and `{name}` takes these: {}",
                query.columns.len(),
                listed.join(", ")
            );
        }
        let mut columns = Vec::new();
        for field in &sink.columns {
            let given = listed
                .iter()
                .position(|listed| *listed == field.name)
                .map(|index| query.columns[index].expr.clone());
            if given.is_none() && !field.ty.nullable {
                bail!(InvalidSql, "`{name}`.`{}` is NOT NULL, and is given no value", field.name);
            }
            let mut value = given.unwrap_or_else(|| Expr::null(field.ty.kind.clone()));
            let (from, to) = (value.ty.kind.clone(), &field.ty.kind);
            let is_alike = from.is_text() == to.is_text()
                && comparable(&mut [value.clone(), Expr::null(to.clone())]).is_ok();
            if !(is_alike
                || from.is_nested() && to.is_nested()
                || from == thawline_core::Kind::Null)
            {
                return Err(error!(
                    InvalidSql,
                    "column `{}` of `{name}` is {to}, and the query gives {from}", field.name
                )
                .with_hint("Add a CAST."));
            }
            value = cast(value, to, false)?;
            if value.ty.nullable && !field.ty.nullable {
                let problem = Expr::text(&format!(
                    "column `{}` of `{name}` is NOT NULL, and cannot take",
                    field.name
                ));
                let failure =
                    Expr::typed_call("$FAIL", vec![problem, value.clone()], field.ty.clone());
                let check = call(
                    "CASE",
                    vec![
                        call("IS NULL", vec![value.clone()])?,
                        call("IS NULL", vec![failure])?,
                        Expr::boolean(true),
                    ],
                )?;
                // A filter leaves the column as it is, and so keeps what is known of keys.
                query.node = self.graph.filter(query.node, vec![check])?;
            }
            columns.push(Column::new(&field.name, value));
        }
        Relation { columns, ..query }.materialize(&mut self.graph)
    }
}
