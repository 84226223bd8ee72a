//! Binds aggregates, LAG and ranks with OVER.

use thawline_core::{Result, Value, bail, error};
use thawline_expr::{Expr, call, coerce, unify};

use super::Binder;
use super::aggregate::{self, Calls};
use super::expression::place;
use super::rank::no_arrival_order;
use super::scope::{Scope, TimeAttribute};
use super::select::Selected;
use super::window::{by_processing_time, interval_ms};
use crate::plan::time::{Frame, Operation, Over, Place, Timed, TimedInput};
use crate::plan::{SortKey, Step};
use crate::syntax::ast::{self, Form, Modifiers, Name, Sort, Window};

/// A frame's rows are read one by one, so LAG may reach far.
const MAX_ROWS: i64 = 1 << 40;

fn parts(expr: &ast::Expr) -> (&str, &Modifiers) {
    let Form::Call(name, modifiers) = &expr.form else { unreachable!("only calls have windows") };
    (name, modifiers)
}

pub fn resolve(expr: &ast::Expr, named: &[(Name, Window)]) -> Result<Window> {
    let mut window = parts(expr).1.over.clone().unwrap_or_default();
    if let Some(base) = &window.base {
        let found =
            named.iter().find(|(name, defined)| name.text == base.text && defined.base.is_none());
        let (_, base) = found
            .ok_or_else(|| error!(InvalidSql, "there is no window `{}`", base.text).at(base.at))?;
        window.partition_by.splice(..0, base.partition_by.clone());
        window.order_by.splice(..0, base.order_by.clone());
        window.frame = window.frame.or(base.frame.clone());
    }
    Ok(window)
}

pub fn whole_number(expr: &Expr, what: &str) -> Result<i64> {
    match expr.as_literal() {
        Some(Value::Int(count @ 0..MAX_ROWS)) if expr.ty.kind.is_integer() => Ok(count),
        _ => bail!(InvalidSql, "{what} must be a whole number, zero or more"),
    }
}

