//! Reads a table's lake: each position once, and the seam from the rows that are really there.
//!
//! The seam and duplicates are settled before any filter, from columns that are read even where the
//! plan's filters let the rest of a row group be skipped.

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Int64Array, StringArray};
use arrow::compute::filter;
use arrow::compute::kernels::cmp::not_distinct;
use arrow::datatypes::Int64Type;
use parking_lot::Mutex;
use thawline_core::sort::{Sorted, Sorter, Spill};
use thawline_core::table::{
    Change, ColumnRange, MAX_OFFSET, MAX_PARTITION, Metadata, Scan, Sink, SourceColumn,
};
use thawline_core::{Field, Kind, Result, Value, bail, error, parallel};
use thawline_iceberg::{Batch, Lake, Request};

use crate::assemble::{self, Placed};
use crate::layout::Layout;
use crate::ordering::{self, Replay};
use crate::seen::Seen;
use crate::{Standing, Table};

type Report<'a> = &'a (dyn Fn(u64) -> Result<()> + Sync);

/// Pushes every row into `sinks`, and sets the seams in `standing`.
pub fn read(
    table: &Table,
    lake: &Lake,
    scan: &Scan,
    sinks: &mut [impl Sink],
    spill: &Spill,
    standing: &mut Standing,
    report: Report,
) -> Result<()> {
    let fields: Vec<_> = assemble::declared(scan)
        .into_iter()
        .map(|column| table.definition.columns[column].clone())
        .collect();
    let (Some(history), Some(topic)) = (&table.history, table.topic_name()) else {
        standing.history_rows = lake.rows;
        return read_static(lake, scan, &fields, sinks, report);
    };
    let reader = Reader::new(
        lake,
        Layout::find(lake, &history.layout, &table.definition)?,
        table,
        topic,
        scan,
        fields,
    )?;
    let needs_sorting = reader.timestamp.is_some() && scan.columns.contains(&SourceColumn::Order);
    let mut workers: Vec<_> =
        sinks.iter_mut().map(|sink| (sink, needs_sorting.then(|| Sorter::new(spill)))).collect();
    lake.read(&reader.request, &mut workers, |(sink, sorter), batch| {
        report(batch.rows() as u64)?;
        reader.rows(batch, |placed, data| match sorter {
            Some(sorter) => ordering::hold(placed, &data, sorter),
            None => sink.accept(placed.batch(scan, data)?, &|row| placed.describe(row)),
        })
    })?;
    let Tally { standing: found, .. } = reader.tally.into_inner();
    let below_seams = found.partitions.iter().map(|partition| partition.seam as u64).sum::<u64>();
    let missing_offsets = below_seams.saturating_sub(found.history_rows);
    *standing = Standing {
        topic_id: standing.topic_id.clone(),
        snapshot: standing.snapshot,
        missing_offsets,
        ..found
    };

    let mut sorted = Sorted::default();
    for sorter in workers.into_iter().filter_map(|(_, sorter)| sorter) {
        sorted.absorb(sorter.finish()?);
    }
    sorted.limit_fan_in(spill)?;
    let kinds = reader.fields.into_iter().map(|field| field.ty.kind).collect();
    let replay = Replay { sorted: &sorted, topic, scan, kinds, keep_going: &|| report(0) };
    let partitions = if needs_sorting { standing.partitions.len() } else { 0 };
    parallel::run_tasks(sinks, 0..partitions as i64, |sink, partition| {
        replay.partition(partition, sink)
    })
}

/// A scan's ranges over a request whose declared columns begin at `first`.
fn wanted(scan: &Scan, first: usize) -> Vec<Vec<ColumnRange>> {
    let declared = assemble::declared(scan);
    let restate = |range: &ColumnRange| {
        Some(ColumnRange {
            column: first + declared.iter().position(|column| *column == range.column)?,
            ..range.clone()
        })
    };
    scan.wanted.iter().map(|ranges| ranges.iter().filter_map(restate).collect()).collect()
}

