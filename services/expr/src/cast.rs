//! What `CAST` does to a value. Flink's rules hold, except that an overflow is an error.

use std::borrow::Cow;

use chrono::{NaiveDate, NaiveDateTime, NaiveTime};
use thawline_core::parse::mismatch;
use thawline_core::time::{self, Scanner};
use thawline_core::{Error, Kind, Result, Value, decimal, error};

use crate::Zone;

pub fn overflow(kind: &Kind) -> Error {
    error!(BadRecord, "overflow: the result does not fit {kind}")
}

/// The date and time that a value shows on the zone's clocks.
pub fn local_moment(value: i64, kind: &Kind, zone: &Zone) -> NaiveDateTime {
    let moment = time::to_datetime(value, kind);
    if matches!(kind, Kind::TimestampLtz(_)) { zone.to_local(moment) } else { moment }
}

pub fn from_local(moment: NaiveDateTime, kind: &Kind, zone: &Zone) -> Result<Value<'static>> {
    let moment = if matches!(kind, Kind::TimestampLtz(_)) { zone.to_utc(moment) } else { moment };
    time::from_datetime(moment, kind).map(Value::Int)
}

pub fn exact(unscaled: i128, kind: &Kind) -> Result<Value<'static>> {
    match kind {
        Kind::Decimal(precision, _) => {
            decimal::fits(unscaled, *precision).then_some(Value::Decimal(unscaled))
        }
        _ => i64::try_from(unscaled)
            .ok()
            .filter(|n| kind.integer_range().contains(n))
            .map(Value::Int),
    }
    .ok_or_else(|| overflow(kind))
}

pub fn approximate(value: f64, kind: &Kind) -> Value<'static> {
    Value::Float(if *kind == Kind::Float { (value as f32).into() } else { value })
}

pub fn value<'a>(value: &'a Value, from: &Kind, to: &Kind, zone: &Zone) -> Result<Value<'a>> {
    let items = |from: &Kind, to: &Kind| -> Result<Vec<_>> {
        value.items().iter().map(|item| self::value(item, from, to, zone)).collect()
    };
    Ok(match (value, to) {
        (Value::Null, _) => Value::Null,
        (_, Kind::Char(length) | Kind::Varchar(length)) => {
            let text = if let Value::Text(text) = value {
                Cow::from(&**text)
            } else {
                to_text(value, from, zone).into()
            };
            Value::Text(fit_text(text, *length as usize, matches!(to, Kind::Char(_))))
        }
        (_, Kind::Binary(length) | Kind::Varbinary(length)) => {
            let mut bytes = value.bytes().to_vec();
            let padded = matches!(to, Kind::Binary(_));
            bytes.resize(
                if padded { *length as usize } else { bytes.len().min(*length as usize) },
                0,
            );
            bytes.into()
        }
        (Value::Text(text), _) => from_text(text, to, zone).ok_or_else(|| mismatch(text, to))?,
        (Value::Int(value), _) if from.is_temporal() => match (from, to) {
            (Kind::TimestampLtz(_), Kind::TimestampLtz(_)) => {
                time::convert(*value, time::unit_nanos(from), to)?.into()
            }
            (_, Kind::Time(digits @ ..3)) => {
                let millis = from_local(local_moment(*value, from, zone), to, zone)?.int();
                (millis - millis % 10_i64.pow(3 - u32::from(*digits))).into()
            }
            _ => from_local(local_moment(*value, from, zone), to, zone)?,
        },
        (Value::Bool(value), _) => from_exact((*value).into(), 0, to)?,
        (Value::Int(_) | Value::Decimal(_), _) => from_exact(value.unscaled(), from.scale(), to)?,
        (Value::Float(value), _) => from_approximate(*value, to)?,
        (_, Kind::Row(to_fields)) => {
            let Kind::Row(from_fields) = from else { unreachable!("only a row casts to a row") };
            let fields = value.items().iter().zip(from_fields).zip(to_fields);
            let cast = fields
                .map(|((item, from), to)| self::value(item, &from.ty.kind, &to.ty.kind, zone));
            Value::Row(cast.collect::<Result<_>>()?)
        }
        _ => {
            let (from, to_item) = from.item().zip(to.item()).expect("only collections are left");
            let list = Value::List(items(&from.kind, &to_item.kind)?);
            match to {
                Kind::Array(_) => list,
                _ => Value::map(list.entries().map(|(key, value)| (key.clone(), value.clone()))),
            }
        }
    })
}

