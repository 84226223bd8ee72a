//! What a partial match remembers of one value, as bytes that start out empty.

use std::collections::BTreeMap;

use thawline_core::codec::{self, NULL};
use thawline_core::{Result, bail};
use thawline_sql::plan::Function;
use thawline_sql::plan::time::{self as plan, Fold};

use crate::operators::aggregate::{Accumulator, MAX_COLLECTED_BYTES};

pub struct Register {
    pub step: plan::Register,
    /// Unless it keeps the values themselves.
    accumulator: Option<Accumulator>,
}

impl Register {
    pub fn new(step: &plan::Register) -> Self {
        let accumulator = match &step.fold {
            Fold::Aggregate(call) if call.function != Function::Collect => {
                Some(Accumulator::new(call, false))
            }
            _ => None,
        };
        Self { step: step.clone(), accumulator }
    }

    fn load<'a>(
        accumulator: &'a mut Accumulator,
        mut memory: &[u8],
    ) -> Result<&'a mut Accumulator> {
        accumulator.clear();
        if memory.is_empty() {
            Ok(accumulator)
        } else {
            accumulator.merge(&mut memory).map(|()| accumulator)
        }
    }

    /// Appends the memory after one more value.
    pub fn add(&mut self, mut memory: &[u8], value: &[u8], out: &mut Vec<u8>) -> Result<()> {
        match (&self.step.fold, &mut self.accumulator) {
            (Fold::Aggregate(_), _) if value == [NULL] => out.extend_from_slice(memory),
            (_, Some(accumulator)) => {
                Self::load(accumulator, memory)?.add_encoded(value, 1)?;
                accumulator.write(out);
            }
            (Fold::First(offset), _) if codec::values(memory).count() as u64 > *offset => {
                out.extend_from_slice(memory)
            }
            (Fold::Aggregate(_), _) if memory.len() > MAX_COLLECTED_BYTES => {
                bail!(
                    LimitExceeded,
                    "one match collects more than {} MiB of values",
                    MAX_COLLECTED_BYTES >> 20
                )
            }
            (fold, _) => {
                if matches!(fold, Fold::Last(offset) if codec::values(memory).count() as u64 > *offset)
                {
                    codec::take(&mut memory);
                }
                [memory, value].into_iter().for_each(|bytes| out.extend_from_slice(bytes));
            }
        }
        Ok(())
    }

    pub fn write_result(&mut self, memory: &[u8], out: &mut Vec<u8>) -> Result<()> {
        let nth = |offset: u64| codec::values(memory).nth(offset as usize);
        match (&self.step.fold, &mut self.accumulator) {
            (_, Some(accumulator)) => {
                Self::load(accumulator, memory)?.finish(&self.step.ty.kind, out)?
            }
            (Fold::First(offset), _) => out.extend_from_slice(nth(*offset).unwrap_or(&[NULL])),
            (Fold::Last(offset), _) => {
                out.extend_from_slice(nth(*offset).and(nth(0)).unwrap_or(&[NULL]))
            }
            (Fold::Aggregate(_), _) => {
                let mut counts = BTreeMap::<_, i64>::new();
                codec::values(memory).for_each(|value| *counts.entry(value).or_default() += 1);
                let entry = |(value, count): (&[u8], i64), out: &mut Vec<u8>| {
                    out.extend_from_slice(value);
                    codec::write_int(count, out);
                };
                codec::write_nested(out, |out| {
                    counts
                        .into_iter()
                        .for_each(|each| codec::write_nested(out, |out| entry(each, out)))
                });
            }
        }
        Ok(())
    }
}
