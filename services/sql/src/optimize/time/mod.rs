//! Finds where a plan uses event time, and makes those steps wait for watermarks.
//!
//! As in Flink, what a GROUP BY, a ROW_NUMBER or a join means depends on the roles of its columns:
//! whether they are an event time or a window's bounds. This pass follows those roles from the sources.
//! Each node keeps its columns, and one that has roles gains its rows' watermark as a last column.

mod joins;
mod windows;

use thawline_core::table::{Change, SourceColumn};
use thawline_core::{Error, Kind, Result, bail, error};
use thawline_expr::{Expr, call};

use crate::plan::time::{Frame, Operation, Over, Place, Shape, Timed, TimedInput, no_watermark};
use crate::plan::{Detail, Graph, NodeId, Rank, Step, cause_watermark, log_of};

/// The binder wraps a table's event time in this, and an event time that a CAST has made plain in that.
pub const EVENT_TIME: &str = "$EVENT_TIME";
pub const PLAIN_TIME: &str = "$PLAIN_TIME";
pub const CURRENT_WATERMARK: &str = "$CURRENT_WATERMARK";

#[derive(Clone, Copy, PartialEq)]
struct WindowKind {
    shape: Shape,
    /// Whether its time is a TIMESTAMP_LTZ.
    is_local: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Role {
    None,
    Event,
    Start(WindowKind),
    End(WindowKind),
    /// A window's last moment, which is an event time too.
    Last(WindowKind),
}

#[derive(Clone)]
struct Lowered {
    node: NodeId,
    roles: Vec<Role>,
    /// The same columns with each row once, not once for each of its overlapping windows. The
    /// window's columns hold the row's own time.
    unexpanded: Option<NodeId>,
}

struct Lowering<'a> {
    old: &'a Graph,
    new: Graph,
    done: Vec<Lowered>,
}

pub fn lower(old: &Graph, roots: &mut [NodeId]) -> Result<Graph> {
    let mut lowering = Lowering { old, new: Graph::default(), done: Vec::new() };
    for id in 0..old.nodes.len() {
        let lowered = lowering.lower(id)?;
        lowering.new.rename(lowered.node, old[id].names());
        lowering.done.push(lowered);
    }
    for root in roots {
        *root = lowering.bare(&lowering.done[*root].clone())?;
    }
    Ok(lowering.new)
}

fn no_event_time(what: &str) -> Error {
    error!(Unsupported, "{what} needs an event time: a column with a WATERMARK").with_hint(
        "Declare WATERMARK FOR the column. It stops being an event time after a CAST, arithmetic, a regular join or GROUP BY.",
    )
}

fn unmarked(expr: &Expr) -> Expr {
    expr.replace(&mut |part| {
        matches!(part.name(), Some(EVENT_TIME | PLAIN_TIME)).then(|| unmarked(&part.args[0]))
    })
}

fn event_millis(time: &Expr) -> Result<Expr> {
    call("$EVENT_MILLIS", vec![time.clone()])
}

impl Lowered {
    fn plain(node: NodeId, width: usize) -> Self {
        Self::with(node, vec![Role::None; width])
    }

    fn with(node: NodeId, roles: Vec<Role>) -> Self {
        Self { node, roles, unexpanded: None }
    }

    fn role(&self, expr: &Expr) -> Role {
        match expr.as_column() {
            Some(column) if expr.ty.kind.is_timestamp() => self.roles[column],
            _ if expr.name() == Some(EVENT_TIME) => Role::Event,
            _ => Role::None,
        }
    }

    fn is_event_time(&self, expr: &Expr) -> bool {
        matches!(self.role(expr), Role::Event | Role::Last(_))
    }
}

