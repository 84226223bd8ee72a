//! Rows as an Arrow IPC stream, in the types that Arrow's users expect.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, ListArray, MapArray, RecordBatch, StructArray, new_null_array,
};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Decimal128Type, Field as ArrowField, TimeUnit};
use arrow::ipc::writer::StreamWriter;
use thawline_core::column::{self, Builder};
use thawline_core::{Field, Kind, Result, time};
use thawline_engine::read::Rows;

pub fn stream(rows: &Rows, fields: &[Field]) -> Result<Vec<u8>> {
    let mut builders: Vec<_> = fields.iter().map(|field| Builder::new(&field.ty.kind)).collect();
    for mut row in rows.iter() {
        builders.iter_mut().for_each(|builder| builder.push_encoded(&mut row));
    }
    let batch = RecordBatch::from(named(fields, &column::finish_all(&mut builders)?, None, false)?);
    let mut writer = StreamWriter::try_new(Vec::new(), &batch.schema())?;
    writer.write(&batch)?;
    Ok(writer.into_inner()?)
}

/// A struct of typed columns. Arrow wants the first field of a map's entries never to be null.
fn named(
    fields: &[Field],
    columns: &[ArrayRef],
    nulls: Option<arrow::buffer::NullBuffer>,
    is_entry: bool,
) -> Result<StructArray> {
    let columns = fields
        .iter()
        .zip(columns)
        .map(|(field, column)| typed(column, &field.ty.kind))
        .collect::<Result<Vec<_>>>()?;
    let describe = |(index, column): (usize, &ArrayRef)| {
        ArrowField::new(
            &fields[index].name,
            column.data_type().clone(),
            !is_entry || index > 0 || column.null_count() > 0,
        )
    };
    Ok(StructArray::try_new(columns.iter().enumerate().map(describe).collect(), columns, nulls)?)
}

fn typed(array: &ArrayRef, kind: &Kind) -> Result<ArrayRef> {
    let unit =
        if time::unit_nanos(kind) == 1 { TimeUnit::Nanosecond } else { TimeUnit::Microsecond };
    let through_int = |to| Ok(cast(&cast(array, &DataType::Int32)?, &to)?);
    let to = match kind {
        Kind::Null => return Ok(new_null_array(&DataType::Null, array.len())),
        Kind::TinyInt => DataType::Int8,
        Kind::SmallInt => DataType::Int16,
        Kind::Int => DataType::Int32,
        Kind::Float => DataType::Float32,
        Kind::Date => return through_int(DataType::Date32),
        Kind::Time(_) => return through_int(DataType::Time32(TimeUnit::Millisecond)),
        Kind::Timestamp(_) => DataType::Timestamp(unit, None),
        Kind::TimestampLtz(_) => DataType::Timestamp(unit, Some("UTC".into())),
        Kind::IntervalMillis => DataType::Duration(TimeUnit::Millisecond),
        Kind::Decimal(precision, scale) => {
            return Ok(Arc::new(
                array
                    .as_primitive::<Decimal128Type>()
                    .clone()
                    .with_precision_and_scale(*precision, *scale as i8)?,
            ));
        }
        Kind::Row(fields) => {
            return Ok(Arc::new(named(
                fields,
                array.as_struct().columns(),
                array.nulls().cloned(),
                false,
            )?));
        }
        _ => {
            return kind.item().map_or(Ok(array.clone()), |item| {
                collection(array.as_list(), &item.kind, kind.entry().is_some())
            });
        }
    };
    Ok(cast(array, &to)?)
}

/// A map with a NULL key, which Arrow does not allow, is a list of entries.
fn collection(list: &ListArray, item: &Kind, is_map: bool) -> Result<ArrayRef> {
    let (offsets, nulls) = (list.offsets().clone(), list.nulls().cloned());
    if let Kind::Row(fields) = item
        && is_map
        && list.values().as_struct().column(0).null_count() == 0
    {
        let entries = named(fields, list.values().as_struct().columns(), None, true)?;
        let field = ArrowField::new("entries", entries.data_type().clone(), false);
        return Ok(Arc::new(MapArray::try_new(field.into(), offsets, entries, nulls, false)?));
    }
    let items = typed(list.values(), item)?;
    Ok(Arc::new(ListArray::try_new(
        ArrowField::new_list_field(items.data_type().clone(), true).into(),
        offsets,
        items,
        nulls,
    )?))
}