fn read_static(
    lake: &Lake,
    scan: &Scan,
    fields: &[Field],
    sinks: &mut [impl Sink],
    report: Report,
) -> Result<()> {
    let columns =
        fields.iter().map(|field| lake.column(&field.name, &field.ty)).collect::<Result<_>>()?;
    lake.read(&Request { columns, essential: 0, wanted: wanted(scan, 0) }, sinks, |sink, batch| {
        report(batch.rows() as u64)?;
        if !batch.is_wanted {
            return Ok(());
        }
        let describe = |_| format!("a row of {} in {}", lake.name, batch.path);
        let data = (0..fields.len())
            .map(|column| batch.column(column, &describe))
            .collect::<Result<Vec<_>>>()?;
        let [partitions, offsets, timestamps_ms] =
            [(); 3].map(|()| Int64Array::from_value(0, batch.rows()));
        let placed = Placed {
            topic: "",
            partitions,
            offsets,
            timestamps_ms,
            max_timestamps_ms: &[],
            changes: &[],
        };
        let show = |row| {
            let values: Vec<_> =
                data.iter().flat_map(|column| Value::at(column, row).encoded()).collect();
            format!(
                "the row {} of {}",
                thawline_core::json::show_key(&values, fields.iter().map(|field| &field.ty.kind)),
                lake.name
            )
        };
        sink.accept(placed.batch(scan, data.clone())?, &show)
    })
}

#[derive(Default)]
struct Tally {
    /// An update's old row may share its position with the new one, so each has a set.
    seen: [Seen; 2],
    standing: Standing,
}

/// The request's first two columns are the partition and the offset; the others are where named.
struct Reader<'a> {
    request: Request,
    /// The column, and how many of its units make a millisecond.
    timestamp: Option<(usize, i64)>,
    topic_column: Option<usize>,
    op: Option<usize>,
    is_envelope: bool,
    has_key: bool,
    topic: &'a str,
    lake: &'a Lake,
    fields: Vec<Field>,
    tally: Mutex<Tally>,
}

impl<'a> Reader<'a> {
    fn new(
        lake: &'a Lake,
        layout: Layout,
        table: &Table,
        topic: &'a str,
        scan: &Scan,
        fields: Vec<Field>,
    ) -> Result<Self> {
        let shows_time = scan.columns.contains(&SourceColumn::Metadata(Metadata::Timestamp));
        if shows_time && layout.timestamp.is_none() {
            return Err(error!(
                HistoryMismatch,
                "{} has no column with Kafka's timestamp, which a view uses", lake.name
            )
            .with_hint("Name it with 'history.timestamp-column'."));
        }
        let mut columns = Vec::new();
        let mut add = |path: &str, kind: Kind| {
            columns.push(lake.column(path, &kind.or_null())?);
            Result::<_>::Ok(columns.len() - 1)
        };
        add(&layout.partition, Kind::BigInt)?;
        add(&layout.offset, Kind::BigInt)?;
        let timestamp = match layout
            .timestamp
            .filter(|_| shows_time || scan.columns.contains(&SourceColumn::Order))
        {
            Some(path) if lake.is_integer(&path) => Some((add(&path, Kind::BigInt)?, 1)),
            Some(path) => Some((add(&path, Kind::TimestampLtz(3))?, 1_000)),
            None => None,
        };
        let topic_column = layout.topic.map(|path| add(&path, Kind::STRING)).transpose()?;
        let op = layout
            .op
            .map(|path| {
                add(&path, if lake.is_boolean(&path) { Kind::Boolean } else { Kind::STRING })
            })
            .transpose()?;
        let essential = columns.len();
        // A deletion may hold nothing but its key.
        let is_key = |field: &Field| {
            table
                .definition
                .primary_key
                .iter()
                .any(|column| table.definition.columns[*column].name == field.name)
        };
        let lenient = |field: &Field| {
            Field::new(
                &field.name,
                field
                    .ty
                    .kind
                    .clone()
                    .nullable_if(field.ty.nullable || op.is_some() && !is_key(field)),
            )
        };
        if layout.is_envelope {
            let row = Kind::Row(fields.iter().map(lenient).collect()).or_null();
            columns.extend([lake.column("before", &row)?, lake.column("after", &row)?]);
        } else {
            columns.extend(
                fields
                    .iter()
                    .map(|field| lake.column(&field.name, &lenient(field).ty))
                    .collect::<Result<Vec<_>>>()?,
            );
        }
        let request = Request { columns, essential, wanted: wanted(scan, essential) };
        Ok(Self {
            request,
            timestamp,
            topic_column,
            op,
            is_envelope: layout.is_envelope,
            has_key: !table.definition.primary_key.is_empty(),
            topic,
            lake,
            fields,
            tally: Mutex::default(),
        })
    }