impl Lowering<'_> {
    fn watermark(&self, input: &Lowered) -> Option<Expr> {
        (self.new.width(input.node) > input.roles.len())
            .then(|| self.new[input.node].column(input.roles.len()))
    }

    fn columns(&self, input: &Lowered) -> Vec<Expr> {
        self.new[input.node].columns()[..input.roles.len()].to_vec()
    }

    fn bare(&mut self, input: &Lowered) -> Result<NodeId> {
        self.new.project(input.node, self.columns(input))
    }

    /// For rows that a step has released on time.
    fn never_late(
        &mut self,
        node: NodeId,
        columns: Vec<Expr>,
        roles: Vec<Role>,
    ) -> Result<Lowered> {
        Ok(Lowered::with(self.new.project(node, [columns, vec![no_watermark()]].concat())?, roles))
    }

    /// A retraction is late by the watermark of the record that caused it, so an updating input is read
    /// change by change.
    fn with_watermark(&mut self, input: &Lowered) -> Result<(Lowered, Expr)> {
        if let Some(watermark) = self.watermark(input) {
            return Ok((input.clone(), watermark));
        }
        let log = log_of(&mut self.new, input.node, Detail::Timed)?;
        let [change, cause] = [0, 1].map(|column| self.new[log].column(input.roles.len() + column));
        let removals =
            [Change::UpdateBefore, Change::Delete].map(|change| Expr::integer(change as i64));
        let removes = call("IN", [vec![change], removals.to_vec()].concat())?;
        let weighed = self.new.add(
            Step::Weigh(call("CASE", vec![removes, Expr::integer(-1), Expr::integer(1)])?),
            &[log],
        )?;
        let columns = [self.columns(input), vec![cause_watermark(cause)]].concat();
        let node = self.new.project(weighed, columns)?;
        self.with_watermark(&Lowered::with(node, input.roles.clone()))
    }

    fn restate(&self, expr: &Expr, input: &Lowered) -> Result<Expr> {
        let mut failure = None;
        let restated = expr.replace(&mut |part| {
            let time = part.args.first().filter(|_| part.name() == Some(CURRENT_WATERMARK))?;
            let watermark = self
                .watermark(input)
                .filter(|_| input.is_event_time(time))
                .ok_or_else(|| no_event_time("CURRENT_WATERMARK"));
            let known =
                watermark.and_then(|watermark| call("NULLIF", vec![watermark, no_watermark()]));
            known
                .map(|millis| Expr::typed_call("$TIMESTAMP", vec![millis], part.ty.clone()))
                .map_err(|error| failure = Some(error))
                .ok()
        });
        failure.map_or(Ok(unmarked(&restated)), Err)
    }

    fn lower(&mut self, id: NodeId) -> Result<Lowered> {
        let node = &self.old[id];
        let inputs: Vec<_> = node.inputs.iter().map(|input| self.done[*input].clone()).collect();
        let timed = match &node.step {
            Step::Project(exprs) => Some(self.project(exprs, &inputs[0])?),
            Step::Filter(predicate) => match self.filtered_join(predicate, node.inputs[0])? {
                Some(joined) => Some(joined),
                None => Some(self.filter(predicate, &inputs[0])?),
            },
            Step::Window(window) => Some(self.window(window, &inputs[0])?),
            Step::Aggregate(aggregate) => self.window_aggregate(aggregate, &inputs[0])?,
            Step::Rank(rank) => self.rank(rank, &inputs[0])?,
            Step::Join(join) => self.join(join, &inputs, Vec::new())?,
            Step::Timed(step) if inputs.len() == 2 => Some(self.temporal_join(step, &inputs)?),
            Step::Timed(step) => Some(self.in_time_order(step.clone(), &inputs[0])?),
            Step::Union => self.union(&inputs)?,
            Step::Log(inner)
                if let Step::Rank(rank) = &**inner
                    && keeps_first(rank, &inputs[0]) =>
            {
                bail!(
                    Unsupported,
                    "TO_CHANGELOG of the first rows by event time is not supported; they are only appended"
                )
            }
            _ => None,
        };
        timed.map_or_else(|| self.copy(id, &inputs), Ok)
    }

    /// For a step that time means nothing to.
    fn copy(&mut self, id: NodeId, inputs: &[Lowered]) -> Result<Lowered> {
        let (mut step, width) = (self.old[id].step.clone(), self.old.width(id));
        step.exprs_mut().into_iter().for_each(|expr| *expr = unmarked(expr));
        let is_transparent = matches!(
            step,
            Step::Changelog(_) | Step::Unnest { .. } | Step::Weigh(_) | Step::Rank(_)
        );
        let nodes = inputs
            .iter()
            .map(|input| if is_transparent { Ok(input.node) } else { self.bare(input) });
        let nodes = nodes.collect::<Result<Vec<_>>>()?;
        let (node, mut roles) = (self.new.add(step.clone(), &nodes)?, vec![Role::None; width]);
        let mut columns = self.new[node].columns();
        let events =
            |payload: &[usize]| -> Vec<_> {
                payload
                    .iter()
                    .map(|column| {
                        if inputs[0].roles[*column] == Role::Event {
                            Role::Event
                        } else {
                            Role::None
                        }
                    })
                    .collect()
            };
        let kept = match &step {
            Step::Source { scan, .. } => {
                columns.extend(
                    scan.columns
                        .iter()
                        .position(|column| *column == SourceColumn::Watermark)
                        .map(|at| columns[at].clone()),
                );
                Vec::new()
            }
            Step::Changelog(step) => events(&step.payload),
            Step::Rank(step) if step.limit == Some(1) => events(&step.payload),
            Step::Unnest { .. } | Step::Weigh(_) => {
                columns[inputs[0].roles.len()..]
                    .rotate_left(usize::from(self.watermark(&inputs[0]).is_some()));
                inputs[0].roles.clone()
            }
            _ => Vec::new(),
        };
        roles[..kept.len()].copy_from_slice(&kept);
        Ok(Lowered::with(self.new.project(node, columns)?, roles))
    }

    fn project(&mut self, exprs: &[Expr], input: &Lowered) -> Result<Lowered> {
        let mut roles: Vec<_> = exprs.iter().map(|expr| input.role(expr)).collect();
        // Rows that are only appended have no event time without a watermark.
        roles
            .iter_mut()
            .filter(|_| self.watermark(input).is_none() && !self.new[input.node].is_updating)
            .for_each(|role| *role = Role::None);
        let mut columns =
            exprs.iter().map(|expr| self.restate(expr, input)).collect::<Result<Vec<_>>>()?;
        let has_roles = roles.iter().any(|role| *role != Role::None)
            || matches!(self.new[input.node].step, Step::Source { .. });
        columns.extend(self.watermark(input).filter(|_| has_roles));
        let unexpanded = input.unexpanded.filter(|_| {
            exprs.iter().all(|expr| expr.as_column().is_some() || !input.uses_window(expr))
        });
        let unexpanded =
            unexpanded.map(|node| self.new.project(node, columns.clone())).transpose()?;
        Ok(Lowered { node: self.new.project(input.node, columns)?, roles, unexpanded })
    }

    fn filter(&mut self, predicate: &Expr, input: &Lowered) -> Result<Lowered> {
        let conjuncts = vec![self.restate(predicate, input)?];
        let unexpanded = input
            .unexpanded
            .filter(|_| !input.uses_window(predicate))
            .map(|node| self.new.filter(node, conjuncts.clone()));
        Ok(Lowered {
            unexpanded: unexpanded.transpose()?,
            node: self.new.filter(input.node, conjuncts)?,
            roles: input.roles.clone(),
        })
    }

    fn union(&mut self, inputs: &[Lowered]) -> Result<Option<Lowered>> {
        let agreed = |(column, role): (usize, &Role)| match inputs
            .iter()
            .all(|input| input.roles[column] == *role)
        {
            true => *role,
            false
                if inputs
                    .iter()
                    .all(|input| matches!(input.roles[column], Role::Event | Role::Last(_))) =>
            {
                Role::Event
            }
            false => Role::None,
        };
        let roles: Vec<_> = inputs[0].roles.iter().enumerate().map(agreed).collect();
        if roles.iter().all(|role| *role == Role::None) {
            return Ok(None);
        }
        let have_watermarks = inputs.iter().all(|input| self.watermark(input).is_some());
        let nodes = inputs
            .iter()
            .map(|input| if have_watermarks { Ok(input.node) } else { self.bare(input) })
            .collect::<Result<Vec<_>>>()?;
        let unexpanded: Option<Vec<_>> =
            inputs.iter().map(|input| input.unexpanded.filter(|_| input.roles == roles)).collect();
        let unexpanded = unexpanded.map(|nodes| self.new.add(Step::Union, &nodes)).transpose()?;
        Ok(Some(Lowered { node: self.new.add(Step::Union, &nodes)?, roles, unexpanded }))
    }

    fn rank(&mut self, rank: &Rank, input: &Lowered) -> Result<Option<Lowered>> {
        if let Some(ranked) = self.window_rank(rank, input)? {
            return Ok(Some(ranked));
        }
        let operation = match rank.limit {
            _ if !by_event_time(rank, input) || self.new[input.node].is_updating => {
                return Ok(None);
            }
            Some(1) => Operation::First { ttl_ms: rank.ttl_ms },
            None => Operation::Over(Over {
                frame: Frame::Rows(None),
                places: vec![Place::RowNumber],
                calls: Vec::new(),
                ttl_ms: rank.ttl_ms,
            }),
            Some(_) => return Ok(None),
        };
        let own = TimedInput::new(
            rank.partition.clone(),
            Some(rank.order[0].expr.clone()),
            input.roles.len(),
        );
        let inputs = vec![TimedInput { order: rank.order[1..].to_vec(), ..own }];
        let mut ranked = self.in_time_order(Timed { inputs, operation, is_local: false }, input)?;
        if rank.limit.is_some() {
            let columns = [
                self.columns(&ranked),
                vec![Expr::literal(1_i64, Kind::BigInt)],
                Vec::from_iter(self.watermark(&ranked)),
            ];
            ranked = Lowered::with(
                self.new.project(ranked.node, columns.concat())?,
                [ranked.roles, vec![Role::None]].concat(),
            );
        }
        Ok(Some(ranked))
    }

    /// OVER, a pattern, or the first rows.
    fn in_time_order(&mut self, mut step: Timed, input: &Lowered) -> Result<Lowered> {
        let (is_pattern, watermark) = (step.emits_keys(), self.watermark(input));
        let what = if is_pattern { "MATCH_RECOGNIZE" } else { "OVER" };
        if self.new[input.node].is_updating {
            bail!(Unsupported, "{what} takes rows that are only appended, and these are updated");
        }
        let own = &mut step.inputs[0];
        if let Some(time) = &mut own.time {
            own.watermark = watermark
                .clone()
                .filter(|_| input.is_event_time(time))
                .ok_or_else(|| no_event_time(&format!("the ORDER BY of {what}")))?;
            *time = event_millis(time)?;
        }
        own.exprs_mut().for_each(|expr| *expr = unmarked(expr));
        own.payload.extend(watermark.iter().filter(|_| !is_pattern).map(|_| input.roles.len()));
        let is_clocked = own.time.is_some();
        let node = self.new.add(Step::Timed(step), &[input.node])?;
        let mut columns = self.new[node].columns();
        if is_pattern {
            let width = columns.len();
            return if is_clocked {
                self.never_late(node, columns, vec![Role::None; width])
            } else {
                Ok(Lowered::plain(node, width))
            };
        }
        let hidden = usize::from(watermark.is_some());
        columns[input.roles.len()..].rotate_left(hidden);
        let mut roles = input.roles.clone();
        roles.resize(columns.len() - hidden, Role::None);
        Ok(Lowered::with(self.new.project(node, columns)?, roles))
    }
}

/// The binder has marked the rank if an event time alone orders it.
fn by_event_time(rank: &Rank, input: &Lowered) -> bool {
    rank.has_one_sort_key
        && rank.order.first().is_some_and(|key| !key.descending && input.is_event_time(&key.expr))
}

fn keeps_first(rank: &Rank, input: &Lowered) -> bool {
    rank.limit == Some(1) && by_event_time(rank, input)
}
