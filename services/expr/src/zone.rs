//! The time zone in which `TIMESTAMP_LTZ` values meet local dates and times.

use chrono::{NaiveDateTime, Offset, TimeDelta, TimeZone};
use chrono_tz::Tz;
use thawline_core::time::Scanner;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Zone {
    Fixed(TimeDelta),
    Region(Tz),
}

impl Default for Zone {
    fn default() -> Self {
        Self::Fixed(TimeDelta::zero())
    }
}

impl Zone {
    /// A region such as `Europe/Paris`, or an offset such as `+02:00` or `GMT-08:00`.
    pub fn parse(name: &str) -> Option<Self> {
        let offset = name.strip_prefix("GMT").or(name.strip_prefix("UTC")).unwrap_or(name);
        let padded = match offset.as_bytes() {
            [] if !name.is_empty() => return Some(Self::default()),
            [sign @ (b'+' | b'-'), hour, rest @ ..] if matches!(rest, [] | [b':', ..]) => {
                [&[*sign, b'0', *hour], rest].concat()
            }
            other => other.to_vec(),
        };
        let mut scanner = Scanner(&padded);
        match scanner.offset() {
            Some(offset) if scanner.0.is_empty() => Some(Self::Fixed(offset)),
            _ => name.parse().ok().map(Self::Region),
        }
    }

    pub fn offset_at(&self, utc: NaiveDateTime) -> TimeDelta {
        match self {
            Self::Fixed(offset) => *offset,
            Self::Region(zone) => TimeDelta::seconds(
                zone.offset_from_utc_datetime(&utc).fix().local_minus_utc().into(),
            ),
        }
    }

    pub fn to_local(self, utc: NaiveDateTime) -> NaiveDateTime {
        utc + self.offset_at(utc)
    }

    /// As in Java, a time that a clock change repeats or skips takes the offset from before it.
    pub fn to_utc(self, local: NaiveDateTime) -> NaiveDateTime {
        let earliest = match self {
            Self::Fixed(_) => None,
            Self::Region(zone) => zone.from_local_datetime(&local).earliest(),
        };
        earliest
            .map_or_else(|| local - self.offset_at(local - TimeDelta::days(1)), |at| at.naive_utc())
    }

    /// Java's older calendar takes the later of two moments that a clock change repeats.
    pub fn to_later_utc(self, local: NaiveDateTime) -> NaiveDateTime {
        let later = local - self.offset_at(local + TimeDelta::days(1));
        if self.to_local(later) == local { later } else { self.to_utc(local) }
    }

    /// The last local time that lies wholly in the past at an instant, both in milliseconds. An hour that
    /// a clock change repeats has not passed until its second time.
    pub fn passed_local_ms(self, utc_ms: i64) -> i64 {
        let instant =
            chrono::DateTime::from_timestamp_millis(utc_ms).filter(|_| utc_ms.abs() < 1 << 50);
        let Some(mut before) = instant.map(|instant| instant.naive_utc()) else { return utc_ms };
        let (local, tick) = (self.to_local(before), TimeDelta::milliseconds(1));
        let mut after = self.to_later_utc(local);
        if after <= before {
            return local.and_utc().timestamp_millis();
        }
        while after - before > tick {
            let middle = before + TimeDelta::milliseconds((after - before).num_milliseconds() / 2);
            if self.offset_at(middle) == self.offset_at(after) {
                after = middle
            } else {
                before = middle
            }
        }
        (self.to_local(after) - tick).and_utc().timestamp_millis()
    }

    /// A watermark for the times of windows that are still open at an instant. In an hour that is
    /// repeated, those read as the first time.
    pub fn earliest_open_ms(self, utc_ms: i64) -> i64 {
        let local = chrono::DateTime::from_timestamp_millis(self.passed_local_ms(utc_ms))
            .filter(|_| utc_ms.abs() < 1 << 50);
        local.map_or(utc_ms, |local| {
            self.to_utc(local.naive_utc()).and_utc().timestamp_millis().min(utc_ms)
        })
    }

    pub fn abbreviation(&self, utc: NaiveDateTime) -> String {
        match self {
            Self::Fixed(offset) if offset.is_zero() => "UTC".to_owned(),
            Self::Fixed(offset) => format!("GMT{}", format_offset(*offset, ":")),
            Self::Region(zone) => zone.offset_from_utc_datetime(&utc).to_string(),
        }
    }
}

pub fn format_offset(offset: TimeDelta, separator: &str) -> String {
    let (sign, minutes) =
        (if offset < TimeDelta::zero() { '-' } else { '+' }, offset.num_minutes().abs());
    format!("{sign}{:02}{separator}{:02}", minutes / 60, minutes % 60)
}
