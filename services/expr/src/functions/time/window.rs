//! What the planner builds windows from. Times are BIGINT milliseconds in between.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array};
use arrow::datatypes::Int64Type;
use thawline_core::window::Grid;
use thawline_core::{Kind, Result, Value, error, time};

use crate::compile::Site;
use crate::registry::Param::{Any, Integer, Moment};
use crate::registry::{Body, Param, Registry, Returns};

/// A time, and then the fields of a [`Grid`].
const ON_GRID: &[Param] = &[Integer, Integer, Integer, Integer, Integer];

fn grid([step, size, offset, is_cumulative]: [i64; 4]) -> Grid {
    Grid { step, size, offset, is_cumulative: is_cumulative != 0 }
}

fn on_grid(args: &[ArrayRef], place: impl Fn(&Grid, i64) -> i64) -> Result<ArrayRef> {
    let first =
        |arg: usize| args[arg].as_primitive::<Int64Type>().values().first().copied().unwrap_or(1);
    let grid = grid([1, 2, 3, 4].map(first));
    Ok(Arc::new(
        args[0].as_primitive::<Int64Type>().unary::<_, Int64Type>(|time| place(&grid, time)),
    ))
}

fn millis(site: &Site, args: &[ArrayRef]) -> Result<ArrayRef> {
    let times = args[0].as_primitive::<Int64Type>();
    let millis: Int64Array = match time::unit_nanos(site.kind(0)) {
        1 => times.unary(|nanos| nanos.div_euclid(1_000_000)),
        _ => times.unary(|micros| micros.div_euclid(1_000)),
    };
    Ok(Arc::new(millis))
}

pub fn register(registry: &mut Registry) {
    let number = || Returns::Strict(Kind::BigInt);
    registry.add("$MILLIS", &[Moment], number(), Body::Columns(millis)).total();
    let event_time = |site: &Site, args: &[ArrayRef]| match args[0].null_count() {
        0 => millis(site, args),
        _ => Err(error!(BadRecord, "the event time is NULL")
            .with_hint("Filter such rows out, or compute the time with COALESCE.")),
    };
    registry.add(
        "$EVENT_MILLIS",
        &[Moment],
        Returns::NotNull(Kind::BigInt),
        Body::Columns(event_time),
    );
    // The planner gives the call its type, which is a timestamp of at most six digits.
    let timestamp = |site: &Site, args: &[ArrayRef]| {
        let micros: Int64Array = args[0]
            .as_primitive::<Int64Type>()
            .try_unary(time::converter(1_000_000, &site.result))?;
        Ok(Arc::new(micros) as ArrayRef)
    };
    registry.add("$TIMESTAMP", &[Any], Returns::First, Body::Columns(timestamp));
    registry
        .add(
            "$WINDOW_END",
            ON_GRID,
            number(),
            Body::Columns(|_, args| on_grid(args, Grid::end_after)),
        )
        .total();
    registry
        .add(
            "$WINDOW_START",
            ON_GRID,
            number(),
            Body::Columns(|_, args| on_grid(args, Grid::start)),
        )
        .total();
    registry.rows(
        "$WINDOW_ENDS",
        ON_GRID,
        Returns::Strict(Kind::Array(Kind::BigInt.not_null().into())),
        |_, args| {
            let (time, grid) = (args[0].int(), grid([1, 2, 3, 4].map(|arg| args[arg].int())));
            Ok((grid.end_after(time)..=grid.last_end(time))
                .step_by(grid.step as usize)
                .collect::<Value>())
        },
    );
}
