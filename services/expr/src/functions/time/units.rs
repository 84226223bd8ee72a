//! Arithmetic in calendar units. A unit travels as a text constant, in the first argument.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array};
use arrow::datatypes::Int64Type;
use chrono::{Datelike, Months, NaiveDate, NaiveDateTime, TimeDelta, Timelike};
use thawline_core::time::{self, MILLIS_PER_DAY, Scanner};

use crate::functions::prelude::*;
use crate::{cast, coerce, unify};

const MILLI: i64 = 1_000_000;
const DAY: i64 = MILLIS_PER_DAY * MILLI;

#[derive(Clone, Copy, PartialEq)]
enum Span {
    Months(i64),
    Nanos(i64),
}

/// Plurals are accepted everywhere.
fn singular(unit: &str) -> &str {
    unit.strip_suffix('S').unwrap_or(unit).trim_start_matches("SQL_TSI_")
}

fn span(unit: &str) -> Result<Span> {
    Ok(match singular(unit) {
        "MILLENNIUM" => Span::Months(12_000),
        "CENTURY" => Span::Months(1_200),
        "DECADE" => Span::Months(120),
        "YEAR" => Span::Months(12),
        "QUARTER" => Span::Months(3),
        "MONTH" => Span::Months(1),
        "WEEK" => Span::Nanos(7 * DAY),
        "DAY" => Span::Nanos(DAY),
        "HOUR" => Span::Nanos(DAY / 24),
        "MINUTE" => Span::Nanos(60_000 * MILLI),
        "SECOND" => Span::Nanos(1_000 * MILLI),
        "MILLISECOND" => Span::Nanos(MILLI),
        "MICROSECOND" => Span::Nanos(1_000),
        "NANOSECOND" => Span::Nanos(1),
        _ => bail!(InvalidSql, "{unit} is not a unit of time"),
    })
}

pub fn is_unit(word: &str) -> bool {
    span(word).is_ok()
}

/// `INTERVAL 'text' first [TO last]`.
pub fn interval(text: &str, first: &str, last: Option<&str>) -> Result<Expr> {
    const CLOCK: [&str; 4] = ["DAY", "HOUR", "MINUTE", "SECOND"];
    let (first, last) = (singular(first), last.map(singular));
    let units = match (last, CLOCK.iter().position(|unit| *unit == first)) {
        (None, _) => &[first][..],
        (Some("MONTH"), _) if first == "YEAR" => &["YEAR", "MONTH"],
        (Some(last), Some(from))
            if let Some(to) = CLOCK.iter().position(|unit| *unit == last)
                && to > from =>
        {
            &CLOCK[from..=to]
        }
        (Some(last), _) => bail!(InvalidSql, "{first} TO {last} is not a kind of interval"),
    };
    let malformed =
        || thawline_core::error!(InvalidSql, "'{text}' is not an interval of {}", units.join(", "));
    let mut scanner = Scanner(text.trim().as_bytes());
    let is_negative = !scanner.eat(b"+") && scanner.eat(b"-");
    let mut total = 0_i128;
    for (index, unit) in units.iter().enumerate() {
        let count = (index == 0 || scanner.eat(b" :-"))
            .then(|| scanner.number(1, 9))
            .flatten()
            .ok_or_else(malformed)?;
        let (Span::Months(size) | Span::Nanos(size)) = span(unit)?;
        total += i128::from(count) * i128::from(size);
        if *unit == "SECOND" && scanner.eat(b".") {
            total += i128::from(scanner.nanos(1, 9).ok_or_else(malformed)?);
        }
    }
    let (total, kind) = match span(first)? {
        _ if !scanner.0.is_empty() => return Err(malformed()),
        Span::Months(_) => (total, Kind::IntervalMonths),
        Span::Nanos(..MILLI) => bail!(Unsupported, "intervals are no finer than a millisecond"),
        Span::Nanos(_) => (total / i128::from(MILLI), Kind::IntervalMillis),
    };
    Ok(Expr::literal(if is_negative { -total } else { total } as i64, kind))
}

