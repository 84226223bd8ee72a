//! Java's date patterns, in the English of the United States.

use std::borrow::Cow;
use std::rc::Rc;

use chrono::{Datelike, NaiveDate, NaiveDateTime, NaiveTime, TimeDelta, Timelike};
use thawline_core::time::Scanner;
use thawline_core::{Error, Result, error};

use crate::functions::{PatternCache, cached};
use crate::zone::format_offset;
use crate::{Zone, cast};

/// Flink uses both of Java's formatters, depending on the function.
#[derive(Clone, Copy, PartialEq)]
pub enum Dialect {
    /// `DateTimeFormatter`: exact widths, and no text left over.
    Formatter,
    /// `SimpleDateFormat`: any width, fields that roll over, and the rest of the text ignored.
    Simple,
}

const MONTHS: [&str; 12] = [
    "January",
    "February",
    "March",
    "April",
    "May",
    "June",
    "July",
    "August",
    "September",
    "October",
    "November",
    "December",
];
const WEEKDAYS: [&str; 7] =
    ["Sunday", "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday"];

enum Token {
    Literal(char),
    /// A letter, and how often it is repeated.
    Field(char, usize),
}

fn tokens(pattern: &str) -> Rc<Vec<Token>> {
    thread_local!(static PARSED: PatternCache<Vec<Token>> = PatternCache::default());
    cached(&PARSED, pattern, || {
        let (mut tokens, mut chars, mut quoted) = (Vec::new(), pattern.chars().peekable(), false);
        while let Some(c) = chars.next() {
            match c {
                '\'' if chars.next_if_eq(&'\'').is_none() => quoted = !quoted,
                _ if !quoted && (c.is_ascii_alphabetic() || matches!(c, '[' | ']')) => {
                    let repeats = std::iter::from_fn(|| {
                        chars.next_if(|next| *next == c && c.is_alphabetic())
                    })
                    .count();
                    tokens.push(Token::Field(c, repeats + 1));
                }
                _ => tokens.push(Token::Literal(c)),
            }
        }
        tokens
    })
}

fn unknown(letter: char) -> Error {
    error!(BadRecord, "the date pattern letter '{letter}' is not supported")
}

/// The Saturday that ends a date's week decides its week-based year.
fn week_end(date: NaiveDate) -> NaiveDate {
    date + TimeDelta::days((6 - date.weekday().num_days_from_sunday()).into())
}

enum Piece {
    /// Padded with zeros to its field's width.
    Number(u32),
    Text(Cow<'static, str>),
}

pub fn format(at: NaiveDateTime, zone: Zone, pattern: &str, dialect: Dialect) -> Result<String> {
    use Piece::{Number, Text};
    let mut out = String::with_capacity(2 * pattern.len());
    let offset = || at - zone.to_utc(at);
    for token in tokens(pattern).iter() {
        let (letter, width) = match *token {
            Token::Literal(c) => {
                out.push(c);
                continue;
            }
            Token::Field(letter, width) => (letter, width),
        };
        let name = |name: &'static str| {
            let form = width.clamp(3, if dialect == Dialect::Simple { 4 } else { 5 }) - 3;
            Text(name[..[3, name.len(), 1][form]].into())
        };
        let year =
            |year: i32| Number(year.unsigned_abs() % if width == 2 { 100 } else { u32::MAX });
        let weekday = at.weekday().num_days_from_sunday();
        let piece = match letter {
            '[' | ']' => continue,
            'G' if width == 4 && dialect == Dialect::Formatter => Text("Anno Domini".into()),
            'G' => Text("AD".into()),
            'u' if dialect == Dialect::Simple => Number(at.weekday().number_from_monday()),
            'y' | 'u' => year(at.year()),
            'Y' => year(week_end(at.date()).year()),
            'Q' | 'q' if width == 3 => Text(format!("Q{}", at.quarter()).into()),
            'Q' | 'q' if width < 3 => Number(at.quarter()),
            'M' | 'L' if width >= 3 => name(MONTHS[at.month0() as usize]),
            'M' | 'L' => Number(at.month()),
            'w' => Number(week_end(at.date()).ordinal0() / 7 + 1),
            'W' => Number((at.day0() + 6 - weekday) / 7 + 1),
            'F' => Number(at.day0() / 7 + 1),
            'D' => Number(at.ordinal()),
            'd' => Number(at.day()),
            'e' | 'c' if width < 3 => Number(weekday + 1),
            'E' | 'e' | 'c' => name(WEEKDAYS[weekday as usize]),
            'a' => Text(if at.hour() < 12 { "AM" } else { "PM" }.into()),
            'H' => Number(at.hour()),
            'k' => Number((at.hour() + 23) % 24 + 1),
            'K' => Number(at.hour() % 12),
            'h' => Number(at.hour12().1),
            'm' => Number(at.minute()),
            's' => Number(at.second()),
            'S' if dialect == Dialect::Simple => Number(at.nanosecond() / 1_000_000),
            'S' if width <= 9 => Number(at.nanosecond() / 10_u32.pow(9 - width as u32)),
            'n' => Number(at.nanosecond()),
            'z' => Text(zone.abbreviation(zone.to_utc(at)).into()),
            'X' if offset().is_zero() => Text("Z".into()),
            'X' | 'x' if width == 1 => {
                Text(format_offset(offset(), "").trim_end_matches("00").to_owned().into())
            }
            'X' | 'x' => {
                Text(format_offset(offset(), if width % 2 == 1 { ":" } else { "" }).into())
            }
            'Z' => Text(format_offset(offset(), if width == 5 { ":" } else { "" }).into()),
            _ => return Err(unknown(letter)),
        };
        match piece {
            Text(text) => out.push_str(&text),
            Number(value) => {
                let mut buffer = itoa::Buffer::new();
                let digits = buffer.format(value);
                (digits.len()..width).for_each(|_| out.push('0'));
                out.push_str(digits);
            }
        }
    }
    Ok(out)
}

