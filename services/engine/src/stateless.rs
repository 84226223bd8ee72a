//! The steps that keep no state.

use std::sync::Arc;

use arrow::array::{Array, AsArray, Int64Array, UInt32Array};
use arrow::compute::take;
use arrow::datatypes::Int64Type;
use thawline_core::column::{self, Builder};
use thawline_core::{BATCH_BYTES, BATCH_ROWS, Result, Type};
use thawline_expr::{Compiled, Expr, Zone, evaluate_constant};
use thawline_sql::plan::Step;

use crate::changes::{Changes, Consumer, compile, multiply};

pub enum Stateless {
    Pass,
    Project(Vec<Compiled>),
    Filter(Compiled),
    Weigh(Compiled),
    Unnest { collection: Compiled, keep_empty: bool },
}

impl Stateless {
    pub fn new(step: &Step, zone: Zone) -> Result<Self> {
        Ok(match step {
            Step::Project(exprs) => Self::Project(compile(exprs, zone)?),
            Step::Filter(predicate) => Self::Filter(Compiled::new(predicate, zone)?),
            Step::Weigh(factor) => Self::Weigh(Compiled::new(factor, zone)?),
            Step::Unnest { collection, keep_empty } => Self::Unnest {
                collection: Compiled::new(collection, zone)?,
                keep_empty: *keep_empty,
            },
            _ => Self::Pass,
        })
    }

    pub fn apply(&self, input: &Changes, emit: Consumer) -> Result<()> {
        let Changes { batch, weights } = input;
        match self {
            Self::Pass => emit(input),
            Self::Project(exprs) => emit(&Changes {
                batch: column::batch(input.evaluate(exprs)?, input.rows())?,
                weights: weights.clone(),
            }),
            Self::Filter(predicate) => {
                emit(&input.filter(predicate.evaluate(batch)?.as_boolean())?)
            }
            Self::Weigh(factor) => {
                let factors = factor.evaluate(batch)?;
                let factors = factors.as_primitive::<Int64Type>().values().iter().enumerate();
                let weights: Vec<_> = factors
                    .map(|(row, factor)| multiply(input.weight(row), *factor))
                    .collect::<Result<_>>()?;
                emit(&Changes { batch: batch.clone(), weights: Some(weights.into()) })
            }
            Self::Unnest { collection, keep_empty } => {
                unnest(input, &collection.evaluate(batch)?, *keep_empty, emit)
            }
        }
    }
}

fn unnest(
    input: &Changes,
    collections: &dyn Array,
    keep_empty: bool,
    emit: Consumer,
) -> Result<()> {
    let lists = collections.as_list::<i32>();
    let offsets = lists.value_offsets();
    // Each output is a row of the input, and the index and position of one of its items.
    let mut outputs = (0..input.rows()).flat_map(|row| {
        let items = if lists.is_valid(row) { offsets[row]..offsets[row + 1] } else { 0..0 };
        let padding = (keep_empty && items.is_empty()).then_some(None);
        items.zip(1_i64..).map(Some).chain(padding).map(move |item| (row as u32, item))
    });
    // Every output copies its whole input row, so wide rows make short batches.
    let row_bytes = input.batch.get_array_memory_size() / input.rows() + 1;
    loop {
        let (rows, items): (Vec<_>, Vec<_>) =
            outputs.by_ref().take((BATCH_BYTES / row_bytes).clamp(1, BATCH_ROWS)).unzip();
        if rows.is_empty() {
            return Ok(());
        }
        let weights = input
            .weights
            .as_ref()
            .map(|weights| rows.iter().map(|row| weights.value(*row as usize)).collect());
        let (rows, indexes) = (
            UInt32Array::from(rows),
            items.iter().map(|item| item.map(|(index, _)| index as u32)).collect::<UInt32Array>(),
        );
        let mut columns = input
            .batch
            .columns()
            .iter()
            .map(|column| take(column, &rows, None))
            .collect::<Result<Vec<_>, _>>()?;
        columns.push(take(lists.values(), &indexes, None)?);
        columns.push(Arc::new(
            items.iter().map(|item| item.map(|(_, position)| position)).collect::<Int64Array>(),
        ));
        emit(&Changes { batch: column::batch(columns, rows.len())?, weights })?;
    }
}

pub fn values(rows: &[Vec<Expr>], types: &[Type], zone: Zone) -> Result<Changes> {
    let mut builders: Vec<_> = types.iter().map(|ty| Builder::new(&ty.kind)).collect();
    for (column, value) in rows.iter().flat_map(|row| row.iter().enumerate()) {
        builders[column].push_encoded(&mut &evaluate_constant(value, zone)?[..]);
    }
    Ok(Changes::inserts(column::batch(column::finish_all(&mut builders)?, rows.len())?))
}
