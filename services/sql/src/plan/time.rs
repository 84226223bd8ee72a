//! The steps that wait for a watermark.
//!
//! Times are milliseconds. A row is late by its own partition's watermark, which is one of its
//! columns, and results go out by the least watermark of the step's inputs.

use serde::{Deserialize, Serialize};
use thawline_core::table::{END_OF_TIME, NO_WATERMARK};
use thawline_core::window::Grid;
use thawline_core::{Field, Kind, Type};
use thawline_expr::Expr;

use super::{AggregateCall, JoinKind, NodeId, Plan, SortKey, Step};

/// Adds a window's start, end and time to each row. The optimizer replaces it with other steps.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Window {
    pub time: Expr,
    pub shape: Shape,
    /// Of sessions.
    pub partition: Vec<Expr>,
    pub arrival: Option<Expr>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Shape {
    Grid(Grid),
    Session { gap_ms: i64 },
}

/// An aggregate, rank or join whose key holds a window. Its rows appear once, when that closes.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Closing {
    pub inner: Box<Step>,
    /// Which part of the key is the window's end.
    pub end_key: usize,
    /// For each input: that end, and the row's watermark.
    pub lateness: Vec<[Expr; 2]>,
    /// Whether times are on the job's clocks, though watermarks are instants.
    pub is_local: bool,
}

/// Takes each key's rows in the order of their time. It emits the keys if its operation has no
/// payload, the payloads, and then the operation's own columns.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Timed {
    pub inputs: Vec<TimedInput>,
    pub operation: Operation,
    pub is_local: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct TimedInput {
    pub keys: Vec<Expr>,
    /// `None` takes rows as they arrive, and waits for nothing.
    pub time: Option<Expr>,
    pub watermark: Expr,
    /// Breaks ties.
    pub order: Vec<SortKey>,
    /// What the operation's own expressions are over.
    pub values: Vec<Expr>,
    pub payload: Vec<usize>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Operation {
    /// Overlapping windows. Adds the window's end, and a value for each call.
    Sliding {
        grid: Grid,
        calls: Vec<AggregateCall>,
    },
    /// Adds the start and the end of each row's session.
    Sessions {
        gap_ms: i64,
    },
    /// Keeps the first row, and forgets that it has after `ttl_ms`.
    First {
        ttl_ms: Option<u64>,
    },
    Over(Over),
    /// Pairs rows whose right time less their left time lies in `bounds_ms`.
    Interval {
        kind: JoinKind,
        bounds_ms: [i64; 2],
        residual: Option<Expr>,
    },
    /// Pairs each left row with the version of its time. A right row's one value is its kind of change.
    /// Until the optimizer has found the keys, `condition` is over both inputs.
    Temporal {
        kind: JoinKind,
        condition: Option<Expr>,
    },
    /// Adds each register, and the time at which the match was found.
    Pattern(Pattern),
}

/// Adds a value for each of `places`, and then for each call.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Over {
    pub frame: Frame,
    pub places: Vec<Place>,
    pub calls: Vec<AggregateCall>,
    pub ttl_ms: Option<u64>,
}

/// How far back it reaches: in rows, or in milliseconds. `None` is all the way.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Frame {
    Rows(Option<i64>),
    Range(Option<i64>),
}

/// What depends on a row's place among the others.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Place {
    RowNumber,
    Rank,
    DenseRank,
    Lag { value: usize, rows: i64 },
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Pattern {
    pub variables: Vec<Variable>,
    pub registers: Vec<Register>,
    pub skip: Skip,
    pub within_ms: Option<i64>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Variable {
    pub name: String,
    pub least: u64,
    pub most: Option<u64>,
    /// Then a row that it could take goes to no later variable.
    pub is_greedy: bool,
    /// Over the row's values, and then the registers with the row counted as this variable's.
    pub condition: Expr,
}

/// What a partial match remembers of one value.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Register {
    /// `None` for the rows of all variables.
    pub variable: Option<usize>,
    pub value: usize,
    pub fold: Fold,
    pub ty: Type,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Fold {
    /// So many rows after the first, or before the last.
    First(u64),
    Last(u64),
    Aggregate(AggregateCall),
}

/// Where the next match may start.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Skip {
    PastLastRow,
    ToNextRow,
    ToFirst(usize),
    ToLast(usize),
}

pub fn no_watermark() -> Expr {
    Expr::literal(NO_WATERMARK, Kind::BigInt)
}

impl TimedInput {
    pub fn new(keys: Vec<Expr>, time: Option<Expr>, width: usize) -> Self {
        Self {
            keys,
            time,
            watermark: no_watermark(),
            order: Vec::new(),
            values: Vec::new(),
            payload: (0..width).collect(),
        }
    }

