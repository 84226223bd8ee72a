//! Evaluates a variable's condition for one row and one partial match.
//!
//! Encoded values sort as SQL compares them, so comparisons and their connectives work on bytes. Anything
//! else goes through a batch of one row.

use std::cmp::Ordering;

use thawline_core::codec::{self, NULL};
use thawline_core::column::{self, Builder};
use thawline_core::{Kind, Result, Value, time};
use thawline_expr::{Compiled, Expr, Op, Zone};

/// Appends the encoded value of a column.
pub type Columns<'a> = &'a mut dyn FnMut(usize, &mut Vec<u8>) -> Result<()>;

pub enum Condition {
    Column(usize),
    Literal(Vec<u8>),
    /// With the outcome for less, equal and greater.
    Compare(Box<[Condition; 2]>, [bool; 3]),
    /// With the value that decides it: false for AND, true for OR.
    Connect(Vec<Condition>, bool),
    Not(Box<Condition>),
    IsNull(Box<Condition>),
    Other(Compiled, Vec<(usize, Kind)>),
}

fn are_comparable(a: &Kind, b: &Kind) -> bool {
    match (a.as_decimal(), b.as_decimal()) {
        (Some((_, a)), Some((_, b))) => a == b,
        _ => {
            a.is_text() && b.is_text()
                || a.is_timestamp()
                    && b.is_timestamp()
                    && time::unit_nanos(a) == time::unit_nanos(b)
        }
    }
}

impl Condition {
    pub fn new(expr: &Expr, zone: Zone) -> Result<Self> {
        let arg = |index: usize| Self::new(&expr.args[index], zone);
        let outcomes = match expr.name().unwrap_or_default() {
            "<" => Some([true, false, false]),
            "<=" => Some([true, true, false]),
            "=" => Some([false, true, false]),
            "<>" => Some([true, false, true]),
            ">=" => Some([false, true, true]),
            ">" => Some([false, false, true]),
            _ => None,
        };
        Ok(match (&expr.op, expr.name().unwrap_or_default(), outcomes) {
            (Op::Column(index), ..) => Self::Column(*index),
            (Op::Literal(encoded), ..) => Self::Literal(encoded.clone()),
            (.., Some(outcomes))
                if are_comparable(&expr.args[0].ty.kind, &expr.args[1].ty.kind) =>
            {
                Self::Compare([arg(0)?, arg(1)?].into(), outcomes)
            }
            (_, name @ ("AND" | "OR"), _) => {
                Self::Connect((0..expr.args.len()).map(arg).collect::<Result<_>>()?, name == "OR")
            }
            (_, "NOT", _) => Self::Not(arg(0)?.into()),
            (_, "IS NULL", _) => Self::IsNull(arg(0)?.into()),
            (_, "IS NOT NULL", _) => Self::Not(Self::IsNull(arg(0)?.into()).into()),
            _ => {
                let mut used = std::collections::BTreeMap::new();
                expr.visit(&mut |part| {
                    used.extend(part.as_column().map(|column| (column, part.ty.kind.clone())))
                });
                let compact = expr.map_columns(|column| used.range(..column).count());
                Self::Other(Compiled::new(&compact, zone)?, used.into_iter().collect())
            }
        })
    }

    /// `None` is SQL's unknown. `stack` is left as it was.
    pub fn test(&self, columns: Columns, stack: &mut Vec<u8>) -> Result<Option<bool>> {
        let start = stack.len();
        let outcome = match self {
            Self::Compare(sides, outcomes) => {
                let middle = sides[0].write(columns, stack).map(|()| stack.len())?;
                sides[1].write(columns, stack)?;
                let (left, right) = stack[start..].split_at(middle - start);
                let place = [Ordering::Less, Ordering::Equal, Ordering::Greater]
                    .iter()
                    .position(|order| *order == left.cmp(right));
                place.filter(|_| left != [NULL] && right != [NULL]).map(|place| outcomes[place])
            }
            Self::Connect(parts, decisive) => {
                let mut outcome = Some(!decisive);
                for part in parts {
                    match part.test(columns, stack)? {
                        Some(value) if value == *decisive => return Ok(Some(value)),
                        value => outcome = outcome.and(value),
                    }
                }
                outcome
            }
            Self::Not(inner) => inner.test(columns, stack)?.map(|value| !value),
            Self::IsNull(inner) => {
                inner.write(columns, stack).map(|()| Some(stack[start..] == [NULL]))?
            }
            _ => self
                .write(columns, stack)
                .map(|()| (stack[start] != NULL).then(|| codec::read_bool(&mut &stack[start..])))?,
        };
        stack.truncate(start);
        Ok(outcome)
    }

    fn write(&self, columns: Columns, out: &mut Vec<u8>) -> Result<()> {
        match self {
            Self::Column(index) => columns(*index, out)?,
            Self::Literal(encoded) => out.extend_from_slice(encoded),
            Self::Other(compiled, used) => {
                let mut array = |(index, kind): &(usize, Kind)| {
                    let (mut value, mut builder) = (Vec::new(), Builder::new(kind));
                    columns(*index, &mut value)
                        .map(|()| builder.push_encoded(&mut &value[..]))
                        .and_then(|()| builder.finish())
                };
                let batch = column::batch(used.iter().map(&mut array).collect::<Result<_>>()?, 1)?;
                codec::write(&Value::at(&compiled.evaluate(&batch)?, 0), out);
            }
            _ => codec::write(&self.test(columns, out)?.into(), out),
        }
        Ok(())
    }
}
