//! The running value of one aggregate call. The same encoding is a partial result in the shuffle
//! and the stored state.

use thawline_core::codec::{self, ColumnEncoder, NULL, Values};
use thawline_core::{Kind, Result, decimal, error};
use thawline_sql::plan::{AggregateCall, Function};

use super::exact_sum::ExactSum;
use crate::operators::replace;

#[derive(Clone)]
pub enum Accumulator {
    Count(i64),
    Sum {
        count: i64,
        total: i128,
    },
    FloatSum {
        count: i64,
        total: Box<ExactSum>,
    },
    Spread {
        count: i64,
        sums: Box<[ExactSum; 2]>,
    },
    /// The best encoded value; empty when there is none.
    Extreme {
        is_max: bool,
        best: Vec<u8>,
    },
    /// The same for integers, without going through bytes.
    IntExtreme {
        is_max: bool,
        best: Option<i64>,
    },
}

fn overflow(kind: &Kind) -> thawline_core::Error {
    error!(BadRecord, "overflow: a sum does not fit {kind}")
}

#[inline]
fn add_exact(total: &mut i128, term: Option<i128>) -> Result<()> {
    *total = term
        .and_then(|term| total.checked_add(term))
        .ok_or_else(|| overflow(&Kind::Decimal(38, 0)))?;
    Ok(())
}

#[inline]
fn offer_int(best: &mut Option<i64>, is_max: bool, value: i64) {
    *best = Some(best.map_or(value, |best| if is_max { best.max(value) } else { best.min(value) }));
}

#[inline]
pub fn offer(best: &mut Vec<u8>, is_max: bool, value: &[u8]) {
    if best.is_empty() || (*value > **best) == is_max {
        replace(best, value);
    }
}

impl Accumulator {
    /// `is_retractable` extremes are looked up again in a multiset, by their bytes.
    pub fn new(call: &AggregateCall, is_retractable: bool) -> Self {
        let is_max = call.function == Function::Max;
        match call.function {
            Function::Count | Function::Collect => Self::Count(0),
            Function::Sum if call.ty.kind.is_approximate() => {
                Self::FloatSum { count: 0, total: Box::default() }
            }
            Function::Sum => Self::Sum { count: 0, total: 0 },
            Function::Spread => Self::Spread { count: 0, sums: Box::default() },
            _ if call.ty.kind.arrow() == arrow::datatypes::DataType::Int64 && !is_retractable => {
                Self::IntExtreme { is_max, best: None }
            }
            Function::Min | Function::Max => Self::Extreme { is_max, best: Vec::new() },
        }
    }

    #[inline]
    pub fn clear(&mut self) {
        match self {
            Self::Count(count) => *count = 0,
            Self::Sum { count, total } => (*count, *total) = (0, 0),
            Self::FloatSum { count, total } => {
                *count = 0;
                total.clear();
            }
            Self::Spread { count, sums } => {
                *count = 0;
                sums.iter_mut().for_each(ExactSum::clear);
            }
            Self::Extreme { best, .. } => best.clear(),
            Self::IntExtreme { best, .. } => *best = None,
        }
    }

    /// Adds one row of a column; `None` stands for `COUNT(*)`.
    #[inline(always)]
    pub fn add(
        &mut self,
        column: Option<&ColumnEncoder>,
        row: usize,
        weight: i64,
        scratch: &mut Vec<u8>,
    ) -> Result<()> {
        match (self, column.map(ColumnEncoder::values)) {
            _ if column.is_some_and(|column| column.is_null(row)) => {}
            (Self::Count(count), _) => *count += weight,
            (Self::Sum { count, total }, Some(Values::Int(values))) => {
                *count += weight;
                add_exact(total, Some(i128::from(values[row]) * i128::from(weight)))?;
            }
            (Self::IntExtreme { is_max, best }, Some(Values::Int(values))) => {
                offer_int(best, *is_max, values[row])
            }
            (this, _) => {
                scratch.clear();
                column.expect("only COUNT has no argument").write(row, scratch);
                this.add_encoded(scratch, weight)?;
            }
        }
        Ok(())
    }

