//! Turns one record into none, one or two rows, each with its kind of change.

use arrow::array::ArrayRef;
use thawline_core::column::{self, Builder};
use thawline_core::table::{Change, ChangeMode};
use thawline_core::{Result, bail, error};

use crate::Format;
use crate::format::PartFormat;
use crate::part::{Envelope, Part, Root};
use crate::target::Target;

/// Finds the value of a record's header.
pub type Headers<'a, 'b> = &'b dyn Fn(&[u8]) -> Option<&'a [u8]>;

pub struct Decoder {
    mode: ChangeMode,
    builders: Vec<Builder>,
    rows: usize,
    value: Part,
    /// `None` if no wanted column comes from it.
    key: Option<Part>,
    has_primary_key: bool,
    /// The builders of the primary key, with their columns' names.
    primary_key: Vec<(usize, String)>,
    /// For each wanted column, its builder. A column may be wanted twice.
    outputs: Vec<usize>,
}

impl Decoder {
    /// Decodes only the `wanted` columns, in that order.
    pub fn new(format: &Format, wanted: &[usize]) -> Self {
        let distinct: Vec<_> =
            wanted.iter().copied().collect::<std::collections::BTreeSet<_>>().into_iter().collect();
        let builder = |column: usize| distinct.binary_search(&column).ok();
        let part = |part: &PartFormat, is_key: bool| {
            let target = |(column, name): &(usize, String)| Target {
                name: name.clone(),
                ty: format.columns[*column].ty.clone(),
                builder: builder(*column).filter(|_| format.is_from_key(*column) == is_key),
            };
            Part::new(&part.encoding, part.fields.iter().map(target).collect())
        };
        let named =
            |column: &usize| Some((builder(*column)?, format.columns[*column].name.clone()));
        Self {
            mode: format.mode,
            builders: distinct
                .iter()
                .map(|column| Builder::new(&format.columns[*column].ty.kind))
                .collect(),
            rows: 0,
            value: part(&format.value, false),
            key: format
                .key
                .as_ref()
                .filter(|_| wanted.iter().any(|column| format.is_from_key(*column)))
                .map(|key| part(key, true)),
            has_primary_key: !format.primary_key.is_empty(),
            primary_key: format.primary_key.iter().filter_map(named).collect(),
            outputs: wanted.iter().filter_map(|column| builder(*column)).collect(),
        }
    }

    /// Gives the kind of each row that it added. A record that fails adds none.
    pub fn decode<'a>(
        &mut self,
        key: Option<&'a [u8]>,
        value: Option<&'a [u8]>,
        headers: Headers<'a, '_>,
    ) -> Result<&'static [Change]> {
        let rows = self.rows;
        self.record(key, value, headers).inspect_err(|_| {
            self.rows = rows;
            self.builders.iter_mut().for_each(|builder| builder.truncate(rows));
        })
    }

    pub fn finish(&mut self) -> Result<Vec<ArrayRef>> {
        self.rows = 0;
        let columns = column::finish_all(&mut self.builders)?;
        Ok(self.outputs.iter().map(|builder| columns[*builder].clone()).collect())
    }

    fn record<'a>(
        &mut self,
        key: Option<&'a [u8]>,
        value: Option<&'a [u8]>,
        headers: Headers<'a, '_>,
    ) -> Result<&'static [Change]> {
        let value_header = || headers(b"__value_schema_id");
        if self.mode != ChangeMode::Upsert
            && self.value.is_blank(value, || value_header().is_some())
        {
            return Ok(&[]);
        }
        let key = self
            .key
            .as_mut()
            .zip(key)
            .map(|(part, key)| part.unframe(key, || headers(b"__key_schema_id")));
        let key = key.transpose().map_err(|error| error.context("in the key"))?;
        match (self.mode, value.map(|value| self.value.unframe(value, value_header)).transpose()?) {
            (ChangeMode::Upsert, None) => {
                self.row(key, (Root::Whole, None), true).map(|()| &[Change::Delete][..])
            }
            (ChangeMode::Upsert, value) => {
                self.row(key, (Root::Whole, value), false).map(|()| &[Change::UpdateAfter][..])
            }
            (ChangeMode::Retract, Some(value)) => {
                self.value.split(value)?.map_or(Ok(&[]), |envelope| self.debezium(key, envelope))
            }
            (_, value) => {
                self.row(key, (Root::Whole, value), false).map(|()| &[Change::Insert][..])
            }
        }
    }

    /// `is_partial` rows name a key to delete, and may lack every other field.
    #[inline]
    fn row(
        &mut self,
        key: Option<&[u8]>,
        value: (Root, Option<&[u8]>),
        is_partial: bool,
    ) -> Result<()> {
        let (builders, row) = (&mut self.builders[..], self.rows);
        if let Some(part) = &mut self.key {
            part.read((Root::Whole, key), builders, row, false)
                .map_err(|error| error.context("in the key"))?;
        }
        self.value.read(value, builders, row, is_partial)?;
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
        Envelope { op, before, after }: Envelope,
    ) -> Result<&'static [Change]> {
        let changes: &[_] = match op {
            Some(b"c" | b"C" | b"r" | b"R") => &[Change::Insert],
            Some(b"u" | b"U") if before.is_none() && self.has_primary_key => &[Change::UpdateAfter],
            Some(b"u" | b"U") => &[Change::UpdateBefore, Change::UpdateAfter],
            Some(b"d" | b"D") => &[Change::Delete],
            Some(b"m" | b"M") => &[],
            _ => {
                let op = op.map_or("missing".to_owned(), |op| {
                    thawline_core::error::excerpt(&String::from_utf8_lossy(op))
                });
                bail!(BadRecord, "Debezium's `op` is {op}, not one of c, r, u and d")
            }
        };
        for change in changes {
            let removes = Change::removes(*change as i64);
            let (root, row) = if removes { (Root::Before, before) } else { (Root::After, after) };
            let name = root.name().unwrap_or_default();
            let missing = || {
                error!(BadRecord, "Debezium's `{name}` is missing or null")
                    .with_hint("For PostgreSQL, set the table's REPLICA IDENTITY to FULL.")
            };
            let outcome = self.row(
                key,
                (root, Some(row.ok_or_else(missing)?)),
                removes && self.has_primary_key,
            );
            outcome.map_err(|error| error.context(format!("in `{name}`")))?;
        }
        Ok(changes)
    }
}
