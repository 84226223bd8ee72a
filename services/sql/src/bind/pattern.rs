//! Binds `MATCH_RECOGNIZE`.
//!
//! Each reference to earlier rows becomes a register that a partial match keeps up to date, so no
//! match holds its rows.

use thawline_core::{Kind, Result, bail, error};
use thawline_expr::{Expr, call};

use super::Binder;
use super::aggregate::{self, Calls};
use super::expression::place;
use super::over::whole_number;
use super::scope::{Column, Relation, Scope, TimeAttribute};
use super::window::{by_processing_time, interval_ms};
use crate::optimize::EVENT_TIME;
use crate::plan::Step;
use crate::plan::time::{Fold, Operation, Pattern, Register, Skip, Timed, TimedInput, Variable};
use crate::syntax::ast::{self, Element, Form, Name, Recognize, SkipTo};

const MAX_VARIABLES: usize = 100;
const MAX_OFFSET: i64 = 1000;

/// While an expression is bound, a column is one of the input's, or from `width` on a register.
struct Registers<'a> {
    elements: &'a [Element],
    input: TimedInput,
    width: usize,
    registers: Vec<Register>,
    /// The variable being defined, whose last row is the row at hand.
    defining: Option<usize>,
}

impl Registers<'_> {
    fn variable(&self, name: &Name) -> Result<usize> {
        self.elements.iter().position(|element| element.name.text == name.text).ok_or_else(|| {
            let error = error!(InvalidSql, "`{}` is not in the PATTERN", name.text).at(name.at);
            error.suggest(&name.text, self.elements.iter().map(|element| &*element.name.text))
        })
    }

    /// Takes the variable's name off each column in `expr`, and gives that variable.
    fn strip(&self, expr: &mut ast::Expr, found: &mut Vec<Option<usize>>) -> Result<()> {
        match &mut expr.form {
            Form::Name(parts) => {
                let variable = self.variable(&parts[0]).ok().filter(|_| parts.len() > 1);
                parts.drain(..usize::from(variable.is_some()));
                found.push(variable);
            }
            Form::Call(name, _)
                if matches!(&**name, "FIRST" | "LAST") || aggregate::is_aggregate(name) =>
            {
                return Err(error!(
                    Unsupported,
                    "{name} inside another FIRST, LAST or aggregate is not supported"
                )
                .at(expr.at));
            }
            _ => {}
        }
        expr.args.iter_mut().try_for_each(|arg| self.strip(arg, found))
    }

    fn add(&mut self, variable: Option<usize>, value: &Expr, fold: Fold) -> Expr {
        let ty =
            if let Fold::Aggregate(call) = &fold { call.ty.clone() } else { value.ty.or_null() };
        let is_certain = self.defining.is_none()
            && matches!(fold, Fold::First(0) | Fold::Last(0))
            && variable.is_none_or(|variable| self.elements[variable].least > 0);
        let register = Register { variable, value: self.input.value(value), fold, ty: ty.clone() };
        let index = self
            .registers
            .iter()
            .position(|known| *known == register)
            .unwrap_or(self.registers.len());
        self.registers.extend((index == self.registers.len()).then_some(register));
        Expr::column(self.width + index, if is_certain { &value.ty } else { &ty })
    }

    /// Computes what depends on the row at hand alone ahead of time, for whole batches.
    fn hoist(&mut self, condition: &Expr) -> Expr {
        condition.replace(&mut |part| {
            let columns = part.columns();
            match columns.last() {
                Some(last)
                    if *last < self.width && (!part.can_fail() || part.as_column().is_some()) =>
                {
                    Some(Expr::leaf(
                        thawline_expr::Op::Outer(self.input.value(part)),
                        part.ty.clone(),
                    ))
                }
                _ => None,
            }
        })
    }
}

fn check(elements: &[Element]) -> Result<()> {
    for (index, element) in elements.iter().enumerate() {
        if elements[..index].iter().any(|other| other.name.text == element.name.text) {
            return Err(error!(InvalidSql, "`{}` is in the PATTERN twice", element.name.text)
                .at(element.name.at));
        }
        if element.is_greedy && elements[index + 1..].iter().all(|later| later.least == 0) {
            return Err(error!(
                Unsupported,
                "a greedy `{}` at the end of a pattern is not supported: the match would never end",
                element.name.text
            )
            .at(element.name.at)
            .with_hint("Follow it with a variable that ends it, or make it reluctant with ?."));
        }
    }
    if elements.iter().all(|element| element.least == 0) {
        bail!(Unsupported, "a pattern that can match no row is not supported");
    }
    if elements.len() > MAX_VARIABLES {
        bail!(LimitExceeded, "the pattern has more than {MAX_VARIABLES} variables");
    }
    Ok(())
}