#[derive(Clone, Default)]
struct Fields {
    year: Option<u32>,
    month: Option<u32>,
    day: Option<u32>,
    day_of_year: Option<u32>,
    hour: u32,
    is_afternoon: bool,
    minute: u32,
    second: u32,
    nanos: u32,
    zone: Option<Zone>,
}

/// The local time that `text` gives, and its zone if it names one; `None` if it does not fit.
pub fn parse(
    text: &str,
    pattern: &str,
    dialect: Dialect,
) -> Result<Option<(NaiveDateTime, Option<Zone>)>> {
    let tokens = tokens(pattern);
    let mut parser =
        Parser { scanner: Scanner(text.as_bytes()), fields: Fields::default(), dialect };
    // Where each open optional section began.
    let mut sections = Vec::new();
    let mut next = 0;
    while let Some(token) = tokens.get(next) {
        next += 1;
        let abuts = matches!(tokens.get(next), Some(Token::Field(letter, _)) if "yuMdDHhKkmsS".contains(*letter));
        let fits = match *token {
            Token::Literal(c) => parser.word(&[c.encode_utf8(&mut [0; 4])]).is_some(),
            Token::Field('[', _) => {
                sections.push((parser.scanner.0, parser.fields.clone()));
                true
            }
            Token::Field(']', _) => sections.pop().is_some(),
            Token::Field(letter, _) if !"yYuMLdDEaHhKkmsSXxZzV".contains(letter) => {
                return Err(unknown(letter));
            }
            Token::Field(letter, width) => parser.field(letter, width, abuts).is_some(),
        };
        if !fits {
            let Some(before) = sections.pop() else { return Ok(None) };
            (parser.scanner.0, parser.fields) = before;
            let mut depth = 1;
            while depth > 0 && next < tokens.len() {
                depth += i32::from(matches!(tokens[next], Token::Field('[', _)))
                    - i32::from(matches!(tokens[next], Token::Field(']', _)));
                next += 1;
            }
        }
    }
    Ok(parser.resolve().map(|local| (local, parser.fields.zone)))
}

struct Parser<'a> {
    scanner: Scanner<'a>,
    fields: Fields,
    dialect: Dialect,
}

