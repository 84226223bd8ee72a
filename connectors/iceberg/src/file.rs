//! Reads the row groups of one Parquet file.

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Int64Array, StructArray};
use arrow::compute::{filter, is_null, nullif};
use arrow::datatypes::{DataType, Fields};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder,
};
use thawline_core::table::ColumnRange;
use thawline_core::{BATCH_BYTES, BATCH_ROWS, Code, Result, Value};

use crate::chunks::Chunks;
use crate::convert::Matcher;
use crate::deletes::Sieve;
use crate::listing::File;
use crate::shape::Shape;
use crate::storage::unreadable;
use crate::{Column, Lake, Request};

/// Rows of one file. A column is converted when it is asked for.
#[derive(Clone)]
pub struct Batch<'a> {
    rows: StructArray,
    /// The number of the first row, or of each once some are gone.
    numbers: Result<i64, Int64Array>,
    pub(crate) columns: &'a [Column],
    matcher: &'a Matcher<'a>,
    pub path: &'a str,
    /// False when the filters rule these rows out, and only the essential columns were read.
    pub is_wanted: bool,
}

impl Batch<'_> {
    pub fn rows(&self) -> usize {
        self.rows.len()
    }

    /// Sets each row apart from all others in the snapshot. Later commits have higher numbers.
    pub fn numbers(&self) -> Int64Array {
        self.numbers.clone().map_or_else(
            |each| each,
            |first| Int64Array::from_iter_values(first..first + self.rows() as i64),
        )
    }

    pub fn retain(&mut self, kept: &BooleanArray) -> Result<()> {
        if kept.true_count() < self.rows() {
            self.numbers = Err(filter(&self.numbers(), kept)?.as_primitive().clone());
            self.rows = filter(&self.rows, kept)?.as_struct().clone();
        }
        Ok(())
    }

    /// Column `index` of the request. If a value does not fit, `describe` names its row.
    pub fn column(&self, index: usize, describe: &dyn Fn(usize) -> String) -> Result<ArrayRef> {
        self.convert(&self.columns[index], describe)
    }

    pub(crate) fn convert_all(&self, columns: &[Column]) -> Result<Vec<ArrayRef>> {
        columns.iter().map(|column| self.convert(column, &|_| self.path.to_owned())).collect()
    }

    fn convert(
        &self,
        Column { shape, depth, .. }: &Column,
        describe: &dyn Fn(usize) -> String,
    ) -> Result<ArrayRef> {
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

pub struct Reader<'a> {
    lake: &'a Lake,
    file: &'a File,
    chunks: Chunks,
    footer: ArrowReaderMetadata,
}

impl<'a> Reader<'a> {
    pub fn open(lake: &'a Lake, file: &'a File, opened: Option<Chunks>) -> Result<Self> {
        let chunks =
            opened.map_or_else(|| Chunks::open(&lake.storage, &file.location, file.bytes), Ok)?;
        // Writers' own Arrow schemas differ; Parquet's types map to the same few arrays everywhere.
        let footer = ArrowReaderMetadata::load(
            &chunks,
            ArrowReaderOptions::new().with_skip_arrow_metadata(true),
        );
        Ok(Self {
            lake,
            file,
            footer: footer.map_err(|cause| unreadable(&file.location, cause))?,
            chunks,
        })
    }

    /// Reads every `shares`-th row group, from the `share`-th on. `number` is the file's place in
    /// its snapshot.
    pub fn read(
        &self,
        (share, shares): (usize, usize),
        request: &Request,
        (number, sieve): (usize, &Sieve),
        mut visit: impl FnMut(Batch) -> Result<()>,
    ) -> Result<()> {
        let (footer, path) = (&self.footer, self.file.location.as_str());
        let matcher =
            &Matcher { mapped_names: &self.lake.mapped_names, constants: &self.file.constants };
        let mut end = 0;
        for (group, metadata) in footer.metadata().row_groups().iter().enumerate() {
            let mut first = end;
            end += metadata.num_rows();
            if group % shares != share {
                continue;
            }
            let is_out = |range: &ColumnRange| {
                rules_out(range, &request.columns[range.column], matcher, footer, group)
                    == Some(true)
            };
            let is_wanted = request.wanted.iter().any(|ranges| !ranges.iter().any(is_out));
            let columns = &request.columns
                [..if is_wanted { request.columns.len() } else { request.essential }];
            let mut leaves = Vec::new();
            for column in columns.iter().chain(sieve.keys.iter().flat_map(|keys| &keys.columns)) {
                select_leaves(matcher, &column.shape, footer.schema().fields(), 0, &mut leaves);
            }
            leaves.sort_unstable();
            leaves.dedup();
            let chunks = || leaves.iter().map(|leaf| metadata.column(*leaf));
            let row_bytes = chunks().map(|chunk| chunk.uncompressed_size()).sum::<i64>()
                / metadata.num_rows().max(1);
            let ranges = chunks()
                .map(|chunk| chunk.byte_range())
                .map(|(start, length)| start..start + length);
            let bytes = self.chunks.with(&self.lake.storage, self.file, ranges)?;
            let reader = ParquetRecordBatchReaderBuilder::new_with_metadata(bytes, footer.clone())
                .with_row_groups(vec![group])
                .with_projection(ProjectionMask::leaves(footer.parquet_schema(), leaves))
                .with_batch_size((BATCH_BYTES / (row_bytes as usize + 1)).clamp(1, BATCH_ROWS));
            for rows in reader.build().map_err(|cause| unreadable(path, cause))? {
                let rows = rows.map_err(|cause| unreadable(path, cause))?;
                let count = rows.num_rows();
                let rows = if rows.num_columns() == 0 {
                    StructArray::new_empty_fields(count, None)
                } else {
                    rows.into()
                };
                let numbers = Ok(((number as i64) << 32) + first);
                let mut batch =
                    Batch { rows, numbers, columns: &request.columns, matcher, path, is_wanted };
                sieve.apply(&mut batch, first as u64).and_then(|()| visit(batch))?;
                first += count as i64;
            }
        }
        Ok(())
    }
}
