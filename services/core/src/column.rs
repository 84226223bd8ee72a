//! Builds Arrow columns in the layouts of [`crate::types`].

use std::sync::Arc;

use arrow::array::{
    ArrayRef, BinaryArray, BooleanArray, Decimal128Array, Float64Array, Int64Array, ListArray,
    NullBufferBuilder, RecordBatch, RecordBatchOptions, StringArray, StructArray,
};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{DataType, Schema};

use crate::types::{DECIMAL_CARRIER, carrier, carriers};
use crate::{Kind, Result, Value, bail, codec};

pub struct Builder {
    nulls: NullBufferBuilder,
    data: Data,
}

enum Data {
    Bool(Vec<bool>),
    Int(Vec<i64>),
    Float(Vec<f64>),
    Decimal(Vec<i128>),
    Bytes { offsets: Vec<i32>, bytes: Vec<u8>, is_text: bool },
    List { offsets: Vec<i32>, items: Box<Builder> },
    Row(Vec<Builder>),
}

impl Builder {
    pub fn new(kind: &Kind) -> Self {
        Self::carrying(&kind.arrow())
    }

    fn carrying(data_type: &DataType) -> Self {
        let bytes = |is_text| Data::Bytes { offsets: vec![0], bytes: Vec::new(), is_text };
        let data = match data_type {
            DataType::Boolean => Data::Bool(Vec::new()),
            DataType::Int64 => Data::Int(Vec::new()),
            DataType::Float64 => Data::Float(Vec::new()),
            DataType::Decimal128(..) => Data::Decimal(Vec::new()),
            DataType::Utf8 => bytes(true),
            DataType::Binary => bytes(false),
            DataType::List(item) => {
                Data::List { offsets: vec![0], items: Box::new(Self::carrying(item.data_type())) }
            }
            DataType::Struct(fields) => {
                Data::Row(fields.iter().map(|field| Self::carrying(field.data_type())).collect())
            }
            other => unreachable!("{other} carries no SQL type"),
        };
        Self { nulls: NullBufferBuilder::new(0), data }
    }

    pub fn rows(&self) -> usize {
        self.nulls.len()
    }

    pub fn is_null(&self, row: usize) -> bool {
        !self.nulls.is_valid(row)
    }

    pub fn push_null(&mut self) {
        self.nulls.append_null();
        match &mut self.data {
            Data::Bool(values) => values.push(false),
            Data::Int(values) => values.push(0),
            Data::Float(values) => values.push(0.0),
            Data::Decimal(values) => values.push(0),
            Data::Bytes { offsets, .. } | Data::List { offsets, .. } => {
                offsets.push(offsets[offsets.len() - 1]);
            }
            Data::Row(fields) => fields.iter_mut().for_each(Self::push_null),
        }
    }

    #[inline]
    pub fn push(&mut self, value: &Value) {
        match (&mut self.data, value) {
            (_, Value::Null) => return self.push_null(),
            (Data::Bool(values), _) => values.push(value.bool()),
            (Data::Int(values), _) => values.push(value.int()),
            (Data::Float(values), _) => values.push(value.float()),
            (Data::Decimal(values), _) => values.push(value.unscaled()),
            (Data::Bytes { offsets, bytes, .. }, _) => {
                bytes.extend_from_slice(value.bytes());
                offsets.push(bytes.len() as i32);
            }
            (Data::List { .. } | Data::Row(_), _) => return self.push_nested(value.items()),
        }
        self.nulls.append_non_null();
    }

    fn push_nested(&mut self, values: &[Value]) {
        let children = self.children();
        let last = children.len() - 1;
        values.iter().enumerate().for_each(|(i, value)| children[i.min(last)].push(value));
        self.close_nested();
    }

    /// Appends the value at the front of `input`, which the codec wrote, and moves past it.
    #[inline]
    pub fn push_encoded(&mut self, input: &mut &[u8]) {
        if codec::skip_null(input) {
            return self.push_null();
        }
        match &mut self.data {
            Data::Int(values) => values.push(codec::read_int(input)),
            Data::Decimal(values) => values.push(codec::read_wide(input)),
            Data::Float(values) => values.push(codec::read_float(input)),
            Data::Bool(values) => values.push(codec::read_bool(input)),
            Data::Bytes { offsets, bytes, .. } => {
                codec::append(&codec::read_bytes(input), bytes);
                offsets.push(bytes.len() as i32);
            }
            Data::List { .. } | Data::Row(_) => return self.push_encoded_nested(input),
        }
        self.nulls.append_non_null();
    }