impl Parser<'_> {
    /// Consumes the first of `words` that comes next, and gives its index.
    fn word(&mut self, words: &[&str]) -> Option<usize> {
        let rest = self.scanner.0;
        let index = words.iter().position(|word| {
            rest.get(..word.len()).is_some_and(|next| {
                if self.dialect == Dialect::Simple {
                    next.eq_ignore_ascii_case(word.as_bytes())
                } else {
                    next == word.as_bytes()
                }
            })
        })?;
        self.scanner.0 = &rest[words[index].len()..];
        Some(index)
    }

    fn name(&mut self, names: &[&str]) -> Option<u32> {
        let short: Vec<_> = names.iter().map(|name| &name[..3]).collect();
        self.word(names).or_else(|| self.word(&short)).map(|index| index as u32)
    }

    fn field(&mut self, letter: char, width: usize, abuts: bool) -> Option<()> {
        let is_simple = self.dialect == Dialect::Simple;
        let (least, most) = match (is_simple, abuts || width > 1 && !is_simple) {
            (true, true) => (1, width.min(9)),
            (false, true) => (width, width.min(9)),
            (_, false) => (1, 9),
        };
        while is_simple && self.scanner.eat(b" ") {}
        match letter {
            'E' => _ = self.name(&WEEKDAYS)?,
            'a' => self.fields.is_afternoon = self.word(&["AM", "PM"])? == 1,
            'M' | 'L' if width >= 3 => self.fields.month = Some(self.name(&MONTHS)? + 1),
            'S' if !is_simple => self.fields.nanos = self.scanner.nanos(width, width)?,
            'X' | 'x' | 'Z' | 'z' | 'V' => {
                let length = self
                    .scanner
                    .0
                    .iter()
                    .take_while(|b| b.is_ascii_alphanumeric() || b"+-:/_".contains(b))
                    .count();
                let (name, rest) = self.scanner.0.split_at(length);
                self.fields.zone = Some(Zone::parse(str::from_utf8(name).ok()?)?);
                self.scanner.0 = rest;
            }
            _ => {
                let before = self.scanner.0.len();
                let value = self.scanner.number(least, most)?;
                let is_short_year = width <= 2 && before - self.scanner.0.len() == 2;
                let fields = &mut self.fields;
                match letter {
                    'y' | 'Y' | 'u' if is_short_year => {
                        fields.year =
                            Some(value + if is_simple && value >= 70 { 1900 } else { 2000 })
                    }
                    'y' | 'Y' | 'u' => fields.year = Some(value),
                    'M' | 'L' => fields.month = Some(value),
                    'd' => fields.day = Some(value),
                    'D' => fields.day_of_year = Some(value),
                    'h' if value == 12 => fields.hour = 0,
                    'k' if value == 24 => fields.hour = 0,
                    'h' | 'K' if value > 12 && !is_simple => return None,
                    'H' | 'h' | 'K' | 'k' => fields.hour = value,
                    'm' => fields.minute = value,
                    's' => fields.second = value,
                    _ => {
                        (fields.second, fields.nanos) =
                            (fields.second + value / 1000, value % 1000 * 1_000_000)
                    }
                }
            }
        }
        Some(())
    }

    fn resolve(&self) -> Option<NaiveDateTime> {
        let Fields {
            year, month, day, day_of_year, hour, is_afternoon, minute, second, nanos, ..
        } = self.fields;
        let (year, month, day) =
            (year.unwrap_or(1970) as i32, month.unwrap_or(1), day.unwrap_or(1));
        let hour = hour + if is_afternoon && hour < 12 { 12 } else { 0 };
        if self.dialect == Dialect::Formatter {
            let date = day_of_year.map_or_else(
                || cast::clamped_date(year, month, day),
                |day| NaiveDate::from_yo_opt(year, day),
            )?;
            return Some(date.and_time(NaiveTime::from_hms_nano_opt(hour, minute, second, nanos)?))
                .filter(|_| self.scanner.0.is_empty());
        }
        let months = i64::from(year) * 12 + i64::from(month) - 1;
        let first = NaiveDate::from_ymd_opt(
            months.div_euclid(12).try_into().ok()?,
            months.rem_euclid(12) as u32 + 1,
            1,
        )?;
        let [days, hours, minutes, seconds] =
            [day_of_year.unwrap_or(day), hour, minute, second].map(i64::from);
        let elapsed =
            TimeDelta::new((((days - 1) * 24 + hours) * 60 + minutes) * 60 + seconds, nanos)?;
        NaiveDateTime::from(first)
            .checked_add_signed(elapsed)
            .filter(|moment| moment.year() < 100_000)
    }
}
