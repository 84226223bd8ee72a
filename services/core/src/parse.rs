//! Reads a value of a known type from text that a record or a request holds.
//!
//! Unlike `CAST`, which follows Flink's quirks, this accepts the spellings people use and refuses
//! what it would have to guess at.

use base64::prelude::{BASE64_STANDARD, Engine};
use chrono::NaiveTime;

use crate::error::excerpt;
use crate::{Error, Kind, Result, Value, decimal, error, time};

/// What to do with digits that the type cannot keep.
#[derive(Clone, Copy, PartialEq)]
pub enum Excess {
    /// Round a decimal and cut a timestamp, as Flink's formats do.
    Drop,
    Refuse,
}

pub fn mismatch(text: &str, kind: &Kind) -> Error {
    error!(BadRecord, "{} is not a valid {kind}", excerpt(text))
}

pub fn scalar<'a>(text: &'a str, kind: &Kind, excess: Excess) -> Result<Value<'a>> {
    let trimmed = text.trim();
    let value = match kind {
        Kind::Char(_) | Kind::Varchar(_) => Some(text.into()),
        Kind::Binary(_) | Kind::Varbinary(_) => {
            BASE64_STANDARD.decode(trimmed).ok().map(Value::from)
        }
        Kind::Boolean if trimmed.eq_ignore_ascii_case("true") => Some(true.into()),
        Kind::Boolean if trimmed.eq_ignore_ascii_case("false") => Some(false.into()),
        _ if kind.is_numeric() => number(trimmed.as_bytes(), kind, excess),
        _ if kind.is_temporal() => temporal(trimmed, kind, excess),
        _ => None,
    };
    value.ok_or_else(|| mismatch(text, kind))
}

/// An integer column never drops a fraction.
#[inline]
pub fn number(digits: &[u8], kind: &Kind, excess: Excess) -> Option<Value<'static>> {
    match *kind {
        Kind::Decimal(precision, scale) => decimal::parse(digits, scale)
            .filter(|parsed| decimal::fits(parsed.value, precision))
            .filter(|parsed| parsed.exact || excess == Excess::Drop)
            .map(|parsed| Value::Decimal(parsed.value)),
        Kind::Float | Kind::Double => {
            let text = str::from_utf8(digits).ok()?;
            let value: f64 = match kind {
                Kind::Float => text.parse::<f32>().ok()?.into(),
                _ => text.parse().ok()?,
            };
            let overflowed = value.is_infinite() && digits.last().is_some_and(u8::is_ascii_digit);
            (!overflowed).then_some(value.into())
        }
        _ => {
            let parsed = decimal::parse(digits, 0).filter(|parsed| parsed.exact)?;
            let value = i64::try_from(parsed.value).ok()?;
            kind.integer_range().contains(&value).then_some(value.into())
        }
    }
}

/// A timestamp with an offset becomes UTC.
fn temporal(text: &str, kind: &Kind, excess: Excess) -> Option<Value<'static>> {
    let (moment, offset) = time::parse(text, kind)?;
    let moment = moment - offset.unwrap_or_default();
    if *kind == Kind::Date && moment.time() != NaiveTime::MIN {
        return None;
    }
    let value = time::from_datetime(moment, kind).ok()?;
    (excess == Excess::Drop || time::to_datetime(value, kind) == moment).then_some(value.into())
}
