//! The plan that the engine runs: a graph of steps over weighted rows, inputs first.
//!
//! A job's plan is stored with its state and is never planned again, so a change to the optimizer
//! cannot reinterpret stored bytes. Changes here must still read what earlier releases wrote.

mod graph;
mod log;
mod properties;
pub mod time;

pub use graph::Graph;
pub use log::{Detail, cause_watermark, log_of};
use serde::{Deserialize, Serialize};
use thawline_core::table::Scan;
use thawline_core::{Field, Type};
use thawline_expr::{Expr, Zone};

/// An index into [`Plan::nodes`]. It also prefixes the node's stored state.
pub type NodeId = usize;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Plan {
    pub nodes: Vec<Node>,
    pub views: Vec<View>,
    pub time_zone: String,
    #[serde(default)]
    pub sinks: Vec<Sink>,
}

/// An `INSERT INTO`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Sink {
    pub table: String,
    pub node: NodeId,
}

impl Plan {
    pub fn zone(&self) -> Zone {
        Zone::parse(&self.time_zone).unwrap_or_default()
    }

    pub fn scan_node(&self, scan: usize) -> NodeId {
        self.scans().nth(scan).expect("each table has a scan").0
    }

    /// Each source node, and what it reads.
    pub fn scans(&self) -> impl Iterator<Item = (NodeId, &Scan)> {
        self.nodes.iter().enumerate().filter_map(|(id, node)| match &node.step {
            Step::Source { scan, .. } => Some((id, scan)),
            _ => None,
        })
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Node {
    pub step: Step,
    pub inputs: Vec<NodeId>,
    pub fields: Vec<Field>,
    /// Whether a row that it has emitted can be retracted.
    pub is_updating: bool,
    /// Sets of columns, each of which identifies a row.
    pub unique_keys: Vec<Vec<usize>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Step {
    Source {
        scan: Scan,
        fields: Vec<Field>,
        unique_key: Option<Vec<usize>>,
        /// Sets apart the mentions of one view in a query, so that each is read by its own key.
        mention: usize,
        /// The watermark that each row gives rise to, in milliseconds.
        #[serde(default)]
        watermark: Option<Expr>,
    },
    Values {
        rows: Vec<Vec<Expr>>,
        types: Vec<Type>,
    },
    Project(Vec<Expr>),
    Filter(Expr),
    Union,
    /// Multiplies each row's weight.
    Weigh(Expr),
    /// A row for each item of the collection, followed by the item and its position.
    Unnest {
        collection: Expr,
        keep_empty: bool,
    },
    Changelog(Changelog),
    Aggregate(Aggregate),
    Join(Join),
    Rank(Rank),
    /// Feeds a log to a keyed step one change at a time, and logs what that step emits. A log has a
    /// table's columns, then the kind of change and its order.
    Log(Box<Step>),
    Window(time::Window),
    Closing(time::Closing),
    Timed(time::Timed),
    /// Stores rows in the order of `key`, for readers.
    Store {
        key: Vec<usize>,
        is_unique: bool,
    },
    /// Lists the net changes of the first `width` columns for the sink with this number, by `key`.
    Publish {
        key: Vec<usize>,
        width: usize,
        is_upsert: bool,
        number: usize,
    },
}

/// Folds a log of changes into the table that it describes. It emits `payload`, and then, if
/// `with_order`, the order of the change that wrote the row.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Changelog {
    /// With a key, the latest change wins. Without, each retraction names the row it removes.
    pub key: Option<Vec<usize>>,
    pub change: usize,
    pub order: usize,
    pub payload: Vec<usize>,
    pub with_order: bool,
    /// Whether the log already holds the old row of each update and delete.
    pub is_complete: bool,
    pub ttl_ms: Option<u64>,
}

/// Emits the keys, then a value for each call.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Aggregate {
    pub keys: Vec<Expr>,
    pub calls: Vec<AggregateCall>,
    pub ttl_ms: Option<u64>,
}

/// Every call skips NULL. The binder builds the rest of SQL's aggregates from these.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct AggregateCall {
    pub function: Function,
    /// `None` for `COUNT(*)`.
    pub arg: Option<Expr>,
    pub distinct: bool,
    pub ty: Type,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Function {
    Count,
    Sum,
    Min,
    Max,
    /// The sum of squared distances from the mean.
    Spread,
    /// The multiset of values.
    Collect,
}

/// Emits the left payload, followed by the right payload or the mark where the kind has one.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Join {
    pub kind: JoinKind,
    pub keys: Vec<JoinKey>,
    /// Over both payloads.
    pub residual: Option<Expr>,
    pub payloads: [Vec<usize>; 2],
    pub ttls_ms: [Option<u64>; 2],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum JoinKind {
    Inner,
    Left,
    Full,
    Semi,
    Anti,
    /// Every left row, with whether it has a match.
    Mark,
}

impl JoinKind {
    pub fn emits_pairs(self) -> bool {
        matches!(self, Self::Inner | Self::Left | Self::Full)
    }

