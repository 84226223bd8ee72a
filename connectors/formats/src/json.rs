//! Reads JSON straight into column builders, with no tree in between.

use std::collections::HashMap;

use jiter::{Jiter, JiterError, NumberAny, NumberInt, Peek};
use thawline_core::column::Builder;
use thawline_core::parse::{self, Excess};
use thawline_core::{Error, Field, Kind, Result, Type, Value, bail, error};

use crate::format::JsonOptions;

pub fn malformed(cause: JiterError) -> Error {
    error!(BadRecord, "the JSON is malformed: {cause}")
}

pub fn parser(text: &[u8]) -> Jiter<'_> {
    Jiter::new(text.strip_prefix("\u{FEFF}".as_bytes()).unwrap_or(text)).with_allow_inf_nan()
}

/// Reads the members of an object into some of a row's builders.
pub struct Object {
    members: Vec<Member>,
    by_name: HashMap<String, usize>,
    options: JsonOptions,
    /// For each member, whether this object has spelled its name exactly.
    is_exact: Vec<bool>,
}

struct Member {
    name: String,
    /// The builder and how to fill it; `None` for a declared field that nothing reads.
    target: Option<(usize, Slot)>,
}

struct Slot {
    ty: Type,
    inner: Inner,
}

enum Inner {
    Scalar,
    Array(Box<Slot>),
    /// The key's type, the value, and a builder in which entries wait to be sorted.
    Map(Kind, Box<Slot>, Builder),
    Row(Object),
}

impl Object {
    /// Each field has the index of its builder, if it is read.
    pub fn new<'a>(
        fields: impl Iterator<Item = (&'a str, &'a Type, Option<usize>)>,
        options: JsonOptions,
    ) -> Self {
        let member = |(name, ty, builder): (&str, _, Option<_>)| Member {
            name: name.to_owned(),
            target: builder.map(|builder| (builder, Slot::new(ty, options))),
        };
        let members: Vec<_> = fields.map(member).collect();
        let by_name = members
            .iter()
            .enumerate()
            .map(|(index, member)| (member.name.clone(), index))
            .collect();
        Self { is_exact: vec![false; members.len()], members, by_name, options }
    }

    /// Producers mostly keep their fields in one order, so the next one is tried first.
    #[inline]
    fn find(&mut self, name: &str, expected: usize) -> Option<usize> {
        let exact = match self.members.get(expected) {
            Some(member) if member.name == name => Some(expected),
            _ if self.members.len() <= 8 => {
                self.members.iter().position(|member| member.name == name)
            }
            _ => self.by_name.get(name).copied(),
        };
        if let Some(index) = exact {
            self.is_exact[index] = true;
            return exact;
        }
        self.members
            .iter()
            .position(|member| member.name.eq_ignore_ascii_case(name))
            .filter(|index| !self.is_exact[*index])
    }

    /// Adds row number `row` to its builders. `is_partial` lets any field be missing.
    pub fn read(
        &mut self,
        parser: &mut Jiter,
        builders: &mut [Builder],
        row: usize,
        is_partial: bool,
    ) -> Result<()> {
        if parser.peek().map_err(malformed)? != Peek::Object {
            parser.next_skip().map_err(malformed)?;
            bail!(BadRecord, "the JSON is not an object");
        }
        self.is_exact.fill(false);
        let mut next = parser.known_object().map_err(malformed)?.map(|name| self.find(name, 0));
        while let Some(index) = next {
            match index.map(|index| &mut self.members[index]) {
                Some(Member { name, target: Some((builder, slot)) }) => {
                    let builder = &mut builders[*builder];
                    if builder.rows() > row {
                        builder.truncate(row);
                    }
                    let outcome = if self.options.ignores_errors {
                        slot.read_or_null(parser, builder)
                    } else {
                        slot.read(parser, builder)
                    };
                    outcome.map_err(|error| error.context(format!("field `{name}`")))?;
                }
                _ => parser.next_skip().map_err(malformed)?,
            }
            next = parser
                .next_key()
                .map_err(malformed)?
                .map(|name| self.find(name, index.map_or(0, |index| index + 1)));
        }
        self.complete(builders, row, is_partial)
    }

    /// Gives each field that the row lacks a NULL.
    pub fn complete(&self, builders: &mut [Builder], row: usize, is_partial: bool) -> Result<()> {
        for Member { name, target } in &self.members {
            let Some((builder, slot)) = target else { continue };
            let builder = &mut builders[*builder];
            if builder.rows() == row {
                if self.options.fails_on_missing_field && !is_partial {
                    bail!(BadRecord, "field `{name}` is missing");
                }
                builder.push_null();
            }
            if !slot.ty.nullable && !is_partial && builder.is_null(row) {
                bail!(BadRecord, "field `{name}` is missing or null, but declared NOT NULL");
            }
        }
        Ok(())
    }
}

