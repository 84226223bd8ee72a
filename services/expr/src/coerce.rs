//! Which types convert to which, and what type two values have in common.

use thawline_core::decimal::MAX_PRECISION;
use thawline_core::{Field, Kind, Result, Type, bail, error, time};

use crate::{Expr, Op};

/// Flink's rule for a decimal that outgrows 38 digits: keep the whole part, and at least 6 places.
pub fn bounded_decimal(precision: u8, scale: u8) -> Kind {
    if precision <= MAX_PRECISION {
        return Kind::Decimal(precision, scale);
    }
    Kind::Decimal(MAX_PRECISION, MAX_PRECISION.saturating_sub(precision - scale).max(scale.min(6)))
}

fn length(kind: &Kind) -> Option<u32> {
    match *kind {
        Kind::Char(n) | Kind::Varchar(n) | Kind::Binary(n) | Kind::Varbinary(n) => Some(n),
        _ => None,
    }
}

fn common_type(a: &Type, b: &Type) -> Option<Type> {
    Some(common_kind(&a.kind, &b.kind)?.nullable_if(a.nullable || b.nullable))
}

pub fn common_kind(a: &Kind, b: &Kind) -> Option<Kind> {
    let boxed = |a, b| common_type(a, b).map(Box::new);
    let digits = time::precision(a).max(time::precision(b));
    Some(match (a, b) {
        _ if a == b => a.clone(),
        (Kind::Null, other) | (other, Kind::Null) => other.clone(),
        _ if a.is_integer() && b.is_integer() => {
            if a.as_decimal() > b.as_decimal() { a } else { b }.clone()
        }
        (Kind::Float, other) | (other, Kind::Float) if other.is_integer() => Kind::Float,
        _ if a.is_numeric() && b.is_numeric() => match a.as_decimal().zip(b.as_decimal()) {
            Some(((p1, s1), (p2, s2))) => {
                let whole = (p1 - s1).max(p2 - s2);
                let scale = s1.max(s2).min(MAX_PRECISION - whole);
                Kind::Decimal(whole + scale, scale)
            }
            None => Kind::Double,
        },
        _ if a.is_text() && b.is_text() => Kind::Varchar(length(a).max(length(b))?),
        _ if a.is_binary() && b.is_binary() => Kind::Varbinary(length(a).max(length(b))?),
        (Kind::Time(a), Kind::Time(b)) => Kind::Time(*a.max(b)),
        (Kind::Time(_), _) | (_, Kind::Time(_)) => return None,
        _ if a.is_temporal() && b.is_temporal() => match (a, b) {
            (Kind::TimestampLtz(_), _) | (_, Kind::TimestampLtz(_)) => Kind::TimestampLtz(digits),
            _ => Kind::Timestamp(digits),
        },
        (Kind::Array(a), Kind::Array(b)) => Kind::Array(boxed(a, b)?),
        (Kind::Multiset(a), Kind::Multiset(b)) => Kind::Multiset(boxed(a, b)?),
        (Kind::Map(k1, v1), Kind::Map(k2, v2)) => Kind::Map(boxed(k1, k2)?, boxed(v1, v2)?),
        (Kind::Row(a), Kind::Row(b)) if a.len() == b.len() => {
            let field =
                |(a, b): (&Field, &Field)| Some(Field::new(&a.name, common_type(&a.ty, &b.ty)?));
            Kind::Row(a.iter().zip(b).map(field).collect::<Option<_>>()?)
        }
        _ => return None,
    })
}

