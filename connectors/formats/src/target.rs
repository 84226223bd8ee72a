//! The declared fields that a format fills, and how a typed value becomes one of theirs.

use base64::prelude::{BASE64_STANDARD, Engine};
use thawline_core::column::Builder;
use thawline_core::parse::{self, Excess};
use thawline_core::{Field, Kind, Result, Type, Value, bail, decimal, error, time};

#[derive(Clone)]
pub struct Target {
    pub name: String,
    pub ty: Type,
    /// `None` for a declared field that nothing reads.
    pub builder: Option<usize>,
}

impl Target {
    pub fn of_row(fields: &[Field]) -> Vec<Self> {
        let target = |(index, field): (usize, &Field)| Self {
            name: field.name.clone(),
            ty: field.ty.clone(),
            builder: Some(index),
        };
        fields.iter().enumerate().map(target).collect()
    }

    /// The target for one of a writer's `names`: spelled the same, or else the same but for case.
    pub fn find<'a>(targets: &'a [Self], name: &str, names: &[&str]) -> Option<&'a Self> {
        let is_alike = |target: &&Self| {
            target.name.eq_ignore_ascii_case(name) && !names.contains(&&*target.name)
        };
        targets.iter().find(|target| target.name == name).or_else(|| targets.iter().find(is_alike))
    }

    /// Gives each field that the row lacks a NULL. `is_partial` lets any field be missing.
    #[inline]
    pub fn complete(
        targets: &[Self],
        builders: &mut [Builder],
        row: usize,
        is_partial: bool,
    ) -> Result<()> {
        for Self { name, ty, builder } in targets {
            let Some(builder) = builder.map(|index| &mut builders[index]) else { continue };
            if builder.rows() == row {
                builder.push_null();
            }
            if !ty.nullable && !is_partial && builder.is_null(row) {
                bail!(BadRecord, "field `{name}` is missing or null, but declared NOT NULL");
            }
        }
        Ok(())
    }
}

/// Makes a map out of the entries that a builder of rows has gathered.
pub fn push_map(entries: &mut Builder, builder: &mut Builder) -> Result<()> {
    let entries = entries.finish()?;
    let entry = |row| {
        let Value::Row(mut pair) = Value::at(&entries, row) else {
            unreachable!("an entry is a row")
        };
        (std::mem::take(&mut pair[0]), std::mem::take(&mut pair[1]))
    };
    builder.push(&Value::map((0..entries.len()).map(entry)));
    Ok(())
}

/// A value as a schema types it.
#[derive(Clone, Copy)]
pub enum Scalar<'a> {
    Bool(bool),
    Int(i64),
    Float(f32),
    Double(f64),
    Text(&'a [u8]),
    Bytes(&'a [u8]),
    /// Unscaled, and the scale.
    Decimal(i128, i32),
    /// Since 1970 or since midnight, with the nanoseconds in each unit.
    Moment(i64, i64),
    TimeOfDay(i64, i64),
}

impl Scalar<'_> {
    /// By the rules for a JSON value or a lake's, so that all agree.
    #[inline]
    pub fn push(self, kind: &Kind, builder: &mut Builder) -> Result<()> {
        let value = match (self, kind) {
            (Self::Int(value), _) if kind.is_integer() && kind.integer_range().contains(&value) => {
                Value::Int(value)
            }
            (Self::Double(value), Kind::Double) => Value::Float(value),
            (Self::Float(value), Kind::Float) => Value::Float(value.into()),
            (Self::Bool(value), Kind::Boolean) => Value::Bool(value),
            (Self::Bytes(bytes) | Self::Text(bytes), Kind::Binary(_) | Kind::Varbinary(_)) => {
                Value::Bytes(bytes.into())
            }
            (Self::Text(bytes) | Self::Bytes(bytes), _)
                if matches!(self, Self::Text(_)) || kind.is_text() =>
            {
                let text = str::from_utf8(bytes)
                    .map_err(|_| error!(BadRecord, "the text is not UTF-8"))?;
                parse::scalar(
                    text,
                    kind,
                    if kind.is_temporal() { Excess::Drop } else { Excess::Refuse },
                )?
            }
            (Self::Decimal(value, from), Kind::Decimal(precision, scale))
                if from == i32::from(*scale) && decimal::fits(value, *precision) =>
            {
                Value::Decimal(value)
            }
            (Self::Moment(value, nanos), _)
                if kind.is_timestamp()
                    || *kind == Kind::Date && nanos == time::unit_nanos(kind) =>
            {
                Value::Int(time::convert(value, nanos, kind)?)
            }
            (Self::TimeOfDay(value, nanos), Kind::Time(_))
                if (0..86_400_000_000_000 / nanos).contains(&value) =>
            {
                Value::Int(time::convert(value, nanos, kind)?)
            }
            _ => return self.push_through_text(kind, builder),
        };
        builder.push(&value);
        Ok(())
    }

    #[cold]
    fn push_through_text(self, kind: &Kind, builder: &mut Builder) -> Result<()> {
        let text = match self {
            Self::Bool(value) => value.to_string(),
            Self::Int(value) | Self::Moment(value, _) | Self::TimeOfDay(value, _) => {
                value.to_string()
            }
            Self::Float(value) => format!("{value:?}"),
            Self::Double(value) => format!("{value:?}"),
            Self::Decimal(value, scale @ 0..=38) => decimal::format(value, scale as u8),
            Self::Decimal(value, scale) => format!("{value}e{}", -i64::from(scale)),
            Self::Text(bytes) | Self::Bytes(bytes) => {
                return Err(parse::mismatch(&BASE64_STANDARD.encode(bytes), kind));
            }
        };
        match self {
            Self::Int(_) if kind.is_temporal() => Err(ambiguous_time(&text, kind)),
            _ if kind.is_numeric() || kind.is_text() => {
                parse::scalar(&text, kind, Excess::Refuse).map(|value| builder.push(&value))
            }
            _ => Err(parse::mismatch(&text, kind)),
        }
    }
}

pub fn ambiguous_time(number: &str, kind: &Kind) -> thawline_core::Error {
    parse::mismatch(number, kind).with_hint(
        "A number could be seconds or milliseconds. Declare it BIGINT, and add a column AS TO_TIMESTAMP_LTZ(number, 3).",
    )
}
