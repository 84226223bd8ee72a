//! The messages that stand for one value, and the files that a registry takes as given.

use prost_reflect::MessageDescriptor;
use thawline_core::column::Builder;
use thawline_core::{Kind, Result, decimal, error, time};

use super::read::{Wire, next_field};
use crate::target::Scalar;

pub fn source(name: &str) -> Option<&'static str> {
    Some(match name {
        "confluent/meta.proto" => {
            r#"syntax = "proto3"; package confluent; import "google/protobuf/descriptor.proto";
            message Meta { string doc = 1; map<string, string> params = 2; repeated string tags = 3; }
            extend google.protobuf.FileOptions { Meta file_meta = 1088; }
            extend google.protobuf.MessageOptions { Meta message_meta = 1088; }
            extend google.protobuf.FieldOptions { Meta field_meta = 1088; }
            extend google.protobuf.EnumOptions { Meta enum_meta = 1088; }
            extend google.protobuf.EnumValueOptions { Meta enum_value_meta = 1088; }"#
        }
        "confluent/type/decimal.proto" | "confluent/types/decimal.proto" => {
            r#"syntax = "proto3"; package confluent.type; message Decimal { bytes value = 1; uint32 precision = 2; int32 scale = 3; }"#
        }
        "google/type/date.proto" => {
            r#"syntax = "proto3"; package google.type; message Date { int32 year = 1; int32 month = 2; int32 day = 3; }"#
        }
        "google/type/timeofday.proto" => {
            r#"syntax = "proto3"; package google.type; message TimeOfDay { int32 hours = 1; int32 minutes = 2; int32 seconds = 3; int32 nanos = 4; }"#
        }
        "google/type/decimal.proto" => {
            r#"syntax = "proto3"; package google.type; message Decimal { string value = 1; }"#
        }
        "google/type/money.proto" => {
            r#"syntax = "proto3"; package google.type; message Money { string currency_code = 1; int64 units = 2; int32 nanos = 3; }"#
        }
        "google/type/latlng.proto" => {
            r#"syntax = "proto3"; package google.type; message LatLng { double latitude = 1; double longitude = 2; }"#
        }
        _ => return None,
    })
}

#[derive(Clone, Copy)]
pub enum Known {
    Timestamp,
    Date,
    TimeOfDay,
    Decimal,
}

/// Whether it only wraps its first field.
pub fn is_wrapper(message: &MessageDescriptor) -> bool {
    let name = message.full_name();
    name == "google.type.Decimal"
        || name.starts_with("google.protobuf.")
            && name.ends_with("Value")
            && message.fields().len() == 1
}

impl Known {
    pub fn of(message: &MessageDescriptor) -> Option<Self> {
        Some(match message.full_name() {
            "google.protobuf.Timestamp" => Self::Timestamp,
            "google.type.Date" => Self::Date,
            "google.type.TimeOfDay" => Self::TimeOfDay,
            "confluent.type.Decimal" => Self::Decimal,
            _ => return None,
        })
    }

    pub fn push(self, mut input: &[u8], kind: &Kind, builder: &mut Builder) -> Result<()> {
        let (mut numbers, mut bytes) = ([0_i64; 4], &[][..]);
        while let Some((number, value)) = next_field(&mut input)? {
            match (value, numbers.get_mut((number as usize).wrapping_sub(1))) {
                (Wire::Number(value), Some(slot)) => *slot = value as i64,
                (Wire::Bytes(value), _) if number == 1 => bytes = value,
                _ => {}
            }
        }
        let [first, second, third, fourth] = numbers;
        let scalar = match self {
            Self::Timestamp => {
                let unit = time::unit_nanos(kind).min(1_000);
                first
                    .checked_mul(1_000_000_000 / unit)
                    .and_then(|whole| whole.checked_add(second / unit))
                    .map(|value| Scalar::Moment(value, unit))
            }
            Self::Date => {
                return Scalar::Text(format!("{first:04}-{second:02}-{third:02}").as_bytes())
                    .push(kind, builder);
            }
            Self::TimeOfDay => {
                return Scalar::Text(
                    format!("{first:02}:{second:02}:{third:02}.{fourth:09}").as_bytes(),
                )
                .push(kind, builder);
            }
            Self::Decimal => {
                decimal::from_bytes(bytes).map(|unscaled| Scalar::Decimal(unscaled, third as i32))
            }
        };
        scalar
            .ok_or_else(|| error!(BadRecord, "the value is outside the range of {kind}"))?
            .push(kind, builder)
    }
}