pub fn register(registry: &mut Registry) {
    registry.add("$SHIFT", &[Moment, Any], By(shifted_type), Body::Columns(shift));
    registry.rewrite("TIMESTAMPADD", &[Text, Integer, Moment], |mut args| {
        let (mut moment, count, unit) = (args.remove(2), args.remove(1), unit_of(&args));
        if moment.ty.kind == Kind::Date && matches!(span(&unit)?, Span::Nanos(..DAY)) {
            moment = coerce(moment, &Kind::Timestamp(6))?;
        }
        call("$SHIFT", vec![moment, call("*", vec![interval("1", &unit, None)?, count])?])
    });
    let difference_type = By(|args| {
        span(&unit_of(args))?;
        Ok(Kind::Int.nullable_if(unify(&mut args[1..])?.nullable))
    });
    registry.rows("TIMESTAMPDIFF", &[Text, Moment, Moment], difference_type, difference);
    let rounded_type = || By(|args| span(&unit_of(args)).map(|_| args[1].ty.clone()));
    registry.rows("$FLOOR_TIME", &[Text, Moment], rounded_type(), |site, args| {
        round(site, args, false)
    });
    registry
        .rows("$CEIL_TIME", &[Text, Moment], rounded_type(), |site, args| round(site, args, true));

    let field_type =
        By(|args| field(&unit_of(args)).map(|_| Kind::BigInt.nullable_if(args[1].ty.nullable)));
    registry.add("EXTRACT", &[Text, Moment], field_type, Body::Columns(extract)).total();
    macro_rules! shorthands {
        ($($name:literal => $field:literal),*) => {$(
            registry.rewrite($name, &[Moment], |mut args| call("EXTRACT", vec![Expr::text($field), args.remove(0)]));
        )*};
    }
    shorthands!(
        "YEAR" => "YEAR", "QUARTER" => "QUARTER", "MONTH" => "MONTH", "WEEK" => "WEEK", "DAYOFYEAR" => "DOY",
        "DAYOFMONTH" => "DAY", "DAYOFWEEK" => "DOW", "HOUR" => "HOUR", "MINUTE" => "MINUTE", "SECOND" => "SECOND"
    );
    registry.rewrite("$OVERLAPS", &[Moment, Any, Moment, Any], |args| {
        let bounds = |start: &Expr, end: &Expr| -> Result<_> {
            let end = if end.ty.kind.is_interval() {
                call("$SHIFT", vec![start.clone(), end.clone()])?
            } else {
                end.clone()
            };
            Ok((
                call("LEAST", vec![start.clone(), end.clone()])?,
                call("GREATEST", vec![start.clone(), end])?,
            ))
        };
        let (first, second) = (bounds(&args[0], &args[1])?, bounds(&args[2], &args[3])?);
        call(
            "AND",
            vec![call(">=", vec![first.1, second.0])?, call(">=", vec![second.1, first.0])?],
        )
    });
}

fn unit_of(args: &[Expr]) -> String {
    args[0].as_literal().map(|unit| unit.text().to_uppercase()).unwrap_or_default()
}

fn shifted_type(args: &mut [Expr]) -> Result<Type> {
    if !args[1].ty.kind.is_interval() {
        return Err(error!(
            InvalidSql,
            "{} cannot be added to {}", args[1].ty.kind, args[0].ty.kind
        )
        .with_hint("Add an interval, such as INTERVAL '1' DAY."));
    }
    Ok(args[0].ty.kind.clone().nullable_if(any_nullable(args)))
}

fn add_months(moment: NaiveDateTime, months: i64) -> Option<NaiveDateTime> {
    let count = Months::new(months.unsigned_abs().try_into().ok()?);
    if months < 0 { moment.checked_sub_months(count) } else { moment.checked_add_months(count) }
}

fn shift(site: &Site, args: &[ArrayRef]) -> Result<ArrayRef> {
    let (kind, unit) = (&site.result, time::unit_nanos(&site.result));
    let ([times, amounts], beyond) =
        ([0, 1].map(|arg| args[arg].as_primitive::<Int64Type>()), || time::out_of_range(kind));
    let (convert, per_millisecond) = (time::converter(unit, kind), 1_000_000 / unit);
    let on_calendar = |value, amount| {
        let moment = time::to_datetime(value, kind);
        let shifted = match (site.kind(1), kind) {
            (Kind::IntervalMonths, _) => add_months(moment, amount),
            (_, Kind::Date) => TimeDelta::try_days(amount / MILLIS_PER_DAY)
                .and_then(|days| moment.checked_add_signed(days)),
            _ => TimeDelta::try_milliseconds(amount)
                .and_then(|delta| moment.checked_add_signed(delta)),
        };
        time::from_datetime(shifted.ok_or_else(beyond)?, kind)
    };
    let by_sum = |value: i64, millis: i64| {
        let shifted = i128::from(value) + i128::from(millis) * i128::from(per_millisecond);
        convert(shifted.try_into().map_err(|_| beyond())?)
    };
    let is_sum = kind.is_timestamp() && *site.kind(1) == Kind::IntervalMillis;
    let shifted = times.iter().zip(amounts).map(|(value, amount)| {
        let shift = |(value, amount)| {
            if is_sum { by_sum(value, amount) } else { on_calendar(value, amount) }
        };
        value.zip(amount).map(shift).transpose()
    });
    Ok(Arc::new(shifted.collect::<Result<Int64Array>>()?))
}

