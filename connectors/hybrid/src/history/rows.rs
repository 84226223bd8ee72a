//! Turns a lake's batches into a table's rows: each position once, and only those of its topic.
//!
//! The seam and duplicates are settled before any filter, from columns that are read even where the
//! plan's filters let the rest of a row group be skipped.

use arrow::array::{Array, AsArray, BooleanArray, Int64Array, StringArray};
use arrow::compute::kernels::cmp::{lt, not_distinct};
use arrow::datatypes::Int64Type;
use parking_lot::Mutex;
use thawline_core::table::{
    Change, ColumnRange, MAX_OFFSET, MAX_PARTITION, Metadata, SourceColumn,
};
use thawline_core::{Code, Field, Kind, Result, Value, bail, error, json, time};
use thawline_iceberg::{Batch, Lake, Request};

use super::changes::{change_of, unwrap};
use super::layout::{self, Layout};
use super::tally::Tally;
use crate::assemble::{self, Placed};
use crate::range::Seam;
use crate::{Intake, Source};

/// The lake's names and the declared types of the [`assemble::carried`] columns.
pub fn fields(source: &Source) -> Result<Vec<Field>> {
    let table = &source.table;
    let field = |column| match column {
        SourceColumn::Declared(index) => Ok(table.definition.columns[index].clone()),
        SourceColumn::Metadata(metadata) => {
            let name = table
                .history
                .as_ref()
                .and_then(|history| history.layout.column(metadata, &table.definition));
            name.map(|name| Field::new(name, metadata.ty()))
                .ok_or_else(|| error!(Internal, "metadata has no name"))
        }
        _ => unreachable!("{column:?} is not carried"),
    };
    assemble::carried(&source.scan).map(field).collect()
}

/// Each number is the place of a column in the request.
pub struct Rows<'a> {
    pub request: Request,
    /// The partition, which the offset follows. Without them, rows are numbered as the lake lists them.
    position: Option<usize>,
    /// With how many of its units make a millisecond.
    timestamp: Option<(usize, i64)>,
    /// With the time at which the lake's part ends.
    time: Option<(usize, i64)>,
    topic: Option<usize>,
    op: Option<usize>,
    pub is_envelope: bool,
    source: &'a Source,
    lake: &'a Lake,
    fields: Vec<Field>,
}

impl<'a> Rows<'a> {
    pub fn new(source: &'a Source, lake: &'a Lake) -> Result<Self> {
        let mut rows = Self {
            request: Request::new(Vec::new()),
            position: None,
            timestamp: None,
            time: None,
            topic: None,
            op: None,
            is_envelope: false,
            source,
            lake,
            fields: fields(source)?,
        };
        if source.topic.is_some() {
            rows.find_essentials()?;
        }
        let (definition, first) = (&source.table.definition, rows.request.columns.len());
        // A deletion may hold nothing but its key.
        let lenient = |field: &Field| {
            let is_key = definition
                .primary_key
                .iter()
                .any(|column| definition.columns[*column].name == field.name);
            let nullable = field.ty.nullable || rows.op.is_some() && !is_key;
            Field::new(&field.name, field.ty.kind.clone().nullable_if(nullable))
        };
        let mut fields: Vec<_> = rows.fields.iter().map(lenient).collect();
        if rows.is_envelope {
            fields = ["before", "after"]
                .map(|name| Field::new(name, Kind::Row(fields.clone()).or_null()))
                .to_vec();
        }
        let prefix = layout::record_prefix(lake, definition);
        let headers = assemble::carried(&source.scan)
            .position(|column| column == SourceColumn::Metadata(Metadata::Headers));
        for (place, field) in fields.iter().enumerate() {
            let inside = Some(format!("{prefix}{}", field.name)).filter(|path| lake.has(path));
            let column = lake.column(inside.as_ref().unwrap_or(&field.name), &field.ty)?;
            rows.request.columns.push(if headers == Some(place) && !rows.is_envelope {
                column.verbatim()
            } else {
                column
            });
        }
        let restate = |range: &ColumnRange| {
            let place = assemble::carried(&source.scan)
                .position(|column| column == SourceColumn::Declared(range.column));
            Some(ColumnRange {
                column: first + place.filter(|_| !rows.is_envelope)?,
                ..range.clone()
            })
        };
        rows.request.wanted = source
            .scan
            .wanted
            .iter()
            .map(|ranges| ranges.iter().filter_map(restate).collect())
            .collect();
        rows.request.essential = first;
        Ok(rows)
    }

    fn add(&mut self, path: &str, kind: Kind) -> Result<usize> {
        self.request.columns.push(self.lake.column(path, &kind.or_null())?);
        Ok(self.request.columns.len() - 1)
    }