impl Binder<'_> {
    /// How `what` takes its rows: by key, and in the order of time, further keys and arrival.
    pub(super) fn in_time_order(
        &mut self,
        what: &str,
        partition_by: &[ast::Expr],
        order_by: &[Sort],
        scope: &mut Scope,
    ) -> Result<TimedInput> {
        self.needs_stream(what)?;
        let Some((first, others)) = order_by.split_first().filter(|(first, _)| !first.descending)
        else {
            bail!(Unsupported, "{what} must be ordered by ascending event time");
        };
        let arrival = scope.relation.order.clone().map(SortKey::ascending);
        let time = match scope.time_attribute(&first.expr) {
            Some(TimeAttribute::Processing) if arrival.is_none() => {
                return Err(no_arrival_order("ordering by processing time"));
            }
            Some(TimeAttribute::Processing) if !others.is_empty() => {
                return Err(by_processing_time("breaking ties"));
            }
            Some(TimeAttribute::Processing) => {
                self.warnings.push(format!("{what} by processing time takes records as they arrive. Only for a key whose records share a partition is that the same on every replay."));
                None
            }
            _ => Some(self.expression(&first.expr, scope)?),
        };
        let mut order = others
            .iter()
            .map(|sort| self.sort_key(sort, scope, None))
            .collect::<Result<Vec<_>>>()?;
        order.extend(arrival);
        let keys = [self.expressions(partition_by, scope)?, self.correlation_keys(scope)?].concat();
        Ok(TimedInput {
            order,
            ..TimedInput::new(keys, time, self.graph.width(scope.relation.node))
        })
    }

    /// `ORDER BY` event time holds each row until the watermark passes, as a frame of one row does.
    pub(super) fn sort_by_event_time(&mut self, selected: &mut Selected) -> Result<()> {
        let Selected { relation, order_by, .. } = selected;
        let is_event_time = |key: &SortKey| {
            !key.descending
                && relation.columns.iter().any(|column| {
                    column.expr == key.expr && column.time == Some(TimeAttribute::Event)
                })
        };
        if !order_by.first().is_some_and(is_event_time) {
            return Ok(());
        }
        let time = order_by.remove(0).expr;
        let order =
            order_by.drain(..).chain(relation.order.clone().map(SortKey::ascending)).collect();
        let inputs = vec![TimedInput {
            order,
            ..TimedInput::new(Vec::new(), Some(time), self.graph.width(relation.node))
        }];
        let operation = Operation::Over(Over {
            frame: Frame::Rows(Some(0)),
            places: Vec::new(),
            calls: Vec::new(),
            ttl_ms: None,
        });
        relation.node = self
            .graph
            .add(Step::Timed(Timed { inputs, operation, is_local: false }), &[relation.node])?;
        Ok(())
    }

    fn frame(&mut self, window: &Window, has_time: bool, scope: &mut Scope) -> Result<Frame> {
        let Some(frame) = &window.frame else {
            return Ok(if has_time { Frame::Range(None) } else { Frame::Rows(None) });
        };
        let preceding = frame
            .preceding
            .as_ref()
            .map(|preceding| self.expression(preceding, scope))
            .transpose()?;
        Ok(match preceding {
            None if frame.is_rows || !has_time => Frame::Rows(None),
            None => Frame::Range(None),
            Some(count) if frame.is_rows => {
                Frame::Rows(Some(whole_number(&count, "a frame of ROWS")?))
            }
            Some(_) if !has_time => return Err(by_processing_time("a RANGE")),
            Some(zero) if zero == Expr::integer(0) => Frame::Range(Some(0)),
            Some(length) => Frame::Range(Some(
                Some(interval_ms(&length)?)
                    .filter(|millis| *millis >= 0)
                    .ok_or_else(|| error!(InvalidSql, "a RANGE cannot be negative"))?,
            )),
        })
    }

    /// Calls with the same window share a step.
    pub(super) fn over(
        &mut self,
        calls: &[&ast::Expr],
        named: &[(Name, Window)],
        scope: &mut Scope,
    ) -> Result<()> {
        let mut steps: Vec<(TimedInput, Frame, Vec<&ast::Expr>)> = Vec::new();
        for expr in calls {
            let mut describe = || {
                let (window, what) = (resolve(expr, named)?, format!("{} OVER", parts(expr).0));
                if window.order_by.len() > 1 {
                    bail!(Unsupported, "{what} must be ordered by event time alone");
                }
                let input =
                    self.in_time_order(&what, &window.partition_by, &window.order_by, scope)?;
                self.frame(&window, input.time.is_some(), scope).map(|frame| (input, frame))
            };
            let (input, frame) = describe().map_err(|error| error.at(expr.at))?;
            match steps.iter_mut().find(|(known, same, _)| (known, same) == (&input, &frame)) {
                Some((.., sharing)) => sharing.push(expr),
                None => steps.push((input, frame, vec![expr])),
            }
        }
        steps
            .into_iter()
            .try_for_each(|(input, frame, calls)| self.over_step(input, frame, &calls, scope))
    }

    fn over_step(
        &mut self,
        mut input: TimedInput,
        frame: Frame,
        exprs: &[&ast::Expr],
        scope: &mut Scope,
    ) -> Result<()> {
        let args = exprs
            .iter()
            .map(|expr| self.expressions(&expr.args, scope))
            .collect::<Result<Vec<_>>>()?;
        let (width, mut places) = (self.graph.width(scope.relation.node), Vec::new());
        let first_call =
            width + exprs.iter().filter(|expr| !aggregate::is_aggregate(parts(expr).0)).count();
        let sequence = input
            .time
            .iter()
            .cloned()
            .chain(input.order.iter().map(|key| key.expr.clone()))
            .collect();
        let mut calls = Calls::new(first_call, Some(call("ROW", sequence)?));
        for (expr, args) in exprs.iter().zip(args) {
            let (name, modifiers) = parts(expr);
            let filter = modifiers
                .filter
                .as_ref()
                .map(|filter| self.condition(filter, scope))
                .transpose()?;
            let result = match aggregate::is_aggregate(name) {
                true => aggregate::check_arity(name, args.len())
                    .and_then(|()| calls.bind(name, args, modifiers, filter)),
                false if filter.is_some() || modifiers.distinct || modifiers.ignore_nulls => {
                    Err(error!(
                        Unsupported,
                        "{name} with DISTINCT, FILTER or IGNORE NULLS is not supported"
                    ))
                }
                false => bind_place(name, args, (&mut input, &mut places), width),
            };
            scope.computed.insert(place(expr), result.map_err(|error| error.at(expr.at))?);
        }
        input.payload = (0..width).collect();
        let calls = calls.calls.iter().map(|call| input.call(call)).collect();
        let operation =
            Operation::Over(Over { frame, places, calls, ttl_ms: self.settings.ttl_ms });
        scope.relation.node = self.graph.add(
            Step::Timed(Timed { inputs: vec![input], operation, is_local: false }),
            &[scope.relation.node],
        )?;
        Ok(())
    }
}

fn bind_place(
    name: &str,
    mut args: Vec<Expr>,
    (input, places): (&mut TimedInput, &mut Vec<Place>),
    width: usize,
) -> Result<Expr> {
    let column = width + places.len();
    places.push(match (name, args.len()) {
        ("ROW_NUMBER", 0) => Place::RowNumber,
        ("RANK", 0) => Place::Rank,
        ("DENSE_RANK", 0) => Place::DenseRank,
        ("LAG", 1..=3) => {
            let rows = args.get(1).map_or(Ok(1), |rows| whole_number(rows, "the offset of LAG"))?;
            let default = args.get(2).cloned();
            // In a row, a NULL that a neighbour holds differs from there being no neighbour.
            let value = if default.is_some() {
                call("ROW", args[..1].to_vec())?
            } else {
                args.swap_remove(0)
            };
            places.push(Place::Lag { value: input.value(&value), rows });
            let lagged = Expr::column(column, &value.ty.or_null());
            let Some(default) = default else { return Ok(lagged) };
            let mut both = [args.swap_remove(0), default];
            let ty = unify(both.iter_mut())?;
            let found = coerce(lagged.clone().field(0), &ty.kind)?;
            return Ok(Expr {
                ty,
                ..call("CASE", vec![call("IS NULL", vec![lagged])?, both[1].clone(), found])?
            });
        }
        ("ROW_NUMBER" | "RANK" | "DENSE_RANK" | "LAG", count) => {
            bail!(InvalidSql, "{name} does not take {count} arguments")
        }
        ("LEAD", _) => {
            return Err(error!(
                Unsupported,
                "LEAD is not supported: a stream's later rows are not known yet"
            )
            .with_hint("Use LAG on the later row."));
        }
        _ => bail!(Unsupported, "{name} OVER is not supported"),
    });
    Ok(Expr::column(column, &thawline_core::Kind::BigInt.not_null()))
}
