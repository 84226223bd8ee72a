//! Encodes rows straight from Arrow columns.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::datatypes::{DataType, Decimal128Type, Float64Type, Int64Type};

use super::{NULL, NULL_LAST};

pub struct ColumnEncoder<'a> {
    nulls: Option<&'a NullBuffer>,
    values: Values<'a>,
}

/// A column's values, whether or not they are NULL.
pub enum Values<'a> {
    Bool(&'a BooleanBuffer),
    Int(&'a [i64]),
    Float(&'a [f64]),
    Decimal(&'a [i128]),
    Bytes(&'a [i32], &'a [u8]),
    List(&'a [i32], Box<ColumnEncoder<'a>>),
    Row(RowEncoder<'a>),
}

impl<'a> ColumnEncoder<'a> {
    pub fn new(array: &'a dyn Array) -> Self {
        let values = match array.data_type() {
            DataType::Boolean => Values::Bool(array.as_boolean().values()),
            DataType::Int64 => Values::Int(array.as_primitive::<Int64Type>().values()),
            DataType::Float64 => Values::Float(array.as_primitive::<Float64Type>().values()),
            DataType::Decimal128(..) => {
                Values::Decimal(array.as_primitive::<Decimal128Type>().values())
            }
            DataType::Utf8 => {
                let text = array.as_string::<i32>();
                Values::Bytes(text.value_offsets(), text.value_data())
            }
            DataType::Binary => {
                let bytes = array.as_binary::<i32>();
                Values::Bytes(bytes.value_offsets(), bytes.value_data())
            }
            DataType::List(_) => {
                let list = array.as_list::<i32>();
                Values::List(list.value_offsets(), Box::new(Self::new(list.values())))
            }
            DataType::Struct(_) => Values::Row(RowEncoder::new(array.as_struct().columns())),
            other => unreachable!("{other} carries no SQL type"),
        };
        Self { nulls: array.nulls().filter(|nulls| nulls.null_count() > 0), values }
    }

    #[inline]
    pub fn values(&self) -> &Values<'a> {
        &self.values
    }

    #[inline]
    pub fn is_null(&self, row: usize) -> bool {
        self.nulls.is_some_and(|nulls| nulls.is_null(row))
    }

    #[inline(always)]
    pub fn write(&self, row: usize, out: &mut Vec<u8>) {
        match &self.values {
            _ if self.is_null(row) => out.push(NULL),
            Values::Int(values) => super::write_int(values[row], out),
            _ => self.write_other(row, out),
        }
    }

    fn write_other(&self, row: usize, out: &mut Vec<u8>) {
        let range = |offsets: &[i32]| offsets[row] as usize..offsets[row + 1] as usize;
        match &self.values {
            Values::Bool(values) => super::write_bool(values.value(row), out),
            Values::Int(values) => super::write_int(values[row], out),
            Values::Float(values) => super::write_float(values[row], out),
            Values::Decimal(values) => super::write_wide(values[row], out),
            Values::Bytes(offsets, bytes) => super::write_bytes(&bytes[range(offsets)], out),
            Values::List(offsets, items) => {
                super::write_nested(out, |out| {
                    range(offsets).for_each(|item| items.write(item, out))
                });
            }
            Values::Row(fields) => super::write_nested(out, |out| fields.write(row, out)),
        }
    }

    /// Writes bytes that sort as `ORDER BY` asks. They cannot be read back.
    #[inline]
    pub fn write_sort_key(
        &self,
        row: usize,
        descending: bool,
        nulls_first: bool,
        out: &mut Vec<u8>,
    ) {
        if self.is_null(row) {
            return out.push(if nulls_first { NULL } else { NULL_LAST });
        }
        let start = out.len();
        self.write(row, out);
        if descending {
            out[start..].iter_mut().for_each(|byte| *byte = !*byte);
        }
    }
}

pub struct RowEncoder<'a>(pub Vec<ColumnEncoder<'a>>);

impl<'a> RowEncoder<'a> {
    pub fn new(columns: impl IntoIterator<Item = &'a ArrayRef>) -> Self {
        Self(columns.into_iter().map(|column| ColumnEncoder::new(column)).collect())
    }

    #[inline]
    pub fn write(&self, row: usize, out: &mut Vec<u8>) {
        self.0.iter().for_each(|column| column.write(row, out));
    }

    /// Like [`Self::write`], into a buffer that it clears first.
    #[inline]
    pub fn encode<'b>(&self, row: usize, buffer: &'b mut Vec<u8>) -> &'b [u8] {
        buffer.clear();
        self.write(row, buffer);
        buffer
    }
}