fn fit_text(text: Cow<str>, length: usize, pad: bool) -> Cow<str> {
    if !pad && text.len() <= length {
        return text;
    }
    let padding = std::iter::repeat_n(' ', if pad { length } else { 0 });
    text.chars().chain(padding).take(length).collect()
}

fn from_exact(unscaled: i128, scale: u8, to: &Kind) -> Result<Value<'static>> {
    match *to {
        Kind::Boolean => Ok((unscaled != 0).into()),
        Kind::Float if scale == 0 => Ok(Value::Float((unscaled as f32).into())),
        Kind::Float | Kind::Double => Ok(approximate(decimal::to_f64(unscaled, scale), to)),
        Kind::Decimal(precision, to_scale) => {
            decimal::rescale(unscaled, scale, precision, to_scale)
                .map(Value::Decimal)
                .ok_or_else(|| overflow(to))
        }
        _ => exact(unscaled / decimal::power(scale), to),
    }
}

fn from_approximate(value: f64, to: &Kind) -> Result<Value<'static>> {
    match *to {
        Kind::Boolean => Ok((value != 0.0).into()),
        Kind::Float | Kind::Double => Ok(approximate(value, to)),
        Kind::Decimal(_, scale) => {
            exact(decimal::from_f64(value, scale).ok_or_else(|| overflow(to))?.value, to)
        }
        // Java saturates these two, and Flink shows it.
        Kind::BigInt => Ok((value as i64).into()),
        _ => exact((value as i32).into(), to),
    }
}

fn from_text(text: &str, to: &Kind, zone: &Zone) -> Option<Value<'static>> {
    let trimmed = text.trim_matches(|c| c <= ' ');
    match *to {
        Kind::Boolean => match text.to_ascii_lowercase().as_str() {
            "t" | "true" | "y" | "yes" | "1" => Some(true.into()),
            "f" | "false" | "n" | "no" | "0" => Some(false.into()),
            _ => None,
        },
        Kind::Float | Kind::Double => {
            let number = trimmed.strip_suffix(['d', 'D', 'f', 'F']).unwrap_or(trimmed);
            let is_java = number.ends_with(|c: char| c.is_ascii_digit() || c == '.')
                || matches!(trimmed.trim_start_matches(['+', '-']), "NaN" | "Infinity");
            let value = if *to == Kind::Float {
                number.parse::<f32>().map(f64::from)
            } else {
                number.parse()
            };
            value.ok().filter(|_| is_java).map(Value::Float)
        }
        Kind::Decimal(_, scale) => exact(decimal::parse(trimmed.as_bytes(), scale)?.value, to).ok(),
        Kind::Date => from_local(parse_date(text)?.into(), to, zone).ok(),
        Kind::Time(_) => from_local(time::parse(trimmed, to)?.0, to, zone).ok(),
        Kind::Timestamp(_) | Kind::TimestampLtz(_) => {
            from_local(parse_timestamp(text)?, to, zone).ok()
        }
        _ => {
            let (whole, fraction) = trimmed.split_once('.').unwrap_or((trimmed, ""));
            let is_bare_fraction = trimmed.contains('.') && matches!(whole, "" | "+" | "-");
            let whole = if is_bare_fraction { 0 } else { whole.parse().ok()? };
            fraction.bytes().all(|byte| byte.is_ascii_digit()).then(|| exact(whole, to).ok())?
        }
    }
}

/// Flink reads up to the first space, and lets the month and day be left out.
pub fn parse_date(text: &str) -> Option<NaiveDate> {
    let date = text.find(' ').filter(|at| *at > 0).map_or(text, |at| &text[..at]);
    let parts: Vec<u32> =
        date.split('-').map(|part| part.trim().parse().ok()).collect::<Option<_>>()?;
    let part = |index: usize| parts.get(index).copied().unwrap_or(1);
    NaiveDate::from_ymd_opt(part(0).try_into().ok()?, part(1), part(2)).filter(|_| parts.len() <= 3)
}

