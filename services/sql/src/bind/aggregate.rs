//! Builds SQL's aggregates from the few that the engine has.

use thawline_core::{Code, Error, Kind, Result, Type, bail};
use thawline_expr::{Expr, call, cast, coerce};

use super::rank::no_arrival_order;
use crate::plan::{AggregateCall, Function};
use crate::syntax::ast::Modifiers;

/// Each aggregate, with its least and most arguments.
const AGGREGATES: [(&str, usize, usize); 23] = [
    ("COUNT", 0, usize::MAX),
    ("SUM", 1, 1),
    ("$SUM0", 1, 1),
    ("AVG", 1, 1),
    ("MIN", 1, 1),
    ("MAX", 1, 1),
    ("FIRST_VALUE", 1, 1),
    ("LAST_VALUE", 1, 1),
    ("STDDEV", 1, 1),
    ("STDDEV_POP", 1, 1),
    ("STDDEV_SAMP", 1, 1),
    ("VARIANCE", 1, 1),
    ("VAR_POP", 1, 1),
    ("VAR_SAMP", 1, 1),
    ("LISTAGG", 1, 2),
    ("ARRAY_AGG", 1, 1),
    ("COLLECT", 1, 1),
    ("PERCENTILE", 2, 3),
    ("JSON_ARRAYAGG", 2, 2),
    ("JSON_OBJECTAGG", 3, 3),
    ("GROUPING", 1, 63),
    ("GROUPING_ID", 1, 63),
    ("GROUP_ID", 0, 0),
];

pub fn is_aggregate(name: &str) -> bool {
    AGGREGATES.iter().any(|(known, ..)| *known == name)
}

/// Lets the hint for an unknown function name an aggregate too.
pub fn suggest(error: Error, name: &str) -> Error {
    let names = || thawline_expr::function_names().chain(AGGREGATES.map(|(name, ..)| name));
    let is_unknown = error.code == Code::InvalidSql
        && !name.starts_with('$')
        && !names().any(|known| known == name);
    if is_unknown { error.suggest(name, names()) } else { error }
}

fn when(condition: Expr, value: Expr) -> Result<Expr> {
    call("CASE", vec![condition, value, Expr::null(Kind::Null)])
}

/// The calls of one aggregate step, as they are gathered.
pub struct Calls {
    pub calls: Vec<AggregateCall>,
    /// The output column of the first call.
    pub first: usize,
    /// Whether a group may have no rows.
    pub is_global: bool,
    pub order: Option<Expr>,
}

pub fn check_arity(name: &str, count: usize) -> Result<()> {
    let (_, least, most) =
        AGGREGATES.into_iter().find(|(known, ..)| *known == name).expect("it is an aggregate");
    if (least..=most).contains(&count) {
        Ok(())
    } else {
        bail!(InvalidSql, "{name} does not take {count} arguments")
    }
}

impl Calls {
    pub fn new(first: usize, order: Option<Expr>) -> Self {
        Self { calls: Vec::new(), first, is_global: false, order }
    }

    fn add(&mut self, function: Function, arg: Option<Expr>, distinct: bool, ty: Type) -> Expr {
        let counts_rows = function == Function::Count
            && !distinct
            && arg.as_ref().is_some_and(|arg| !arg.ty.nullable && !arg.can_fail());
        let call = AggregateCall { function, arg: arg.filter(|_| !counts_rows), distinct, ty };
        let index = self.calls.iter().position(|known| *known == call).unwrap_or_else(|| {
            self.calls.push(call);
            self.calls.len() - 1
        });
        Expr::column(self.first + index, &self.calls[index].ty)
    }

    fn count(&mut self, arg: Option<Expr>, distinct: bool) -> Expr {
        self.add(Function::Count, arg, distinct, Kind::BigInt.not_null())
    }

    /// A call whose result is NULL when it has no values.
    fn fold(&mut self, function: Function, arg: Expr, distinct: bool, kind: Kind) -> Expr {
        let ty = kind.nullable_if(arg.ty.nullable || self.is_global);
        self.add(function, Some(arg), distinct, ty)
    }

