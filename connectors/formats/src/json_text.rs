//! Writes JSON as Flink's format does.

use serde_json::Value as Json;
use thawline_core::json::Shown;
use thawline_core::{Kind, Value};

use crate::json::JsonOptions;

/// Without quotes. A time's fraction has no trailing zeros.
pub fn scalar(value: &Value, kind: &Kind, is_iso: bool) -> String {
    let text = match serde_json::json!(Shown(value, kind)) {
        Json::String(text) => text,
        _ => serde_json::to_string(&Shown(value, kind)).expect("a scalar is plain data"),
    };
    if !kind.is_temporal() {
        return text;
    }
    let local = text.trim_end_matches('Z');
    let short =
        if local.contains('.') { local.trim_end_matches('0').trim_end_matches('.') } else { local };
    short.replace('T', if is_iso { "T" } else { " " }) + &text[local.len()..]
}

fn quoted(text: &str, out: &mut Vec<u8>) {
    serde_json::to_writer(out, text).expect("a vector takes any JSON");
}

fn separated<T>(
    brackets: [u8; 2],
    items: impl Iterator<Item = T>,
    out: &mut Vec<u8>,
    write: impl Fn(T, &mut Vec<u8>),
) {
    out.push(brackets[0]);
    for (index, item) in items.enumerate() {
        out.extend((index > 0).then_some(b','));
        write(item, out);
    }
    out.push(brackets[1]);
}

pub fn write(value: &Value, kind: &Kind, options: JsonOptions, out: &mut Vec<u8>) {
    let member = |name: &str, value: &Value, kind: &Kind, out: &mut Vec<u8>| {
        quoted(name, out);
        out.push(b':');
        write(value, kind, options, out);
    };
    match (value, kind) {
        (Value::Null, _) => out.extend_from_slice(b"null"),
        (Value::Decimal(_), _) => out.extend_from_slice(scalar(value, kind, false).as_bytes()),
        _ if kind.is_temporal() => quoted(&scalar(value, kind, options.is_iso), out),
        (_, Kind::Array(element)) => separated(*b"[]", value.items().iter(), out, |item, out| {
            write(item, &element.kind, options, out)
        }),
        (_, Kind::Row(fields)) => {
            let shown = value
                .items()
                .iter()
                .zip(fields)
                .filter(|(item, _)| !(options.omits_nulls && item.is_null()));
            separated(*b"{}", shown, out, |(item, field), out| {
                member(&field.name, item, &field.ty.kind, out)
            })
        }
        _ if let Some((keys, values)) = kind.entry() => {
            separated(*b"{}", value.entries(), out, |(key, value), out| {
                member(&scalar(key, &keys.kind, options.is_iso), value, &values.kind, out)
            })
        }
        _ => serde_json::to_writer(out, &Shown(value, kind)).expect("a vector takes any JSON"),
    }
}
