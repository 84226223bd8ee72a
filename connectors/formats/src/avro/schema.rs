//! A writer's schema, as a list of nodes that refer to each other by index.

use std::collections::HashMap;

use serde_json::Value as Json;
use thawline_core::{Error, Result, bail, error, time};

use crate::registry::{Parsed, Sources};
use crate::wire;

const MAX_DEPTH: usize = 200;

#[derive(Clone, Copy, PartialEq)]
pub enum Meaning {
    Plain,
    Text,
    Uuid,
    Decimal(i32),
    /// With the nanoseconds in each unit.
    Moment(i64),
    TimeOfDay(i64),
}

#[derive(Clone, Copy)]
pub enum Leaf {
    Null,
    Bool,
    Float,
    Double,
    Long(Meaning),
    /// With its length, if that is fixed.
    Bytes(Option<usize>, Meaning),
}

pub enum Node {
    Leaf(Leaf),
    Enum(Vec<String>),
    Array(usize),
    Map(usize),
    Union(Vec<usize>),
    /// Each field's name, followed by its aliases.
    Record(Vec<(Vec<String>, usize)>),
}

#[derive(Default)]
pub struct Schema {
    pub nodes: Vec<Node>,
    pub root: usize,
    named: HashMap<String, usize>,
    /// Names that have been used and not defined yet.
    undefined: Vec<String>,
}

fn malformed(what: impl std::fmt::Display) -> Error {
    error!(Unsupported, "it is not an Avro schema: {what}")
}

/// From Avro's logical types, or from those of Kafka Connect and Debezium.
fn meaning(json: &Json) -> Meaning {
    let connect =
        json["connect.name"].as_str().and_then(|name| name.strip_prefix("io.debezium.time."));
    match json["logicalType"].as_str().or(connect).unwrap_or_default().trim_start_matches("local-")
    {
        "decimal" => Meaning::Decimal(json["scale"].as_i64().unwrap_or(0) as i32),
        "uuid" => Meaning::Uuid,
        "date" | "Date" => Meaning::Moment(time::MILLIS_PER_DAY * 1_000_000),
        "timestamp-millis" | "Timestamp" => Meaning::Moment(1_000_000),
        "timestamp-micros" | "MicroTimestamp" => Meaning::Moment(1_000),
        "timestamp-nanos" | "NanoTimestamp" => Meaning::Moment(1),
        "time-millis" | "Time" => Meaning::TimeOfDay(1_000_000),
        "time-micros" | "MicroTime" => Meaning::TimeOfDay(1_000),
        "NanoTime" => Meaning::TimeOfDay(1),
        _ => Meaning::Plain,
    }
}

impl Schema {
    pub fn parse(sources: Sources) -> Result<Parsed> {
        let mut schema = Self::default();
        for text in sources.referenced.iter().map(|(_, text)| text).chain([&sources.text]) {
            schema.root = schema.add(&serde_json::from_str(text).map_err(malformed)?, "")?;
        }
        schema
            .undefined
            .first()
            .map(|name| malformed(format!("`{name}` is not defined")))
            .map_or(Ok(Parsed::Avro(schema.into())), Err)
    }

    fn push(&mut self, node: Node) -> usize {
        self.nodes.push(node);
        self.nodes.len() - 1
    }

    fn slot(&mut self, name: &str, namespace: &str) -> (String, usize) {
        let full = if name.contains('.') || namespace.is_empty() {
            name.to_owned()
        } else {
            format!("{namespace}.{name}")
        };
        let index = self.named.get(&full).copied().unwrap_or_else(|| {
            self.undefined.push(full.clone());
            self.push(Node::Leaf(Leaf::Null))
        });
        self.named.insert(full.clone(), index);
        (full, index)
    }