/// Whether every value of `from` is, as it is carried, already that value of `to`.
pub fn is_relabelling(from: &Kind, to: &Kind) -> bool {
    match (from, to) {
        _ if from == to => true,
        _ if from.is_integer() && to.is_integer() => from.as_decimal() <= to.as_decimal(),
        (Kind::Float, Kind::Double) => true,
        (Kind::Time(a), Kind::Time(b)) => a <= b,
        (Kind::Decimal(p1, s1), Kind::Decimal(p2, s2)) => s1 == s2 && p1 <= p2,
        (Kind::Char(a) | Kind::Varchar(a), Kind::Varchar(b)) => a <= b,
        (Kind::Binary(a) | Kind::Varbinary(a), Kind::Varbinary(b)) => a <= b,
        (Kind::Timestamp(a), Kind::Timestamp(b))
        | (Kind::TimestampLtz(a), Kind::TimestampLtz(b)) => {
            a <= b && time::unit_nanos(from) == time::unit_nanos(to)
        }
        _ => {
            children(from, to).is_some_and(|pairs| pairs.iter().all(|(a, b)| is_relabelling(a, b)))
        }
    }
}

/// Whether the conversion succeeds for every value.
pub fn is_lossless(from: &Kind, to: &Kind) -> bool {
    match (from.as_decimal(), to.as_decimal()) {
        (Some((p1, s1)), Some((p2, s2))) if !to.is_integer() => s1 <= s2 && p1 - s1 <= p2 - s2,
        _ => is_relabelling(from, to) || to.is_text() || from.is_numeric() && *to == Kind::Double,
    }
}

/// The parts of two nested types that convert into each other.
fn children(from: &Kind, to: &Kind) -> Option<Vec<(Kind, Kind)>> {
    match (from, to) {
        (Kind::Row(a), Kind::Row(b)) if a.len() == b.len() => {
            Some(a.iter().zip(b).map(|(a, b)| (a.ty.kind.clone(), b.ty.kind.clone())).collect())
        }
        _ if from.entry().is_some() == to.entry().is_some() => {
            Some(vec![(from.item()?.kind, to.item()?.kind)])
        }
        _ => None,
    }
}

fn can_cast(from: &Kind, to: &Kind) -> bool {
    let is_number = |kind: &Kind| kind.is_numeric() || *kind == Kind::Boolean;
    match (from, to) {
        (Kind::Null, _) => true,
        _ if from == to || to.is_text() => true,
        _ if from.is_text() => !to.is_nested() && !to.is_interval(),
        (Kind::Date, Kind::Time(_)) | (Kind::Time(_), Kind::Date) => false,
        _ if from.is_interval() || to.is_interval() => from.is_integer() || to.is_integer(),
        _ if from.is_nested() => {
            children(from, to).is_some_and(|pairs| pairs.iter().all(|(a, b)| can_cast(a, b)))
        }
        _ => {
            is_number(from) && is_number(to)
                || from.is_temporal() && to.is_temporal()
                || from.is_binary() && to.is_binary()
        }
    }
}

/// Converts without asking whether SQL allows it.
pub(crate) fn convert(expr: Expr, to: &Kind) -> Expr {
    let ty = to.clone().nullable_if(expr.ty.nullable);
    match expr.op {
        _ if expr.ty.kind == *to => expr,
        // A parameter takes the type of the first context that asks for one.
        Op::Parameter(_) | Op::Literal(_) if expr.ty.kind == Kind::Null => Expr::leaf(expr.op, ty),
        Op::Column(_) | Op::Outer(_) | Op::Literal(_) if is_relabelling(&expr.ty.kind, to) => {
            Expr::leaf(expr.op, ty)
        }
        _ => Expr::typed_call("CAST", vec![expr], ty),
    }
}

/// `CAST`, or `TRY_CAST` when `null_on_failure`.
pub fn cast(expr: Expr, to: &Kind, null_on_failure: bool) -> Result<Expr> {
    let from = &expr.ty.kind;
    if !can_cast(from, to) {
        let error = error!(InvalidSql, "{from} cannot be cast to {to}");
        return Err(match from.is_numeric() && to.is_timestamp() {
            true => error
                .with_hint("Use TO_TIMESTAMP_LTZ(number, 0) for seconds, or 3 for milliseconds."),
            false => error,
        });
    }
    // Nothing proves that the parts of the result are not NULL.
    let to = if from == to { to.clone() } else { with_nullable_parts(to, from) };
    Ok(match null_on_failure && *from != Kind::Null {
        true => Expr::typed_call("TRY_CAST", vec![expr], to.or_null()),
        false => convert(expr, &to),
    })
}

