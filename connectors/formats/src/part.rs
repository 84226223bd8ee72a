//! Reads a record's key or its value, in any format.

use std::sync::Arc;

use thawline_core::Result;
use thawline_core::column::Builder;

use crate::format::Encoding;
use crate::json::{self, Object};
use crate::raw::RawOptions;
use crate::registry::{Parsed, Registry, SchemaId};
use crate::target::Target;
use crate::{avro, csv, protobuf};

/// Where in a value a row is.
#[derive(Clone, Copy)]
pub enum Root {
    Whole,
    Before,
    After,
}

impl Root {
    pub fn name(self) -> Option<&'static str> {
        [None, Some("before"), Some("after")][self as usize]
    }
}

/// The parts of one of Debezium's events.
#[derive(Default)]
pub struct Envelope<'a> {
    pub op: Option<&'a [u8]>,
    pub before: Option<&'a [u8]>,
    pub after: Option<&'a [u8]>,
}

/// The readers of the schemas met so far. That of the record at hand comes first.
struct BySchema<R> {
    registry: Arc<Registry>,
    readers: Vec<(SchemaId, Vec<u8>, R)>,
}

enum Reader {
    Json { object: Object, is_framed: bool },
    Avro(BySchema<avro::Reader>),
    Protobuf(BySchema<protobuf::Message>),
    Csv(Box<csv::Reader>),
    Raw(RawOptions),
}

pub struct Part {
    targets: Vec<Target>,
    reader: Reader,
}

impl<R> BySchema<R> {
    fn new(registry: &Arc<Registry>) -> Self {
        Self { registry: registry.clone(), readers: Vec::new() }
    }

    #[inline]
    fn choose(
        &mut self,
        id: SchemaId,
        indexes: &[u8],
        make: impl FnOnce(&Registry) -> Result<R>,
    ) -> Result<()> {
        match self.readers.iter().position(|(known, path, _)| *known == id && path == indexes) {
            Some(0) => {}
            Some(index) => self.readers.swap(0, index),
            None => self.readers.insert(0, (id, indexes.to_vec(), make(&self.registry)?)),
        }
        Ok(())
    }
}

impl Part {
    pub fn new(encoding: &Encoding, targets: Vec<Target>) -> Self {
        let reader = match encoding {
            Encoding::Json(options) => {
                Reader::Json { object: Object::new(targets.clone(), *options), is_framed: false }
            }
            Encoding::FramedJson(options) => {
                Reader::Json { object: Object::new(targets.clone(), *options), is_framed: true }
            }
            Encoding::Avro(registry) => Reader::Avro(BySchema::new(registry)),
            Encoding::Protobuf(registry) => Reader::Protobuf(BySchema::new(registry)),
            Encoding::Csv(options) => Reader::Csv(csv::Reader::new(options).into()),
            Encoding::Raw(options) => Reader::Raw(*options),
        };
        Self { targets, reader }
    }

    /// Whether a value stands for no row at all.
    #[inline]
    pub fn is_blank(&self, value: Option<&[u8]>, has_header: impl FnOnce() -> bool) -> bool {
        match (&self.reader, value) {
            (Reader::Raw(_), _) => false,
            (_, None) => true,
            (Reader::Json { .. }, Some(text)) => text.trim_ascii().is_empty(),
            (Reader::Csv(reader), Some(text)) => reader.options.is_blank(text),
            (_, Some(bytes)) => bytes.is_empty() && !has_header(),
        }
    }

    /// Finds the writer's schema, which `header` may name, and gives the payload.
    #[inline]
    pub fn unframe<'a>(
        &mut self,
        mut bytes: &'a [u8],
        header: impl FnOnce() -> Option<&'a [u8]>,
    ) -> Result<&'a [u8]> {
        if matches!(
            self.reader,
            Reader::Json { is_framed: false, .. } | Reader::Csv(_) | Reader::Raw(_)
        ) {
            return Ok(bytes);
        }
        let mut header = header();
        let frame = header.as_mut().unwrap_or(&mut bytes);
        let (id, targets) = (SchemaId::read(frame)?, &self.targets);
        match &mut self.reader {
            Reader::Avro(readers) => readers.choose(id, &[], |registry| {
                match &*registry.schema(id, "AVRO", avro::Schema::parse)? {
                    Parsed::Avro(schema) => Ok(avro::Reader::new(schema.clone(), targets)),
                    Parsed::Protobuf(_) => unreachable!("a registry serves one format"),
                }
            })?,
            Reader::Protobuf(readers) => {
                let indexes = protobuf::Schema::take_indexes(frame)?;
                readers.choose(id, indexes, |registry| {
                    match &*registry.schema(id, "PROTOBUF", protobuf::Schema::parse)? {
                        Parsed::Protobuf(schema) => {
                            Ok(protobuf::Message::new(&schema.message(indexes)?, targets))
                        }
                        Parsed::Avro(_) => unreachable!("a registry serves one format"),
                    }
                })?
            }
            _ => {}
        }
        Ok(bytes)
    }

    /// `None` for an event that is null.
    pub fn split<'a>(&self, payload: &'a [u8]) -> Result<Option<Envelope<'a>>> {
        match &self.reader {
            Reader::Avro(readers) => readers.readers[0].2.split(payload).map(Some),
            _ => json::split(payload, true),
        }
    }

    /// Adds row number `row` to the builders. `is_partial` lets any field be missing.
    #[inline]
    pub fn read(
        &mut self,
        (root, payload): (Root, Option<&[u8]>),
        builders: &mut [Builder],
        row: usize,
        is_partial: bool,
    ) -> Result<()> {
        match (&mut self.reader, payload) {
            (_, None) => {}
            (Reader::Json { object, .. }, Some(text)) => {
                return object.read_all(text, builders, row, is_partial);
            }
            (Reader::Avro(readers), Some(bytes)) => {
                readers.readers[0].2.read(root, bytes, builders)?
            }
            (Reader::Protobuf(readers), Some(bytes)) => {
                readers.readers[0].2.read(bytes, builders, row)?
            }
            (Reader::Csv(reader), Some(text)) => reader.read(text, &self.targets, builders)?,
            (Reader::Raw(options), Some(bytes)) => {
                let Target { name, ty, builder } = &self.targets[0];
                let outcome = builder.map_or(Ok(()), |builder| {
                    options.read(bytes, &ty.kind, &mut builders[builder])
                });
                outcome.map_err(|error| error.context(format!("field `{name}`")))?
            }
        }
        Target::complete(&self.targets, builders, row, is_partial)
    }
}
