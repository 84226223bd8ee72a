//! Converts dates, times and timestamps between their stored integers, chrono and text.

use chrono::{DateTime, Datelike, NaiveDate, NaiveDateTime, NaiveTime, TimeDelta, Timelike};

use crate::{Kind, Result, error};

pub const MILLIS_PER_DAY: i64 = 86_400_000;

/// Nanoseconds in one unit of the stored integer.
#[inline]
pub fn unit_nanos(kind: &Kind) -> i64 {
    match kind {
        Kind::Date => MILLIS_PER_DAY * 1_000_000,
        Kind::Timestamp(7..) | Kind::TimestampLtz(7..) => 1,
        Kind::Timestamp(_) | Kind::TimestampLtz(_) => 1_000,
        _ => 1_000_000,
    }
}

/// Digits of a second that a type keeps. Flink keeps a TIME's milliseconds whatever it declares.
pub fn precision(kind: &Kind) -> u8 {
    match kind {
        Kind::Timestamp(precision) | Kind::TimestampLtz(precision) => *precision,
        Kind::Time(_) => 3,
        _ => 0,
    }
}

pub fn now_ms() -> u64 {
    std::time::UNIX_EPOCH.elapsed().map_or(0, |elapsed| elapsed.as_millis() as u64)
}

/// The stored integer for a count of units of `from_nanos` each, less the digits that the type
/// does not keep. Years beyond 0 to 9999 are out of range.
pub fn convert(value: i64, from_nanos: i64, kind: &Kind) -> Result<i64> {
    converter(from_nanos, kind)(value)
}

/// [`convert`] for many values.
#[inline]
pub fn converter(from_nanos: i64, kind: &Kind) -> impl Fn(i64) -> Result<i64> {
    const FIRST_SECOND: i64 = -62_167_219_200;
    const END_SECOND: i64 = 253_402_300_800;
    let unit = unit_nanos(kind);
    let step = unit.max(10_i64.pow(9 - u32::from(precision(kind))));
    let (up, down, units) = (from_nanos / step, step / from_nanos, step / unit);
    let nanos = |second| i128::from(second) * 1_000_000_000;
    move |value| {
        // Dividing by a constant is much faster, and microseconds often become milliseconds.
        let steps = match down {
            0 | 1 if up > 0 => value.checked_mul(up),
            1_000 => Some(value.div_euclid(1_000)),
            _ => Some(value.div_euclid(down)),
        };
        let is_in_range = |steps: &i64| {
            (nanos(FIRST_SECOND)..nanos(END_SECOND))
                .contains(&(i128::from(*steps) * i128::from(step)))
        };
        steps
            .filter(is_in_range)
            .and_then(|steps| steps.checked_mul(units))
            .ok_or_else(|| out_of_range(kind))
    }
}

#[cold]
pub fn out_of_range(kind: &Kind) -> crate::Error {
    error!(BadRecord, "the time is outside the range of {kind}")
}

/// A TIME comes back on 1970-01-01.
pub fn to_datetime(value: i64, kind: &Kind) -> NaiveDateTime {
    let unit = unit_nanos(kind);
    let (seconds, nanos) = match 1_000_000_000 / unit {
        0 => (value.saturating_mul(unit / 1_000_000_000), 0),
        per_second => (value.div_euclid(per_second), value.rem_euclid(per_second) * unit),
    };
    DateTime::from_timestamp(seconds, nanos as u32).expect("stored times are in range").naive_utc()
}

pub fn from_datetime(moment: NaiveDateTime, kind: &Kind) -> Result<i64> {
    let utc = moment.and_utc();
    match kind {
        Kind::Time(_) => Ok(utc.timestamp_millis().rem_euclid(MILLIS_PER_DAY)),
        _ if unit_nanos(kind) == 1 => {
            convert(utc.timestamp_nanos_opt().ok_or_else(|| out_of_range(kind))?, 1, kind)
        }
        _ => convert(utc.timestamp_micros(), 1_000, kind),
    }
}