impl Binder<'_> {
    /// Binds the references in `expr` to rows of the match, which the rest of it then finds computed.
    fn navigate(
        &mut self,
        expr: &ast::Expr,
        registers: &mut Registers,
        scope: &mut Scope,
    ) -> Result<()> {
        let (name, modifiers, mut args) = match &expr.form {
            Form::Name(_) => ("LAST", None, vec![expr.clone()]),
            Form::Call(name, modifiers)
                if matches!(&**name, "FIRST" | "LAST") || aggregate::is_aggregate(name) =>
            {
                (&**name, Some(modifiers), expr.args.clone())
            }
            Form::Call(name, _)
                if matches!(
                    &**name,
                    "PREV" | "NEXT" | "CLASSIFIER" | "MATCH_NUMBER" | "MATCH_PROCTIME"
                ) =>
            {
                return Err(error!(Unsupported, "{name} is not supported")
                    .at(expr.at)
                    .with_hint("LAST(A.x, 1) is the value before the last of A."));
            }
            Form::Scalar(_) | Form::Exists(_) | Form::Some(..) => {
                return Err(error!(Unsupported, "a subquery in MATCH_RECOGNIZE is not supported")
                    .at(expr.at));
            }
            _ => return expr.args.iter().try_for_each(|arg| self.navigate(arg, registers, scope)),
        };
        let mut bind = || {
            let mut variables = Vec::new();
            args.iter_mut().try_for_each(|arg| registers.strip(arg, &mut variables))?;
            let variable = variables.first().copied().flatten();
            if variables.iter().any(|other| *other != variable)
                || modifiers
                    .is_some_and(|own| own.distinct || own.filter.is_some() || own.over.is_some())
            {
                bail!(
                    Unsupported,
                    "{name} over several variables, or with DISTINCT, FILTER or OVER, is not supported in a pattern"
                );
            }
            let args = self.expressions(&args, &mut Scope::new(scope.relation.clone(), None))?;
            let Some(modifiers) = modifiers.filter(|_| aggregate::is_aggregate(name)) else {
                let offset = args.get(1).map_or(Ok(0), |offset| {
                    whole_number(offset, &format!("the offset of {name}"))
                })?;
                let is_at_hand = registers.defining.is_some()
                    && variable.is_none_or(|own| Some(own) == registers.defining);
                return match (name, offset, args.first().filter(|_| args.len() < 3)) {
                    (_, _, None) => bail!(InvalidSql, "{name} takes a value and an offset"),
                    (_, MAX_OFFSET.., _) => {
                        bail!(LimitExceeded, "the offset of {name} must be below {MAX_OFFSET}")
                    }
                    ("LAST", 0, Some(value)) if is_at_hand => Ok(value.clone()),
                    ("LAST", _, Some(value)) => {
                        Ok(registers.add(variable, value, Fold::Last(offset as u64)))
                    }
                    (_, _, Some(value)) => {
                        Ok(registers.add(variable, value, Fold::First(offset as u64)))
                    }
                };
            };
            let sequence = registers
                .input
                .time
                .iter()
                .cloned()
                .chain(registers.input.order.iter().map(|key| key.expr.clone()));
            let mut calls =
                Calls { is_global: true, ..Calls::new(0, Some(call("ROW", sequence.collect())?)) };
            let result = aggregate::check_arity(name, args.len())
                .and_then(|()| calls.bind(name, args, modifiers, None))?;
            let fold = |call: &crate::plan::AggregateCall| {
                registers.add(
                    variable,
                    call.arg.as_ref().unwrap_or(&Expr::boolean(true)),
                    Fold::Aggregate(call.clone()),
                )
            };
            Ok(result.inline(&calls.calls.iter().map(fold).collect::<Vec<_>>()))
        };
        let bound = bind().map_err(|error| error.at(expr.at))?;
        scope.navigated.insert((place(expr), expr.name().is_some()), bound);
        Ok(())
    }

    pub(super) fn recognize(&mut self, clause: &Recognize) -> Result<Relation> {
        check(&clause.pattern)?;
        let mut scope = Scope::new(self.from(&clause.input, &[])?, None);
        let mut input = self.in_time_order(
            "MATCH_RECOGNIZE",
            &clause.partition_by,
            &clause.order_by,
            &mut scope,
        )?;
        let (width, time) = (std::mem::take(&mut input.payload).len(), input.time.clone());
        let mut registers = Registers {
            elements: &clause.pattern,
            input,
            width,
            registers: Vec::new(),
            defining: None,
        };
        let mut conditions = vec![None; clause.pattern.len()];
        for (name, condition) in &clause.definitions {
            let variable = *registers.defining.insert(registers.variable(name)?);
            self.navigate(condition, &mut registers, &mut scope)?;
            if conditions[variable]
                .replace(registers.hoist(&self.condition(condition, &mut scope)?))
                .is_some()
            {
                return Err(error!(InvalidSql, "`{}` is defined twice", name.text).at(name.at));
            }
        }
        registers.defining = None;
        clause
            .measures
            .iter()
            .try_for_each(|(measure, _)| self.navigate(measure, &mut registers, &mut scope))?;
        let within_ms = clause
            .within
            .as_ref()
            .map(|within| {
                interval_ms(&self.expression(within, &mut scope)?)
                    .map_err(|error| error.at(within.at))
            })
            .transpose()?;
        match within_ms {
            Some(_) if time.is_none() => return Err(by_processing_time("WITHIN")),
            Some(..=0) => bail!(InvalidSql, "the interval of WITHIN must be positive"),
            _ => {}
        }
        let skip = match &clause.skip {
            SkipTo::PastLastRow => Skip::PastLastRow,
            SkipTo::NextRow => Skip::ToNextRow,
            SkipTo::Variable { name, is_first: true } => Skip::ToFirst(registers.variable(name)?),
            SkipTo::Variable { name, .. } => Skip::ToLast(registers.variable(name)?),
        };
        let Registers { input, registers, .. } = registers;
        let (values, keys) = (input.values.len(), input.keys.len());
        let restate = |part: &Expr| match part.op {
            thawline_expr::Op::Outer(value) => Some(Expr::column(value, &part.ty)),
            _ => Some(Expr::column(part.as_column()? - width + values, &part.ty)),
        };
        let variable = |(element, condition): (&Element, Option<Expr>)| Variable {
            name: element.name.text.clone(),
            least: element.least,
            most: element.most,
            is_greedy: element.is_greedy,
            condition: condition.map_or(Expr::boolean(true), |condition| {
                condition.replace(&mut |part| restate(part))
            }),
        };
        scope.match_time = time.map(|time| {
            let found_at = Expr::column(width + registers.len(), &Kind::BigInt.not_null());
            let kind = if let Kind::TimestampLtz(_) = time.ty.kind {
                Kind::TimestampLtz(3)
            } else {
                Kind::Timestamp(3)
            };
            Expr::typed_call(
                EVENT_TIME,
                vec![Expr::typed_call("$TIMESTAMP", vec![found_at], kind.clone().not_null())],
                kind.not_null(),
            )
        });
        let pattern = Pattern {
            variables: clause.pattern.iter().zip(conditions).map(variable).collect(),
            registers,
            skip,
            within_ms,
        };
        let step =
            Timed { inputs: vec![input], operation: Operation::Pattern(pattern), is_local: false };
        let node = self.graph.add(Step::Timed(step), &[scope.relation.node])?;

        let mut columns = Vec::new();
        for (index, key) in clause.partition_by.iter().enumerate() {
            let Form::Name(parts) = &key.form else {
                return Err(error!(InvalidSql, "a pattern is partitioned by columns").at(key.at));
            };
            columns.push(Column::new(&parts[parts.len() - 1].text, self.graph[node].column(index)));
        }
        for (measure, name) in &clause.measures {
            if columns.iter().any(|column| column.name == name.text) {
                return Err(
                    error!(InvalidSql, "the column `{}` is there twice", name.text).at(name.at)
                );
            }
            let expr =
                self.expression(measure, &mut scope)?.map_columns(|column| column - width + keys);
            let time = (expr.name() == Some(EVENT_TIME)).then_some(TimeAttribute::Event);
            columns.push(Column { time, ..Column::new(&name.text, expr) });
        }
        // Matches come in the order in which they were found.
        let order = scope.match_time.as_ref().and(self.graph[node].columns().pop());
        Relation { node, columns, order }.materialize(&mut self.graph)
    }
}
