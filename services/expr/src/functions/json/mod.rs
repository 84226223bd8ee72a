//! Reading and building JSON text. The parser turns clauses such as `DEFAULT 0 ON EMPTY` into
//! further arguments.

mod path;
mod tree;

use std::rc::Rc;

use base64::prelude::{BASE64_STANDARD, Engine};
use path::Path;
use thawline_core::time;
use tree::Node;

use super::prelude::*;
use super::{PatternCache, cached};
use crate::cast;

pub fn register(registry: &mut Registry) {
    // Document, path, a NULL of the result's type, then (behaviour, default) on empty and on error.
    registry.with_nulls(
        "JSON_VALUE",
        &[Text, Text, Any, Text, Any, Text, Any],
        By(value_type),
        json_value,
    );
    // Document, path, a NULL of the result's type, wrapper, behaviour on empty, behaviour on error.
    registry.with_nulls(
        "JSON_QUERY",
        &[Text, Text, Any, Text, Text, Text],
        By(|args| checked_path(args, &args[2].ty)),
        json_query,
    );
    registry.rows(
        "JSON_EXISTS",
        &[Text, Text, Text],
        By(|args| checked_path(args, &Kind::Boolean.or_null())),
        |_, args| {
            Ok(match (find(args)?, args[2].text()) {
                (Outcome::Found(_, _), _) | (Outcome::Failed(_), "TRUE") => true.into(),
                (Outcome::Empty, _) | (Outcome::Failed(_), "FALSE") => false.into(),
                (Outcome::Failed(_), "UNKNOWN") => Value::Null,
                (Outcome::Failed(cause), _) => bail!(BadRecord, "JSON_EXISTS: {cause}"),
            })
        },
    );
    registry
        .with_nulls("IS JSON", &[Text, Text], NotNull(Kind::Boolean), |_, args| {
            let node = (!args[0].is_null()).then(|| Node::parse(args[0].text())).flatten();
            let is_wanted = |node: Node| match args[1].text() {
                "OBJECT" => matches!(node, Node::Object(_)),
                "ARRAY" => matches!(node, Node::Array(_)),
                "SCALAR" => node.is_scalar(),
                _ => true,
            };
            Ok(node.is_some_and(is_wanted).into())
        })
        .total();
    registry.rows("JSON_QUOTE", &[Text], Strict(STRING), |_, args| {
        let escape = |c: char| match c {
            '/' => "\\/".to_owned(),
            _ if c.is_ascii() => c.to_string(),
            _ => c.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")).collect(),
        };
        Ok(Node::Text(args[0].text().to_owned())
            .to_string()
            .chars()
            .map(escape)
            .collect::<String>()
            .into())
    });
    registry.rows("JSON_UNQUOTE", &[Text], Strict(STRING), |_, args| {
        match Node::parse(args[0].text()) {
            Some(Node::Text(text)) if args[0].text().starts_with('"') => Ok(text.into()),
            _ => Ok(args[0].clone()),
        }
    });
    register_builders(registry);
}

fn path(text: &str) -> Rc<Option<Path>> {
    thread_local!(static PARSED: PatternCache<Option<Path>> = PatternCache::default());
    cached(&PARSED, text, || Path::parse(text))
}

fn checked_path(args: &[Expr], result: &Type) -> Result<Type> {
    match args[1].as_literal() {
        Some(Value::Text(text)) if path(&text).is_some() => Ok(result.or_null()),
        Some(Value::Text(text)) => {
            bail!(Unsupported, "the JSON path '{text}' is malformed or not supported")
        }
        _ => bail!(InvalidSql, "the JSON path must be a string literal"),
    }
}

