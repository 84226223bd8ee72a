//! Windows, and the aggregates and ranks that are keyed by them.

use thawline_core::window::Grid;
use thawline_core::{Kind, Result};
use thawline_expr::{Expr, call, cast};

use super::{Lowered, Lowering, Role, WindowKind, event_millis, no_event_time, unmarked};
use crate::plan::time::{Closing, Operation, Shape, Timed, TimedInput, Window};
use crate::plan::{Aggregate, NodeId, Rank, SortKey, Step};

fn on_grid(function: &str, time: Expr, grid: Grid) -> Result<Expr> {
    let fields = [grid.step, grid.size, grid.offset, grid.is_cumulative.into()];
    call(function, std::iter::once(time).chain(fields.map(Expr::integer)).collect())
}

fn timestamp(millis: Expr) -> Expr {
    Expr::typed_call("$TIMESTAMP", vec![millis], Kind::Timestamp(3).not_null())
}

impl WindowKind {
    /// Its start, its end and its last moment.
    fn columns(self, start: Expr, end: Expr) -> Result<[Expr; 3]> {
        let last = timestamp(call("-", vec![end.clone(), Expr::integer(1)])?);
        let kind = if self.is_local { Kind::TimestampLtz(3) } else { Kind::Timestamp(3) };
        Ok([timestamp(start), timestamp(end), cast(last, &kind, false)?])
    }

    fn roles(self) -> [Role; 3] {
        [Role::Start(self), Role::End(self), Role::Last(self)]
    }
}

impl Role {
    /// Once rows wait for their window, their own time says nothing about the watermark.
    pub(super) fn in_window(self) -> Self {
        if self == Self::Event { Self::None } else { self }
    }
}

impl Lowered {
    pub(super) fn uses_window(&self, expr: &Expr) -> bool {
        expr.columns().iter().any(|column| self.roles[*column].in_window() != Role::None)
    }

    /// If `keys` hold both bounds of a window: which is the end.
    pub(super) fn window_key<'a>(
        &self,
        keys: impl IntoIterator<Item = &'a Expr>,
    ) -> Option<(usize, WindowKind)> {
        let roles: Vec<_> = keys.into_iter().map(|key| self.role(key)).collect();
        roles.iter().enumerate().find_map(|(index, role)| match role {
            Role::End(kind) if roles.contains(&Role::Start(*kind)) => Some((index, *kind)),
            _ => None,
        })
    }
}

