//! Resolves names and types, and turns syntax into steps of a [`Graph`].

mod aggregate;
mod changelog;
mod expression;
mod from;
mod group;
mod insert;
mod over;
mod pattern;
mod rank;
mod scope;
mod select;
mod set;
mod subquery;
mod table;
mod window;

use std::collections::BTreeMap;

pub use rank::no_arrival_order;
pub use scope::{Column, Relation};
pub use select::Selected;
use thawline_core::{Error, Result, Type};
use thawline_expr::Expr;

use crate::plan::Graph;
use crate::settings::Settings;
use crate::syntax::ast::Name;

const REFUSAL: &str = "$REFUSAL";

/// Finds the tables that a reader's query names. A script defines its own.
pub type Resolver<'a> = &'a mut dyn FnMut(&mut Graph, &[Name]) -> Result<Relation>;

#[derive(Default)]
pub struct Binder<'a> {
    pub graph: Graph,
    pub settings: Settings,
    /// The tables, views and `WITH` queries in scope.
    pub relations: BTreeMap<String, Relation>,
    /// Set for a reader's query, which sees one moment and follows SQL's batch rules.
    pub resolver: Option<Resolver<'a>>,
    pub typed_parameters: &'a [(usize, thawline_core::Kind)],
    pub warnings: Vec<String>,
    refusals: Vec<Error>,
}

impl Binder<'_> {
    fn is_batch(&self) -> bool {
        self.resolver.is_some()
    }

    fn needs_stream(&self, what: &str) -> Result<()> {
        if !self.is_batch() {
            return Ok(());
        }
        Err(thawline_core::error!(
            Unsupported,
            "{what} is not supported in a query, which reads one moment"
        )
        .with_hint("Define it as a view of the job, or use GROUP BY in a subquery."))
    }

    /// A value that cannot be computed. That matters only if a view turns out to use it, so a
    /// pasted table may declare it.
    fn refusal(&mut self, error: Error, ty: Type) -> Expr {
        self.refusals.push(error);
        Expr::typed_call(REFUSAL, vec![Expr::integer(self.refusals.len() as i64 - 1)], ty)
    }

    /// Fails on the first refusal that the optimized plan still holds.
    pub fn check_refusals(&self, graph: &Graph) -> Result<()> {
        let found = graph
            .nodes
            .iter()
            .find_map(|node| node.step.find_expr(|expr| expr.name() == Some(REFUSAL)));
        let index = found.as_ref().and_then(|refusal| refusal.args[0].as_literal());
        index.map_or(Ok(()), |index| Err(self.refusals[index.int() as usize].clone()))
    }
}
