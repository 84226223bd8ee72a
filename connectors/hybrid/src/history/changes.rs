//! The kinds of change that a lake's rows record.

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray};
use thawline_core::table::Change;
use thawline_core::{Result, Value, bail, error};

use crate::assemble::Placed;

/// The `before` rows of updates and deletes, or the `after` rows of inserts and updates.
pub fn unwrap(
    placed: &Placed,
    rows: &ArrayRef,
    (is_before, has_key): (bool, bool),
    describe: &dyn Fn(usize) -> String,
) -> Result<Placed> {
    let (mut kept, mut changes) = (Vec::new(), Vec::new());
    for (row, code) in placed.changes.values().iter().enumerate() {
        let change = match (Change::ALL[*code as usize], is_before) {
            (Change::UpdateAfter, true) if rows.is_null(row) && has_key => None,
            (Change::UpdateAfter, true) => Some(Change::UpdateBefore),
            (change, _) => Some(change).filter(|_| Change::removes(*code) == is_before),
        };
        if change.is_some() && rows.is_null(row) {
            bail!(
                BadRecord,
                "{}: `{}` is null",
                describe(row),
                if is_before { "before" } else { "after" }
            );
        }
        kept.push(change.is_some());
        changes.extend(change.map(|change| change as i64));
    }
    let mut placed = Placed { data: rows.as_struct().columns().to_vec(), ..placed.clone() };
    placed.retain(&BooleanArray::from(kept))?;
    Ok(Placed { changes: changes.into(), ..placed })
}

/// Reads Debezium's codes, Flink's, and a flag that says whether a row is deleted.
pub fn change_of(op: &Value) -> Result<Change> {
    let code = match op {
        Value::Text(code) => code.trim().to_uppercase(),
        other => (*other == Value::Bool(true)).to_string().to_uppercase(),
    };
    Ok(match code.as_str() {
        "C" | "R" | "I" | "+I" | "INSERT" | "FALSE" => Change::Insert,
        "U" | "+U" | "UPDATE" | "UPSERT" | "UPDATE_AFTER" => Change::UpdateAfter,
        "-U" | "UPDATE_BEFORE" => Change::UpdateBefore,
        "D" | "-D" | "DELETE" | "TRUE" => Change::Delete,
        _ => {
            return Err(error!(
                BadRecord,
                "{} is not a kind of change",
                thawline_core::error::excerpt(&code)
            )
            .with_hint("Name the right column with 'history.op-column'."));
        }
    })
}
