//! A value that stands for a whole column of a file: its partition's, or the column's default.

use std::sync::Arc;

use apache_avro::types::Value as Avro;
use arrow::array::{
    ArrayRef, BinaryArray, BooleanArray, Decimal128Array, FixedSizeBinaryArray, Float64Array,
    Int64Array, StringArray,
};
use arrow::compute::cast;
use arrow::datatypes::{DataType, TimeUnit};
use iceberg::spec::{Literal, PrimitiveLiteral, PrimitiveType};
use thawline_core::{Result, bail, decimal};

/// Equal before and after its column has been widened.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Constant {
    Null,
    Bool(bool),
    Int(i128),
    FloatBits(u64),
    Bytes(Vec<u8>),
    Nested,
}

impl From<&Avro> for Constant {
    fn from(value: &Avro) -> Self {
        match value {
            Avro::Null => Self::Null,
            Avro::Union(_, inner) => Self::from(&**inner),
            Avro::Boolean(value) => Self::Bool(*value),
            Avro::Int(value) | Avro::Date(value) => Self::Int((*value).into()),
            Avro::Long(value)
            | Avro::TimeMicros(value)
            | Avro::TimestampMicros(value)
            | Avro::TimestampNanos(value)
            | Avro::LocalTimestampMicros(value)
            | Avro::LocalTimestampNanos(value) => Self::Int((*value).into()),
            Avro::Float(value) => Self::FloatBits(f64::from(*value).to_bits()),
            Avro::Double(value) => Self::FloatBits(value.to_bits()),
            Avro::String(text) => Self::Bytes(text.clone().into()),
            Avro::Bytes(bytes) | Avro::Fixed(_, bytes) => Self::Bytes(bytes.clone()),
            Avro::Uuid(id) => Self::Bytes(id.as_bytes().into()),
            Avro::Decimal(value) => Vec::try_from(value)
                .ok()
                .and_then(|bytes| decimal::from_bytes(&bytes))
                .map_or(Self::Nested, Self::Int),
            _ => Self::Nested,
        }
    }
}

impl From<Option<&Literal>> for Constant {
    fn from(value: Option<&Literal>) -> Self {
        match value.map(Literal::as_primitive_literal) {
            None => Self::Null,
            Some(Some(PrimitiveLiteral::Boolean(value))) => Self::Bool(value),
            Some(Some(PrimitiveLiteral::Int(value))) => Self::Int(value.into()),
            Some(Some(PrimitiveLiteral::Long(value))) => Self::Int(value.into()),
            Some(Some(PrimitiveLiteral::Int128(value))) => Self::Int(value),
            Some(Some(PrimitiveLiteral::Float(value))) => {
                Self::FloatBits(f64::from(value.0).to_bits())
            }
            Some(Some(PrimitiveLiteral::Double(value))) => Self::FloatBits(value.0.to_bits()),
            Some(Some(PrimitiveLiteral::String(text))) => Self::Bytes(text.into()),
            Some(Some(PrimitiveLiteral::Binary(bytes))) => Self::Bytes(bytes),
            Some(Some(PrimitiveLiteral::UInt128(id))) => Self::Bytes(id.to_be_bytes().into()),
            Some(_) => Self::Nested,
        }
    }
}

impl Constant {
    /// One row, as a data file would hold it.
    pub fn row(&self, ty: Option<&PrimitiveType>) -> Result<ArrayRef> {
        use PrimitiveType as Lake;
        Ok(match (self, ty) {
            (Self::Bool(value), _) => Arc::new(BooleanArray::from(vec![*value])),
            (Self::Int(unscaled), Some(Lake::Decimal { scale, .. })) => Arc::new(
                Decimal128Array::from(vec![*unscaled])
                    .with_precision_and_scale(38, *scale as i8)?,
            ),
            (Self::Int(value), Some(ty)) => {
                let layout = match ty {
                    Lake::Int | Lake::Long => DataType::Int64,
                    Lake::Date => DataType::Date32,
                    Lake::TimestampNs | Lake::TimestamptzNs => {
                        DataType::Timestamp(TimeUnit::Nanosecond, None)
                    }
                    _ => DataType::Timestamp(TimeUnit::Microsecond, None),
                };
                cast(&Int64Array::from(vec![*value as i64]), &layout)?
            }
            (Self::FloatBits(bits), ty) => {
                let layout =
                    if ty == Some(&Lake::Float) { DataType::Float32 } else { DataType::Float64 };
                cast(&Float64Array::from(vec![f64::from_bits(*bits)]), &layout)?
            }
            (Self::Bytes(text), Some(Lake::String)) => {
                Arc::new(StringArray::from(vec![String::from_utf8_lossy(text).as_ref()]))
            }
            (Self::Bytes(id), Some(Lake::Uuid)) => {
                Arc::new(FixedSizeBinaryArray::try_from_iter([id].into_iter())?)
            }
            (Self::Bytes(bytes), _) => Arc::new(BinaryArray::from_vec(vec![bytes])),
            _ => bail!(Unsupported, "a default that is not a plain value is not supported"),
        })
    }
}
