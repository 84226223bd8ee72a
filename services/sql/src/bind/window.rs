//! Binds TUMBLE, HOP, CUMULATE and SESSION, as table functions and in GROUP BY.

use thawline_core::window::Grid;
use thawline_core::{Error, Kind, Result, bail, codec, error};
use thawline_expr::{Expr, Zone, cast, evaluate_constant};

use super::Binder;
use super::scope::{Column, Relation, Scope, TimeAttribute};
use crate::plan::Step;
use crate::plan::time::{Shape, Window};
use crate::syntax::ast::{self, Select, WindowCall};

/// Over a century, which keeps sums of times in range.
const MAX_INTERVAL_MS: i64 = 1 << 42;
const MAX_OVERLAP: i64 = 1_000_000;

/// The window in a query's GROUP BY.
pub struct GroupWindow {
    function: String,
    args: Vec<Expr>,
    /// Its start, end and last moment, over the rows before grouping.
    pub columns: Vec<Expr>,
}

pub fn by_processing_time(what: &str) -> Error {
    error!(Unsupported, "{what} by processing time would fold all of history into the moment of its replay").with_hint(
        "Use event time: declare ts TIMESTAMP_LTZ(3) METADATA FROM 'timestamp' and WATERMARK FOR ts AS ts - INTERVAL '5' SECOND.",
    )
}

/// A constant interval of days or less, in milliseconds.
pub fn interval_ms(expr: &Expr) -> Result<i64> {
    if expr.ty.kind == Kind::IntervalMonths {
        bail!(
            Unsupported,
            "an interval of months or years is not supported here, since they differ in length"
        );
    }
    if expr.ty.kind != Kind::IntervalMillis || !expr.is_constant() || expr.ty.nullable {
        bail!(InvalidSql, "a constant interval is needed here, such as INTERVAL '10' SECOND");
    }
    let millis = codec::read_int(&mut &evaluate_constant(expr, Zone::default())?[..]);
    if millis.abs() < MAX_INTERVAL_MS {
        Ok(millis)
    } else {
        bail!(LimitExceeded, "the interval is longer than a century")
    }
}

fn shape(function: &str, intervals: &[Expr]) -> Result<Shape> {
    let intervals = intervals.iter().map(interval_ms).collect::<Result<Vec<_>>>()?;
    let lengths = if matches!(function, "HOP" | "CUMULATE") { 2 } else { 1 };
    let (Some(&step), Some(&size)) = (intervals.first(), intervals.get(lengths - 1)) else {
        bail!(InvalidSql, "{function} needs {lengths} intervals")
    };
    let (offset, is_cumulative) =
        (intervals.get(lengths).copied().unwrap_or(0), function == "CUMULATE");
    match function {
        _ if step <= 0 || size <= 0 => {
            bail!(InvalidSql, "the intervals of {function} must be positive")
        }
        "SESSION" => Ok(Shape::Session { gap_ms: size }),
        "CUMULATE" if size % step != 0 => {
            bail!(InvalidSql, "the size of CUMULATE must be a multiple of its step")
        }
        _ if size / step > MAX_OVERLAP => {
            bail!(LimitExceeded, "a row would lie in more than {MAX_OVERLAP} windows")
        }
        _ => Ok(Shape::Grid(Grid { step, size, offset, is_cumulative })),
    }
}

pub fn is_group_window(expr: &ast::Expr) -> bool {
    matches!(expr.name(), Some("TUMBLE" | "HOP" | "SESSION"))
}

