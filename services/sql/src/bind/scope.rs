//! The columns that a query can name, and what each stands for.

use std::collections::HashMap;

use thawline_core::{Error, Kind, Location, Result, error};
use thawline_expr::{Expr, Op};

use super::window::GroupWindow;
use crate::plan::{Graph, NodeId};
use crate::syntax::ast::{Alias, Name};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TimeAttribute {
    Processing,
    Event,
    WindowStart,
    WindowEnd,
}

#[derive(Clone, Debug)]
pub struct Column {
    pub table: Option<String>,
    pub name: String,
    /// Over the relation's node.
    pub expr: Expr,
    pub time: Option<TimeAttribute>,
    pub comment: Option<String>,
    /// A `USING` column's two sides can only be named with their table.
    pub needs_table: bool,
}

impl Column {
    pub fn new(name: impl Into<String>, expr: Expr) -> Self {
        Self { table: None, name: name.into(), expr, time: None, comment: None, needs_table: false }
    }
}

#[derive(Clone)]
pub struct Relation {
    pub node: NodeId,
    pub columns: Vec<Column>,
    /// The order in which rows arrived, where that has a meaning.
    pub order: Option<Expr>,
}

impl Relation {
    /// Every column of a node, under the node's names.
    pub fn of(graph: &Graph, node: NodeId) -> Self {
        let columns = graph[node].names().into_iter().zip(graph[node].columns());
        Self {
            node,
            columns: columns.map(|(name, expr)| Column::new(name, expr)).collect(),
            order: None,
        }
    }

    pub fn exprs(&self) -> Vec<Expr> {
        self.columns.iter().map(|column| column.expr.clone()).collect()
    }

    /// Computes the columns, so that they and then the order are exactly the node's.
    pub fn materialize(mut self, graph: &mut Graph) -> Result<Self> {
        let exprs = self.exprs().into_iter().chain(self.order.clone()).collect();
        let node = graph.project(self.node, exprs)?;
        if node != self.node {
            graph.rename(node, self.columns.iter().map(|column| column.name.clone()));
        }
        self.node = node;
        self.rebase(graph, 0);
        Ok(self)
    }

    /// Points the columns and the order at the node's own, from `first` on.
    pub fn rebase(&mut self, graph: &Graph, first: usize) {
        let exprs = self.columns.iter_mut().map(|column| &mut column.expr).chain(&mut self.order);
        exprs.zip(first..).for_each(|(expr, index)| *expr = graph[self.node].column(index));
    }

    pub fn rename(&mut self, names: &[Name], at: Location) -> Result<()> {
        if !names.is_empty() && names.len() != self.columns.len() {
            return Err(error!(
                InvalidSql,
                "{} names are given for {} columns",
                names.len(),
                self.columns.len()
            )
            .at(at));
        }
        self.columns
            .iter_mut()
            .zip(names)
            .for_each(|(column, name)| column.name.clone_from(&name.text));
        Ok(())
    }

    pub fn aliased(mut self, alias: &Alias) -> Result<Self> {
        self.columns.retain(|column| !column.needs_table);
        self.columns.iter_mut().for_each(|column| column.table = Some(alias.name.text.clone()));
        self.rename(&alias.columns, alias.name.at).map(|()| self)
    }

    pub fn position(&self, name: &Name) -> Result<usize> {
        Ok(find(&self.columns, std::slice::from_ref(name))?
            .ok_or_else(|| unknown_column(&self.columns, name))?
            .0)
    }
}

pub fn unknown_column(columns: &[Column], name: &Name) -> Error {
    let names =
        columns.iter().filter(|column| !column.needs_table).map(|column| column.name.as_str());
    error!(InvalidSql, "there is no column `{}`", name.text).at(name.at).suggest(&name.text, names)
}

/// The column that a dotted name begins with, and how many of its parts that took.
pub fn find(columns: &[Column], parts: &[Name]) -> Result<Option<(usize, usize)>> {
    let in_table =
        |column: &Column| parts.len() > 1 && column.table.as_ref() == Some(&parts[0].text);
    let is_qualified =
        columns.iter().any(|column| in_table(column) && column.name == parts[1].text);
    let name = &parts[usize::from(is_qualified)];
    let is_candidate = |column: &Column| {
        column.name == name.text
            && if is_qualified { in_table(column) } else { !column.needs_table }
    };
    let mut candidates = (0..columns.len()).filter(|index| is_candidate(&columns[*index]));
    match (candidates.next(), candidates.next()) {
        (Some(_), Some(_)) => Err(error!(InvalidSql, "the column `{}` is ambiguous", name.text)
            .at(name.at)
            .with_hint("Name its table too.")),
        (None, _) if columns.iter().any(in_table) => Err(unknown_column(
            &columns.iter().filter(|column| in_table(column)).cloned().collect::<Vec<_>>(),
            &parts[1],
        )),
        (found, _) => Ok(found.map(|index| (index, 1 + usize::from(is_qualified)))),
    }
}

