//! Turns the arrays that Parquet gives into the layout of a declared type.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, Int64Array, ListArray, StructArray, UInt32Array, new_null_array,
};
use arrow::compute::{cast, take};
use arrow::datatypes::{DataType, Decimal128Type, Field, Fields, Int64Type, TimeUnit};
use iceberg::spec::PrimitiveType;
use parquet::arrow::PARQUET_FIELD_ID_META_KEY;
use thawline_core::parse::{self, Excess};
use thawline_core::types::{DECIMAL_CARRIER, carrier};
use thawline_core::{Kind, Result, Value, bail, column, decimal, time};

use crate::constant::Constant;
use crate::shape::Shape;

/// Finds the table's fields in a file.
pub struct Matcher<'a> {
    pub mapped_names: &'a HashMap<i32, Vec<String>>,
    /// The values that the file may leave to its partition.
    pub constants: &'a [(i32, Constant)],
}

impl Matcher<'_> {
    pub fn position(&self, shape: &Shape, fields: &Fields) -> Option<usize> {
        let is_it = |field: &Arc<Field>| match (
            field.metadata().get(PARQUET_FIELD_ID_META_KEY),
            self.mapped_names.get(&shape.id),
        ) {
            (Some(id), _) => id.parse() == Ok(shape.id),
            (None, Some(names)) => names.contains(field.name()),
            (None, None) => *field.name() == shape.name,
        };
        fields.iter().position(is_it)
    }

    /// One field of a struct, or what stands for it if the file lacks it.
    pub fn field(&self, shape: &Shape, parent: &StructArray) -> Result<ArrayRef> {
        let array = match self.position(shape, parent.fields()) {
            Some(index) => self
                .convert(shape, parent.column(index))
                .map_err(|error| error.context(format!("column `{}`", shape.name)))?,
            None => match self
                .constants
                .iter()
                .find(|(id, _)| *id == shape.id)
                .map_or(&shape.default, |(_, value)| value)
            {
                Constant::Null => new_null_array(&shape.ty.kind.arrow(), parent.len()),
                value => {
                    let row = value
                        .row(shape.primitive.as_ref())
                        .map_err(|error| error.context(format!("column `{}`", shape.name)))?;
                    take(
                        &self.convert(shape, &row)?,
                        &UInt32Array::from_value(0, parent.len()),
                        None,
                    )?
                }
            },
        };
        if !shape.ty.nullable
            && array.null_count() > 0
            && (0..array.len()).any(|row| array.is_null(row) && parent.is_valid(row))
        {
            bail!(BadRecord, "column `{}` is null, but declared NOT NULL", shape.name);
        }
        Ok(array)
    }

    pub fn convert(&self, shape: &Shape, array: &ArrayRef) -> Result<ArrayRef> {
        let kind = &shape.ty.kind;
        Ok(match (array.data_type(), &shape.children[..]) {
            (DataType::Struct(_), children) if matches!(kind, Kind::Row(_)) => {
                let columns = children
                    .iter()
                    .map(|child| self.field(child, array.as_struct()))
                    .collect::<Result<Vec<_>>>()?;
                Arc::new(StructArray::try_new_with_length(
                    column::fields_of(&columns),
                    columns,
                    array.nulls().cloned(),
                    array.len(),
                )?)
            }
            (DataType::List(_), [element]) => {
                let list = array.as_list::<i32>();
                let items = self.convert(element, list.values())?;
                Arc::new(ListArray::try_new(
                    carrier(items.data_type().clone()),
                    list.offsets().clone(),
                    items,
                    list.nulls().cloned(),
                )?)
            }
            (DataType::Map(..), [key, value]) => {
                let map = array.as_map();
                let (keys, values, offsets) = (
                    self.convert(key, map.keys())?,
                    self.convert(value, map.values())?,
                    map.value_offsets(),
                );
                let entries = |row: usize| {
                    (offsets[row]..offsets[row + 1])
                        .map(|at| (Value::at(&keys, at as usize), Value::at(&values, at as usize)))
                };
                column::build(kind, map.len(), |row| {
                    Ok(map.is_valid(row).then(|| Value::map(entries(row))).into())
                })?
            }
            (other, _) if kind.is_nested() || other.is_nested() => {
                bail!(HistoryMismatch, "a data file holds {other}, which cannot be read as {kind}")
            }
            (DataType::Utf8, _) if shape.is_verbatim && kind.is_binary() => {
                cast(array, &kind.arrow())?
            }
            _ => scalars(array, kind, shape.primitive.as_ref())?,
        })
    }
}