    fn add(&mut self, json: &Json, namespace: &str) -> Result<usize> {
        let list = |key: &str| {
            json[key].as_array().ok_or_else(|| malformed(format!("`{key}` is missing")))
        };
        let name = match json {
            Json::Array(branches) => {
                let branches = branches
                    .iter()
                    .map(|branch| self.add(branch, namespace))
                    .collect::<Result<_>>()?;
                return Ok(self.push(Node::Union(branches)));
            }
            Json::String(name) => name,
            _ if json["type"].is_null() => return Err(malformed("`type` is missing")),
            _ => match &json["type"] {
                Json::String(name) => name,
                inner => return self.add(inner, namespace),
            },
        };
        let node = match name.as_str() {
            "null" => Node::Leaf(Leaf::Null),
            "boolean" => Node::Leaf(Leaf::Bool),
            "float" => Node::Leaf(Leaf::Float),
            "double" => Node::Leaf(Leaf::Double),
            "int" | "long" => Node::Leaf(Leaf::Long(meaning(json))),
            "string" => Node::Leaf(Leaf::Bytes(None, Meaning::Text)),
            "bytes" => Node::Leaf(Leaf::Bytes(None, meaning(json))),
            "array" => Node::Array(self.add(&json["items"], namespace)?),
            "map" => Node::Map(self.add(&json["values"], namespace)?),
            "record" | "error" | "enum" | "fixed" if json.is_object() => {
                let own = json["name"].as_str().ok_or_else(|| malformed("`name` is missing"))?;
                let (full, index) = self.slot(own, json["namespace"].as_str().unwrap_or(namespace));
                self.undefined.retain(|name| *name != full);
                let texts = |items: &[Json]| {
                    items.iter().filter_map(Json::as_str).map(str::to_owned).collect::<Vec<_>>()
                };
                self.nodes[index] = match name.as_str() {
                    "enum" => Node::Enum(texts(list("symbols")?)),
                    "fixed" => Node::Leaf(Leaf::Bytes(
                        Some(json["size"].as_u64().unwrap_or(0) as usize),
                        meaning(json),
                    )),
                    _ => {
                        let field = |field: &Json| {
                            let aliases =
                                field["aliases"].as_array().map_or(&[][..], Vec::as_slice);
                            let names = texts(&[&[field["name"].clone()], aliases].concat());
                            Ok((
                                names,
                                self.add(
                                    &field["type"],
                                    full.rsplit_once('.').map_or("", |(namespace, _)| namespace),
                                )?,
                            ))
                        };
                        Node::Record(list("fields")?.iter().map(field).collect::<Result<_>>()?)
                    }
                };
                return Ok(index);
            }
            _ if !self.named.contains_key(&format!("{namespace}.{name}"))
                && self.named.contains_key(name) =>
            {
                return Ok(self.named[name]);
            }
            _ => return Ok(self.slot(name, namespace).1),
        };
        Ok(self.push(node))
    }

    /// Moves past a value.
    pub fn skip(&self, node: usize, input: &mut &[u8], depth: usize) -> Result<()> {
        if depth > MAX_DEPTH {
            bail!(BadRecord, "the record is nested more than {MAX_DEPTH} levels deep");
        }
        match &self.nodes[node] {
            Node::Leaf(Leaf::Null) => Ok(()),
            Node::Leaf(Leaf::Bool) => wire::take(input, 1).map(drop),
            Node::Leaf(Leaf::Float) => wire::take(input, 4).map(drop),
            Node::Leaf(Leaf::Double) => wire::take(input, 8).map(drop),
            Node::Leaf(Leaf::Long(_)) | Node::Enum(_) => wire::varint(input).map(drop),
            Node::Leaf(Leaf::Bytes(length, _)) => bytes(input, *length).map(drop),
            Node::Array(item) => items(input, |input| self.skip(*item, input, depth + 1)),
            Node::Map(value) => items(input, |input| {
                bytes(input, None).and_then(|_| self.skip(*value, input, depth + 1))
            }),
            Node::Union(branches) => {
                self.skip(branches[choice(input, branches.len())?], input, depth + 1)
            }
            Node::Record(fields) => {
                fields.iter().try_for_each(|(_, field)| self.skip(*field, input, depth + 1))
            }
        }
    }
}

#[inline]
pub fn bytes<'a>(input: &mut &'a [u8], length: Option<usize>) -> Result<&'a [u8]> {
    let length = length.map_or_else(|| wire::signed(input).map(|length| length as usize), Ok)?;
    wire::take(input, length)
}

/// A branch of a union, or a symbol of an enum.
#[inline]
pub fn choice(input: &mut &[u8], count: usize) -> Result<usize> {
    Some(wire::signed(input)? as usize).filter(|index| *index < count).ok_or_else(wire::cut_short)
}

/// Calls `read` for each item of an array or a map.
pub fn items(input: &mut &[u8], mut read: impl FnMut(&mut &[u8]) -> Result<()>) -> Result<()> {
    // Items can take no bytes at all, so the record's length does not bound their number.
    let mut room = input.len() as u64 + 1024;
    loop {
        let count = wire::signed(input)?;
        if count < 0 {
            wire::varint(input)?;
        } else if count == 0 {
            return Ok(());
        }
        room = room.checked_sub(count.unsigned_abs()).ok_or_else(wire::cut_short)?;
        (0..count.unsigned_abs()).try_for_each(|_| read(input))?;
    }
}
