//! Writes rows with the schema that Flink derives from their types.

use serde_json::{Value as Json, json};
use thawline_core::{Kind, Result, Type, Value, bail, time};

use crate::wire::write_signed;

const ROOT: &str = "org.apache.flink.avro.generated.record";

pub fn schema_of(row: &Kind) -> Result<String> {
    schema(&row.clone().not_null(), ROOT).map(|schema| schema.to_string())
}

/// The nanoseconds in a timestamp's unit, and what its logical type calls that.
fn unit(precision: u8) -> (i64, &'static str) {
    match precision {
        0..=3 => (1_000_000, "millis"),
        4..=6 => (1_000, "micros"),
        _ => (1, "nanos"),
    }
}

fn schema(ty: &Type, name: &str) -> Result<Json> {
    let logical = |base: &str, logical: &str| json!({"type": base, "logicalType": logical});
    let plain = match (&ty.kind, ty.kind.entry()) {
        (Kind::Boolean, _) => json!("boolean"),
        (Kind::TinyInt | Kind::SmallInt | Kind::Int, _) => json!("int"),
        (Kind::BigInt, _) => json!("long"),
        (Kind::Float, _) => json!("float"),
        (Kind::Double, _) => json!("double"),
        (Kind::Char(_) | Kind::Varchar(_), _) => json!("string"),
        (Kind::Binary(_) | Kind::Varbinary(_), _) => json!("bytes"),
        (Kind::Decimal(precision, scale), _) => {
            json!({"type": "bytes", "logicalType": "decimal", "precision": precision, "scale": scale})
        }
        (Kind::Date, _) => logical("int", "date"),
        (Kind::Time(_), _) => logical("int", "time-millis"),
        (Kind::Timestamp(digits) | Kind::TimestampLtz(digits), _) => {
            logical("long", &format!("timestamp-{}", unit(*digits).1))
        }
        (Kind::Array(element), _) => json!({"type": "array", "items": schema(element, name)?}),
        (_, Some((key, value))) if key.kind.is_text() => {
            json!({"type": "map", "values": schema(&value, name)?})
        }
        (Kind::Row(fields), _) => {
            let field = |field: &thawline_core::Field| {
                let own = &field.name;
                if own.starts_with(|c: char| c.is_ascii_digit())
                    || !own.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
                {
                    bail!(Unsupported, "`{own}` cannot be the name of an Avro field");
                }
                let mut member =
                    json!({"name": own, "type": schema(&field.ty, &format!("{name}_{own}"))?});
                if field.ty.nullable {
                    member["default"] = Json::Null;
                }
                Ok(member)
            };
            let (namespace, own) = name.rsplit_once('.').unwrap_or_default();
            json!({"type": "record", "name": own, "namespace": namespace, "fields": fields.iter().map(field).collect::<Result<Vec<_>>>()?})
        }
        (other, _) => bail!(Unsupported, "Avro cannot hold {other}"),
    };
    Ok(if ty.nullable { json!(["null", plain]) } else { plain })
}

fn write_bytes(bytes: &[u8], out: &mut Vec<u8>) {
    write_signed(bytes.len() as i64, out);
    out.extend_from_slice(bytes);
}

pub fn write(value: &Value, (kind, nullable): (&Kind, bool), out: &mut Vec<u8>) -> Result<()> {
    if nullable {
        write_signed((!value.is_null()).into(), out);
    }
    match (value, kind) {
        (Value::Null, _) if nullable => {}
        (Value::Null, _) => bail!(BadRecord, "a value is null, but declared NOT NULL"),
        (Value::Bool(value), _) => out.push((*value).into()),
        (Value::Int(value), Kind::Timestamp(digits) | Kind::TimestampLtz(digits)) => {
            write_signed(value.div_euclid(unit(*digits).0 / time::unit_nanos(kind)), out)
        }
        (Value::Int(value), _) => write_signed(*value, out),
        (Value::Float(value), Kind::Float) => out.extend((*value as f32).to_le_bytes()),
        (Value::Float(value), _) => out.extend(value.to_le_bytes()),
        (Value::Decimal(value), _) => {
            let spare_bits = (if *value < 0 { !value } else { *value }).leading_zeros() - 1;
            write_bytes(&value.to_be_bytes()[spare_bits as usize / 8..], out)
        }
        (Value::Text(_) | Value::Bytes(_), _) => write_bytes(value.bytes(), out),
        (_, Kind::Row(fields)) => {
            let mut pairs = value.items().iter().zip(fields);
            pairs.try_for_each(|(value, field)| {
                write(value, (&field.ty.kind, field.ty.nullable), out)
            })?
        }
        _ => {
            let mut item = kind.item().expect("only collections are left");
            if let Kind::Row(entry) = &mut item.kind
                && kind.entry().is_some()
            {
                entry[0].ty.nullable = false;
            }
            if !value.items().is_empty() {
                write_signed(value.items().len() as i64, out);
            }
            value
                .items()
                .iter()
                .try_for_each(|value| write(value, (&item.kind, item.nullable), out))?;
            out.push(0);
        }
    }
    Ok(())
}