enum Outcome {
    /// The node, and whether the path was lax.
    Found(Node, bool),
    Empty,
    Failed(&'static str),
}

/// A lax path turns every failure into an empty result.
fn missing(is_lax: bool, cause: &'static str) -> Outcome {
    if is_lax { Outcome::Empty } else { Outcome::Failed(cause) }
}

fn find(args: &[Value]) -> Result<Outcome> {
    let path = path(args[1].text());
    let path = path.as_ref().as_ref().expect("the path was checked at submit");
    Ok(match Node::parse(args[0].text()).map(|root| path.find(&root)) {
        None => missing(path.is_lax, "the text is not JSON"),
        Some(None | Some(Node::Null)) => missing(path.is_lax, "the path finds nothing"),
        Some(Some(node)) => Outcome::Found(node, path.is_lax),
    })
}

fn value_type(args: &mut [Expr]) -> Result<Type> {
    for default in [4, 6] {
        args[default] = crate::cast(args[default].clone(), &args[2].ty.kind, false)?;
    }
    checked_path(args, &args[2].ty)
}

fn json_value<'a>(site: &Site, args: &'a [Value<'a>]) -> Result<Value<'a>> {
    if args[0].is_null() {
        return Ok(Value::Null);
    }
    let outcome = match find(args)? {
        Outcome::Found(node, is_lax) if !node.is_scalar() => {
            missing(is_lax, "the path finds no scalar")
        }
        other => other,
    };
    let (behaviour, cause) = match outcome {
        Outcome::Found(node, _) => {
            let text = Value::from(node.plain());
            match cast::value(&text, &STRING, &site.result, &site.zone) {
                Ok(value) => return Ok(value.into_owned()),
                Err(_) => (5, "the value has another type"),
            }
        }
        Outcome::Empty => (3, "the path finds nothing"),
        Outcome::Failed(cause) => (5, cause),
    };
    match args[behaviour].text() {
        "ERROR" => bail!(BadRecord, "JSON_VALUE: {cause}"),
        _ => Ok(args[behaviour + 1].clone()),
    }
}

fn json_query<'a>(site: &Site, args: &'a [Value<'a>]) -> Result<Value<'a>> {
    if args[0].is_null() {
        return Ok(Value::Null);
    }
    let outcome = match (find(args)?, args[3].text()) {
        (Outcome::Found(node @ Node::Array(_), is_lax), "CONDITIONAL") => {
            Outcome::Found(node, is_lax)
        }
        (Outcome::Found(node, is_lax), "CONDITIONAL" | "UNCONDITIONAL") => {
            Outcome::Found(Node::Array(vec![node]), is_lax)
        }
        (Outcome::Found(node, is_lax), _) if node.is_scalar() => {
            missing(is_lax, "the path finds a scalar")
        }
        (other, _) => other,
    };
    let fallback = |behaviour: usize, cause| match args[behaviour].text() {
        "EMPTY ARRAY" => Ok(Node::Array(Vec::new())),
        "EMPTY OBJECT" => Ok(Node::Object(Vec::new())),
        "ERROR" => bail!(BadRecord, "JSON_QUERY: {cause}"),
        _ => Ok(Node::Null),
    };
    let node = match outcome {
        Outcome::Found(node, _) => node.sorted(),
        Outcome::Empty => fallback(4, "the path finds nothing")?,
        Outcome::Failed(cause) => fallback(5, cause)?,
    };
    Ok(match node {
        Node::Array(items) if !site.result.is_text() => {
            items.iter().map(|item| (*item != Node::Null).then(|| item.plain())).collect()
        }
        _ if node == Node::Null || !site.result.is_text() => Value::Null,
        _ => node.to_string().into(),
    })
}

fn register_builders(registry: &mut Registry) {
    registry.rows("JSON_STRING", &[Any], Strict(STRING), |site, args| {
        Ok(to_node(&args[0], site.kind(0), site).sorted().to_string().into())
    });
    registry.rows("JSON", &[Text], Nullable(STRING), |_, args| match Node::parse(args[0].text()) {
        _ if args[0].text().trim().is_empty() => Ok(Value::Null),
        Some(node) => Ok(node.sorted().to_string().into()),
        None => bail!(BadRecord, "JSON was given text that is not JSON"),
    });
    // Whether NULL is left out, then the elements, or the names and values in turn.
    registry
        .rewrite("JSON_ARRAY", &[Boolean, Any], |mut args| {
            let elements = args.split_off(1).into_iter().map(as_json).collect::<Result<_>>()?;
            call("$JSON_ARRAY", vec![args.remove(0), array(elements)?])
        })
        .optional(1)
        .variadic();
    registry
        .rewrite("JSON_OBJECT", &[Boolean, Any], |mut args| {
            let member = |pair: &[Expr]| {
                call(
                    "ROW",
                    vec![crate::coerce(pair[0].clone(), &STRING)?, as_json(pair[1].clone())?],
                )
            };
            let members = args.split_off(1).chunks(2).map(member).collect::<Result<_>>()?;
            call("$JSON_OBJECT", vec![args.remove(0), array(members)?])
        })
        .optional(1)
        .variadic();
    registry.rewrite("$AS_JSON", &[Any], |mut args| as_json(args.remove(0)));
    registry.with_nulls("$JSON_ARRAY", &[Boolean, Array], NotNull(STRING), |_, args| {
        let texts: Vec<_> =
            items(&args[1]).iter().filter_map(|item| json_text(item, args[0].bool())).collect();
        Ok(format!("[{}]", texts.join(",")).into())
    });
    registry.with_nulls("$JSON_OBJECT", &[Boolean, Array], NotNull(STRING), |_, args| {
        let mut members = std::collections::BTreeMap::new();
        for member in items(&args[1]) {
            let [name, value] = member.items() else { unreachable!("a member is a pair") };
            if name.is_null() {
                bail!(BadRecord, "the name of a JSON member is NULL");
            }
            members.extend(json_text(value, args[0].bool()).map(|text| (name.text(), text)));
        }
        let members: Vec<_> = members
            .iter()
            .map(|(name, text)| format!("{}:{text}", Node::Text((*name).to_owned())))
            .collect();
        Ok(format!("{{{}}}", members.join(",")).into())
    });
}

fn array(elements: Vec<Expr>) -> Result<Expr> {
    if elements.is_empty() {
        Ok(Expr::null(array_of(STRING.or_null())))
    } else {
        call("ARRAY", elements)
    }
}

fn items<'a>(array: &'a Value<'a>) -> &'a [Value<'a>] {
    if array.is_null() { &[] } else { array.items() }
}

fn json_text<'a>(value: &'a Value, null_is_absent: bool) -> Option<&'a str> {
    if value.is_null() { (!null_is_absent).then_some("null") } else { Some(value.text()) }
}

/// What another JSON builder made is nested as it is, not quoted.
fn as_json(expr: Expr) -> Result<Expr> {
    match expr.name() {
        Some("JSON" | "$JSON_ARRAY" | "$JSON_OBJECT") => Ok(expr),
        _ => call("JSON_STRING", vec![expr]),
    }
}

fn to_node(value: &Value, kind: &Kind, site: &Site) -> Node {
    let text = || cast::to_text(value, kind, &site.zone);
    match (value, kind) {
        (Value::Null, _) => Node::Null,
        (Value::Bool(value), _) => Node::Bool(*value),
        (Value::Bytes(bytes), _) => Node::Text(BASE64_STANDARD.encode(bytes)),
        (Value::Float(number), _) if !number.is_finite() => Node::Text(text()),
        _ if kind.is_numeric() => Node::number(&text()),
        (Value::Int(value), Kind::Timestamp(_) | Kind::TimestampLtz(_)) => {
            let text = time::format(time::to_datetime(*value, kind), &Kind::Timestamp(9), 'T');
            let zone = if matches!(kind, Kind::TimestampLtz(_)) { "Z" } else { "" };
            Node::Text(format!("{}{zone}", text.trim_end_matches('0').trim_end_matches('.')))
        }
        (_, Kind::Array(element)) => Node::Array(
            value.items().iter().map(|item| to_node(item, &element.kind, site)).collect(),
        ),
        (_, Kind::Row(fields)) => Node::Object(
            fields
                .iter()
                .zip(value.items())
                .map(|(field, item)| (field.name.clone(), to_node(item, &field.ty.kind, site)))
                .collect(),
        ),
        _ => match kind.entry() {
            Some((key, entry)) => Node::Object(
                value
                    .entries()
                    .map(|(k, v)| {
                        (cast::to_text(k, &key.kind, &site.zone), to_node(v, &entry.kind, site))
                    })
                    .collect(),
            ),
            None => Node::Text(text()),
        },
    }
}
