//! Reads JSON straight into column builders, with no tree in between.

use std::collections::HashMap;

use jiter::{Jiter, JiterError, NumberAny, NumberInt, Peek};
use thawline_core::column::Builder;
use thawline_core::options::{Options, Setting};
use thawline_core::parse::{self, Excess};
use thawline_core::{Error, Kind, Result, Type, Value, bail, error};

use crate::part::Envelope;
use crate::target::{Target, ambiguous_time};

#[derive(Clone, Copy)]
pub struct JsonOptions {
    fails_on_missing_field: bool,
    pub ignores_errors: bool,
    /// These two are for writing. Both spellings of timestamps are always read.
    pub is_iso: bool,
    pub omits_nulls: bool,
}

impl JsonOptions {
    pub fn new(options: &mut Options, prefix: &str, warnings: &mut Vec<String>) -> Result<Self> {
        let standard = options
            .take(&format!("{prefix}.timestamp-format.standard"))
            .map(|setting| setting.choice(&["SQL", "ISO-8601"]));
        let mut flag = |key: &str| options.take_flag(&format!("{prefix}.{key}"));
        // Both of Debezium's envelopes are always understood.
        flag("schema-include")?;
        let own = Self {
            fails_on_missing_field: flag("fail-on-missing-field")?,
            ignores_errors: flag("ignore-parse-errors")?,
            omits_nulls: flag("encode.ignore-null-fields")?,
            is_iso: standard.transpose()? == Some("ISO-8601"),
        };
        let is_tuning = |rest: &str| {
            [".encode.", ".map-null-key.", ".decode.json-parser."]
                .iter()
                .any(|start| rest.starts_with(start))
        };
        warnings.extend(
            options
                .take_where(|key| key.strip_prefix(prefix).is_some_and(is_tuning))
                .iter()
                .map(Setting::no_effect),
        );
        Ok(own)
    }
}

fn malformed(cause: JiterError) -> Error {
    error!(BadRecord, "the JSON is malformed: {cause}")
}

fn parser(text: &[u8]) -> Jiter<'_> {
    Jiter::new(text.strip_prefix("\u{FEFF}".as_bytes()).unwrap_or(text)).with_allow_inf_nan()
}

/// Reads the members of an object into some of a row's builders.
pub struct Object {
    members: Vec<Target>,
    /// How to fill each member's builder.
    slots: Vec<Slot>,
    by_name: HashMap<String, usize>,
    options: JsonOptions,
    /// For each member, whether this object has spelled its name exactly.
    is_exact: Vec<bool>,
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
    pub fn new(members: Vec<Target>, options: JsonOptions) -> Self {
        let slots = members.iter().map(|member| Slot::new(&member.ty, options)).collect();
        let by_name = members
            .iter()
            .enumerate()
            .map(|(index, member)| (member.name.clone(), index))
            .collect();
        Self { is_exact: vec![false; members.len()], members, slots, by_name, options }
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
    pub fn read_all(
        &mut self,
        text: &[u8],
        builders: &mut [Builder],
        row: usize,
        is_partial: bool,
    ) -> Result<()> {
        let mut parser = parser(text);
        let outcome = self
            .read(&mut parser, builders, row, is_partial)
            .and_then(|()| parser.finish().map_err(malformed));
        outcome.map_err(|error| match text {
            [0, ..] => error.with_hint("It begins as a schema registry's records do. Use 'json-confluent', 'avro-confluent' or 'protobuf-confluent'."),
            _ => error,
        })
    }

    fn read(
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
            match index.map(|index| (&self.members[index], &mut self.slots[index])) {
                Some((Target { name, builder: Some(builder), .. }, slot)) => {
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
        let is_missing = |member: &&Target| {
            member.builder.is_some_and(|builder| builders[builder].rows() == row)
        };
        if self.options.fails_on_missing_field
            && !is_partial
            && let Some(Target { name, .. }) = self.members.iter().find(is_missing)
        {
            bail!(BadRecord, "field `{name}` is missing");
        }
        Target::complete(&self.members, builders, row, is_partial)
    }
}

impl Slot {
    fn new(ty: &Type, options: JsonOptions) -> Self {
        let inner = match (&ty.kind, ty.kind.entry()) {
            (Kind::Array(element), _) => Inner::Array(Self::new(element, options).into()),
            (Kind::Row(fields), _) => Inner::Row(Object::new(Target::of_row(fields), options)),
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
                return Err(ambiguous_time(&String::from_utf8_lossy(raw(parser)?), kind));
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
fn raw<'a>(parser: &mut Jiter<'a>) -> Result<&'a [u8]> {
    let next = parser.peek().map_err(malformed)?;
    let start = parser.current_index();
    parser.known_skip(next).map_err(malformed)?;
    Ok(parser.slice_to_current(start))
}

/// Takes one of Debezium's events apart, with or without the schema around it. `None` if it is null.
pub fn split(event: &[u8], is_outermost: bool) -> Result<Option<Envelope<'_>>> {
    const PARTS: [&str; 4] = ["op", "before", "after", "payload"];
    let mut parser = parser(event);
    if parser.peek().map_err(malformed)? == Peek::Null {
        return parser
            .known_null()
            .and_then(|()| parser.finish())
            .map(|()| None)
            .map_err(malformed);
    }
    let mut parts = [None; 4];
    let part_of = |name: &str| PARTS.iter().position(|part| part.eq_ignore_ascii_case(name));
    let mut next = parser.next_object().map_err(malformed)?.map(part_of);
    while let Some(part) = next {
        let text = raw(&mut parser)?;
        part.into_iter().for_each(|part| parts[part] = Some(text));
        next = parser.next_key().map_err(malformed)?.map(part_of);
    }
    parser.finish().map_err(malformed)?;
    match (parts.map(|part| part.filter(|text| *text != b"null")), parts[3]) {
        ([None, ..], Some(payload)) if is_outermost => split(payload, false),
        ([op, before, after, _], _) => {
            let op = op.map(|op| {
                op.strip_prefix(b"\"").and_then(|op| op.strip_suffix(b"\"")).unwrap_or(op)
            });
            Ok(Some(Envelope { op, before, after }))
        }
    }
}
