//! Binds scalar expressions.

use thawline_core::parse::{self, Excess};
use thawline_core::{Code, Error, Kind, Result, bail, error};
use thawline_expr::{Expr, Op, call, cast, coerce};

use super::scope::{self, Scope, TimeAttribute};
use super::{Binder, aggregate, window};
use crate::optimize::{CURRENT_WATERMARK, PLAIN_TIME};
use crate::syntax::ast::{self, Form, Modifiers};

pub fn place(expr: &ast::Expr) -> (u32, u32) {
    (expr.at.line, expr.at.column)
}

/// Whether an expression is the same computation on every row, with no query or group in it.
fn is_plain(expr: &ast::Expr, scope: &Scope) -> bool {
    let mut is_plain = true;
    expr.visit(&mut |part| {
        is_plain &= match &part.form {
            Form::Scalar(_) | Form::Exists(_) | Form::Some(..) => false,
            Form::Call(name, modifiers) => {
                modifiers.over.is_none() && !aggregate::is_aggregate(name)
            }
            Form::Name(parts) => alias(parts, scope).is_none(),
            _ => true,
        }
    });
    is_plain
}

/// A select-list name counts only where no column has that name.
fn alias<'a>(parts: &[ast::Name], scope: &'a Scope) -> Option<&'a Expr> {
    let found =
        scope.aliases.iter().find(|alias| parts.len() == 1 && alias.name == parts[0].text)?;
    let is_column =
        scope.column(parts).is_some_and(|column| scope.over_groups(column.expr.clone()).is_some());
    (!is_column).then_some(&found.expr)
}

impl Scope<'_> {
    pub fn time_attribute(&self, expr: &ast::Expr) -> Option<TimeAttribute> {
        match &expr.form {
            Form::Name(parts) => self.column(parts)?.time,
            _ if expr.name().is_some_and(|name| name.ends_with("_ROWTIME")) => {
                Some(TimeAttribute::Event)
            }
            _ => (expr.name() == Some("PROCTIME")).then_some(TimeAttribute::Processing),
        }
    }
}