    pub fn exprs_mut(&mut self) -> impl Iterator<Item = &mut Expr> {
        let Self { keys, time, watermark, order, values, .. } = self;
        keys.iter_mut()
            .chain(time)
            .chain([watermark])
            .chain(order.iter_mut().map(|key| &mut key.expr))
            .chain(values)
    }

    /// The place of `value`, which is added if it is new.
    pub fn value(&mut self, value: &Expr) -> usize {
        self.values.iter().position(|known| known == value).unwrap_or_else(|| {
            self.values.push(value.clone());
            self.values.len() - 1
        })
    }

    /// Restates a call over the input as one over the values.
    pub fn call(&mut self, call: &AggregateCall) -> AggregateCall {
        AggregateCall {
            arg: call.arg.as_ref().map(|arg| Expr::column(self.value(arg), &arg.ty)),
            ..call.clone()
        }
    }
}

impl Timed {
    pub fn emits_keys(&self) -> bool {
        matches!(self.operation, Operation::Sliding { .. } | Operation::Pattern(_))
    }

    pub fn join_kind(&self) -> JoinKind {
        match self.operation {
            Operation::Interval { kind, .. } | Operation::Temporal { kind, .. } => kind,
            _ => JoinKind::Inner,
        }
    }

    /// The operation's own columns.
    pub fn added_fields(&self) -> Vec<Field> {
        let number = |name: &str| Field::new(name, Kind::BigInt.not_null());
        let call = |call: &AggregateCall| {
            Field::new(format!("{:?}", call.function).to_uppercase(), call.ty.clone())
        };
        match &self.operation {
            Operation::Sliding { calls, .. } => {
                std::iter::once(number("end")).chain(calls.iter().map(call)).collect()
            }
            Operation::Sessions { .. } => vec![number("start"), number("end")],
            Operation::Over(over) => {
                let place = |place: &Place| match place {
                    Place::Lag { value, .. } => {
                        Field::new("LAG", self.inputs[0].values[*value].ty.or_null())
                    }
                    _ => number("rank"),
                };
                over.places.iter().map(place).chain(over.calls.iter().map(call)).collect()
            }
            Operation::Pattern(pattern) => {
                let registers = pattern
                    .registers
                    .iter()
                    .map(|register| Field::new("measure", register.ty.clone()));
                registers.chain([number("time")]).collect()
            }
            _ => Vec::new(),
        }
    }

    /// How far the times that it emits may lie behind its watermark.
    pub fn delay_ms(&self) -> i64 {
        if let Operation::Interval { bounds_ms: [low, high], .. } = self.operation {
            high.max(-low).max(0)
        } else {
            0
        }
    }
}

impl Step {
    /// Whether its times are on the job's clocks; `None` if it has no watermark.
    pub fn clock(&self) -> Option<bool> {
        match self {
            Self::Closing(step) => Some(step.is_local),
            Self::Timed(step) if step.inputs[0].time.is_some() => Some(step.is_local),
            _ => None,
        }
    }
}

impl Plan {
    /// The nodes that have a watermark.
    pub fn clocked(&self) -> impl Iterator<Item = NodeId> {
        (0..self.nodes.len()).filter(|id| self.nodes[*id].step.clock().is_some())
    }

    /// The watermark of each [clocked](Self::clocked) node, from that of each scan and whether it is
    /// idle. An idle input holds nothing back.
    pub fn watermarks_ms(&self, scans: &[(i64, bool)]) -> Vec<i64> {
        let (mut scans, mut outputs, mut clocked) =
            (scans.iter(), Vec::<(i64, bool)>::new(), Vec::new());
        for node in &self.nodes {
            let inputs = || node.inputs.iter().map(|input| outputs[*input]);
            let least = inputs().filter(|(_, is_idle)| !is_idle).map(|(at_ms, _)| at_ms).min();
            let latest_idle =
                inputs().filter(|(_, is_idle)| *is_idle).map(|(at_ms, _)| at_ms).max();
            let (at_ms, is_idle) = match (&node.step, least, latest_idle) {
                (Step::Source { .. }, ..) => *scans.next().expect("each scan has a watermark"),
                // An input that has ended does not end the idle ones.
                (_, None | Some(END_OF_TIME), Some(at_ms)) => (at_ms, true),
                _ => (least.unwrap_or(END_OF_TIME), false),
            };
            clocked.extend(node.step.clock().map(|_| at_ms));
            let passed_on_ms = match &node.step {
                _ if at_ms == END_OF_TIME => at_ms,
                // A row is padded only after its last partner's time.
                Step::Timed(step @ Timed { operation: Operation::Interval { kind, .. }, .. }) => {
                    at_ms - step.delay_ms() - i64::from(*kind != JoinKind::Inner)
                }
                step if step.clock() == Some(true) => self.zone().earliest_open_ms(at_ms),
                _ => at_ms,
            };
            outputs.push((passed_on_ms.max(NO_WATERMARK), is_idle));
        }
        clocked
    }
}
