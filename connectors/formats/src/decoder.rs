//! Turns one record into none, one or two rows, each with its kind of change.

use arrow::array::ArrayRef;
use jiter::Peek;
use thawline_core::column::{self, Builder};
use thawline_core::table::{Change, ChangeMode};
use thawline_core::{Result, Value, bail, error};

use crate::Format;
use crate::format::KeyFormat;
use crate::json::{self, Object, malformed};

pub struct Decoder {
    format: Format,
    builders: Vec<Builder>,
    rows: usize,
    value: Object,
    key: Object,
    /// The builders that the key fills.
    key_builders: Vec<usize>,
    /// The builders of the primary key, with their columns' names.
    primary_key: Vec<(usize, String)>,
    /// The records passed over under `ignore-parse-errors`.
    pub skipped: u64,
}

impl Decoder {
    /// Decodes only the `wanted` columns, in that order.
    pub fn new(format: &Format, wanted: &[usize]) -> Self {
        let builder = |column: usize| wanted.iter().position(|other| *other == column);
        let is_in_key = |column| format.key_fields.iter().any(|(other, _)| *other == column);
        let in_value = format.columns.iter().enumerate().map(|(column, field)| {
            (&*field.name, &field.ty, builder(column).filter(|_| !is_in_key(column)))
        });
        let in_key = format
            .key_fields
            .iter()
            .map(|(column, name)| (&**name, &format.columns[*column].ty, builder(*column)));
        Self {
            builders: wanted
                .iter()
                .map(|column| Builder::new(&format.columns[*column].ty.kind))
                .collect(),
            rows: 0,
            value: Object::new(in_value, format.value),
            key: Object::new(
                in_key,
                if let Some(KeyFormat::Json(options)) = format.key {
                    options
                } else {
                    Default::default()
                },
            ),
            key_builders: format
                .key_fields
                .iter()
                .filter_map(|(column, _)| builder(*column))
                .collect(),
            primary_key: format
                .primary_key
                .iter()
                .filter_map(|column| {
                    Some((builder(*column)?, format.columns[*column].name.clone()))
                })
                .collect(),
            format: format.clone(),
            skipped: 0,
        }
    }

    /// Gives the kind of each row that it added. A record that fails adds none.
    pub fn decode(
        &mut self,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
    ) -> Result<&'static [Change]> {
        let rows = self.rows;
        self.record(key, value).or_else(|error| {
            self.rows = rows;
            self.builders.iter_mut().for_each(|builder| builder.truncate(rows));
            self.skipped += u64::from(self.format.value.ignores_errors);
            if self.format.value.ignores_errors { Ok(&[]) } else { Err(error) }
        })
    }

    pub fn finish(&mut self) -> Result<Vec<ArrayRef>> {
        self.rows = 0;
        column::finish_all(&mut self.builders)
    }

    fn record(&mut self, key: Option<&[u8]>, value: Option<&[u8]>) -> Result<&'static [Change]> {
        match (self.format.mode, value) {
            (ChangeMode::Upsert, None) => self.row(key, None, true).map(|()| &[Change::Delete][..]),
            (ChangeMode::Upsert, value) => {
                self.row(key, value, false).map(|()| &[Change::UpdateAfter][..])
            }
            _ if value.is_none_or(|value| value.trim_ascii().is_empty()) => Ok(&[]),
            (ChangeMode::Retract, Some(value)) => self.debezium(key, value, true),
            _ => self.row(key, value, false).map(|()| &[Change::Insert][..]),
        }
    }

    /// `is_partial` rows name a key to delete, and may lack every other field.
    fn row(&mut self, key: Option<&[u8]>, value: Option<&[u8]>, is_partial: bool) -> Result<()> {
        let (builders, row) = (&mut self.builders[..], self.rows);
        let read =
            |object: &mut Object, text: Option<&[u8]>, builders: &mut [Builder], is_partial| {
                let Some(text) = text else { return object.complete(builders, row, is_partial) };
                let mut parser = json::parser(text);
                object.read(&mut parser, builders, row, is_partial)?;
                parser.finish().map_err(malformed)
            };
        match (&self.key_builders[..], self.format.key, key) {
            ([], ..) => {}
            ([only], Some(KeyFormat::Raw), Some(bytes)) => {
                let is_text = self.format.columns[self.format.key_fields[0].0].ty.kind.is_text();
                if is_text && str::from_utf8(bytes).is_err() {
                    bail!(BadRecord, "the key is not UTF-8");
                }
                builders[*only].push(&Value::Bytes(bytes.into()));
            }
            _ => read(&mut self.key, key, builders, false)
                .map_err(|error| error.context("in the key"))?,
        }
        read(&mut self.value, value, builders, is_partial)?;
        if let Some((_, name)) = self
            .primary_key
            .iter()
            .find(|(builder, _)| is_partial && builders[*builder].is_null(row))
        {
            bail!(BadRecord, "field `{name}` is missing or null, but is in the PRIMARY KEY");
        }
        self.rows += 1;
        Ok(())
    }

    fn debezium(
        &mut self,
        key: Option<&[u8]>,
        envelope: &[u8],
        is_outermost: bool,
    ) -> Result<&'static [Change]> {
        const PARTS: [&str; 4] = ["op", "before", "after", "payload"];
        let mut parser = json::parser(envelope);
        if parser.peek().map_err(malformed)? == Peek::Null {
            return parser
                .known_null()
                .and_then(|()| parser.finish())
                .map(|()| &[][..])
                .map_err(malformed);
        }
        let mut parts = [None; 4];
        let part_of = |name: &str| PARTS.iter().position(|part| part.eq_ignore_ascii_case(name));
        let mut next = parser.next_object().map_err(malformed)?.map(part_of);
        while let Some(part) = next {
            let text = json::raw(&mut parser)?;
            part.into_iter().for_each(|part| parts[part] = Some(text));
            next = parser.next_key().map_err(malformed)?.map(part_of);
        }
        parser.finish().map_err(malformed)?;
        let [op, before, after, _] = parts.map(|part| part.filter(|text| *text != b"null"));
        let has_key = !self.format.primary_key.is_empty();
        let changes: &[_] = match (op.map(|op| op.to_ascii_lowercase()).as_deref(), parts[3]) {
            (None, Some(payload)) if is_outermost => return self.debezium(key, payload, false),
            (Some(b"\"c\"" | b"\"r\""), _) => &[Change::Insert],
            (Some(b"\"u\""), _) if before.is_none() && has_key => &[Change::UpdateAfter],
            (Some(b"\"u\""), _) => &[Change::UpdateBefore, Change::UpdateAfter],
            (Some(b"\"d\""), _) => &[Change::Delete],
            (Some(b"\"m\""), _) => &[],
            (op, _) => bail!(
                BadRecord,
                "Debezium's `op` is {}, not one of c, r, u and d",
                String::from_utf8_lossy(op.unwrap_or(b"missing"))
            ),
        };
        for change in changes {
            let removes = Change::removes(*change as i64);
            let (name, row) = if removes { ("before", before) } else { ("after", after) };
            let missing = || {
                error!(BadRecord, "Debezium's `{name}` is missing or null")
                    .with_hint("For PostgreSQL, set the table's REPLICA IDENTITY to FULL.")
            };
            self.row(key, Some(row.ok_or_else(missing)?), removes && has_key)
                .map_err(|error| error.context(format!("in `{name}`")))?;
        }
        Ok(changes)
    }
}