    fn find_essentials(&mut self) -> Result<()> {
        let (source, lake, table) = (self.source, self.lake, &self.source.table);
        let history = table.history.as_ref().expect("the table has a lake");
        let layout =
            Layout::find(lake, &history.layout, &table.definition, history.seam == Seam::Offsets)?;
        let shows = |metadata| source.uses(SourceColumn::Metadata(metadata));
        if shows(Metadata::Timestamp) && layout.timestamp.is_none() {
            return Err(error!(
                HistoryMismatch,
                "{} has no column with Kafka's timestamp, which a view uses", lake.name
            )
            .with_hint("Name it with 'history.timestamp-column'."));
        }
        if (shows(Metadata::Partition) || shows(Metadata::Offset)) && layout.position.is_none() {
            return Err(error!(
                HistoryMismatch,
                "a view uses Kafka's partition or offset, which history lacks"
            )
            .with_hint("Use 'history.seam' = 'offsets', or leave them out of the views."));
        }
        if table.only_topic().is_none() && layout.topic.is_none() {
            return Err(error!(
                SeamUnknown,
                "{} has no column that is known to hold each row's topic", lake.name
            )
            .with_hint("Name it with 'history.topic-column'."));
        }
        if let Some([partition, offset]) = &layout.position {
            self.position = Some(self.add(partition, Kind::BigInt)?);
            self.add(offset, Kind::BigInt)?;
        }
        self.timestamp = match layout.timestamp.filter(|_| {
            shows(Metadata::Timestamp)
                || source.uses(SourceColumn::Order)
                || source.uses(SourceColumn::Watermark)
        }) {
            Some(path) if lake.is_integer(&path) => Some((self.add(&path, Kind::BigInt)?, 1)),
            Some(path) => Some((self.add(&path, Kind::TimestampLtz(3))?, 1_000)),
            None => None,
        };
        if let Seam::Time { column, until } = history.seam {
            let field = &table.definition.columns[column];
            self.time = Some((
                self.add(
                    &format!("{}{}", layout::record_prefix(lake, &table.definition), field.name),
                    field.ty.kind.clone(),
                )?,
                until,
            ));
        }
        self.topic = layout.topic.map(|path| self.add(&path, Kind::STRING)).transpose()?;
        let op_kind = |path: &str| if lake.is_boolean(path) { Kind::Boolean } else { Kind::STRING };
        self.op = layout.op.map(|path| self.add(&path, op_kind(&path))).transpose()?;
        self.is_envelope = layout.is_envelope;
        Ok(())
    }

    pub fn have_positions(&self) -> bool {
        self.position.is_some()
    }

    /// Whether rows must be put in the order of their partitions before the plan sees them.
    pub fn need_sorting(&self) -> bool {
        let has_order = self.timestamp.is_some() && self.source.uses(SourceColumn::Order);
        self.position.is_some() && (has_order || self.source.uses(SourceColumn::Watermark))
    }

    /// Leaves out the data of row groups that lie wholly below `offset`.
    pub fn want_from(&mut self, offset: i64) {
        let low = Some(Value::Int(offset).encoded());
        let range =
            self.position.map(|partition| ColumnRange { column: partition + 1, low, high: None });
        self.request.wanted = vec![range.into_iter().collect()];
    }

    pub fn describe(&self, placed: &Placed, row: usize) -> String {
        if self.position.is_some() {
            return assemble::describe(self.source.topic_name(), placed.position(row));
        }
        let values: Vec<_> =
            placed.data.iter().flat_map(|column| Value::at(column, row).encoded()).collect();
        let kinds = self.fields[..placed.data.len()].iter().map(|field| &field.ty.kind);
        format!("the row {} of {}", json::show_key(&values, kinds), self.lake.name)
    }

    fn integers(&self, batch: &Batch, column: usize) -> Result<Int64Array> {
        Ok(batch.column(column, &|_| batch.path.to_owned())?.as_primitive::<Int64Type>().clone())
    }

