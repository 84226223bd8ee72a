//! Turns the partitions' watermarks into those of the plan's steps.

mod alignment;
mod keeper;

use std::collections::BTreeSet;

pub use alignment::Alignment;
pub use keeper::Timekeeper;
use thawline_core::table::{END_OF_TIME, NO_WATERMARK, SourceColumn};
use thawline_hybrid::{Standing, Table};
use thawline_sql::plan::Plan;

/// With fewer than this to read, reading them in any order costs little state.
const MANY_RECORDS: i64 = 50_000;

/// A plan, and the table of each of its scans.
type Scans<'a> = (&'a Plan, &'a [Table]);
/// Partitions, each with the place of its standing.
pub type Idle = BTreeSet<(usize, usize)>;

pub fn has_watermark(plan: &Plan, scan: usize) -> bool {
    plan.scans().nth(scan).is_some_and(|(_, scan)| scan.columns.contains(&SourceColumn::Watermark))
}

/// The least watermark among the partitions that are not idle, and whose it is; if all are, the greatest.
pub fn least<'a>(
    standings: impl Iterator<Item = (usize, &'a Standing)> + Clone,
    idle: &Idle,
) -> Option<(i64, Option<usize>)> {
    let all = || {
        standings.clone().flat_map(|(table, standing)| {
            (0..standing.partitions.len()).map(move |number| {
                (standing.watermark_ms(number), number, idle.contains(&(table, number)))
            })
        })
    };
    let active = all()
        .filter(|(.., is_idle)| !is_idle)
        .min()
        .map(|(at_ms, number, _)| (at_ms, Some(number)));
    active.or_else(|| all().max().map(|(at_ms, ..)| (at_ms, None)))
}

/// For each of the plan's clocked nodes. No table counts as further than `most_ms`.
fn watermarks_ms(
    (plan, scanned): Scans,
    tables: &[Standing],
    idle: &Idle,
    most_ms: i64,
) -> Vec<i64> {
    let of_scan = |(scan, table): (usize, &Table)| match least(
        tables.iter().enumerate().filter(|(_, standing)| standing.scan == scan),
        idle,
    ) {
        _ if !has_watermark(plan, scan) => (END_OF_TIME, false),
        Some((at_ms, holder)) => (at_ms, holder.is_none()),
        None if table.is_open() => (NO_WATERMARK, table.idle_timeout().is_some()),
        None => (END_OF_TIME, false),
    };
    let scans = scanned
        .iter()
        .enumerate()
        .map(of_scan)
        .map(|(at_ms, is_idle)| (at_ms.min(most_ms), is_idle));
    plan.watermarks_ms(&scans.collect::<Vec<_>>())
}

/// In history, a partition is idle if its last record is a timeout older than the job's newest. Otherwise an
/// empty one would keep every window of the past open until the job had been live for that long.
fn idle_in_history(scanned: &[Table], tables: &[Standing]) -> Idle {
    let (mut idle, partitions) =
        (Idle::new(), tables.iter().flat_map(|standing| &standing.partitions));
    let newest_ms = partitions.map(|partition| partition.max_timestamp_ms).max().unwrap_or(0);
    let rows: u64 = tables.iter().map(|standing| standing.history_rows).sum();
    for (table, standing) in tables.iter().enumerate() {
        let Some(timeout) = scanned[standing.scan].idle_timeout() else { continue };
        for (number, partition) in standing.partitions.iter().enumerate() {
            let is_old = partition.max_timestamp_ms > 0
                && newest_ms - partition.max_timestamp_ms > timeout.as_millis() as i64;
            let is_empty = partition.watermark_ms.is_none() && rows > MANY_RECORDS as u64;
            idle.extend(
                ((is_old || is_empty) && standing.bounds.is_none()).then_some((table, number)),
            );
        }
    }
    idle
}

/// The watermarks at which a bootstrap stops.
pub fn after_history((plan, scanned): Scans, tables: &[Standing]) -> Vec<i64> {
    watermarks_ms((plan, scanned), tables, &idle_in_history(scanned, tables), END_OF_TIME)
}
