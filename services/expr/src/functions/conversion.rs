//! Casts over columns, and the last step of the aggregates that the planner builds from others.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Decimal128Array};
use arrow::datatypes::{Decimal128Type, Int64Type};
use thawline_core::types::DECIMAL_CARRIER;
use thawline_core::{column, decimal};

use super::prelude::*;
use crate::cast;

/// The planner gives these calls their types; see [`Expr::typed_call`].
pub fn register(registry: &mut Registry) {
    registry.add("CAST", &[Any], First, Body::Columns(cast_column));
    registry
        .rows("TRY_CAST", &[Any], First, |site, args| {
            Ok(cast::value(&args[0], site.kind(0), &site.result, &site.zone).unwrap_or_default())
        })
        .total();
    // Rescales for a comparison, in which any value that is too large compares alike.
    registry
        .rows("$SATURATE", &[Number], First, |site, args| {
            let (value, shift) = (args[0].unscaled(), site.result.scale() - site.kind(0).scale());
            Ok(Value::Decimal(value.saturating_mul(decimal::power(shift))))
        })
        .total();
    registry
        .rewrite("TYPEOF", &[Any, Boolean], |args| {
            Ok(Expr { ty: STRING.or_null(), ..Expr::literal(args[0].ty.to_string(), STRING) })
        })
        .optional(1);

    registry.rows("$AVERAGE", &[Number, Integer], First, |site, args| {
        let count = args[1].int();
        match (&args[0], &site.result) {
            (Value::Float(sum), kind) => Ok(cast::approximate(sum / count as f64, kind)),
            (sum, kind) if kind.is_integer() => {
                cast::exact(sum.unscaled() / i128::from(count), kind)
            }
            (sum, kind) => {
                let shift = i32::from(kind.scale() - site.kind(0).scale());
                let mean = decimal::divide(sum.unscaled(), count.into(), shift);
                cast::exact(mean.ok_or_else(|| cast::overflow(kind))?, kind)
            }
        }
    });
    // The last field of each row of a multiset, in the rows' order, with or without repeats.
    registry.rows("$ELEMENTS", &[Map, Boolean], First, |_, args| {
        let mut seen = HashSet::new();
        let copies = args[0].entries().flat_map(|(row, count)| {
            std::iter::repeat_n(row.items().last().expect("a row has fields"), count.int() as usize)
        });
        let elements: Vec<_> = copies
            .filter(|value| !args[1].bool() || seen.insert(value.encoded()))
            .cloned()
            .collect();
        Ok((!elements.is_empty()).then_some(Value::List(elements)).into())
    });
    registry.rows("$COPIES", &[Map], First, |_, args| {
        Ok(args[0]
            .entries()
            .flat_map(|(element, count)| {
                std::iter::repeat_n(element.clone(), count.int().max(0) as usize)
            })
            .collect())
    });
    registry.rows("$PERCENTILE", &[Map, Any], First, |_, args| match &args[1] {
        _ if args[0].items().is_empty() => Ok(Value::Null),
        Value::List(fractions) => {
            fractions.iter().map(|fraction| percentile(&args[0], fraction)).collect()
        }
        fraction => percentile(&args[0], fraction),
    });
    registry.with_nulls("$ONLY", &[Any, Integer], First, |_, args| match args[1].int() {
        2.. => Err(error!(BadRecord, "a scalar subquery has more than one row")
            .with_hint("Aggregate the subquery, or give it a condition that one row meets.")),
        _ => Ok(args[0].clone()),
    });
    registry.with_nulls("$FAIL", &[Text, Any], First, |site, args| {
        bail!(
            BadRecord,
            "{}: {}",
            args[0].text(),
            cast::to_text(&args[1], site.kind(1), &site.zone)
        )
    });
}

/// Interpolates in a multiset of (value, frequency) rows.
fn percentile(values: &Value, fraction: &Value) -> Result<Value<'static>> {
    let fraction = match fraction {
        Value::Float(fraction @ 0.0..=1.0) => *fraction,
        _ => bail!(BadRecord, "PERCENTILE takes fractions from 0 to 1"),
    };
    let weighted = || {
        values.entries().map(|(row, copies)| {
            (row.items()[0].float(), row.items()[1].int() as f64 * copies.int() as f64)
        })
    };
    let at = |rank: f64| {
        let mut seen = 0.0;
        weighted().find_map(|(value, weight)| {
            seen += weight;
            (seen > rank).then_some(value)
        })
    };
    let rank = (weighted().map(|(_, weight)| weight).sum::<f64>() - 1.0) * fraction;
    let between = |(low, high): (f64, f64)| {
        if low == high { low } else { (rank.ceil() - rank) * low + (rank - rank.floor()) * high }
    };
    Ok(at(rank.floor()).zip(at(rank.ceil())).map(between).into())
}

fn cast_column(site: &Site, args: &[ArrayRef]) -> Result<ArrayRef> {
    let (array, from, to) = (&args[0], site.kind(0), &site.result);
    // Decimal arithmetic widens its operands on every row.
    if let (Some((_, from_scale)), &Kind::Decimal(precision, scale)) = (from.as_decimal(), to) {
        let rescale = |value| {
            decimal::rescale(value, from_scale, precision, scale).ok_or_else(|| cast::overflow(to))
        };
        let result: Decimal128Array = match from.is_integer() {
            true => array.as_primitive::<Int64Type>().try_unary(|value| rescale(value.into()))?,
            false => array.as_primitive::<Decimal128Type>().try_unary(rescale)?,
        };
        return Ok(Arc::new(result.with_data_type(DECIMAL_CARRIER)));
    }
    let mut builder = column::Builder::new(to);
    for row in 0..array.len() {
        builder.push(&cast::value(&Value::at(array, row), from, to, &site.zone)?);
    }
    builder.finish()
}
