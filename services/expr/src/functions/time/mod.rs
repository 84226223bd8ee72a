//! Dates and times as text and as Unix time.

mod pattern;
pub mod units;
mod window;

use chrono::{DateTime, NaiveDateTime};
use pattern::Dialect;
use thawline_core::{decimal, time};

use super::prelude::*;
use crate::{Zone, cast};

const DEFAULT_PATTERN: &str = "yyyy-MM-dd HH:mm:ss";

pub fn register(registry: &mut Registry) {
    window::register(registry);
    units::register(registry);
    registry.rows("DATE_FORMAT", &[Any, Text], By(date_format_type), |site, args| {
        let (local, dialect) = match &args[0] {
            Value::Text(text) => (
                pattern::parse(text, DEFAULT_PATTERN, Dialect::Simple)?.map(|parsed| parsed.0),
                Dialect::Simple,
            ),
            _ => (Some(site.moment(args, 0)), Dialect::Formatter),
        };
        local.map_or(Ok(Value::Null), |local| {
            pattern::format(local, site.zone, args[1].text(), dialect).map(Value::from)
        })
    });
    registry
        .rows(
            "FROM_UNIXTIME",
            &[Double, Text],
            By(|args| checked_pattern(args, Dialect::Simple, STRING)),
            |site, args| {
                let kind = Kind::TimestampLtz(3);
                let local = cast::local_moment(
                    time::convert(args[0].float() as i64, 1_000_000_000, &kind)?,
                    &kind,
                    &site.zone,
                );
                pattern::format(
                    local,
                    site.zone,
                    text_or(args, 1, DEFAULT_PATTERN),
                    Dialect::Simple,
                )
                .map(Value::from)
            },
        )
        .optional(1);
    registry
        .rows(
            "UNIX_TIMESTAMP",
            &[Text, Text],
            By(|args| checked_pattern(args, Dialect::Simple, Kind::BigInt)),
            |site, args| {
                let utc = parse_utc(
                    args[0].text(),
                    text_or(args, 1, DEFAULT_PATTERN),
                    Dialect::Simple,
                    site.zone,
                )?;
                Ok(utc.map_or(i64::MIN, |utc| utc.and_utc().timestamp_millis() / 1000).into())
            },
        )
        .optional(1);
    registry
        .rows(
            "TO_TIMESTAMP",
            &[Text, Text],
            By(|args| checked_pattern(args, Dialect::Formatter, Kind::Timestamp(3))),
            |site, args| {
                let text = args[0].text();
                let by_pattern = args
                    .get(1)
                    .map(|given| pattern::parse(text, given.text(), Dialect::Formatter))
                    .transpose()?;
                // Flink tries the SQL form when the pattern does not fit.
                let local = match by_pattern {
                    Some(parsed) => {
                        parsed.map(|parsed| parsed.0).or_else(|| parse_rolling_over(text))
                    }
                    None => cast::parse_timestamp(text),
                };
                Ok(local.and_then(|local| site.result_at(local).ok()).into())
            },
        )
        .optional(1);
    registry
        .rows(
            "TO_DATE",
            &[Text, Text],
            By(|args| checked_pattern(args, Dialect::Formatter, Kind::Date)),
            |site, args| {
                let local = match args.get(1) {
                    Some(given) => pattern::parse(args[0].text(), given.text(), Dialect::Simple)?
                        .map(|parsed| parsed.0),
                    None => cast::parse_date(args[0].text()).map(NaiveDateTime::from),
                };
                Ok(local.and_then(|local| site.result_at(local).ok()).into())
            },
        )
        .optional(1);
    registry
        .rewrite("TO_TIMESTAMP_LTZ", &[Any, Any, Any], |args| {
            call(if args[0].ty.kind.is_text() { "$PARSE_INSTANT" } else { "$EPOCH_INSTANT" }, args)
        })
        .optional(2);
    registry.rows("$EPOCH_INSTANT", &[Number, Integer], By(epoch_type), from_epoch).optional(1);
    registry
        .rows(
            "$PARSE_INSTANT",
            &[Text, Text, Text],
            By(|args| checked_pattern(args, Dialect::Formatter, Kind::TimestampLtz(3))),
            |site, args| {
                let zone = args.get(2).map_or(Some(site.zone), |name| Zone::parse(name.text()));
                let zone = zone
                    .ok_or_else(|| error!(BadRecord, "{:?} is not a time zone", args[2].text()))?;
                let by_pattern = parse_utc(
                    args[0].text(),
                    text_or(args, 1, DEFAULT_PATTERN),
                    Dialect::Formatter,
                    zone,
                )?;
                let utc = by_pattern.or_else(|| {
                    cast::parse_timestamp(args[0].text()).map(|local| zone.to_utc(local))
                });
                Ok(utc.and_then(|utc| time::from_datetime(utc, &site.result).ok()).into())
            },
        )
        .optional(2);
    registry.rows("CONVERT_TZ", &[Text, Text, Text], Nullable(STRING), |_, args| {
        // Java takes a zone that it does not know for GMT.
        let [from, to] = [1, 2].map(|arg| {
            Zone::parse(args[arg].text())
                .filter(|_| !args[arg].text().starts_with(['+', '-']))
                .unwrap_or_default()
        });
        let utc = parse_utc(args[0].text(), DEFAULT_PATTERN, Dialect::Simple, from)?;
        Ok(utc.map(|utc| time::format(to.to_local(utc), &Kind::Timestamp(0), ' ')).into())
    });
}

