//! `+`, `-`, `*`, `/` and `%` with Flink's result types. Overflow and division of an exact number
//! by zero are errors.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Decimal128Array, Float64Array, Int64Array};
use arrow::compute::{binary, try_binary};
use arrow::datatypes::{Decimal128Type, Float64Type, Int64Type, i256};
use arrow::error::ArrowError;
use thawline_core::decimal;
use thawline_core::types::DECIMAL_CARRIER;

use super::prelude::*;
use crate::coerce::{bounded_decimal, convert, follow_left_float};
use crate::{cast, unify};

pub fn register(registry: &mut Registry) {
    let operands = &[Any, Any];
    registry.add("+", operands, By(|args| result_type('+', args)), Body::Columns(evaluate));
    registry.add("-", operands, By(|args| result_type('-', args)), Body::Columns(evaluate));
    registry.add("*", operands, By(|args| result_type('*', args)), Body::Columns(evaluate));
    registry.add("/", operands, By(|args| result_type('/', args)), Body::Columns(evaluate));
    registry.add("%", operands, By(|args| result_type('%', args)), Body::Columns(evaluate));
    registry.rewrite("MOD", &[Number, Number], |args| call("%", args));
    registry.rewrite("$PLUS", operands, |mut args| {
        if args[1].ty.kind.is_temporal() {
            args.swap(0, 1);
        }
        call(if args[0].ty.kind.is_temporal() { "$SHIFT" } else { "+" }, args)
    });
    registry.rewrite("$MINUS", operands, |mut args| {
        if !args[0].ty.kind.is_temporal() {
            return call("-", args);
        }
        if args[1].ty.kind.is_temporal() {
            return Err(error!(Unsupported, "one time cannot be subtracted from another")
                .with_hint("Use TIMESTAMPDIFF(unit, earlier, later)."));
        }
        let backwards = call("$NEGATE", args.split_off(1))?;
        call("$SHIFT", vec![args.remove(0), backwards])
    });
    registry.rows("$NEGATE", &[Any], By(negation_type), |site, args| match args[0] {
        Value::Float(value) => Ok((-value).into()),
        _ => cast::exact(-args[0].unscaled(), &site.result),
    });
}

fn negation_type(args: &mut [Expr]) -> Result<Type> {
    if args[0].ty.kind == Kind::Null {
        args[0] = convert(args[0].clone(), &Kind::BigInt);
    }
    match &args[0].ty {
        ty if ty.kind.is_numeric() || ty.kind.is_interval() => Ok(ty.clone()),
        ty => bail!(InvalidSql, "{} has no negative", ty.kind),
    }
}

fn result_type(operator: char, args: &mut [Expr]) -> Result<Type> {
    if args.iter().any(|arg| arg.ty.kind == Kind::Null) {
        unify(&mut *args)?;
    }
    follow_left_float(args);
    let (left, right) = (args[0].ty.kind.clone(), args[1].ty.kind.clone());
    let kind = match (operator, left.as_decimal().zip(right.as_decimal())) {
        ('+' | '-', _) if left.is_interval() && left == right => left,
        ('*' | '/', _) if left.is_interval() && right.is_integer() => left,
        ('*', _) if left.is_integer() && right.is_interval() => right,
        _ if !left.is_numeric() || !right.is_numeric() => {
            bail!(InvalidSql, "{left} {operator} {right} is not defined")
        }
        ('%', _) if left.is_integer() && right.is_integer() => right,
        (_, Some(((p1, s1), (p2, s2)))) if !left.is_integer() || !right.is_integer() => {
            args[0] = convert(args[0].clone(), &Kind::Decimal(p1, s1));
            args[1] = convert(args[1].clone(), &Kind::Decimal(p2, s2));
            let (whole, scale) = match operator {
                '*' => (p1 - s1 + p2 - s2 + 1, s1 + s2),
                '/' => (p1 - s1 + s2, (s1 + p2 + 1).max(6)),
                '%' => ((p1 - s1).min(p2 - s2), s1.max(s2)),
                _ => ((p1 - s1).max(p2 - s2) + 1, s1.max(s2)),
            };
            bounded_decimal(whole + scale, scale)
        }
        _ => unify(&mut *args)?.kind,
    };
    Ok(kind.nullable_if(any_nullable(args)))
}