/// `yyyy-MM-dd`, `HH:mm:ss` with the type's digits, or both around `separator`.
pub fn format(moment: NaiveDateTime, kind: &Kind, separator: char) -> String {
    use std::fmt::Write;
    let mut text = String::with_capacity(30);
    if !matches!(kind, Kind::Time(_)) {
        _ = write!(text, "{:04}-{:02}-{:02}", moment.year(), moment.month(), moment.day());
    }
    let (Kind::Time(digits) | Kind::Timestamp(digits) | Kind::TimestampLtz(digits)) = *kind else {
        return text;
    };
    text.extend(kind.is_timestamp().then_some(separator));
    _ = write!(text, "{:02}:{:02}:{:02}", moment.hour(), moment.minute(), moment.second());
    if digits > 0 {
        let fraction = moment.nanosecond() / 10_u32.pow(9 - u32::from(digits));
        _ = write!(text, ".{fraction:0width$}", width = digits.into());
    }
    text
}

/// Reads the parts of dates and times from the front of some text.
pub struct Scanner<'a>(pub &'a [u8]);

impl Scanner<'_> {
    pub fn eat(&mut self, expected: &[u8]) -> bool {
        let found = self.0.first().is_some_and(|byte| expected.contains(byte));
        self.0 = &self.0[usize::from(found)..];
        found
    }

    pub fn number(&mut self, min_digits: usize, max_digits: usize) -> Option<u32> {
        let length = self.0.iter().take(max_digits).take_while(|b| b.is_ascii_digit()).count();
        let (digits, rest) = self.0.split_at(length);
        self.0 = rest;
        (length >= min_digits).then(|| digits.iter().fold(0, |n, b| n * 10 + u32::from(b - b'0')))
    }

    /// Year, month and day, not yet checked against the calendar.
    pub fn date_fields(&mut self) -> Option<(i32, u32, u32)> {
        let year = self.number(4, 4)?;
        let month = self.eat(b"-").then(|| self.number(1, 2))??;
        Some((year as i32, month, self.eat(b"-").then(|| self.number(1, 2))??))
    }

    pub fn date(&mut self) -> Option<NaiveDate> {
        let (year, month, day) = self.date_fields()?;
        NaiveDate::from_ymd_opt(year, month, day)
    }

    /// Digits after a decimal point, as nanoseconds.
    pub fn nanos(&mut self, min_digits: usize, max_digits: usize) -> Option<u32> {
        let before = self.0.len();
        let fraction = self.number(min_digits, max_digits.min(9))?;
        Some(fraction * 10_u32.pow(9 - (before - self.0.len()) as u32))
    }

    pub fn time(&mut self) -> Option<NaiveTime> {
        let hour = self.number(1, 2)?;
        let minute = self.eat(b":").then(|| self.number(1, 2))??;
        let second = if self.eat(b":") { self.number(1, 2)? } else { 0 };
        let nanos = if self.eat(b".") { self.nanos(0, 9)? } else { 0 };
        NaiveTime::from_hms_nano_opt(hour, minute, second, nanos)
    }

    /// `Z`, or an offset such as `+02`, `+0200` or `+02:00`.
    pub fn offset(&mut self) -> Option<TimeDelta> {
        let is_named = [b"UTC", b"GMT"].iter().any(|name| self.0.eq_ignore_ascii_case(*name));
        self.0 = if is_named { &[] } else { self.0 };
        if is_named || self.eat(b"Zz") {
            return Some(TimeDelta::zero());
        }
        let sign = if self.eat(b"-") { -1 } else { self.eat(b"+").then_some(1)? };
        let hours = self.number(2, 2).filter(|hours| *hours <= 18)?;
        let has_minutes = self.eat(b":") || self.0.first().is_some_and(u8::is_ascii_digit);
        let minutes = if has_minutes { self.number(2, 2).filter(|m| *m < 60)? } else { 0 };
        Some(TimeDelta::minutes(sign * i64::from(hours * 60 + minutes)))
    }
}

/// Reads an SQL or ISO 8601 date, time or timestamp, and the offset from UTC if it gives one.
pub fn parse(text: &str, kind: &Kind) -> Option<(NaiveDateTime, Option<TimeDelta>)> {
    let mut scanner = Scanner(text.trim().as_bytes());
    let moment = match kind {
        Kind::Time(_) => NaiveDate::default().and_time(scanner.time()?),
        _ => {
            let date = scanner.date()?;
            date.and_time(if scanner.eat(b" Tt") { scanner.time()? } else { NaiveTime::MIN })
        }
    };
    scanner.eat(b" ");
    let offset = if scanner.0.is_empty() { None } else { Some(scanner.offset()?) };
    scanner.0.is_empty().then_some((moment, offset))
}