    /// Adds a value that is not NULL.
    pub fn add_encoded(&mut self, mut value: &[u8], weight: i64) -> Result<()> {
        match self {
            Self::Count(count) => *count += weight,
            Self::Sum { count, total } => {
                *count += weight;
                let term = codec::read_wide(&mut value);
                add_exact(
                    total,
                    if weight == 1 { Some(term) } else { term.checked_mul(weight.into()) },
                )?;
            }
            Self::FloatSum { count, total } => {
                *count += weight;
                total.add(codec::read_float(&mut value), weight);
            }
            Self::Spread { count, sums } => {
                *count += weight;
                let term = codec::read_float(&mut value);
                sums[0].add(term, weight);
                sums[1].add_square(term, weight);
            }
            Self::Extreme { is_max, best } => offer(best, *is_max, value),
            Self::IntExtreme { is_max, best } => {
                offer_int(best, *is_max, codec::read_int(&mut value))
            }
        }
        Ok(())
    }

    #[inline]
    pub fn write(&self, out: &mut Vec<u8>) {
        match self {
            Self::Count(count) | Self::IntExtreme { best: Some(count), .. } => {
                codec::write_int(*count, out)
            }
            Self::Sum { count, total } => {
                codec::write_int(*count, out);
                codec::write_wide(*total, out);
            }
            Self::FloatSum { count, total } => {
                codec::write_int(*count, out);
                total.write(out);
            }
            Self::Spread { count, sums } => {
                codec::write_int(*count, out);
                sums.iter().for_each(|sum| sum.write(out));
            }
            Self::Extreme { best, .. } if !best.is_empty() => out.extend_from_slice(best),
            Self::Extreme { .. } | Self::IntExtreme { .. } => out.push(NULL),
        }
    }

    /// Adds what [`Self::write`] wrote at the front of `input`.
    #[inline]
    pub fn merge(&mut self, input: &mut &[u8]) -> Result<()> {
        match self {
            Self::Count(count) => *count += codec::read_int(input),
            Self::Sum { count, total } => {
                *count += codec::read_int(input);
                add_exact(total, Some(codec::read_wide(input)))?;
            }
            Self::FloatSum { count, total } => {
                *count += codec::read_int(input);
                total.merge(input);
            }
            Self::Spread { count, sums } => {
                *count += codec::read_int(input);
                sums.iter_mut().for_each(|sum| sum.merge(input));
            }
            _ if codec::skip_null(input) => {}
            Self::Extreme { is_max, best } => offer(best, *is_max, codec::take(input)),
            Self::IntExtreme { is_max, best } => offer_int(best, *is_max, codec::read_int(input)),
        }
        Ok(())
    }

    /// Writes the call's result, of type `kind`.
    #[inline]
    pub fn finish(&self, kind: &Kind, out: &mut Vec<u8>) -> Result<()> {
        match self {
            Self::Sum { count: ..=0, .. }
            | Self::FloatSum { count: ..=0, .. }
            | Self::Spread { count: ..=0, .. } => out.push(NULL),
            Self::Sum { total, .. } => {
                let fits = if let Kind::Decimal(precision, _) = kind {
                    decimal::fits(*total, *precision)
                } else {
                    i64::try_from(*total).is_ok()
                };
                codec::write_wide(fits.then_some(*total).ok_or_else(|| overflow(kind))?, out);
            }
            Self::FloatSum { total, .. } if *kind == Kind::Float => {
                codec::write_float((total.total()? as f32).into(), out)
            }
            Self::FloatSum { total, .. } => codec::write_float(total.total()?, out),
            Self::Spread { count, sums } => {
                codec::write_float(ExactSum::spread(*count, &sums[0], &sums[1])?, out)
            }
            _ => self.write(out),
        }
        Ok(())
    }
}