fn evaluate(site: &Site, args: &[ArrayRef]) -> Result<ArrayRef> {
    let operator = site.name.as_bytes()[0];
    let result = match site.result {
        Kind::Float | Kind::Double => doubles(operator, site.result == Kind::Float, args),
        Kind::Decimal(precision, scale) => {
            decimals(operator, [site.kind(0).scale(), site.kind(1).scale()], precision, scale, args)
        }
        _ => integers(operator, &site.result, args),
    };
    result.map_err(|error| match error {
        ArrowError::DivideByZero => error!(BadRecord, "division by zero")
            .with_hint("Guard the divisor, for example with NULLIF(divisor, 0)."),
        _ => cast::overflow(&site.result).context(format!("in {}", site.name)),
    })
}

#[cold]
fn failure(operator: u8, divisor_is_zero: bool) -> ArrowError {
    match operator {
        b'/' | b'%' if divisor_is_zero => ArrowError::DivideByZero,
        _ => ArrowError::ArithmeticOverflow(String::new()),
    }
}

fn integers(operator: u8, kind: &Kind, args: &[ArrayRef]) -> Result<ArrayRef, ArrowError> {
    let [left, right] = [0, 1].map(|arg| args[arg].as_primitive::<Int64Type>());
    let range = kind.integer_range();
    let result: Int64Array = try_binary(left, right, |a, b| {
        let value = match operator {
            b'+' => a.checked_add(b),
            b'-' => a.checked_sub(b),
            b'*' => a.checked_mul(b),
            b'/' => a.checked_div(b),
            _ => (b != 0).then(|| a.wrapping_rem(b)),
        };
        value.filter(|value| range.contains(value)).ok_or_else(|| failure(operator, b == 0))
    })?;
    Ok(Arc::new(result))
}

fn doubles(operator: u8, is_float: bool, args: &[ArrayRef]) -> Result<ArrayRef, ArrowError> {
    let [left, right] = [0, 1].map(|arg| args[arg].as_primitive::<Float64Type>());
    let result: Float64Array = binary(left, right, |a, b| {
        let value = match operator {
            b'+' => a + b,
            b'-' => a - b,
            b'*' => a * b,
            b'/' => a / b,
            _ => a % b,
        };
        if is_float { (value as f32).into() } else { value }
    })?;
    Ok(Arc::new(result))
}

fn decimals(
    operator: u8,
    scales: [u8; 2],
    precision: u8,
    scale: u8,
    args: &[ArrayRef],
) -> Result<ArrayRef, ArrowError> {
    let [left, right] = [0, 1].map(|arg| args[arg].as_primitive::<Decimal128Type>());
    let ([s1, s2], scale) = (scales.map(i32::from), i32::from(scale));
    let exact_scale = if operator == b'*' { s1 + s2 } else { s1.max(s2) };
    let narrow = |a: i128, b: i128| {
        let aligned =
            || decimal::shift(a, exact_scale - s1).zip(decimal::shift(b, exact_scale - s2));
        let exact = match operator {
            b'+' => aligned().and_then(|(a, b)| a.checked_add(b)),
            b'-' => aligned().and_then(|(a, b)| a.checked_sub(b)),
            b'*' => a.checked_mul(b),
            b'/' => return decimal::divide(a, b, scale - s1 + s2),
            _ => aligned().and_then(|(a, b)| a.checked_rem(b)),
        };
        decimal::shift(exact?, scale - exact_scale)
    };
    // The exact result may need more than 128 bits and still fit once it is rounded.
    let wide = |a: i128, b: i128| {
        let align = |value, from| {
            i256::from_i128(value)
                .wrapping_mul(i256::from_i128(decimal::power((exact_scale - from) as u8)))
        };
        let exact = match operator {
            b'+' => align(a, s1).checked_add(align(b, s2)),
            b'-' => align(a, s1).checked_sub(align(b, s2)),
            b'*' => i256::from_i128(a).checked_mul(i256::from_i128(b)),
            b'/' => None,
            _ => align(a, s1).checked_rem(align(b, s2)),
        };
        decimal::scaled_quotient(exact?, i256::ONE, scale - exact_scale)
    };
    let result: Decimal128Array = try_binary(left, right, |a, b| {
        let value = narrow(a, b).or_else(|| wide(a, b));
        value
            .filter(|value| decimal::fits(*value, precision))
            .ok_or_else(|| failure(operator, b == 0))
    })?;
    Ok(Arc::new(result.with_data_type(DECIMAL_CARRIER)))
}