fn nanos_between(from: NaiveDateTime, to: NaiveDateTime) -> i128 {
    let delta = to - from;
    i128::from(delta.num_seconds()) * 1_000_000_000 + i128::from(delta.subsec_nanos())
}

fn month_number(moment: NaiveDateTime) -> i64 {
    i64::from(moment.year()) * 12 + i64::from(moment.month0())
}

/// Counts by dates, and only then looks at the time of day, as Flink does.
fn whole_months(from: NaiveDateTime, to: NaiveDateTime) -> i64 {
    let date_after = |start, months| add_months(start, months).map(|reached| reached.date());
    let forward = |from, to: NaiveDateTime| {
        let months = month_number(to) - month_number(from);
        months - i64::from(date_after(from, months) > Some(to.date()))
    };
    let months = if to.date() < from.date() { -forward(to, from) } else { forward(from, to) };
    months - i64::from(date_after(from, months) == Some(to.date()) && to.time() < from.time())
}

fn difference<'a>(site: &Site, args: &'a [Value<'a>]) -> Result<Value<'a>> {
    let [from, to] = [1, 2].map(|arg| time::to_datetime(args[arg].int(), site.kind(arg)));
    let count = match span(args[0].text())? {
        Span::Months(size) => (whole_months(from, to) / size).into(),
        Span::Nanos(size) => nanos_between(from, to) / i128::from(size),
    };
    cast::exact(count, &site.result)
}

fn round<'a>(site: &Site, args: &'a [Value<'a>], up: bool) -> Result<Value<'a>> {
    let moment = site.moment(args, 1);
    let rounded = match span(args[0].text())? {
        Span::Months(size) => {
            // Centuries and millennia begin with their year 1.
            let origin = if size >= 1_200 { 12 } else { 0 };
            let month = month_number(moment) - (month_number(moment) - origin).rem_euclid(size);
            let floor = NaiveDate::from_ymd_opt(
                month.div_euclid(12) as i32,
                month.rem_euclid(12) as u32 + 1,
                1,
            )
            .map(NaiveDateTime::from);
            // Flink's test for a time that CEIL leaves in its period, which ignores the time of day.
            let stays = match size {
                1 => moment.day() == 1,
                ..120 => moment.ordinal() == 1,
                _ => false,
            };
            floor.and_then(|floor| if up && !stays { add_months(floor, size) } else { Some(floor) })
        }
        Span::Nanos(size) => {
            let a_sunday = NaiveDateTime::default() + TimeDelta::days(3);
            let past = nanos_between(a_sunday, moment).rem_euclid(size.into()) as i64;
            let stays =
                if size > DAY { past < DAY } else { past == 0 && site.result != Kind::Date };
            moment.checked_add_signed(TimeDelta::nanoseconds(if up && !stays {
                size - past
            } else {
                -past
            }))
        }
    };
    site.result_at(rounded.ok_or_else(|| time::out_of_range(&site.result))?)
}

fn field(name: &str) -> Result<fn(NaiveDateTime) -> i64> {
    Ok(match singular(name) {
        "MILLENNIUM" => |at| (i64::from(at.year()) + 999) / 1000,
        "CENTURY" => |at| (i64::from(at.year()) + 99) / 100,
        "DECADE" => |at| i64::from(at.year()) / 10,
        "YEAR" => |at| at.year().into(),
        "ISOYEAR" => |at| at.iso_week().year().into(),
        "QUARTER" => |at| at.quarter().into(),
        "MONTH" => |at| at.month().into(),
        "WEEK" => |at| at.iso_week().week().into(),
        "DAY" => |at| at.day().into(),
        "DOY" => |at| at.ordinal().into(),
        "DOW" => |at| at.weekday().number_from_sunday().into(),
        "ISODOW" => |at| at.weekday().number_from_monday().into(),
        "HOUR" => |at| at.hour().into(),
        "MINUTE" => |at| at.minute().into(),
        "SECOND" => |at| at.second().into(),
        "MILLISECOND" => |at| i64::from(at.nanosecond()) / MILLI,
        "MICROSECOND" => |at| i64::from(at.nanosecond()) / 1_000,
        "NANOSECOND" => |at| at.nanosecond().into(),
        "EPOCH" => |at| at.and_utc().timestamp(),
        _ => bail!(InvalidSql, "{name} is not a field of a date or time"),
    })
}

fn extract(site: &Site, args: &[ArrayRef]) -> Result<ArrayRef> {
    let name = args[0].as_string::<i32>().iter().next().flatten().unwrap_or("EPOCH");
    let zone = if name == "EPOCH" { crate::Zone::default() } else { site.zone };
    let field = field(name)?;
    let extract = |value| Some(field(cast::local_moment(value, site.kind(1), &zone)));
    let values: Int64Array = args[1].as_primitive::<Int64Type>().unary_opt(extract);
    Ok(Arc::new(values))
}
