//! Flink's SQL types, and the few Arrow types that carry them.
//!
//! Every integer, date, time and interval travels as `Int64`, and a map as a list of entries
//! sorted by key. Kernels and the codec therefore handle seven layouts, not twenty.

use std::fmt;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field as ArrowField, Fields};
use serde::{Deserialize, Serialize};

/// The length of `STRING` and `BYTES`.
pub const UNBOUNDED: u32 = i32::MAX as u32;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Kind {
    /// The type of a bare `NULL`, until its context gives it another.
    Null,
    Boolean,
    TinyInt,
    SmallInt,
    Int,
    BigInt,
    /// Carried as a double that is exactly representable as a float.
    Float,
    Double,
    /// Precision and scale; carried unscaled.
    Decimal(u8, u8),
    Char(u32),
    Varchar(u32),
    Binary(u32),
    Varbinary(u32),
    /// Days since 1970-01-01.
    Date,
    /// Milliseconds since midnight.
    Time(u8),
    /// Microseconds since 1970, or nanoseconds when the precision is above 6.
    Timestamp(u8),
    TimestampLtz(u8),
    IntervalMonths,
    IntervalMillis,
    Array(Box<Type>),
    Map(Box<Type>, Box<Type>),
    /// A map from each element to its count.
    Multiset(Box<Type>),
    Row(Vec<Field>),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Type {
    pub kind: Kind,
    pub nullable: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Field {
    pub name: String,
    pub ty: Type,
}

impl Field {
    pub fn new(name: impl Into<String>, ty: Type) -> Self {
        Self { name: name.into(), ty }
    }
}

impl Kind {
    pub const STRING: Self = Self::Varchar(UNBOUNDED);
    pub const BYTES: Self = Self::Varbinary(UNBOUNDED);

    pub const fn or_null(self) -> Type {
        self.nullable_if(true)
    }

    pub const fn not_null(self) -> Type {
        self.nullable_if(false)
    }

    pub const fn nullable_if(self, nullable: bool) -> Type {
        Type { kind: self, nullable }
    }

    pub fn is_integer(&self) -> bool {
        matches!(self, Self::TinyInt | Self::SmallInt | Self::Int | Self::BigInt)
    }

    pub fn is_approximate(&self) -> bool {
        matches!(self, Self::Float | Self::Double)
    }

    pub fn is_numeric(&self) -> bool {
        self.is_approximate() || self.as_decimal().is_some()
    }

    pub fn is_text(&self) -> bool {
        matches!(self, Self::Char(_) | Self::Varchar(_))
    }

    pub fn is_binary(&self) -> bool {
        matches!(self, Self::Binary(_) | Self::Varbinary(_))
    }

    pub fn is_timestamp(&self) -> bool {
        matches!(self, Self::Timestamp(_) | Self::TimestampLtz(_))
    }

    pub fn is_temporal(&self) -> bool {
        self.is_timestamp() || matches!(self, Self::Date | Self::Time(_))
    }

    pub fn is_interval(&self) -> bool {
        matches!(self, Self::IntervalMonths | Self::IntervalMillis)
    }

    pub fn is_nested(&self) -> bool {
        matches!(self, Self::Array(_) | Self::Map(..) | Self::Multiset(_) | Self::Row(_))
    }

    /// The precision and scale that hold any value of an exact numeric type.
    pub fn as_decimal(&self) -> Option<(u8, u8)> {
        match *self {
            Self::TinyInt => Some((3, 0)),
            Self::SmallInt => Some((5, 0)),
            Self::Int => Some((10, 0)),
            Self::BigInt => Some((19, 0)),
            Self::Decimal(precision, scale) => Some((precision, scale)),
            _ => None,
        }
    }

    pub fn scale(&self) -> u8 {
        self.as_decimal().map_or(0, |(_, scale)| scale)
    }

    pub fn integer_range(&self) -> std::ops::RangeInclusive<i64> {
        match self {
            Self::TinyInt => i8::MIN.into()..=i8::MAX.into(),
            Self::SmallInt => i16::MIN.into()..=i16::MAX.into(),
            Self::Int => i32::MIN.into()..=i32::MAX.into(),
            _ => i64::MIN..=i64::MAX,
        }
    }

    /// The key and value types of a map or multiset.
    pub fn entry(&self) -> Option<(Type, Type)> {
        match self {
            Self::Map(key, value) => Some(((**key).clone(), (**value).clone())),
            Self::Multiset(element) => Some(((**element).clone(), Self::Int.not_null())),
            _ => None,
        }
    }

    /// What a collection is a list of: its elements, or its entries as rows.
    pub fn item(&self) -> Option<Type> {
        if let Self::Array(element) = self {
            return Some((**element).clone());
        }
        let (key, value) = self.entry()?;
        Some(Self::Row(vec![Field::new("key", key), Field::new("value", value)]).not_null())
    }

    pub fn arrow(&self) -> DataType {
        match self {
            Self::Null | Self::Boolean => DataType::Boolean,
            Self::Float | Self::Double => DataType::Float64,
            Self::Decimal(..) => DECIMAL_CARRIER,
            Self::Char(_) | Self::Varchar(_) => DataType::Utf8,
            Self::Binary(_) | Self::Varbinary(_) => DataType::Binary,
            Self::Row(fields) => {
                DataType::Struct(carriers(fields.iter().map(|f| f.ty.kind.arrow())))
            }
            _ => match self.item() {
                Some(item) => DataType::List(carrier(item.kind.arrow())),
                None => DataType::Int64,
            },
        }
    }
}

pub const DECIMAL_CARRIER: DataType = DataType::Decimal128(38, 0);

/// Arrow fields carry neither names nor constraints here: the plan's types do.
pub fn carrier(data_type: DataType) -> Arc<ArrowField> {
    Arc::new(ArrowField::new("", data_type, true))
}

pub fn carriers(data_types: impl Iterator<Item = DataType>) -> Fields {
    data_types.map(carrier).collect()
}

impl Type {
    pub fn or_null(&self) -> Self {
        self.kind.clone().or_null()
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Null => f.write_str("NULL"),
            Self::Boolean => f.write_str("BOOLEAN"),
            Self::TinyInt => f.write_str("TINYINT"),
            Self::SmallInt => f.write_str("SMALLINT"),
            Self::Int => f.write_str("INT"),
            Self::BigInt => f.write_str("BIGINT"),
            Self::Float => f.write_str("FLOAT"),
            Self::Double => f.write_str("DOUBLE"),
            Self::Decimal(precision, scale) => write!(f, "DECIMAL({precision}, {scale})"),
            Self::Char(length) => write!(f, "CHAR({length})"),
            Self::Varchar(UNBOUNDED) => f.write_str("STRING"),
            Self::Varchar(length) => write!(f, "VARCHAR({length})"),
            Self::Binary(length) => write!(f, "BINARY({length})"),
            Self::Varbinary(UNBOUNDED) => f.write_str("BYTES"),
            Self::Varbinary(length) => write!(f, "VARBINARY({length})"),
            Self::Date => f.write_str("DATE"),
            Self::Time(precision) => write!(f, "TIME({precision})"),
            Self::Timestamp(precision) => write!(f, "TIMESTAMP({precision})"),
            Self::TimestampLtz(precision) => write!(f, "TIMESTAMP_LTZ({precision})"),
            Self::IntervalMonths => f.write_str("INTERVAL MONTH"),
            Self::IntervalMillis => f.write_str("INTERVAL SECOND(3)"),
            Self::Array(element) => write!(f, "ARRAY<{element}>"),
            Self::Map(key, value) => write!(f, "MAP<{key}, {value}>"),
            Self::Multiset(element) => write!(f, "MULTISET<{element}>"),
            Self::Row(fields) => {
                let fields: Vec<_> = fields
                    .iter()
                    .map(|f| format!("`{}` {}", f.name.replace('`', "``"), f.ty))
                    .collect();
                write!(f, "ROW<{}>", fields.join(", "))
            }
        }
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.kind, if self.nullable { "" } else { " NOT NULL" })
    }
}
