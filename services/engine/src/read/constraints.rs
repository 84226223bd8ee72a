//! What a read knows of the rows it wants, in a form that compares with stored bytes.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use thawline_core::codec::{self, AFTER_ALL, NULL};
use thawline_core::{Kind, Result, Value};
use thawline_expr::Expr;
use thawline_sql::comparison;

#[derive(Clone, Debug, Default)]
pub struct Constraints {
    /// By column: its encoded value is one of these.
    pub listed: BTreeMap<usize, BTreeSet<Vec<u8>>>,
    /// By column: its encoded value lies in this range.
    pub bounds: BTreeMap<usize, Range<Vec<u8>>>,
}

/// A condition that compares a column with constants.
pub struct Restriction<'a> {
    column: usize,
    operator: &'static str,
    constants: Vec<&'a Expr>,
}

impl<'a> Restriction<'a> {
    pub fn of(conjunct: &'a Expr) -> Option<Self> {
        let restriction = match (conjunct.name()?, comparison(conjunct, |_| true)) {
            (_, Some((column, operator, other))) => {
                Self { column, operator, constants: vec![other] }
            }
            ("IN", _) => Self {
                column: conjunct.args[0].as_column()?,
                operator: "=",
                constants: conjunct.args[1..].iter().collect(),
            },
            (operator @ ("IS NULL" | "IS NOT NULL"), _) => {
                let operator = if operator == "IS NULL" { "IS NULL" } else { "IS NOT NULL" };
                Self { column: conjunct.args[0].as_column()?, operator, constants: Vec::new() }
            }
            ("$LIKE", _) => Self {
                column: conjunct.args[0].as_column()?,
                operator: "LIKE",
                constants: vec![&conjunct.args[1]],
            },
            ("OR", _) => {
                let choices: Vec<_> = conjunct.args.iter().map(Self::of).collect::<Option<_>>()?;
                let column = choices[0].column;
                choices
                    .iter()
                    .all(|choice| (choice.column, choice.operator) == (column, "="))
                    .then_some(())?;
                Self {
                    column,
                    operator: "=",
                    constants: choices.into_iter().flat_map(|choice| choice.constants).collect(),
                }
            }
            _ => return None,
        };
        restriction.constants.iter().all(|constant| constant.is_constant()).then_some(restriction)
    }
}

/// The least and the greatest encoding of values equal to this one; `None` if nothing is.
fn equals(encoded: Vec<u8>, kind: &Kind) -> Option<[Vec<u8>; 2]> {
    match kind.is_approximate().then(|| codec::read(&mut &encoded[..], kind)) {
        Some(Value::Float(0.0)) => Some([-0.0, 0.0].map(|zero| Value::Float(zero).encoded())),
        Some(Value::Float(value)) if value.is_nan() => None,
        _ => (encoded != [NULL]).then(|| [encoded.clone(), encoded]),
    }
}

impl Constraints {
    pub fn list(&mut self, column: usize, values: BTreeSet<Vec<u8>>) {
        self.listed
            .entry(column)
            .and_modify(|known| known.retain(|value| values.contains(value)))
            .or_insert(values);
    }

    fn bound(&mut self, column: usize, range: Range<Vec<u8>>) {
        let known = self.bounds.entry(column).or_insert(range.clone());
        *known = known.start.clone().max(range.start)..known.end.clone().min(range.end);
    }

    /// Adds what the restriction says. False if rows must still be tested against it.
    pub fn restrict(
        &mut self,
        restriction: &Restriction,
        evaluate: impl Fn(&Expr) -> Result<Vec<u8>>,
    ) -> Result<bool> {
        let column = restriction.column;
        let values = restriction
            .constants
            .iter()
            .map(|constant| Ok(equals(evaluate(constant)?, &constant.ty.kind)));
        let mut values = values.filter_map(Result::transpose).collect::<Result<Vec<_>>>()?;
        let after = |value: Vec<u8>| [value, vec![AFTER_ALL]].concat();
        let is_double =
            restriction.constants.iter().any(|constant| constant.ty.kind.is_approximate());
        // NULL sorts below every value and NaN above, and neither compares.
        let (first, end) = (
            after(vec![NULL]),
            after(if is_double { Value::Float(f64::INFINITY).encoded() } else { Vec::new() }),
        );
        match (restriction.operator, values.pop()) {
            ("IS NULL", _) => self.list(column, [vec![NULL]].into()),
            ("IS NOT NULL", _) => self.bound(column, first..end),
            ("LIKE", Some([pattern, _])) => {
                // The encoding of a prefix, less its end, begins the encoding of every match.
                let plain = pattern.iter().take_while(|byte| !b"%_\\\0".contains(byte)).count();
                self.bound(column, pattern[..plain].to_vec()..after(pattern[..plain].to_vec()));
                return Ok(pattern[plain..] == *b"%\0");
            }
            ("<", Some([least, _])) => self.bound(column, first..least),
            ("<=", Some([_, greatest])) => self.bound(column, first..after(greatest)),
            (">", Some([_, greatest])) => self.bound(column, after(greatest)..end),
            (">=", Some([least, _])) => self.bound(column, least..end),
            (_, last) => self.list(column, values.into_iter().chain(last).flatten().collect()),
        }
        Ok(true)
    }

    /// The same constraints on other columns; those with no `place` are dropped.
    pub fn moved(&self, place: impl Fn(usize) -> Option<usize>) -> Self {
        let mut moved = Self::default();
        self.listed.iter().for_each(|(column, values)| {
            place(*column).into_iter().for_each(|column| moved.list(column, values.clone()))
        });
        self.bounds.iter().for_each(|(column, range)| {
            place(*column).into_iter().for_each(|column| moved.bound(column, range.clone()))
        });
        moved
    }

    /// Whether a row of encoded values meets them all.
    pub fn admits(&self, row: &[&[u8]]) -> bool {
        self.listed.iter().all(|(column, values)| values.contains(row[*column]))
            && self
                .bounds
                .iter()
                .all(|(column, range)| (&range.start[..]..&range.end[..]).contains(&row[*column]))
    }
}