pub fn field(row: Expr, name: &Name) -> Result<Expr> {
    let Kind::Row(fields) = &row.ty.kind else {
        return Err(error!(InvalidSql, "{} has no field `{}`", row.ty.kind, name.text).at(name.at));
    };
    let index = fields.iter().position(|field| field.name == name.text).ok_or_else(|| {
        error!(InvalidSql, "there is no field `{}`", name.text)
            .at(name.at)
            .suggest(&name.text, fields.iter().map(|f| f.name.as_str()))
    })?;
    Ok(row.field(index))
}

/// What one `SELECT` has built so far. Subqueries and window functions add columns on the right, so
/// expressions that were bound earlier stay valid.
pub struct Scope<'a> {
    pub relation: Relation,
    pub outer: Option<&'a Scope<'a>>,
    /// Conditions between this query's node and the enclosing query's, which the latter applies.
    pub correlation: Vec<Expr>,
    /// Set once rows are groups. The relation's columns then describe the rows before grouping.
    pub grouping: Option<Grouping>,
    /// The aggregate and window calls that have been computed, by where they stand in the script.
    pub computed: HashMap<(u32, u32), Expr>,
    /// Select-list names, which `HAVING`, `QUALIFY` and `ORDER BY` may use.
    pub aliases: Vec<Column>,
    pub window: Option<GroupWindow>,
    /// In a pattern: what each name, and each call over its rows, stands for.
    pub navigated: HashMap<((u32, u32), bool), Expr>,
    pub match_time: Option<Expr>,
}

#[derive(Clone)]
pub struct Grouping {
    /// Each key over the rows before grouping, and the same key over the groups.
    pub keys: Vec<(Expr, Expr)>,
    /// For an aggregate without `GROUP BY`, which of the node's columns are counts.
    pub global_counts: Option<Vec<usize>>,
}

impl<'a> Scope<'a> {
    pub fn new(relation: Relation, outer: Option<&'a Scope<'a>>) -> Self {
        Self {
            relation,
            outer,
            correlation: Vec::new(),
            grouping: None,
            computed: HashMap::new(),
            aliases: Vec::new(),
            window: None,
            navigated: HashMap::new(),
            match_time: None,
        }
    }

    /// Restates an expression over the ungrouped rows in terms of the groups.
    pub fn over_groups(&self, expr: Expr) -> Option<Expr> {
        let Some(grouping) = &self.grouping else { return Some(expr) };
        let mut is_covered = true;
        let restated = expr.replace(&mut |part| {
            let is_key = |key: &Expr| key == part || key.as_column().is_some() && key.op == part.op;
            let found = grouping
                .keys
                .iter()
                .find(|(key, _)| is_key(key))
                .map(|(_, over_groups)| over_groups.clone());
            is_covered &= found.is_some() || part.as_column().is_none();
            found
        });
        is_covered.then_some(restated)
    }

    /// The column that a plain name stands for, if it is one of this query's.
    pub fn column(&self, parts: &[Name]) -> Option<&Column> {
        let (index, used) = find(&self.relation.columns, parts).ok()??;
        (used == parts.len()).then(|| &self.relation.columns[index])
    }

    /// Resolves a dotted name over the rows before grouping.
    pub fn resolve(&self, parts: &[Name]) -> Result<Expr> {
        if let Some((index, used)) = find(&self.relation.columns, parts)? {
            return parts[used..].iter().try_fold(self.relation.columns[index].expr.clone(), field);
        }
        let unknown = || unknown_column(&self.relation.columns, &parts[0]);
        let Some(outer) = self.outer else { return Err(unknown()) };
        let is_outer_table = outer
            .relation
            .columns
            .iter()
            .any(|column| column.table.as_ref() == Some(&parts[0].text));
        let expr = outer.resolve(parts).map_err(|error| {
            if is_outer_table || error.code != unknown().code { error } else { unknown() }
        })?;
        if expr.any(&|part| matches!(part.op, Op::Outer(_))) {
            return Err(error!(Unsupported, "a subquery uses a column from two levels up")
                .at(parts[0].at)
                .with_hint("Use a join."));
        }
        let expr = outer.over_groups(expr).ok_or_else(|| not_grouped(parts))?;
        Ok(expr
            .replace(&mut |part| Some(Expr::leaf(Op::Outer(part.as_column()?), part.ty.clone()))))
    }
}

pub fn not_grouped(parts: &[Name]) -> Error {
    let name = &parts[parts.len() - 1].text;
    error!(InvalidSql, "`{name}` is neither in GROUP BY nor inside an aggregate").at(parts[0].at)
}
