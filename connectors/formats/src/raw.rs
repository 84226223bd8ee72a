//! One column as it is: text, bytes, or a number of fixed width.

use thawline_core::column::Builder;
use thawline_core::options::Options;
use thawline_core::{Kind, Result, Value, bail, error};

use crate::target::Scalar;

#[derive(Clone, Copy)]
pub struct RawOptions {
    is_little_endian: bool,
}

fn width(kind: &Kind) -> Option<usize> {
    Some(match kind {
        Kind::Boolean | Kind::TinyInt => 1,
        Kind::SmallInt => 2,
        Kind::Int | Kind::Float => 4,
        Kind::BigInt | Kind::Double => 8,
        _ => return None,
    })
}

impl RawOptions {
    pub fn new<'a>(
        options: &mut Options,
        prefix: &str,
        kinds: impl Iterator<Item = &'a Kind>,
    ) -> Result<Self> {
        if !matches!(kinds.collect::<Vec<_>>()[..], [kind] if kind.is_text() || kind.is_binary() || width(kind).is_some())
        {
            return Err(error!(Unsupported, "'raw' is not supported for these columns").with_hint(
                "It holds one STRING, BYTES, BOOLEAN, integer, FLOAT or DOUBLE column.",
            ));
        }
        options
            .take(&format!("{prefix}.charset"))
            .map(|charset| charset.choice(&["UTF-8", "UTF8"]))
            .transpose()?;
        let order = options
            .take(&format!("{prefix}.endianness"))
            .map(|order| order.choice(&["big-endian", "little-endian"]));
        Ok(Self { is_little_endian: order.transpose()? == Some("little-endian") })
    }

    pub fn read(self, bytes: &[u8], kind: &Kind, builder: &mut Builder) -> Result<()> {
        let Some(width) = width(kind) else { return Scalar::Bytes(bytes).push(kind, builder) };
        if bytes.len() != width {
            bail!(BadRecord, "a raw {kind} has {width} bytes, not {}", bytes.len());
        }
        let byte =
            |index: usize| bytes[if self.is_little_endian { width - 1 - index } else { index }];
        let number = (1..width)
            .fold(i64::from(byte(0) as i8), |number, index| number << 8 | i64::from(byte(index)));
        let scalar = match kind {
            Kind::Boolean => Scalar::Bool(number != 0),
            Kind::Float => Scalar::Float(f32::from_bits(number as u32)),
            Kind::Double => Scalar::Double(f64::from_bits(number as u64)),
            _ => Scalar::Int(number),
        };
        scalar.push(kind, builder)
    }

    pub fn write(self, value: &Value, kind: &Kind, out: &mut Vec<u8>) {
        let number = match (value, kind) {
            (Value::Bool(value), _) => (*value).into(),
            (Value::Int(value), _) => *value,
            (Value::Float(value), Kind::Float) => (*value as f32).to_bits().into(),
            (Value::Float(value), _) => value.to_bits() as i64,
            _ => return out.extend_from_slice(value.bytes()),
        };
        out.extend_from_slice(&number.to_be_bytes()[8 - width(kind).unwrap_or(8)..]);
        if self.is_little_endian {
            out.reverse();
        }
    }
}