impl Slot {
    fn new(ty: &Type, options: JsonOptions) -> Self {
        let inner = match (&ty.kind, ty.kind.entry()) {
            (Kind::Array(element), _) => Inner::Array(Self::new(element, options).into()),
            (Kind::Row(fields), _) => Inner::Row(Object::new(
                fields
                    .iter()
                    .enumerate()
                    .map(|(index, Field { name, ty })| (&**name, ty, Some(index))),
                options,
            )),
            (_, Some((key, value))) => {
                Inner::Map(key.kind, Self::new(&value, options).into(), Builder::new(&value.kind))
            }
            _ => Inner::Scalar,
        };
        Self { ty: ty.clone(), inner }
    }

    fn read_or_null(&mut self, parser: &mut Jiter, builder: &mut Builder) -> Result<()> {
        let (text, rows) = (raw(parser)?, builder.rows());
        if self.read(&mut self::parser(text), builder).is_err() {
            builder.truncate(rows);
            builder.push_null();
        }
        Ok(())
    }

    fn read(&mut self, parser: &mut Jiter, builder: &mut Builder) -> Result<()> {
        let (kind, next) = (&self.ty.kind, parser.peek().map_err(malformed)?);
        // Rounding money silently would change totals; cutting a time to its declared digits is asked for.
        let excess = if kind.is_temporal() { Excess::Drop } else { Excess::Refuse };
        match (&mut self.inner, next) {
            (_, Peek::Null) => {
                parser.known_null().map(|()| builder.push_null()).map_err(malformed)?
            }
            (Inner::Scalar, Peek::String) => {
                builder.push(&parse::scalar(parser.known_str().map_err(malformed)?, kind, excess)?)
            }
            (Inner::Scalar, Peek::True | Peek::False) if *kind == Kind::Boolean => {
                builder.push(&parser.known_bool(next).map_err(malformed)?.into())
            }
            (Inner::Scalar, _) if next.is_num() && kind.is_numeric() => {
                builder.push(&number(parser, next, kind)?)
            }
            (Inner::Scalar, _) if kind.is_text() => {
                builder.push(&Value::Text(String::from_utf8_lossy(raw(parser)?)))
            }
            (Inner::Array(element), Peek::Array) => {
                let mut next = parser.known_array().map_err(malformed)?;
                while let Some(peek) = next {
                    if peek == Peek::Null && !element.ty.nullable {
                        bail!(BadRecord, "an element is null, but declared NOT NULL");
                    }
                    element.read(parser, &mut builder.children()[0])?;
                    next = parser.array_step().map_err(malformed)?;
                }
                builder.close_nested();
            }
            (Inner::Row(object), Peek::Object) => {
                let row = builder.rows();
                object.read(parser, builder.children(), row, false)?;
                builder.close_nested();
            }
            (Inner::Map(key, value, waiting), Peek::Object) => {
                waiting.truncate(0);
                let read_key = |name: Option<&str>| {
                    name.map(|name| parse::scalar(name, key, Excess::Refuse).map(Value::into_owned))
                        .transpose()
                };
                let (mut keys, mut next) =
                    (Vec::new(), read_key(parser.known_object().map_err(malformed)?)?);
                while let Some(key) = next {
                    keys.push(key);
                    value.read(parser, waiting)?;
                    next = read_key(parser.next_key().map_err(malformed)?)?;
                }
                let values = waiting.finish()?;
                builder.push(&Value::map(
                    keys.into_iter()
                        .enumerate()
                        .map(|(index, key)| (key, Value::at(&values, index))),
                ));
            }
            _ if next.is_num() && kind.is_temporal() => {
                return Err(parse::mismatch(&String::from_utf8_lossy(raw(parser)?), kind)
                    .with_hint("A number could be seconds or milliseconds. Declare it BIGINT, and add a column AS TO_TIMESTAMP_LTZ(number, 3)."));
            }
            _ => return Err(parse::mismatch(&String::from_utf8_lossy(raw(parser)?), kind)),
        }
        Ok(())
    }
}

#[inline]
fn number(parser: &mut Jiter, next: Peek, kind: &Kind) -> Result<Value<'static>> {
    let start = parser.current_index();
    if kind.is_integer() {
        match parser.known_number(next) {
            Ok(NumberAny::Int(NumberInt::Int(value))) if kind.integer_range().contains(&value) => {
                return Ok(value.into());
            }
            Err(cause) if parser.current_index() == start => {
                // Too many digits for the fast way; the text below says what is wrong.
                parser.known_number_bytes(next).map_err(|_| malformed(cause))?;
            }
            _ => {}
        }
    } else {
        parser.known_number_bytes(next).map_err(malformed)?;
    }
    let digits = parser.slice_to_current(start);
    parse::number(digits, kind, Excess::Refuse)
        .ok_or_else(|| parse::mismatch(&String::from_utf8_lossy(digits), kind))
}

/// Passes over the next value, and gives its text.
pub fn raw<'a>(parser: &mut Jiter<'a>) -> Result<&'a [u8]> {
    let next = parser.peek().map_err(malformed)?;
    let start = parser.current_index();
    parser.known_skip(next).map_err(malformed)?;
    Ok(parser.slice_to_current(start))
}
