//! Turns a change of a sink's row into a record.

use thawline_core::table::ChangeMode;
use thawline_core::{Field, Kind, Result, Value, codec};

use crate::format::{Encoding, PartFormat};
use crate::{Format, avro, json_text};

pub struct Encoder {
    format: Format,
    /// The key, if there is one, and the value.
    parts: [Option<Part>; 2],
}

struct Part {
    format: PartFormat,
    kind: Kind,
    /// What every record begins with.
    header: Vec<u8>,
    bytes: Vec<u8>,
}

pub fn row_kind(part: &PartFormat, columns: &[Field]) -> Kind {
    Kind::Row(
        part.fields
            .iter()
            .map(|(column, name)| Field::new(name, columns[*column].ty.clone()))
            .collect(),
    )
}

impl Part {
    /// `envelope` is the text around a Debezium row. `None` is a NULL in the raw format.
    fn write(&mut self, row: &[Value], envelope: [&str; 2]) -> Result<Option<&[u8]>> {
        let (Kind::Row(fields), out) = (&self.kind, &mut self.bytes) else {
            unreachable!("a part is a row")
        };
        let row =
            Value::Row(self.format.fields.iter().map(|(column, _)| row[*column].clone()).collect());
        out.clear();
        out.extend(self.header.iter().chain(envelope[0].as_bytes()));
        match &self.format.encoding {
            Encoding::Json(options) => json_text::write(&row, &self.kind, *options, out),
            Encoding::Avro(_) => avro::write(&row, (&self.kind, false), out)?,
            Encoding::Csv(options) => options.write(&row, fields, out)?,
            Encoding::Raw(_) if row.items()[0].is_null() => return Ok(None),
            Encoding::Raw(options) => options.write(&row.items()[0], &fields[0].ty.kind, out),
            Encoding::FramedJson(_) | Encoding::Protobuf(_) => {
                unreachable!("such sinks are refused")
            }
        }
        out.extend_from_slice(envelope[1].as_bytes());
        Ok(Some(out))
    }
}

impl Encoder {
    /// Registers the schemas that the format needs.
    pub fn new(format: &Format, topic: &str) -> Result<Self> {
        let part = |part: &PartFormat, role: &str| {
            let kind = row_kind(part, &format.columns);
            let header = match &part.encoding {
                Encoding::Avro(registry) => {
                    registry.register(&format!("{topic}-{role}"), &avro::schema_of(&kind)?)?
                }
                _ => Vec::new(),
            };
            Result::<_>::Ok(Part { format: part.clone(), kind, header, bytes: Vec::new() })
        };
        let key = format.key.as_ref().map(|key| part(key, "key")).transpose()?;
        Ok(Self { parts: [key, Some(part(&format.value, "value")?)], format: format.clone() })
    }

    /// Gives the key and the value for an encoded row.
    pub fn encode(&mut self, mut row: &[u8], is_retraction: bool) -> Result<[Option<&[u8]>; 2]> {
        let row: Vec<_> = self
            .format
            .columns
            .iter()
            .map(|column| codec::read(&mut row, &column.ty.kind))
            .collect();
        let envelope = match (self.format.mode, is_retraction) {
            (ChangeMode::Upsert, true) => None,
            (ChangeMode::Retract, true) => Some([r#"{"before":"#, r#","after":null,"op":"d"}"#]),
            (ChangeMode::Retract, false) => Some([r#"{"before":null,"after":"#, r#","op":"c"}"#]),
            _ => Some([""; 2]),
        };
        let [key, value] = self.parts.each_mut().map(Option::as_mut);
        let key = key.map(|key| key.write(&row, [""; 2])).transpose()?;
        let value =
            value.zip(envelope).map(|(value, envelope)| value.write(&row, envelope)).transpose()?;
        Ok([key.flatten(), value.flatten()])
    }
}
