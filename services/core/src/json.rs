//! Values as the API shows them, and as its callers send them.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::ser::{Serialize, SerializeMap, Serializer};
use serde_json::Value as Json;

use crate::parse::{self, Excess};
use crate::{Kind, Result, Value, codec, decimal, time};

/// Serialises a value in the API's notation.
pub struct Shown<'a>(pub &'a Value<'a>, pub &'a Kind);

impl Serialize for Shown<'_> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        let Self(value, kind) = *self;
        match (value, kind) {
            (Value::Null, _) => out.serialize_none(),
            (Value::Bool(value), _) => out.serialize_bool(*value),
            (Value::Int(value), _) if kind.is_temporal() => {
                let moment = time::to_datetime(*value, kind);
                let mut text = match kind {
                    Kind::Time(0) if value % 1000 != 0 => time::format(moment, &Kind::Time(3), 'T'),
                    _ => time::format(moment, kind, 'T'),
                };
                text.extend(matches!(kind, Kind::TimestampLtz(_)).then_some('Z'));
                out.serialize_str(&text)
            }
            (Value::Int(value), _) => out.serialize_i64(*value),
            (Value::Float(value), _) if value.is_nan() => out.serialize_str("NaN"),
            (Value::Float(f64::INFINITY), _) => out.serialize_str("Infinity"),
            (Value::Float(f64::NEG_INFINITY), _) => out.serialize_str("-Infinity"),
            (Value::Float(value), Kind::Float) => out.serialize_f32(*value as f32),
            (Value::Float(value), _) => out.serialize_f64(*value),
            (Value::Decimal(value), _) => out.serialize_str(&decimal::format(*value, kind.scale())),
            (Value::Text(text), _) => out.serialize_str(text),
            (Value::Bytes(bytes), _) => out.serialize_str(&BASE64_STANDARD.encode(bytes)),
            (_, Kind::Array(element)) => {
                out.collect_seq(value.items().iter().map(|item| Shown(item, &element.kind)))
            }
            (_, Kind::Row(fields)) => out.collect_map(
                fields
                    .iter()
                    .zip(value.items())
                    .map(|(f, item)| (&f.name, Shown(item, &f.ty.kind))),
            ),
            _ => {
                let (key_type, value_type) = kind.entry().expect("only maps are left");
                let mut map = out.serialize_map(None)?;
                for (key, value) in value.entries() {
                    let name = match serde_json::json!(Shown(key, &key_type.kind)) {
                        Json::String(text) => text,
                        other => other.to_string(),
                    };
                    map.serialize_entry(&name, &Shown(value, &value_type.kind))?;
                }
                map.end()
            }
        }
    }
}

/// Appends the JSON for one encoded value.
pub fn write_encoded(mut encoded: &[u8], kind: &Kind, out: &mut Vec<u8>) {
    let value = codec::read(&mut encoded, kind);
    serde_json::to_writer(out, &Shown(&value, kind)).expect("a vector takes any JSON");
}

/// Shows an encoded key in a message: `(42, "eu")`.
pub fn show_key<'a>(key: &[u8], kinds: impl IntoIterator<Item = &'a Kind>) -> String {
    let mut text = b"(".to_vec();
    for (index, (value, kind)) in codec::values(key).zip(kinds).enumerate() {
        text.extend_from_slice(if index > 0 { b", " } else { b"" });
        write_encoded(value, kind, &mut text);
    }
    let text = String::from_utf8_lossy(&text);
    format!("{})", &text[..text.floor_char_boundary(200)])
}

/// Reads what [`Shown`] writes. Any value may also come as text, as it does in a URL.
pub fn read(json: &Json, kind: &Kind) -> Result<Value<'static>> {
    match (json, kind) {
        (Json::Null, _) => Ok(Value::Null),
        (Json::String(text), _) => read_text(text, kind),
        (Json::Array(items), Kind::Array(element)) => {
            items.iter().map(|item| read(item, &element.kind)).collect()
        }
        (Json::Object(object), Kind::Row(fields))
            if object.keys().all(|name| fields.iter().any(|field| field.name == *name)) =>
        {
            let field =
                |f: &crate::Field| read(object.get(&f.name).unwrap_or(&Json::Null), &f.ty.kind);
            Ok(Value::Row(fields.iter().map(field).collect::<Result<_>>()?))
        }
        (Json::Object(object), Kind::Map(..) | Kind::Multiset(_)) => {
            let (key, value) = kind.entry().expect("maps have entries");
            let entry =
                |(k, v): (&String, _)| Ok((read_text(k, &key.kind)?, read(v, &value.kind)?));
            Ok(Value::map(object.iter().map(entry).collect::<Result<Vec<_>>>()?))
        }
        (Json::Array(_) | Json::Object(_), _) => Err(parse::mismatch(&json.to_string(), kind)),
        _ => Ok(parse::scalar(&json.to_string(), kind, Excess::Refuse)?.into_owned()),
    }
}

pub fn read_text(text: &str, kind: &Kind) -> Result<Value<'static>> {
    if !kind.is_nested() {
        return Ok(parse::scalar(text, kind, Excess::Refuse)?.into_owned());
    }
    match serde_json::from_str(text) {
        Ok(Json::String(_)) | Err(_) => Err(parse::mismatch(text, kind)),
        Ok(json) => read(&json, kind),
    }
}