fn scalars(array: &ArrayRef, kind: &Kind, primitive: Option<&PrimitiveType>) -> Result<ArrayRef> {
    let is_uuid = primitive == Some(&PrimitiveType::Uuid);
    let nanos = |unit: &TimeUnit| match unit {
        TimeUnit::Second => 1_000_000_000,
        TimeUnit::Millisecond => 1_000_000,
        TimeUnit::Microsecond => 1_000,
        TimeUnit::Nanosecond => 1,
    };
    let times = |from_nanos: i64| -> Result<ArrayRef> {
        let values: Int64Array = cast(array, &DataType::Int64)?
            .as_primitive::<Int64Type>()
            .try_unary(time::converter(from_nanos, kind))?;
        Ok(Arc::new(values))
    };
    match array.data_type() {
        DataType::Null => Ok(new_null_array(&kind.arrow(), array.len())),
        DataType::Date32 => times(time::unit_nanos(&Kind::Date)),
        DataType::Timestamp(unit, _) | DataType::Time32(unit) | DataType::Time64(unit) => {
            times(nanos(unit))
        }
        from if from.is_integer() && kind.is_integer() => {
            let values = cast(array, &DataType::Int64)?;
            let (integers, range) = (values.as_primitive::<Int64Type>(), kind.integer_range());
            let fits = *kind == Kind::BigInt
                || integers.values().iter().fold(true, |fits, value| fits & range.contains(value));
            if fits { Ok(values) } else { through_text(array, kind) }
        }
        &DataType::Decimal128(from, from_scale)
            if let Kind::Decimal(precision, scale) = *kind
                && i32::from(from_scale) == i32::from(scale) =>
        {
            let values = array.as_primitive::<Decimal128Type>();
            let fits = from <= precision
                || values.values().iter().all(|value| decimal::fits(*value, precision));
            if fits {
                Ok(Arc::new(values.clone().with_data_type(DECIMAL_CARRIER)))
            } else {
                through_text(array, kind)
            }
        }
        DataType::FixedSizeBinary(16) if is_uuid && kind.is_text() => {
            let ids = array.as_fixed_size_binary();
            let text = |bytes: &[u8]| {
                let hex: String = bytes.iter().map(|byte| format!("{byte:02x}")).collect();
                [0..8, 8..12, 12..16, 16..20, 20..32].map(|part| &hex[part]).join("-")
            };
            column::build(kind, ids.len(), |row| {
                Ok(ids.is_valid(row).then(|| text(ids.value(row))).into())
            })
        }
        // A column that was widened from float means the same value, not the same digits.
        DataType::Float32
            if *kind == Kind::Float
                || *kind == Kind::Double && primitive == Some(&PrimitiveType::Double) =>
        {
            Ok(cast(array, &DataType::Float64)?)
        }
        DataType::Float64 if *kind == Kind::Double => Ok(array.clone()),
        DataType::Boolean if *kind == Kind::Boolean => Ok(array.clone()),
        DataType::Utf8 if kind.is_text() => Ok(array.clone()),
        DataType::Binary | DataType::FixedSizeBinary(_) => Ok(cast(array, &kind.arrow())?),
        _ => through_text(array, kind),
    }
}

/// Reads a value as its text in a record would be read, so that both sides of the seam agree.
fn through_text(array: &ArrayRef, kind: &Kind) -> Result<ArrayRef> {
    let texts = cast(array, &DataType::Utf8)?;
    let (texts, excess) =
        (texts.as_string::<i32>(), if kind.is_temporal() { Excess::Drop } else { Excess::Refuse });
    column::build(kind, texts.len(), |row| {
        if texts.is_null(row) {
            Ok(Value::Null)
        } else {
            parse::scalar(texts.value(row), kind, excess)
        }
    })
}
