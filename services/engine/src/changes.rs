//! Rows with signed weights: +1 inserts a row and -1 retracts it.

use arrow::array::{ArrayRef, AsArray, BooleanArray, Int64Array, RecordBatch};
use arrow::compute::FilterBuilder;
use thawline_core::{Result, column};
use thawline_expr::{Compiled, Expr, Zone};

#[derive(Clone)]
pub struct Changes {
    pub batch: RecordBatch,
    /// `None` when every weight is +1.
    pub weights: Option<Int64Array>,
}

/// Takes batches as a step makes them.
pub type Consumer<'a> = &'a mut dyn FnMut(&Changes) -> Result<()>;

impl Changes {
    pub fn inserts(batch: RecordBatch) -> Self {
        Self { batch, weights: None }
    }

    pub fn rows(&self) -> usize {
        self.batch.num_rows()
    }

    #[inline]
    pub fn weight(&self, row: usize) -> i64 {
        self.weights.as_ref().map_or(1, |weights| weights.value(row))
    }

    pub fn row(&self, row: usize) -> Self {
        Self {
            batch: self.batch.slice(row, 1),
            weights: self.weights.as_ref().map(|weights| weights.slice(row, 1)),
        }
    }

    pub fn filter(&self, kept: &BooleanArray) -> Result<Self> {
        let kept = FilterBuilder::new(kept).optimize().build();
        let columns = self
            .batch
            .columns()
            .iter()
            .map(|column| kept.filter(column))
            .collect::<Result<_, _>>()?;
        let weights = self.weights.as_ref().map(|weights| kept.filter(weights)).transpose()?;
        Ok(Self {
            batch: column::batch(columns, kept.count())?,
            weights: weights.map(|weights| weights.as_primitive().clone()),
        })
    }

    pub fn columns<'a>(&'a self, indexes: &'a [usize]) -> impl Iterator<Item = &'a ArrayRef> {
        indexes.iter().map(|index| self.batch.column(*index))
    }

    pub fn evaluate(&self, exprs: &[Compiled]) -> Result<Vec<ArrayRef>> {
        exprs.iter().map(|expr| expr.evaluate(&self.batch)).collect()
    }
}

pub fn compile<'a>(exprs: impl IntoIterator<Item = &'a Expr>, zone: Zone) -> Result<Vec<Compiled>> {
    exprs.into_iter().map(|expr| Compiled::new(expr, zone)).collect()
}

pub fn multiply(weight: i64, factor: i64) -> Result<i64> {
    weight.checked_mul(factor).ok_or_else(|| {
        thawline_core::error!(BadRecord, "overflow: a row has more copies than a BIGINT counts")
    })
}