    fn integers(&self, batch: &Batch, column: usize) -> Result<Int64Array> {
        Ok(batch.column(column, &|_| batch.path.to_owned())?.as_primitive::<Int64Type>().clone())
    }

    /// The batch's positions. `changes` is filled if the lake records them.
    fn place<'b>(&self, batch: &Batch, changes: &'b mut Vec<i64>) -> Result<Placed<'b>>
    where
        'a: 'b,
    {
        let (partitions, offsets) = (self.integers(batch, 0)?, self.integers(batch, 1)?);
        let is_valid = |numbers: &Int64Array, most| {
            numbers.null_count() == 0
                && numbers.values().iter().fold(true, |valid, n| valid & (0..=most).contains(n))
        };
        if !is_valid(&partitions, MAX_PARTITION) || !is_valid(&offsets, MAX_OFFSET) {
            return Err(error!(
                SeamUnknown,
                "a row of {} has a NULL or impossible Kafka partition or offset, in {}",
                self.lake.name,
                batch.path
            )
            .with_hint("Every row needs its position. Rewrite or delete the rows that lack one."));
        }
        let timestamps_ms = match self.timestamp {
            Some((column, per_millisecond)) => {
                self.integers(batch, column)?.unary(|time| time / per_millisecond)
            }
            None => Int64Array::new_null(0),
        };
        let placed = Placed {
            topic: self.topic,
            partitions,
            offsets,
            timestamps_ms,
            max_timestamps_ms: &[],
            changes: &[],
        };
        changes.clear();
        if let Some(ops) =
            self.op.map(|op| batch.column(op, &|row| placed.describe(row))).transpose()?
        {
            for row in 0..ops.len() {
                changes.push(
                    change_of(&Value::at(&ops, row))
                        .map_err(|error| error.context(placed.describe(row)))?
                        as i64,
                );
            }
        }
        Ok(Placed { changes, ..placed })
    }

    /// Moves the seams past these rows, and says which are the first at their position.
    fn tally(&self, placed: &Placed) -> Option<BooleanArray> {
        let (mut tally, mut duplicates) = (self.tally.lock(), Vec::new());
        let Tally { seen, standing } = &mut *tally;
        let mut old_rows = 0;
        for (row, (&number, &offset)) in
            placed.partitions.values().iter().zip(placed.offsets.values()).enumerate()
        {
            let is_old_row = placed.changes.get(row) == Some(&(Change::UpdateBefore as i64));
            if !seen[usize::from(is_old_row)].insert(number, offset) {
                duplicates.push(row);
                continue;
            }
            old_rows += usize::from(is_old_row);
            let partition = standing.partition(number as usize);
            partition.seam = partition.seam.max(offset + 1);
            partition.position = partition.seam;
            if self.timestamp.is_some() && placed.timestamps_ms.is_valid(row) {
                partition.max_timestamp_ms =
                    partition.max_timestamp_ms.max(placed.timestamps_ms.value(row));
            }
        }
        standing.history_rows += (placed.offsets.len() - duplicates.len() - old_rows) as u64;
        standing.duplicate_rows += duplicates.len() as u64;
        drop(tally);
        let mut is_first =
            vec![true; if duplicates.is_empty() { return None } else { placed.offsets.len() }];
        duplicates.into_iter().for_each(|row| is_first[row] = false);
        Some(is_first.into())
    }

    fn rows(
        &self,
        mut batch: Batch,
        mut emit: impl FnMut(&Placed, Vec<ArrayRef>) -> Result<()>,
    ) -> Result<()> {
        if let Some(column) = self.topic_column {
            let topics = batch.column(column, &|_| batch.path.to_owned())?;
            if topics.null_count() > 0 {
                bail!(
                    SeamUnknown,
                    "a row of {} has a NULL topic, in {}",
                    self.lake.name,
                    batch.path
                );
            }
            batch.retain(&not_distinct(&topics, &StringArray::new_scalar(self.topic))?)?;
        }
        let mut changes = Vec::new();
        let mut placed = self.place(&batch, &mut changes)?;
        if let Some(is_first) = self.tally(&placed) {
            batch.retain(&is_first)?;
            placed = self.place(&batch, &mut changes)?;
        }
        if !batch.is_wanted {
            return Ok(());
        }
        let columns = (self.request.essential..self.request.columns.len())
            .map(|column| batch.column(column, &|row| placed.describe(row)));
        let data = columns.collect::<Result<Vec<_>>>()?;
        if !self.is_envelope {
            return self.check_required(&placed, &data).and_then(|()| emit(&placed, data));
        }
        [true, false]
            .into_iter()
            .zip(&data)
            .try_for_each(|(is_before, rows)| self.unwrap(&placed, rows, is_before, &mut emit))
    }

    fn check_required(&self, placed: &Placed, data: &[ArrayRef]) -> Result<()> {
        for (field, column) in self
            .fields
            .iter()
            .zip(data)
            .filter(|(field, column)| !field.ty.nullable && column.null_count() > 0)
        {
            if let Some(row) = (0..placed.changes.len())
                .find(|row| column.is_null(*row) && !Change::removes(placed.changes[*row]))
            {
                bail!(
                    BadRecord,
                    "{}: column `{}` is null, but declared NOT NULL",
                    placed.describe(row),
                    field.name
                );
            }
        }
        Ok(())
    }

    /// Emits the `before` rows of updates and deletes, or the `after` rows of inserts and updates.
    fn unwrap(
        &self,
        placed: &Placed,
        rows: &ArrayRef,
        is_before: bool,
        emit: &mut impl FnMut(&Placed, Vec<ArrayRef>) -> Result<()>,
    ) -> Result<()> {
        let (mut kept, mut changes) = (Vec::new(), Vec::new());
        for (row, change) in
            placed.changes.iter().map(|code| Change::ALL[*code as usize]).enumerate()
        {
            let change = match (change, is_before) {
                (Change::UpdateAfter, true) if rows.is_null(row) && self.has_key => None,
                (Change::UpdateAfter, true) => Some(Change::UpdateBefore),
                _ => Some(change).filter(|change| Change::removes(*change as i64) == is_before),
            };
            if change.is_some() && rows.is_null(row) {
                bail!(
                    BadRecord,
                    "{}: `{}` is null",
                    placed.describe(row),
                    if is_before { "before" } else { "after" }
                );
            }
            kept.push(change.is_some());
            changes.extend(change.map(|change| change as i64));
        }
        let kept = BooleanArray::from(kept);
        let keep = |numbers: &Int64Array| {
            Result::<_>::Ok(if numbers.is_empty() {
                numbers.clone()
            } else {
                filter(numbers, &kept)?.as_primitive().clone()
            })
        };
        let (partitions, offsets, timestamps_ms) =
            (keep(&placed.partitions)?, keep(&placed.offsets)?, keep(&placed.timestamps_ms)?);
        let placed = Placed { partitions, offsets, timestamps_ms, changes: &changes, ..*placed };
        let data = rows
            .as_struct()
            .columns()
            .iter()
            .map(|column| filter(column, &kept))
            .collect::<Result<Vec<_>, _>>()?;
        self.check_required(&placed, &data).and_then(|()| emit(&placed, data))
    }
}

/// Reads Debezium's codes, Flink's, and a flag that says whether a row is deleted.
fn change_of(op: &Value) -> Result<Change> {
    let code = match op {
        Value::Text(code) => code.trim().to_uppercase(),
        other => (*other == Value::Bool(true)).to_string().to_uppercase(),
    };
    Ok(match code.as_str() {
        "C" | "R" | "I" | "+I" | "INSERT" | "FALSE" => Change::Insert,
        "U" | "+U" | "UPDATE" | "UPSERT" | "UPDATE_AFTER" => Change::UpdateAfter,
        "-U" | "UPDATE_BEFORE" => Change::UpdateBefore,
        "D" | "-D" | "DELETE" | "TRUE" => Change::Delete,
        _ => {
            return Err(error!(
                BadRecord,
                "{} is not a kind of change",
                thawline_core::error::excerpt(&code)
            )
            .with_hint("Name the right column with 'history.op-column'."));
        }
    })
}