    fn place(&self, batch: &Batch) -> Result<Placed> {
        let mut placed = match self.position {
            Some(partition) => {
                Placed::at(self.integers(batch, partition)?, self.integers(batch, partition + 1)?)
            }
            None => Placed::at(Int64Array::from_value(0, batch.rows()), batch.numbers()),
        };
        let is_valid = |numbers: &Int64Array, most| {
            numbers.null_count() == 0
                && numbers.values().iter().fold(true, |valid, n| valid & (0..=most).contains(n))
        };
        if !is_valid(&placed.partitions, MAX_PARTITION) || !is_valid(&placed.offsets, MAX_OFFSET) {
            let (lake, path) = (&self.lake.name, batch.path);
            return Err(error!(
                SeamUnknown,
                "a row of {lake} has a NULL or impossible Kafka partition or offset, in {path}"
            )
            .with_hint("Every row needs its position. Rewrite or delete the rows that lack one."));
        }
        if let Some((column, per_millisecond)) = self.timestamp {
            placed.timestamps_ms =
                self.integers(batch, column)?.unary(|time| time / per_millisecond);
        }
        if let Some((column, until)) = self.time {
            // History is in the order of its time, shifted to end in 1987 so that live records follow.
            let unit_nanos = time::unit_nanos(self.request.columns[column].kind());
            let millis =
                |time: i64| (i128::from(time - until) * i128::from(unit_nanos) / 1_000_000) as i64;
            placed.max_timestamps_ms =
                self.integers(batch, column)?.unary(|time| (1 << 39) + millis(time));
        }
        if let Some(ops) =
            self.op.map(|op| batch.column(op, &|row| self.describe(&placed, row))).transpose()?
        {
            let change = |row| {
                change_of(&Value::at(&ops, row))
                    .map_err(|error| error.context(self.describe(&placed, row)))
            };
            let changes: Result<Vec<_>> =
                (0..ops.len()).map(|row| change(row).map(|change| change as i64)).collect();
            placed.changes = changes?.into();
        }
        Ok(placed)
    }

    pub fn read(
        &self,
        mut batch: Batch,
        (tally, intake): (&Mutex<Tally>, &Intake),
        emit: &mut dyn FnMut(Placed) -> Result<()>,
    ) -> Result<()> {
        if let Some(column) = self.topic {
            let topics = batch.column(column, &|_| batch.path.to_owned())?;
            if topics.null_count() > 0 {
                bail!(
                    SeamUnknown,
                    "a row of {} has a NULL topic, in {}",
                    self.lake.name,
                    batch.path
                );
            }
            batch.retain(&not_distinct(
                &topics,
                &StringArray::new_scalar(self.source.topic_name()),
            )?)?;
        }
        if let Some((column, until)) = self.time {
            batch.retain(&lt(&self.integers(&batch, column)?, &Int64Array::new_scalar(until))?)?;
        }
        let mut placed = self.place(&batch)?;
        let kept = tally.lock().count(&placed, self.position.is_some());
        if let Some(kept) = kept {
            batch.retain(&kept)?;
            placed.retain(&kept)?;
        }
        if batch.is_wanted { self.emit_or_reject(&batch, &placed, intake, emit) } else { Ok(()) }
    }

    /// Halves a batch until its bad rows stand alone.
    fn emit_or_reject(
        &self,
        batch: &Batch,
        placed: &Placed,
        intake: &Intake,
        emit: &mut dyn FnMut(Placed) -> Result<()>,
    ) -> Result<()> {
        let error = match self.convert(batch, placed) {
            Ok(parts) => return parts.into_iter().try_for_each(emit),
            Err(error) => error,
        };
        if error.code != Code::BadRecord
            || !(0..placed.rows()).any(|row| intake.forgives(&error, placed.position(row)))
        {
            return Err(error);
        }
        if placed.rows() == 1 {
            return intake.reject(placed.position(0), &error, None);
        }
        [true, false].into_iter().try_for_each(|is_first| {
            let half: Vec<_> =
                (0..placed.rows()).map(|row| (row < placed.rows() / 2) == is_first).collect();
            let (half, mut batch, mut placed) =
                (BooleanArray::from(half), batch.clone(), placed.clone());
            batch.retain(&half).and(placed.retain(&half))?;
            self.emit_or_reject(&batch, &placed, intake, emit)
        })
    }

    fn convert(&self, batch: &Batch, placed: &Placed) -> Result<Vec<Placed>> {
        let describe = |row| match self.position {
            Some(_) => self.describe(placed, row),
            None => format!("a row of {} in {}", self.lake.name, batch.path),
        };
        let columns = (self.request.essential..self.request.columns.len())
            .map(|column| batch.column(column, &describe));
        let data = columns.collect::<Result<Vec<_>>>()?;
        let has_key = !self.source.table.definition.primary_key.is_empty();
        let parts = match self.is_envelope {
            true => vec![
                unwrap(placed, &data[0], (true, has_key), &describe)?,
                unwrap(placed, &data[1], (false, has_key), &describe)?,
            ],
            false => vec![Placed { data, ..placed.clone() }],
        };
        for part in &parts {
            let required =
                self.fields.iter().zip(&part.data).filter(|(field, _)| !field.ty.nullable);
            for (field, column) in required.filter(|(_, column)| column.null_count() > 0) {
                let is_lacking = |row: &usize| {
                    column.is_null(*row) && !Change::removes(part.changes.value(*row))
                };
                if let Some(row) = (0..part.changes.len()).find(is_lacking) {
                    bail!(
                        BadRecord,
                        "{}: column `{}` is null, but declared NOT NULL",
                        self.describe(part, row),
                        field.name
                    );
                }
            }
        }
        Ok(parts)
    }
}