    fn collect(&mut self, arg: Expr, distinct: bool) -> Expr {
        let ty = Kind::Multiset(arg.ty.clone().into()).not_null();
        self.add(Function::Collect, Some(arg), distinct, ty)
    }

    /// The values as an array, in the order of arrival or else in their own; NULL if there are none.
    fn in_order(&mut self, value: Expr, counted: Option<Expr>, distinct: bool) -> Result<Expr> {
        let ty = Kind::Array(value.ty.clone().into()).or_null();
        let row = call("ROW", self.order.clone().into_iter().chain([value]).collect())?;
        let rows =
            self.collect(counted.map_or(Ok(row.clone()), |counted| when(counted, row))?, false);
        Ok(Expr::typed_call("$ELEMENTS", vec![rows, Expr::boolean(distinct)], ty))
    }

    pub fn bind(
        &mut self,
        name: &str,
        mut args: Vec<Expr>,
        modifiers: &Modifiers,
        filter: Option<Expr>,
    ) -> Result<Expr> {
        let distinct = modifiers.distinct;
        let filtered =
            |arg: Expr| filter.clone().map_or(Ok(arg.clone()), |filter| when(filter, arg));
        let all_known = |args: &[Expr]| -> Result<Option<Expr>> {
            let tests = args
                .iter()
                .filter(|arg| arg.ty.nullable)
                .map(|arg| call("IS NOT NULL", vec![arg.clone()]));
            Ok(Expr::all(filter.clone().map(Ok).into_iter().chain(tests).collect::<Result<_>>()?))
        };
        let known_row = |fields: Vec<Expr>| -> Result<Expr> {
            let (counted, row) = (all_known(&fields)?, call("ROW", fields)?);
            counted.map_or(Ok(row.clone()), |counted| when(counted, row))
        };
        let kind = args.first().map_or(Kind::Null, |arg| arg.ty.kind.clone());
        let needs_number = matches!(name, "SUM" | "$SUM0" | "AVG" | "PERCENTILE")
            || name.starts_with("STDDEV")
            || name.starts_with("VAR");
        if needs_number && !kind.is_numeric() {
            bail!(InvalidSql, "{name} takes a number, not {kind}");
        }
        let widened = |kind: &Kind, least_scale| {
            if let Kind::Decimal(_, scale) = *kind {
                Kind::Decimal(38, scale.max(least_scale))
            } else {
                kind.clone()
            }
        };
        Ok(match name {
            _ if name.starts_with("GROUP") => bail!(InvalidSql, "{name} needs GROUP BY"),
            "COUNT" if args.is_empty() && distinct => {
                bail!(InvalidSql, "COUNT(DISTINCT ...) needs a column")
            }
            "COUNT" if args.len() > 1 => self.count(Some(known_row(args)?), distinct),
            "COUNT" => {
                self.count(Some(filtered(args.pop().unwrap_or(Expr::boolean(true)))?), distinct)
            }
            "SUM" | "$SUM0" => {
                let kind = if kind.is_integer() { Kind::BigInt } else { widened(&kind, 0) };
                let sum =
                    self.fold(Function::Sum, filtered(args.remove(0))?, distinct, kind.clone());
                if name == "SUM" {
                    sum
                } else {
                    call("COALESCE", vec![sum, cast(Expr::integer(0), &kind, false)?])?
                }
            }
            "AVG" => {
                let arg = filtered(args.remove(0))?;
                let wide = if kind.is_approximate() {
                    Kind::Double
                } else {
                    Kind::Decimal(38, kind.scale())
                };
                let sum = self.fold(Function::Sum, arg.clone(), distinct, wide);
                let ty = widened(&kind, 6).nullable_if(sum.ty.nullable);
                Expr::typed_call("$AVERAGE", vec![sum, self.count(Some(arg), distinct)], ty)
            }
            "MIN" | "MAX" => self.fold(
                if name == "MIN" { Function::Min } else { Function::Max },
                filtered(args.remove(0))?,
                false,
                kind,
            ),
            "FIRST_VALUE" | "LAST_VALUE" if distinct => {
                bail!(Unsupported, "{name} with DISTINCT is not supported")
            }
            "FIRST_VALUE" | "LAST_VALUE" => {
                let row = known_row(vec![
                    self.order.clone().ok_or_else(|| no_arrival_order(name))?,
                    args.remove(0),
                ])?;
                let kind = row.ty.kind.clone();
                let mut value = self
                    .fold(
                        if name == "FIRST_VALUE" { Function::Min } else { Function::Max },
                        row,
                        false,
                        kind,
                    )
                    .field(1);
                value.ty.nullable = true;
                value
            }
            "COLLECT" => {
                let element = args[0].ty.clone();
                let collected = self.collect(filtered(args.remove(0))?, distinct);
                Expr { ty: Kind::Multiset(element.into()).not_null(), ..collected }
            }
            "ARRAY_AGG" => {
                let counted = all_known(&args[..usize::from(modifiers.ignore_nulls)])?;
                self.in_order(args.remove(0), counted, distinct)?
            }
            "LISTAGG" => {
                let separator = args.get(1).cloned().unwrap_or(Expr::text(","));
                if !separator.is_constant() {
                    bail!(Unsupported, "the separator of LISTAGG must be a constant");
                }
                let counted = all_known(&args[..1])?;
                call(
                    "ARRAY_JOIN",
                    vec![
                        self.in_order(
                            cast(args.remove(0), &Kind::STRING, false)?,
                            counted,
                            distinct,
                        )?,
                        separator,
                    ],
                )?
            }
            "JSON_ARRAYAGG" | "JSON_OBJECTAGG" => {
                let value = call("$AS_JSON", args.split_off(args.len() - 1))?;
                let (builder, element) = match args.get(1) {
                    Some(key) => (
                        "$JSON_OBJECT",
                        call("ROW", vec![coerce(key.clone(), &Kind::STRING)?, value])?,
                    ),
                    None => ("$JSON_ARRAY", value),
                };
                let text = call(
                    builder,
                    vec![args.remove(0), self.in_order(element, filter.clone(), false)?],
                )?;
                Expr { ty: Kind::Varchar(2000).not_null(), ..text }
            }
            "PERCENTILE" => {
                let frequency =
                    coerce(args.get(2).cloned().unwrap_or(Expr::integer(1)), &Kind::BigInt)?;
                let frequency =
                    when(call(">", vec![frequency.clone(), Expr::integer(0)])?, frequency)?;
                let is_many = matches!(args[1].ty.kind, Kind::Array(_));
                let kind =
                    if is_many { Kind::Array(Kind::Double.or_null().into()) } else { Kind::Double };
                if !args[1].is_constant() {
                    bail!(InvalidSql, "the fraction of PERCENTILE must be a constant");
                }
                let values = self.collect(
                    known_row(vec![coerce(args[0].clone(), &Kind::Double)?, frequency])?,
                    distinct,
                );
                Expr::typed_call(
                    "$PERCENTILE",
                    vec![values, coerce(args[1].clone(), &kind)?],
                    kind.or_null(),
                )
            }
            _ => {
                let arg = filtered(coerce(args.remove(0), &Kind::Double)?)?;
                let (spread, count) = (
                    self.fold(Function::Spread, arg.clone(), distinct, Kind::Double),
                    self.count(Some(arg), distinct),
                );
                let freedom =
                    call("-", vec![count, Expr::integer((!name.ends_with("_POP")).into())])?;
                let variance =
                    call("/", vec![spread, call("NULLIF", vec![freedom, Expr::integer(0)])?])?;
                let result = if name.starts_with("STDDEV") {
                    call("SQRT", vec![variance])?
                } else {
                    variance
                };
                cast(result, &widened(&kind, 6), false)?
            }
        })
    }
}
