//! Reads the row groups of one Parquet file.

use std::fs::File;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, StructArray};
use arrow::compute::{filter, is_null, nullif};
use arrow::datatypes::{DataType, Fields};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder,
};
use thawline_core::table::ColumnRange;
use thawline_core::{BATCH_BYTES, BATCH_ROWS, Code, Error, Result, Value, error};

use crate::convert::Matcher;
use crate::shape::Shape;
use crate::{Column, Request};

pub fn local_path(location: &str) -> Option<&str> {
    let path =
        location.strip_prefix("file://").or(location.strip_prefix("file:")).unwrap_or(location);
    (!path.contains("://")).then_some(path)
}

/// Rows of one file. A column is converted when it is asked for.
pub struct Batch<'a> {
    rows: StructArray,
    columns: &'a [Column],
    matcher: &'a Matcher,
    pub path: &'a str,
    /// False when the filters rule these rows out, and only the essential columns were read.
    pub is_wanted: bool,
}

impl Batch<'_> {
    pub fn rows(&self) -> usize {
        self.rows.len()
    }

    pub fn retain(&mut self, kept: &BooleanArray) -> Result<()> {
        self.rows = filter(&self.rows, kept)?.as_struct().clone();
        Ok(())
    }

    /// Column `index` of the request. If a value does not fit, `describe` names its row.
    pub fn column(&self, index: usize, describe: &dyn Fn(usize) -> String) -> Result<ArrayRef> {
        let Column { shape, depth, .. } = &self.columns[index];
        let mut array = self.matcher.field(shape, &self.rows).map_err(|error| {
            let alone = |row| {
                self.matcher
                    .field(shape, &self.rows.slice(row, 1))
                    .err()
                    .map(|error| error.context(describe(row)))
            };
            (error.code == Code::BadRecord)
                .then(|| (0..self.rows()).find_map(alone))
                .flatten()
                .unwrap_or(error)
        })?;
        for _ in 0..*depth {
            array = nullif(array.as_struct().column(0), &is_null(&array)?)?;
        }
        Ok(array)
    }
}

fn leaf_count(data_type: &DataType) -> usize {
    match data_type {
        DataType::Struct(fields) => fields.iter().map(|field| leaf_count(field.data_type())).sum(),
        DataType::List(item) | DataType::Map(item, _) => leaf_count(item.data_type()),
        _ => 1,
    }
}

/// Adds the Parquet leaves that a shape needs, of a struct whose own start at `first`.
fn select_leaves(
    matcher: &Matcher,
    shape: &Shape,
    fields: &Fields,
    first: usize,
    leaves: &mut Vec<usize>,
) {
    let Some(index) = matcher.position(shape, fields) else { return };
    let first =
        first + fields[..index].iter().map(|field| leaf_count(field.data_type())).sum::<usize>();
    let before = leaves.len();
    match fields[index].data_type() {
        DataType::Struct(inner) => shape
            .children
            .iter()
            .for_each(|child| select_leaves(matcher, child, inner, first, leaves)),
        other => leaves.extend(first..first + leaf_count(other)),
    }
    // Some leaf must say whether the struct itself is NULL.
    leaves.extend((leaves.len() == before).then_some(first));
}

/// Whether a row group's statistics prove that no row of it lies in `range`.
fn rules_out(
    range: &ColumnRange,
    column: &Column,
    matcher: &Matcher,
    file: &ArrowReaderMetadata,
    group: usize,
) -> Option<bool> {
    let fields = file.schema().fields();
    let name = fields
        [matcher.position(&column.shape, fields).filter(|_| column.has_usable_bounds)?]
    .name();
    let statistics =
        StatisticsConverter::try_new(name, file.schema(), file.parquet_schema()).ok()?;
    let group = [file.metadata().row_group(group)];
    let encoded = |bound: ArrayRef| {
        Some(
            Value::at(
                &matcher.convert(&column.shape, &bound).ok().filter(|bound| bound.is_valid(0))?,
                0,
            )
            .encoded(),
        )
    };
    let (least, greatest) = (
        encoded(statistics.row_group_mins(group).ok()?)?,
        encoded(statistics.row_group_maxes(group).ok()?)?,
    );
    Some(
        range.low.as_ref().is_some_and(|low| greatest < *low)
            || range.high.as_ref().is_some_and(|high| least > *high),
    )
}

/// Reads every `shares`-th row group, from the `share`-th on.
pub fn read(
    path: &str,
    (share, shares): (usize, usize),
    request: &Request,
    matcher: &Matcher,
    mut visit: impl FnMut(Batch) -> Result<()>,
) -> Result<()> {
    let unreadable = |cause: &dyn std::fmt::Display| -> Error {
        error!(Storage, "cannot read the data file {path}: {cause}")
            .with_hint("If its snapshot has expired, resume the job to use the current one.")
    };
    let open = || File::open(path).map_err(|cause| unreadable(&cause));
    // Writers' own Arrow schemas differ; Parquet's types map to the same few arrays everywhere.
    let file = ArrowReaderMetadata::load(
        &open()?,
        ArrowReaderOptions::new().with_skip_arrow_metadata(true),
    )
    .map_err(|cause| unreadable(&cause))?;
    for group in (share..file.metadata().num_row_groups()).step_by(shares) {
        let is_out = |range: &ColumnRange| {
            rules_out(range, &request.columns[range.column], matcher, &file, group) == Some(true)
        };
        let is_wanted = request.wanted.iter().any(|ranges| !ranges.iter().any(is_out));
        let mut leaves = Vec::new();
        for column in
            &request.columns[..if is_wanted { request.columns.len() } else { request.essential }]
        {
            select_leaves(matcher, &column.shape, file.schema().fields(), 0, &mut leaves);
        }
        let metadata = file.metadata().row_group(group);
        let row_bytes =
            leaves.iter().map(|leaf| metadata.column(*leaf).uncompressed_size()).sum::<i64>()
                / metadata.num_rows().max(1);
        let reader = ParquetRecordBatchReaderBuilder::new_with_metadata(open()?, file.clone())
            .with_row_groups(vec![group])
            .with_projection(ProjectionMask::leaves(file.parquet_schema(), leaves))
            .with_batch_size((BATCH_BYTES / (row_bytes as usize + 1)).clamp(1, BATCH_ROWS));
        for rows in reader.build().map_err(|cause| unreadable(&cause))? {
            let rows = rows.map_err(|cause| unreadable(&cause))?;
            let rows = if rows.num_columns() == 0 {
                StructArray::new_empty_fields(rows.num_rows(), None)
            } else {
                rows.into()
            };
            visit(Batch { rows, columns: &request.columns, matcher, path, is_wanted })?;
        }
    }
    Ok(())
}