impl Binder<'_> {
    pub(super) fn expression(&mut self, expr: &ast::Expr, scope: &mut Scope) -> Result<Expr> {
        // A whole expression may be a group's key even though its columns are not.
        if scope.grouping.is_some() && is_plain(expr, scope) {
            let grouping = scope.grouping.take();
            let ungrouped = self.expression(expr, scope);
            scope.grouping = grouping;
            match (scope.over_groups(ungrouped?), &expr.form) {
                // Flink types it so.
                (Some(key), _) if expr.name().is_some_and(|name| name.ends_with("_ROWTIME")) => {
                    return Ok(Expr { ty: key.ty.or_null(), ..key });
                }
                (Some(key), _) if key.as_column().is_some() => return Ok(key),
                // Grouping sets can make NULL the row whose field this is.
                (Some(field), Form::Name(_)) => {
                    return Ok(Expr { ty: field.ty.or_null(), ..field });
                }
                (None, Form::Name(parts)) => return Err(scope::not_grouped(parts)),
                _ => {}
            }
        }
        self.form(expr, scope).map_err(|error| error.at(expr.at))
    }

    pub(super) fn expressions<'e>(
        &mut self,
        exprs: impl IntoIterator<Item = &'e ast::Expr>,
        scope: &mut Scope,
    ) -> Result<Vec<Expr>> {
        exprs.into_iter().map(|expr| self.expression(expr, scope)).collect()
    }

    pub(super) fn condition(&mut self, expr: &ast::Expr, scope: &mut Scope) -> Result<Expr> {
        coerce(self.expression(expr, scope)?, &Kind::Boolean).map_err(|error| error.at(expr.at))
    }

    fn form(&mut self, expr: &ast::Expr, scope: &mut Scope) -> Result<Expr> {
        // An operator may stand where its first operand does, but is never a name or one of these calls.
        let is_navigation = expr.name().map_or(matches!(expr.form, Form::Name(_)), |name| {
            matches!(name, "FIRST" | "LAST") || aggregate::is_aggregate(name)
        });
        match &expr.form {
            _ if is_navigation
                && let Some(found) = scope.navigated.get(&(place(expr), expr.name().is_some())) =>
            {
                Ok(found.clone())
            }
            Form::Name(parts) => {
                alias(parts, scope).cloned().map_or_else(|| scope.resolve(parts), Ok)
            }
            Form::Constant(value) => Ok(value.clone()),
            Form::TypedText(kind, text) => {
                let value = parse::scalar(text, kind, Excess::Refuse)
                    .map_err(|error| error.with_code(Code::InvalidSql))?;
                Ok(Expr::literal(value, kind.clone()))
            }
            Form::Parameter(index) if self.is_batch() => {
                let typed = self.typed_parameters.iter().find(|(typed, _)| typed == index);
                Ok(Expr::leaf(
                    Op::Parameter(*index),
                    typed.map_or(Kind::Null, |(_, kind)| kind.clone()).or_null(),
                ))
            }
            Form::Parameter(_) => bail!(InvalidSql, "a job's script takes no parameters"),
            Form::Cast { to, null_on_failure } => {
                let value = cast(self.expression(&expr.args[0], scope)?, to, *null_on_failure)?;
                // As in Flink, even a cast that changes nothing makes an event time a plain one.
                let is_marked = !self.is_batch() && to.is_timestamp() && !value.is_constant();
                Ok(if is_marked {
                    Expr::typed_call(PLAIN_TIME, vec![value.clone()], value.ty)
                } else {
                    value
                })
            }
            Form::Field(name) => scope::field(self.expression(&expr.args[0], scope)?, name),
            Form::SimpleCase => {
                let operand = self.expression(&expr.args[0], scope)?;
                let mut args = Vec::new();
                for branch in expr.args[1..].chunks(2) {
                    if let [tests, _] = branch {
                        args.push(call(
                            "$IN_LIST",
                            [vec![operand.clone()], self.expressions(&tests.args, scope)?].concat(),
                        )?);
                    }
                    args.push(self.expression(&branch[branch.len() - 1], scope)?);
                }
                call("CASE", args)
            }
            Form::Scalar(query) => self.scalar_subquery(query, scope),
            Form::Exists(_) | Form::Some(..) => self.subquery_test(expr, scope),
            Form::Call(name, modifiers) => self.function(name, modifiers, expr, scope),
        }
    }

    fn function(
        &mut self,
        name: &str,
        modifiers: &Modifiers,
        expr: &ast::Expr,
        scope: &mut Scope,
    ) -> Result<Expr> {
        if modifiers.over.is_some() || aggregate::is_aggregate(name) {
            return scope.computed.get(&place(expr)).cloned().ok_or_else(|| {
                error!(InvalidSql, "{name} cannot stand here")
                    .with_hint("Compute it in a subquery, or filter on an aggregate with HAVING.")
            });
        }
        if modifiers.distinct || modifiers.ignore_nulls || modifiers.filter.is_some() {
            bail!(
                InvalidSql,
                "{name} is not an aggregate, so it takes no DISTINCT, FILTER or IGNORE NULLS"
            );
        }
        let args = self.expressions(&expr.args, scope)?;
        if let Some(bound) = window::bound(name, &args, scope) {
            return bound;
        }
        let clock = match name {
            "NOW" | "CURRENT_TIMESTAMP" | "CURRENT_ROW_TIMESTAMP" | "PROCTIME" => {
                Kind::TimestampLtz(3)
            }
            "LOCALTIMESTAMP" => Kind::Timestamp(3),
            "CURRENT_DATE" => Kind::Date,
            "CURRENT_TIME" | "LOCALTIME" => Kind::Time(0),
            "UNIX_TIMESTAMP" if args.is_empty() => Kind::BigInt,
            "RAND" => return Ok(self.refusal(random(name).at(expr.at), Kind::Double.not_null())),
            "RAND_INTEGER" => {
                return Ok(self.refusal(random(name).at(expr.at), Kind::Int.not_null()));
            }
            "UUID" => return Ok(self.refusal(random(name).at(expr.at), Kind::Char(36).not_null())),
            "MATCH_ROWTIME" => {
                return scope.match_time.clone().ok_or_else(|| {
                    error!(
                        InvalidSql,
                        "MATCH_ROWTIME stands among the MEASURES of a pattern by event time"
                    )
                });
            }
            "CURRENT_WATERMARK"
                if let [time] = &args[..]
                    && !self.is_batch() =>
            {
                return Ok(Expr::typed_call(CURRENT_WATERMARK, args.clone(), time.ty.or_null()));
            }
            "ROW_NUMBER" | "RANK" | "DENSE_RANK" | "LAG" | "LEAD" => {
                bail!(InvalidSql, "{name} needs an OVER clause")
            }
            _ => return call(name, args).map_err(|error| aggregate::suggest(error, name)),
        };
        if self.is_batch() {
            let now = Expr::typed_call(crate::NOW, Vec::new(), Kind::TimestampLtz(3).not_null());
            return if clock == Kind::BigInt {
                call("EXTRACT", vec![Expr::text("EPOCH"), now])
            } else {
                cast(now, &clock, false)
            };
        }
        let error = error!(Unsupported, "{name} would give all of history the time at which it was replayed")
            .at(expr.at)
            .with_hint("Use the record's own time: an event-time column, or `METADATA FROM 'timestamp'`. PROCTIME() may only order ROW_NUMBER.");
        Ok(self.refusal(error, clock.not_null()))
    }
}

fn random(name: &str) -> Error {
    error!(Unsupported, "{name} would give another answer on every replay")
        .with_hint("Derive the value from the row, for example with MD5 or HASH_CODE of its key.")
}