    /// Whether a row of this side (0 is the left) shows even when nothing matches it.
    pub fn keeps_unmatched(self, side: usize) -> bool {
        self == Self::Full || side == 0 && !matches!(self, Self::Inner | Self::Semi)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct JoinKey {
    /// Over the left input and over the right.
    pub sides: [Expr; 2],
    pub nulls_match: bool,
}

/// Emits `payload` for the first rows of each partition, then their rank if `with_rank`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Rank {
    pub partition: Vec<Expr>,
    pub order: Vec<SortKey>,
    /// `None` until a filter on the rank bounds it.
    pub limit: Option<u64>,
    pub payload: Vec<usize>,
    pub with_rank: bool,
    /// Whether the script gave only the first of `order`, and arrival breaks its ties.
    #[serde(skip)]
    pub has_one_sort_key: bool,
    pub ttl_ms: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct SortKey {
    pub expr: Expr,
    pub descending: bool,
    pub nulls_first: bool,
}

impl SortKey {
    pub fn ascending(expr: Expr) -> Self {
        Self { expr, descending: false, nulls_first: true }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct View {
    pub name: String,
    pub comment: Option<String>,
    pub fields: Vec<Field>,
    pub column_comments: Vec<Option<String>>,
    /// The columns that identify a row, if any do.
    pub key: Option<Vec<usize>>,
    /// The view itself, then its indexes. Each holds whole rows.
    pub stores: Vec<Store>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Store {
    pub node: NodeId,
    /// The columns that the script named; `key` begins with them.
    pub indexed: Vec<usize>,
    /// An entry's key holds these columns. Its value holds the others, or if there is no unique
    /// key, the number of copies.
    pub key: Vec<usize>,
}

impl Step {
    /// Every expression over the step's first input, or for a join, over either input.
    pub fn exprs_mut(&mut self) -> Vec<&mut Expr> {
        match self {
            Self::Source { watermark, .. } => watermark.iter_mut().collect(),
            Self::Union | Self::Changelog(_) | Self::Store { .. } | Self::Publish { .. } => {
                Vec::new()
            }
            Self::Values { rows, .. } => rows.iter_mut().flatten().collect(),
            Self::Project(exprs) => exprs.iter_mut().collect(),
            Self::Filter(expr) | Self::Weigh(expr) | Self::Unnest { collection: expr, .. } => {
                vec![expr]
            }
            Self::Aggregate(step) => step
                .keys
                .iter_mut()
                .chain(step.calls.iter_mut().flat_map(|call| &mut call.arg))
                .collect(),
            Self::Join(step) => step
                .keys
                .iter_mut()
                .flat_map(|key| &mut key.sides)
                .chain(&mut step.residual)
                .collect(),
            Self::Rank(step) => step
                .partition
                .iter_mut()
                .chain(step.order.iter_mut().map(|key| &mut key.expr))
                .collect(),
            Self::Log(inner) => inner.exprs_mut(),
            Self::Window(step) => std::iter::once(&mut step.time)
                .chain(&mut step.partition)
                .chain(&mut step.arrival)
                .collect(),
            Self::Closing(step) => step
                .inner
                .exprs_mut()
                .into_iter()
                .chain(step.lateness.iter_mut().flatten())
                .collect(),
            Self::Timed(time::Timed { inputs, operation, .. }) => {
                let own: Vec<_> = match operation {
                    time::Operation::Interval { residual: own, .. }
                    | time::Operation::Temporal { condition: own, .. } => own.iter_mut().collect(),
                    time::Operation::Pattern(pattern) => pattern
                        .variables
                        .iter_mut()
                        .map(|variable| &mut variable.condition)
                        .collect(),
                    _ => Vec::new(),
                };
                inputs.iter_mut().flat_map(time::TimedInput::exprs_mut).chain(own).collect()
            }
        }
    }

    /// The first part of any expression for which `test` holds.
    pub fn find_expr(&self, test: impl Fn(&Expr) -> bool) -> Option<Expr> {
        let mut found = None;
        for expr in self.clone().exprs_mut() {
            expr.visit(&mut |part| {
                _ = found.is_none().then(|| found = test(part).then(|| part.clone()))
            });
        }
        found
    }

    /// The step that a wrapper runs, or else itself.
    pub fn inner(&self) -> &Self {
        match self {
            Self::Log(inner) | Self::Closing(time::Closing { inner, .. }) => inner,
            _ => self,
        }
    }

    pub fn has_ttl(&self) -> bool {
        match self {
            Self::Changelog(Changelog { ttl_ms, .. })
            | Self::Aggregate(Aggregate { ttl_ms, .. })
            | Self::Rank(Rank { ttl_ms, .. }) => ttl_ms.is_some(),
            Self::Join(join) => join.ttls_ms != [None; 2],
            Self::Log(inner) => inner.has_ttl(),
            _ => false,
        }
    }

    pub fn is_keyed(&self) -> bool {
        matches!(
            self,
            Self::Changelog(_)
                | Self::Aggregate(_)
                | Self::Join(_)
                | Self::Rank(_)
                | Self::Log(_)
                | Self::Closing(_)
                | Self::Timed(_)
                | Self::Store { .. }
                | Self::Publish { .. }
        )
    }
}