impl Lowering<'_> {
    pub(super) fn window(&mut self, window: &Window, input: &Lowered) -> Result<Lowered> {
        if !input.is_event_time(&window.time) {
            return Err(no_event_time("a window"));
        }
        let (input, watermark) = self.with_watermark(input)?;
        let kind = WindowKind {
            shape: window.shape,
            is_local: matches!(window.time.ty.kind, Kind::TimestampLtz(_)),
        };
        let (time, own) = (
            event_millis(&cast(unmarked(&window.time), &Kind::Timestamp(3), false)?)?,
            self.columns(&input),
        );
        let roles: Vec<_> =
            std::iter::repeat_n(Role::None, own.len()).chain(kind.roles()).collect();
        let row = |start, end| {
            Result::<_>::Ok([own.clone(), kind.columns(start, end)?.to_vec()].concat())
        };
        let grid = match window.shape {
            Shape::Grid(grid) => grid,
            Shape::Session { gap_ms } => {
                let keys = window.partition.iter().map(unmarked).collect();
                let order = window.arrival.clone().map(SortKey::ascending).into_iter().collect();
                let inputs = vec![TimedInput {
                    watermark,
                    order,
                    values: vec![time.clone()],
                    ..TimedInput::new(keys, Some(time), own.len())
                }];
                let step = Timed {
                    inputs,
                    operation: Operation::Sessions { gap_ms },
                    is_local: kind.is_local,
                };
                let node = self.new.add(Step::Timed(step), &[input.node])?;
                let [start, end] = [0, 1].map(|bound| self.new[node].column(own.len() + bound));
                return self.never_late(node, row(start, end)?, roles);
            }
        };
        let (mut node, mut unexpanded) = (input.node, None);
        let end = if grid.step == grid.size {
            node = self.new.project(
                node,
                [self.new[node].columns(), vec![on_grid("$WINDOW_END", time, grid)?]].concat(),
            )?;
            self.new[node].column(own.len() + 1)
        } else {
            unexpanded = Some(self.new.project(
                node,
                [row(time.clone(), time.clone())?, vec![watermark.clone()]].concat(),
            )?);
            node = self.new.add(
                Step::Unnest {
                    collection: on_grid("$WINDOW_ENDS", time, grid)?,
                    keep_empty: false,
                },
                &[node],
            )?;
            self.new[node].column(own.len() + 1)
        };
        let columns =
            [row(on_grid("$WINDOW_START", end.clone(), grid)?, end)?, vec![watermark]].concat();
        Ok(Lowered { node: self.new.project(node, columns)?, roles, unexpanded })
    }

    /// `ends` has the window's end for each input.
    pub(super) fn closing(
        &mut self,
        mut inner: Step,
        (end_key, kind): (usize, WindowKind),
        ends: &[(&Lowered, &Expr)],
    ) -> Result<NodeId> {
        inner.exprs_mut().into_iter().for_each(|expr| *expr = unmarked(expr));
        let (mut nodes, mut lateness) = (Vec::new(), Vec::new());
        for (input, end) in ends {
            let (input, watermark) = self.with_watermark(input)?;
            nodes.push(input.node);
            lateness.push([call("$MILLIS", vec![(*end).clone()])?, watermark]);
        }
        self.new.add(
            Step::Closing(Closing {
                inner: inner.into(),
                end_key,
                lateness,
                is_local: kind.is_local,
            }),
            &nodes,
        )
    }

    pub(super) fn window_aggregate(
        &mut self,
        aggregate: &Aggregate,
        input: &Lowered,
    ) -> Result<Option<Lowered>> {
        let Some((end_key, kind)) = input.window_key(&aggregate.keys) else { return Ok(None) };
        let mut roles: Vec<_> =
            aggregate.keys.iter().map(|key| input.role(key).in_window()).collect();
        roles.resize(roles.len() + aggregate.calls.len(), Role::None);
        let others: Vec<_> =
            aggregate.keys.iter().filter(|key| !kind.roles().contains(&input.role(key))).collect();
        let reads_window = others
            .iter()
            .copied()
            .chain(aggregate.calls.iter().flat_map(|call| &call.arg))
            .any(|expr| input.uses_window(expr));
        let (node, columns) = match (input.unexpanded.filter(|_| !reads_window), kind.shape) {
            (Some(rows), Shape::Grid(grid)) => {
                let time = call("$MILLIS", vec![aggregate.keys[end_key].clone()])?;
                let mut own = TimedInput::new(
                    others.iter().map(|key| unmarked(key)).collect(),
                    Some(time),
                    0,
                );
                own.watermark = self.new[rows].column(input.roles.len());
                let calls = aggregate.calls.iter().map(|call| own.call(call)).collect();
                own.values = own.values.iter().map(unmarked).collect();
                let step = Timed {
                    inputs: vec![own],
                    operation: Operation::Sliding { grid, calls },
                    is_local: kind.is_local,
                };
                let node = self.new.add(Step::Timed(step), &[rows])?;
                let (end, mut emitted) =
                    (self.new[node].column(others.len()), self.new[node].columns().into_iter());
                let bounds = kind.columns(on_grid("$WINDOW_START", end.clone(), grid)?, end)?;
                let key = |key: &Expr| match kind
                    .roles()
                    .iter()
                    .position(|role| *role == input.role(key))
                {
                    Some(bound) => bounds[bound].clone(),
                    None => emitted.next().expect("each other key is emitted"),
                };
                let keys: Vec<_> = aggregate.keys.iter().map(key).collect();
                (node, keys.into_iter().chain(emitted.skip(1)).collect())
            }
            _ => {
                let inner = Step::Aggregate(Aggregate { ttl_ms: None, ..aggregate.clone() });
                let node =
                    self.closing(inner, (end_key, kind), &[(input, &aggregate.keys[end_key])])?;
                (node, self.new[node].columns())
            }
        };
        self.never_late(node, columns, roles).map(Some)
    }

    pub(super) fn window_rank(&mut self, rank: &Rank, input: &Lowered) -> Result<Option<Lowered>> {
        let Some(key) = input.window_key(&rank.partition).filter(|_| rank.limit.is_some()) else {
            return Ok(None);
        };
        let node = self.closing(
            Step::Rank(Rank { ttl_ms: None, ..rank.clone() }),
            key,
            &[(input, &rank.partition[key.0])],
        )?;
        let roles = input.roles.iter().map(|role| role.in_window()).chain([Role::None]).collect();
        self.never_late(node, self.new[node].columns(), roles).map(Some)
    }
}
