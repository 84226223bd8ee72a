//! Mathematical functions and rounding.

use std::f64::consts;

use datafusion_functions::math;
use thawline_core::decimal;

use super::prelude::*;
use crate::cast;

pub fn register(registry: &mut Registry) {
    let agreeing: [(_, fn() -> _); 15] = [
        ("ACOS", math::acos),
        ("ASIN", math::asin),
        ("ATAN", math::atan),
        ("COS", math::cos),
        ("COSH", math::cosh),
        ("COT", math::cot),
        ("DEGREES", math::degrees),
        ("EXP", math::exp),
        ("LN", math::ln),
        ("LOG10", math::log10),
        ("RADIANS", math::radians),
        ("SIN", math::sin),
        ("SINH", math::sinh),
        ("TAN", math::tan),
        ("TANH", math::tanh),
    ];
    for (name, udf) in agreeing {
        registry.library(name, &[Double], Strict(Kind::Double), udf);
    }
    let double = || Strict(Kind::Double);
    registry.library("ATAN2", &[Double, Double], double(), math::atan2);
    registry.rows("SQRT", &[Double], double(), |_, args| Ok(args[0].float().sqrt().into())).total();
    registry
        .rows("POWER", &[Double, Double], double(), |_, args| {
            Ok(args[0].float().powf(args[1].float()).into())
        })
        .total();
    registry
        .rows("LOG2", &[Double], double(), |_, args| {
            Ok((args[0].float().ln() / consts::LN_2).into())
        })
        .total();
    registry
        .rows("LOG", &[Double, Double], double(), |_, args| match args {
            [base, value] => Ok((value.float().ln() / base.float().ln()).into()),
            _ => Ok(args[0].float().ln().into()),
        })
        .optional(1)
        .total();
    registry.rewrite("PI", &[], |_| Ok(Expr::literal(consts::PI, Kind::Double)));
    registry.rewrite("E", &[], |_| Ok(Expr::literal(consts::E, Kind::Double)));

    registry.rows("ABS", &[Number], First, |site, args| match args[0] {
        Value::Float(value) => Ok(value.abs().into()),
        _ => cast::exact(args[0].unscaled().abs(), &site.result),
    });
    registry.rows("SIGN", &[Number], First, |site, args| match args[0] {
        Value::Float(value) => Ok(if value == 0.0 { value } else { value.signum() }.into()),
        _ => cast::exact(
            args[0].unscaled().signum() * decimal::power(site.result.scale()),
            &site.result,
        ),
    });
    registry.rows("FLOOR", &[Number], By(whole_type), |site, args| to_whole(site, &args[0], -1));
    registry.rows("CEIL", &[Number], By(whole_type), |site, args| to_whole(site, &args[0], 1));
    registry
        .rows("ROUND", &[Number, Integer], By(rounded_type), |site, args| round(site, args, true))
        .optional(1);
    registry
        .rows("TRUNCATE", &[Number, Integer], By(rounded_type), |site, args| {
            round(site, args, false)
        })
        .optional(1);
}

fn whole_type(args: &mut [Expr]) -> Result<Type> {
    Ok(match args[0].ty.kind {
        Kind::Decimal(precision, _) => Kind::Decimal(precision, 0).nullable_if(args[0].ty.nullable),
        _ => args[0].ty.clone(),
    })
}

fn to_whole(site: &Site, value: &Value, direction: i128) -> Result<Value<'static>> {
    if let Value::Float(value) = value {
        return Ok(if direction < 0 { value.floor() } else { value.ceil() }.into());
    }
    let (value, one) = (value.unscaled(), decimal::power(site.kind(0).scale()));
    cast::exact(
        value / one + if (value % one).signum() == direction { direction } else { 0 },
        &site.result,
    )
}

fn rounded_type(args: &mut [Expr]) -> Result<Type> {
    let places = match args.get(1) {
        Some(places) => {
            places.as_literal().filter(|places| !places.is_null()).map(|places| places.int())
        }
        None => Some(0),
    };
    let kind = match (&args[0].ty.kind, places) {
        (&Kind::Decimal(precision, scale), Some(places)) if places < scale.into() => {
            let kept = places.max(0) as u8;
            Kind::Decimal((1 + precision - scale + kept).min(decimal::MAX_PRECISION), kept)
        }
        (kind, _) => kind.clone(),
    };
    Ok(kind.nullable_if(any_nullable(args)))
}

fn round(site: &Site, args: &[Value], half_up: bool) -> Result<Value<'static>> {
    let places = int_or(args, 1, 0).clamp(-400, 400) as i32;
    // Drops all but `places` places of a number with `scale` of them.
    let cut = |value: i128, scale: i32| match scale - places {
        ..=0 => (value, scale),
        dropped if half_up => (decimal::shift(value, -dropped).unwrap_or(0), places),
        dropped => (10_i128.checked_pow(dropped as u32).map_or(0, |unit| value / unit), places),
    };
    if let Value::Float(value) = args[0] {
        // Java rounds the shortest text of a double, so 1.005 goes up.
        let text = if site.result == Kind::Float {
            format!("{:e}", value as f32)
        } else {
            format!("{value:e}")
        };
        let Some((mantissa, exponent)) = text.split_once('e') else { return Ok(value.into()) };
        let digits =
            decimal::parse(mantissa.as_bytes(), 20).expect("a mantissa is a decimal").value;
        let (digits, scale) =
            cut(digits, 20 - exponent.parse::<i32>().expect("an exponent is an integer"));
        let rounded = format!("{digits}e{}", -scale).parse().expect("that is a double");
        return Ok(cast::approximate(rounded, &site.result));
    }
    let (value, scale) = cut(args[0].unscaled(), site.kind(0).scale().into());
    let value = decimal::shift(value, i32::from(site.result.scale()) - scale);
    cast::exact(value.ok_or_else(|| cast::overflow(&site.result))?, &site.result)
}