    fn push_encoded_nested(&mut self, input: &mut &[u8]) {
        let children = self.children();
        let mut next = 0;
        codec::read_nested(input, |input| {
            children[next.min(children.len() - 1)].push_encoded(input);
            next += 1;
        });
        self.close_nested();
    }

    /// A list's one builder of items, or a row's builders. Fill them, then [`Self::close_nested`].
    pub fn children(&mut self) -> &mut [Builder] {
        match &mut self.data {
            Data::List { items, .. } => std::slice::from_mut(items),
            Data::Row(fields) => fields,
            _ => &mut [],
        }
    }

    pub fn close_nested(&mut self) {
        if let Data::List { offsets, items } = &mut self.data {
            offsets.push(items.rows() as i32);
        }
        self.nulls.append_non_null();
    }

    /// Forgets every row from `rows` on.
    pub fn truncate(&mut self, rows: usize) {
        self.nulls.truncate(rows);
        match &mut self.data {
            Data::Bool(values) => values.truncate(rows),
            Data::Int(values) => values.truncate(rows),
            Data::Float(values) => values.truncate(rows),
            Data::Decimal(values) => values.truncate(rows),
            Data::Bytes { offsets, bytes, .. } => {
                offsets.truncate(rows + 1);
                bytes.truncate(offsets[rows] as usize);
            }
            Data::List { offsets, items } => {
                offsets.truncate(rows + 1);
                items.truncate(offsets[rows] as usize);
            }
            Data::Row(fields) => fields.iter_mut().for_each(|field| field.truncate(rows)),
        }
    }

    /// Takes the column and leaves the builder empty, with room for as many rows again.
    pub fn finish(&mut self) -> Result<ArrayRef> {
        fn take<T>(values: &mut Vec<T>) -> Vec<T> {
            std::mem::replace(values, Vec::with_capacity(values.len()))
        }
        fn take_offsets(offsets: &mut Vec<i32>, end: usize) -> Result<OffsetBuffer<i32>> {
            if end > i32::MAX as usize {
                bail!(LimitExceeded, "one column of one batch holds more than 2 GiB");
            }
            let taken = take(offsets);
            offsets.push(0);
            Ok(OffsetBuffer::new(taken.into()))
        }
        let nulls = self.nulls.finish();
        Ok(match &mut self.data {
            Data::Bool(values) => Arc::new(BooleanArray::new(take(values).into(), nulls)),
            Data::Int(values) => Arc::new(Int64Array::new(take(values).into(), nulls)),
            Data::Float(values) => Arc::new(Float64Array::new(take(values).into(), nulls)),
            Data::Decimal(values) => Arc::new(
                Decimal128Array::new(take(values).into(), nulls).with_data_type(DECIMAL_CARRIER),
            ),
            Data::Bytes { offsets, bytes, is_text } => {
                let offsets = take_offsets(offsets, bytes.len())?;
                if *is_text {
                    Arc::new(StringArray::try_new(offsets, take(bytes).into(), nulls)?)
                } else {
                    Arc::new(BinaryArray::try_new(offsets, take(bytes).into(), nulls)?)
                }
            }
            Data::List { offsets, items } => {
                let offsets = take_offsets(offsets, items.rows())?;
                let items = items.finish()?;
                Arc::new(ListArray::try_new(
                    carrier(items.data_type().clone()),
                    offsets,
                    items,
                    nulls,
                )?)
            }
            Data::Row(fields) => {
                let columns = finish_all(fields)?;
                Arc::new(StructArray::try_new(fields_of(&columns), columns, nulls)?)
            }
        })
    }
}

pub fn finish_all(builders: &mut [Builder]) -> Result<Vec<ArrayRef>> {
    builders.iter_mut().map(Builder::finish).collect()
}

pub fn fields_of(columns: &[ArrayRef]) -> arrow::datatypes::Fields {
    carriers(columns.iter().map(|column| column.data_type().clone()))
}

/// `rows` is explicit because a batch may have no columns, as under `COUNT(*)`.
pub fn batch(columns: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch> {
    let schema = Arc::new(Schema::new(fields_of(&columns)));
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    Ok(RecordBatch::try_new_with_options(schema, columns, &options)?)
}

/// A column with one value for each row.
pub fn build<'a>(
    kind: &Kind,
    rows: usize,
    mut value: impl FnMut(usize) -> Result<Value<'a>>,
) -> Result<ArrayRef> {
    let mut builder = Builder::new(kind);
    for row in 0..rows {
        builder.push(&value(row)?);
    }
    builder.finish()
}
