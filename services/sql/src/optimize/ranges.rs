//! Tells each source which ranges of its columns any consumer wants, so that a lake can skip data.

use thawline_core::table::{ColumnRange, SourceColumn};
use thawline_expr::{Expr, Zone, evaluate_constant};

use crate::plan::{Node, NodeId, Step};

/// Beyond this many alternatives for one node, every row is taken as wanted.
const MAX_ALTERNATIVES: usize = 16;

/// `column <operator> other`, with the column on the left, for a column that `is_wanted`.
pub fn comparison(
    conjunct: &Expr,
    is_wanted: impl Fn(usize) -> bool,
) -> Option<(usize, &'static str, &Expr)> {
    const OPERATORS: [&str; 5] = ["<", "<=", "=", ">=", ">"];
    let operator = OPERATORS.iter().position(|operator| Some(*operator) == conjunct.name())?;
    (0..2).find_map(|side| {
        let column = conjunct.args[side].as_column().filter(|column| is_wanted(*column))?;
        Some((
            column,
            OPERATORS[if side == 0 { operator } else { 4 - operator }],
            &conjunct.args[1 - side],
        ))
    })
}

fn range(conjunct: &Expr, zone: Zone) -> Option<ColumnRange> {
    let (column, operator, other) =
        comparison(conjunct, |_| true).filter(|(.., other)| other.is_constant())?;
    let value = evaluate_constant(other, zone).ok()?;
    Some(ColumnRange {
        column,
        low: (!operator.starts_with('<')).then(|| value.clone()),
        high: (!operator.starts_with('>')).then_some(value),
    })
}

fn restate(ranges: &[ColumnRange], place: impl Fn(usize) -> Option<usize>) -> Vec<ColumnRange> {
    ranges
        .iter()
        .filter_map(|range| Some(ColumnRange { column: place(range.column)?, ..range.clone() }))
        .collect()
}

pub fn find_ranges(nodes: &mut [Node], zone: Zone) {
    let mut wanted: Vec<Vec<Vec<ColumnRange>>> = vec![Vec::new(); nodes.len()];
    for id in (0..nodes.len()).rev() {
        let mut alternatives = std::mem::take(&mut wanted[id]);
        if alternatives.is_empty() || alternatives.len() > MAX_ALTERNATIVES {
            alternatives = vec![Vec::new()];
        }
        let each = |change: &dyn Fn(&[ColumnRange]) -> Vec<ColumnRange>| {
            alternatives.iter().map(|ranges| change(ranges)).collect::<Vec<_>>()
        };
        let Node { step, inputs, .. } = &mut nodes[id];
        let below = match step {
            Step::Filter(predicate) => {
                let own: Vec<_> = predicate
                    .clone()
                    .conjuncts()
                    .iter()
                    .filter_map(|conjunct| range(conjunct, zone))
                    .collect();
                each(&|ranges| [ranges, &own].concat())
            }
            Step::Project(exprs) => {
                each(&|ranges| restate(ranges, |column| exprs[column].as_column()))
            }
            // Every row moves the watermark, wanted or not.
            Step::Source { watermark: Some(_), .. } => continue,
            Step::Source { scan, .. } => {
                let declared = |column: usize| {
                    if let SourceColumn::Declared(index) = scan.columns[column] {
                        Some(index)
                    } else {
                        None
                    }
                };
                scan.wanted = each(&|ranges| restate(ranges, declared));
                continue;
            }
            _ => vec![Vec::new()],
        };
        inputs.iter().for_each(|input: &NodeId| wanted[*input].extend(below.clone()));
    }
}
