//! One value of any type, for work that goes row by row. It mirrors the layouts of
//! [`crate::types`]: what an `Int` means is in the accompanying [`crate::Kind`].

use std::borrow::Cow;

use arrow::array::{Array, AsArray};
use arrow::datatypes::{DataType, Decimal128Type, Float64Type, Int64Type};

use crate::codec;

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Value<'a> {
    #[default]
    Null,
    Bool(bool),
    Int(i64),
    Float(f64),
    Decimal(i128),
    Text(Cow<'a, str>),
    Bytes(Cow<'a, [u8]>),
    List(Vec<Value<'a>>),
    Row(Vec<Value<'a>>),
}

impl<'a> Value<'a> {
    pub fn at(array: &'a dyn Array, row: usize) -> Self {
        if array.is_null(row) {
            return Self::Null;
        }
        match array.data_type() {
            DataType::Boolean => Self::Bool(array.as_boolean().value(row)),
            DataType::Int64 => Self::Int(array.as_primitive::<Int64Type>().value(row)),
            DataType::Float64 => Self::Float(array.as_primitive::<Float64Type>().value(row)),
            DataType::Decimal128(..) => {
                Self::Decimal(array.as_primitive::<Decimal128Type>().value(row))
            }
            DataType::Utf8 => array.as_string::<i32>().value(row).into(),
            DataType::Binary => Self::Bytes(array.as_binary::<i32>().value(row).into()),
            DataType::List(_) => {
                let list = array.as_list::<i32>();
                let items = list.value_offsets()[row]..list.value_offsets()[row + 1];
                Self::List(items.map(|item| Self::at(list.values(), item as usize)).collect())
            }
            DataType::Struct(_) => {
                Self::Row(array.as_struct().columns().iter().map(|c| Self::at(c, row)).collect())
            }
            other => unreachable!("{other} carries no SQL type"),
        }
    }

    /// Builds a map, in which the last entry for a key wins.
    pub fn map(entries: impl IntoIterator<Item = (Self, Self)>) -> Self {
        let by_key: std::collections::BTreeMap<_, _> =
            entries.into_iter().map(|entry| (entry.0.encoded(), entry)).collect();
        Self::List(by_key.into_values().map(|(key, value)| Self::Row(vec![key, value])).collect())
    }

    /// The stored form, whose byte order is the SQL order.
    pub fn encoded(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        codec::write(self, &mut bytes);
        bytes
    }

    pub fn into_owned(self) -> Value<'static> {
        let all = |items: Vec<Self>| items.into_iter().map(Self::into_owned).collect();
        match self {
            Self::Null => Value::Null,
            Self::Bool(value) => Value::Bool(value),
            Self::Int(value) => Value::Int(value),
            Self::Float(value) => Value::Float(value),
            Self::Decimal(value) => Value::Decimal(value),
            Self::Text(text) => text.into_owned().into(),
            Self::Bytes(bytes) => bytes.into_owned().into(),
            Self::List(items) => Value::List(all(items)),
            Self::Row(fields) => Value::Row(all(fields)),
        }
    }

    pub fn is_null(&self) -> bool {
        matches!(self, Self::Null)
    }

    // The accessors below panic on another layout: the planner has already checked types.

    pub fn bool(&self) -> bool {
        let Self::Bool(value) = self else { unreachable!("{self:?} is not a boolean") };
        *value
    }

    pub fn int(&self) -> i64 {
        let Self::Int(value) = self else { unreachable!("{self:?} is not an integer") };
        *value
    }

    pub fn float(&self) -> f64 {
        let Self::Float(value) = self else { unreachable!("{self:?} is not a double") };
        *value
    }

    /// An integer, or a decimal without its scale.
    pub fn unscaled(&self) -> i128 {
        if let Self::Decimal(value) = self { *value } else { self.int().into() }
    }

    pub fn text(&self) -> &str {
        let Self::Text(text) = self else { unreachable!("{self:?} is not text") };
        text
    }

    pub fn bytes(&self) -> &[u8] {
        if let Self::Bytes(bytes) = self { bytes } else { self.text().as_bytes() }
    }

    /// The elements of a collection or the fields of a row.
    pub fn items(&self) -> &[Self] {
        let (Self::List(items) | Self::Row(items)) = self else {
            unreachable!("{self:?} is not nested")
        };
        items
    }

    pub fn entries(&self) -> impl Iterator<Item = (&Self, &Self)> {
        self.items().iter().map(|entry| (&entry.items()[0], &entry.items()[1]))
    }
}

macro_rules! value_from {
    ($($from:ty => $variant:ident),*) => {$(
        impl<'a> From<$from> for Value<'a> {
            fn from(value: $from) -> Self {
                Self::$variant(value.into())
            }
        }
    )*};
}

value_from!(bool => Bool, i64 => Int, f64 => Float, &'a str => Text, String => Text, Vec<u8> => Bytes);

impl From<usize> for Value<'_> {
    fn from(count: usize) -> Self {
        Self::Int(count as i64)
    }
}

impl<'a, T: Into<Value<'a>>> From<Option<T>> for Value<'a> {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}

impl<'a, T: Into<Value<'a>>> FromIterator<T> for Value<'a> {
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        Self::List(items.into_iter().map(Into::into).collect())
    }
}
