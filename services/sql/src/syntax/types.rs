//! The grammar of data types.

use std::ops::RangeInclusive;

use thawline_core::types::UNBOUNDED;
use thawline_core::{Field, Kind, Result, Type, error};

use super::Parser;
use super::lexer::Token;

const NAMES: [&str; 20] = [
    "BOOLEAN",
    "TINYINT",
    "SMALLINT",
    "INT",
    "BIGINT",
    "FLOAT",
    "DOUBLE",
    "DECIMAL",
    "CHAR",
    "VARCHAR",
    "STRING",
    "BINARY",
    "BYTES",
    "DATE",
    "TIME",
    "TIMESTAMP",
    "TIMESTAMP_LTZ",
    "ARRAY",
    "MAP",
    "ROW",
];

impl Parser {
    pub(super) fn data_type(&mut self) -> Result<Type> {
        self.nested(|parser| {
            let mut kind = parser.kind()?;
            loop {
                let nullable = parser.eat("NULL") || !parser.eat("NOT NULL");
                let ty = kind.nullable_if(nullable);
                kind = match parser.eat_any(&["ARRAY", "MULTISET"]) {
                    Some("ARRAY") => Kind::Array(ty.into()),
                    Some(_) => Kind::Multiset(ty.into()),
                    None => return Ok(ty),
                };
                parser.deepen()?;
            }
        })
    }

    fn kind(&mut self) -> Result<Kind> {
        let at = self.location();
        let word = self.keyword().ok_or_else(|| self.expected("a type"))?;
        self.refuse_any(&["RAW", "VARIANT", "BITMAP", "STRUCTURED", "INTERVAL"])?;
        self.advance();
        let length = 1..=UNBOUNDED;
        Ok(match word.as_str() {
            "BOOLEAN" => Kind::Boolean,
            "TINYINT" => Kind::TinyInt,
            "SMALLINT" => Kind::SmallInt,
            "INT" | "INTEGER" => Kind::Int,
            "BIGINT" => Kind::BigInt,
            "FLOAT" | "REAL" => Kind::Float,
            "DOUBLE" => {
                self.eat("PRECISION");
                Kind::Double
            }
            "DECIMAL" | "DEC" | "NUMERIC" if self.sees("(") => self.parenthesized(|parser| {
                let precision = parser.size(1..=38)?;
                let scale = parser.after(",", |parser| parser.size(0..=precision))?;
                Ok(Kind::Decimal(precision as u8, scale.unwrap_or(0) as u8))
            })?,
            "DECIMAL" | "DEC" | "NUMERIC" => Kind::Decimal(10, 0),
            "CHAR" | "CHARACTER" => Kind::Char(self.optional_size(length, 1)?),
            "VARCHAR" => Kind::Varchar(self.optional_size(length, UNBOUNDED)?),
            "STRING" => Kind::STRING,
            "BINARY" => Kind::Binary(self.optional_size(length, 1)?),
            "VARBINARY" => Kind::Varbinary(self.optional_size(length, UNBOUNDED)?),
            "BYTES" => Kind::BYTES,
            "DATE" => Kind::Date,
            "TIME" | "TIMESTAMP" | "TIMESTAMP_LTZ" => {
                let digits = self.optional_size(0..=9, if word == "TIME" { 0 } else { 6 })? as u8;
                self.refuse_any(&["WITH TIME ZONE"])?;
                self.eat("WITHOUT TIME ZONE");
                match word.as_str() {
                    "TIME" => Kind::Time(digits),
                    "TIMESTAMP" if !self.eat("WITH LOCAL TIME ZONE") => Kind::Timestamp(digits),
                    _ => Kind::TimestampLtz(digits),
                }
            }
            "ARRAY" => Kind::Array(self.in_angles(Self::data_type)?.into()),
            "MULTISET" => Kind::Multiset(self.in_angles(Self::data_type)?.into()),
            "MAP" => self.in_angles(|parser| {
                let key = parser.data_type()?;
                parser.expect(",")?;
                Ok(Kind::Map(key.into(), parser.data_type()?.into()))
            })?,
            "ROW" if self.sees("(") => self.parenthesized(Self::row_fields)?,
            "ROW" => self.in_angles(Self::row_fields)?,
            _ => {
                return Err(error!(InvalidSql, "there is no type {word}")
                    .at(at)
                    .suggest(&word, NAMES));
            }
        })
    }

    fn row_fields(&mut self) -> Result<Kind> {
        let mut names = std::collections::HashSet::new();
        let fields = self.list(|parser| {
            let name = parser.any_name()?;
            if !names.insert(name.text.clone()) {
                return Err(
                    error!(InvalidSql, "the field `{}` is declared twice", name.text).at(name.at)
                );
            }
            let ty = parser.data_type()?;
            if parser.eat("COMMENT") || matches!(parser.peek(0), Token::Text(_)) {
                parser.text()?;
            }
            Ok(Field::new(name.text, ty))
        })?;
        Ok(Kind::Row(fields))
    }

    fn in_angles<T>(&mut self, inside: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.expect("<")?;
        let value = inside(self)?;
        self.expect(">").map(|()| value)
    }

    fn size(&mut self, allowed: RangeInclusive<u32>) -> Result<u32> {
        let size =
            if let Token::Number(digits) = self.peek(0) { digits.parse().ok() } else { None };
        let wanted = || format!("a number from {} to {}", allowed.start(), allowed.end());
        let size =
            size.filter(|size| allowed.contains(size)).ok_or_else(|| self.expected(&wanted()))?;
        self.advance();
        Ok(size)
    }

    pub(super) fn optional_size(
        &mut self,
        allowed: RangeInclusive<u32>,
        default: u32,
    ) -> Result<u32> {
        if self.sees("(") { self.parenthesized(|parser| parser.size(allowed)) } else { Ok(default) }
    }
}