/// As in Java, a day past its month's end becomes the last day.
pub fn clamped_date(year: i32, month: u32, day: u32) -> Option<NaiveDate> {
    (day.min(28)..=day)
        .rev()
        .find_map(|day| NaiveDate::from_ymd_opt(year, month, day))
        .filter(|_| day <= 31)
}

pub fn parse_timestamp(text: &str) -> Option<NaiveDateTime> {
    let mut scanner = Scanner(text.as_bytes());
    let (year, month, day) = scanner.date_fields()?;
    let has_seconds = text.matches(':').count() == 2;
    let time =
        if scanner.eat(b" ") { scanner.time().filter(|_| has_seconds)? } else { NaiveTime::MIN };
    Some(clamped_date(year, month, day)?.and_time(time)).filter(|_| scanner.0.is_empty())
}

/// Java's `Double.toString` and `Float.toString`.
pub fn java_number(value: f64, kind: &Kind) -> String {
    if value.is_infinite() {
        return if value > 0.0 { "Infinity" } else { "-Infinity" }.to_owned();
    }
    let is_plain = value == 0.0 || value.is_nan() || (1e-3..1e7).contains(&value.abs());
    let text = match (is_plain, *kind == Kind::Float) {
        (true, true) => format!("{:?}", value as f32),
        (true, false) => format!("{value:?}"),
        (false, true) => format!("{:E}", value as f32),
        (false, false) => format!("{value:E}"),
    };
    if text.contains('.') { text } else { text.replace('E', ".0E") }
}

pub fn to_text(value: &Value, kind: &Kind, zone: &Zone) -> String {
    let join = |parts: Vec<String>| parts.join(", ");
    match (value, kind) {
        (Value::Null, _) => "NULL".to_owned(),
        (Value::Bool(value), _) => if *value { "TRUE" } else { "FALSE" }.to_owned(),
        (Value::Int(value), Kind::Time(1..)) => {
            let text = time::format(time::to_datetime(*value, kind), kind, ' ');
            text[..text.trim_end_matches('0').len().max("00:00:00.0".len())].to_owned()
        }
        (Value::Int(value), _) if kind.is_temporal() => {
            time::format(local_moment(*value, kind, zone), kind, ' ')
        }
        (Value::Int(months), Kind::IntervalMonths) => {
            format!(
                "{}{}-{:02}",
                if *months < 0 { '-' } else { '+' },
                months.abs() / 12,
                months.abs() % 12
            )
        }
        (Value::Int(millis), Kind::IntervalMillis) => {
            let (days, rest) = (millis / time::MILLIS_PER_DAY, millis % time::MILLIS_PER_DAY);
            let clock =
                time::format(time::to_datetime(rest.abs(), &Kind::Time(3)), &Kind::Time(3), ' ');
            format!("{}{} {clock}", if *millis < 0 { '-' } else { '+' }, days.abs())
        }
        (Value::Int(value), _) => value.to_string(),
        (Value::Float(value), _) => java_number(*value, kind),
        (Value::Decimal(value), _) => decimal::format(*value, kind.scale()),
        (Value::Text(_) | Value::Bytes(_), _) => {
            String::from_utf8_lossy(value.bytes()).into_owned()
        }
        (_, Kind::Array(element)) => {
            format!(
                "[{}]",
                join(value.items().iter().map(|item| to_text(item, &element.kind, zone)).collect())
            )
        }
        (_, Kind::Row(fields)) => {
            let fields = value.items().iter().zip(fields);
            format!(
                "({})",
                join(fields.map(|(item, field)| to_text(item, &field.ty.kind, zone)).collect())
            )
        }
        _ => {
            let (key_type, value_type) = kind.entry().expect("only maps are left");
            let entry = |(k, v)| {
                format!(
                    "{}={}",
                    to_text(k, &key_type.kind, zone),
                    to_text(v, &value_type.kind, zone)
                )
            };
            format!("{{{}}}", join(value.entries().map(entry).collect()))
        }
    }
}