fn with_nullable_parts(to: &Kind, from: &Kind) -> Kind {
    let part = |to: &Type, from: &Type| {
        with_nullable_parts(&to.kind, &from.kind).nullable_if(to.nullable || from.nullable)
    };
    match (to, from) {
        (Kind::Array(to), Kind::Array(from)) => Kind::Array(part(to, from).into()),
        (Kind::Map(k1, v1), Kind::Map(k2, v2)) => {
            Kind::Map(part(k1, k2).into(), part(v1, v2).into())
        }
        (Kind::Row(to), Kind::Row(from)) => Kind::Row(
            to.iter().zip(from).map(|(a, b)| Field::new(&a.name, part(&a.ty, &b.ty))).collect(),
        ),
        _ => to.clone(),
    }
}

/// The conversion that SQL makes without being asked.
pub fn coerce(expr: Expr, to: &Kind) -> Result<Expr> {
    if common_kind(&expr.ty.kind, to).is_none() {
        bail!(InvalidSql, "expected {to}, but found {}", expr.ty.kind);
    }
    Ok(convert(expr, to))
}

/// Converts every expression to their common type, which it returns.
pub fn unify<'a>(exprs: impl IntoIterator<Item = &'a mut Expr>) -> Result<Type> {
    let exprs: Vec<_> = exprs.into_iter().collect();
    let mut common = Kind::Null.not_null();
    for expr in &exprs {
        common = common_type(&common, &expr.ty).ok_or_else(|| {
            error!(InvalidSql, "{} and {} have no common type", common.kind, expr.ty.kind)
                .with_hint("CAST one of them to the other's type.")
        })?;
    }
    for expr in exprs {
        *expr = convert(expr.clone(), &common.kind);
    }
    Ok(common)
}

/// Flink takes FLOAT and DOUBLE for equally precise, so an operator works in its left operand's type.
pub fn follow_left_float(operands: &mut [Expr]) {
    if let [left, right] = operands
        && left.ty.kind == Kind::Float
        && right.ty.kind == Kind::Double
    {
        *right = convert(right.clone(), &Kind::Float);
    }
}

/// Like [`unify`], for comparing: text is read as the other side's type, and no digit is rounded.
pub fn comparable(exprs: &mut [Expr]) -> Result<Type> {
    follow_left_float(exprs);
    let is_typed = |kind: &&Kind| !kind.is_text() && **kind != Kind::Null;
    if let Some(other) = exprs.iter().map(|expr| &expr.ty.kind).find(is_typed).cloned() {
        let as_text = match other {
            Kind::Timestamp(digits) => Kind::Timestamp(digits.max(6)),
            Kind::TimestampLtz(digits) => Kind::TimestampLtz(digits.max(6)),
            Kind::Decimal(..) => Kind::Decimal(MAX_PRECISION, 18),
            other => other,
        };
        for expr in exprs.iter_mut().filter(|expr| expr.ty.kind.is_text()) {
            *expr = cast(expr.clone(), &as_text, false)?;
        }
    }
    let exact = || exprs.iter().filter_map(|expr| expr.ty.kind.as_decimal());
    let scale = exact().map(|(_, scale)| scale).max().unwrap_or(0);
    let outgrows = exact().any(|(p, s)| p - s + scale > MAX_PRECISION);
    if outgrows && exact().count() == exprs.len() {
        for expr in exprs.iter_mut().filter(|expr| expr.ty.kind.scale() < scale) {
            let ty = Kind::Decimal(MAX_PRECISION, scale).nullable_if(expr.ty.nullable);
            *expr = Expr::typed_call("$SATURATE", vec![expr.clone()], ty);
        }
    }
    unify(exprs)
}