impl Binder<'_> {
    /// Gives the window's three columns.
    fn add_window(
        &mut self,
        relation: &mut Relation,
        (time, attribute): (Expr, Option<TimeAttribute>),
        shape: Shape,
        partition: Vec<Expr>,
    ) -> Result<Vec<Expr>> {
        self.needs_stream("a window")?;
        if attribute == Some(TimeAttribute::Processing) {
            return Err(by_processing_time("a window"));
        }
        if !time.ty.kind.is_timestamp() {
            bail!(InvalidSql, "a window's time must be a timestamp, not {}", time.ty.kind);
        }
        let (width, window) = (
            self.graph.width(relation.node),
            Window { time, shape, partition, arrival: relation.order.clone() },
        );
        relation.node = self.graph.add(Step::Window(window), &[relation.node])?;
        Ok(self.graph[relation.node].columns().split_off(width))
    }

    pub(super) fn window_function(&mut self, call: &WindowCall) -> Result<Relation> {
        let mut scope = Scope::new(self.from(&call.input, &[])?, None);
        let shape = shape(call.function, &self.expressions(&call.intervals, &mut scope)?)?;
        let mut relation = scope.relation;
        let column =
            |name| relation.position(name).map(|position| relation.columns[position].clone());
        let partition =
            call.partition_by.iter().map(|name| Ok(column(name)?.expr)).collect::<Result<_>>()?;
        let time = column(&call.time)?;
        let position = relation.position(&call.time)?;
        // Flink widens the time attribute to milliseconds.
        relation.columns[position].expr = match time.expr.ty.kind {
            Kind::Timestamp(..3) => cast(time.expr.clone(), &Kind::Timestamp(3), false)?,
            Kind::TimestampLtz(..3) => cast(time.expr.clone(), &Kind::TimestampLtz(3), false)?,
            _ => time.expr.clone(),
        };
        let added = self.add_window(&mut relation, (time.expr, time.time), shape, partition)?;
        let roles = [
            ("window_start", TimeAttribute::WindowStart),
            ("window_end", TimeAttribute::WindowEnd),
            ("window_time", TimeAttribute::Event),
        ];
        for ((name, attribute), expr) in roles.into_iter().zip(added) {
            if relation.columns.iter().any(|column| column.name == name) {
                return Err(error!(
                    InvalidSql,
                    "the input of {} already has a column `{name}`", call.function
                )
                .with_hint("Rename it with AS."));
            }
            relation.columns.push(Column { time: Some(attribute), ..Column::new(name, expr) });
        }
        relation.columns.iter_mut().for_each(|column| column.table = None);
        relation.materialize(&mut self.graph)
    }

    /// Adds the window that GROUP BY names, if it names one.
    pub(super) fn group_window(&mut self, select: &Select, scope: &mut Scope) -> Result<()> {
        let keys = select.group_by.iter().flatten().flatten();
        let (windows, others): (Vec<_>, Vec<_>) = keys.partition(|key| is_group_window(key));
        let Some(window) = windows.first() else { return Ok(()) };
        let function = window.name().unwrap_or_default();
        if windows.len() > 1 || select.group_by.iter().any(|sets| sets.len() > 1) {
            return Err(error!(
                Unsupported,
                "{function} in GROUP BY takes no second window and no grouping sets"
            )
            .at(window.at));
        }
        let (args, lengths) =
            (self.expressions(&window.args, scope)?, if function == "HOP" { 2 } else { 1 });
        if args.len() != lengths + 1 {
            return Err(error!(
                InvalidSql,
                "{function} in GROUP BY takes {} arguments",
                lengths + 1
            )
            .at(window.at)
            .with_hint(format!("For an offset, use FROM {function}(TABLE ...).")));
        }
        let partition =
            if function == "SESSION" { self.expressions(others, scope)? } else { Vec::new() };
        let time = (args[0].clone(), scope.time_attribute(&window.args[0]));
        let columns = shape(function, &args[1..])
            .and_then(|shape| self.add_window(&mut scope.relation, time, shape, partition));
        scope.window = Some(GroupWindow {
            function: function.to_owned(),
            args,
            columns: columns.map_err(|error| error.at(window.at))?,
        });
        Ok(())
    }
}

/// `TUMBLE_START` and its kin, or `None` for any other function.
pub fn bound(name: &str, args: &[Expr], scope: &Scope) -> Option<Result<Expr>> {
    let (function, bound) = name.split_once('_').unwrap_or((name, ""));
    matches!(function, "TUMBLE" | "HOP" | "SESSION").then_some(())?;
    let window =
        scope.window.as_ref().filter(|window| window.function == function && window.args == args);
    Some(match (window, ["START", "END", "ROWTIME"].iter().position(|known| *known == bound)) {
        _ if bound == "PROCTIME" => Err(by_processing_time("a window")),
        (Some(window), Some(column)) => Ok(window.columns[column].clone()),
        (None, Some(_)) => {
            Err(error!(InvalidSql, "{name} needs a {function} with the same arguments in GROUP BY"))
        }
        _ => Err(error!(InvalidSql, "{name} cannot stand here").with_hint(format!(
            "Group by {function}(...), and select {function}_START(...) or {function}_END(...)."
        ))),
    })
}