/// The SQL form, in which a day past its month's end falls in the next month.
fn parse_rolling_over(text: &str) -> Option<NaiveDateTime> {
    let (clamped, (.., day)) =
        (cast::parse_timestamp(text)?, time::Scanner(text.as_bytes()).date_fields()?);
    Some(clamped + chrono::TimeDelta::days((day - chrono::Datelike::day(&clamped)).into()))
}

/// A pattern that is a constant is checked at submit, not at the first row.
fn checked_pattern(args: &[Expr], dialect: Dialect, result: Kind) -> Result<Type> {
    if let Some(Value::Text(text)) = args.get(1).and_then(Expr::as_literal) {
        pattern::format(NaiveDateTime::default(), Zone::default(), &text, dialect)
            .map_err(|error| error.with_code(thawline_core::Code::Unsupported))?;
    }
    Ok(result.or_null())
}

fn date_format_type(args: &mut [Expr]) -> Result<Type> {
    match &args[0].ty.kind {
        kind if kind.is_text() || kind.is_temporal() => {
            checked_pattern(args, Dialect::Formatter, STRING)
        }
        other => bail!(InvalidSql, "{other} is not a timestamp"),
    }
}

fn parse_utc(
    text: &str,
    pattern: &str,
    dialect: Dialect,
    zone: Zone,
) -> Result<Option<NaiveDateTime>> {
    let parsed = pattern::parse(text, pattern, dialect)?;
    let to_utc = if dialect == Dialect::Simple { Zone::to_later_utc } else { Zone::to_utc };
    Ok(parsed.map(|(local, given)| to_utc(given.unwrap_or(zone), local)))
}

fn epoch_type(args: &mut [Expr]) -> Result<Type> {
    let digits = match args.get(1).and_then(Expr::as_literal) {
        Some(Value::Int(digits @ 4..=9)) => digits as u8,
        _ => 3,
    };
    Ok(Kind::TimestampLtz(digits).or_null())
}

fn from_epoch<'a>(site: &Site, args: &'a [Value<'a>]) -> Result<Value<'a>> {
    let digits = int_or(args, 1, 3);
    if !(0..=9).contains(&digits) {
        bail!(BadRecord, "the precision of TO_TIMESTAMP_LTZ must be from 0 to 9, not {digits}");
    }
    let shift = 9 - digits as u8;
    let nanos = match args[0] {
        Value::Float(value) => decimal::from_f64(value, shift).map(|parsed| parsed.value),
        _ => decimal::shift(args[0].unscaled(), i32::from(shift) - i32::from(site.kind(0).scale())),
    };
    let instant = nanos.and_then(|nanos| {
        let seconds = nanos.div_euclid(1_000_000_000).try_into().ok()?;
        let utc = DateTime::from_timestamp(seconds, nanos.rem_euclid(1_000_000_000) as u32)?;
        time::from_datetime(utc.naive_utc(), &site.result).ok()
    });
    Ok(instant.into())
}
