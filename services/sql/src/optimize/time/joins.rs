//! Window joins, interval joins and temporal joins.

use thawline_core::{Kind, Result, bail, codec, time};
use thawline_expr::{Expr, Zone, call, evaluate_constant};

use super::{Lowered, Lowering, PLAIN_TIME, Role, event_millis, no_event_time, unmarked};
use crate::plan::time::{Operation, Timed, TimedInput, no_watermark};
use crate::plan::{Detail, Join, JoinKind, NodeId, SortKey, Step, cause_watermark, log_of};

/// The column and the milliseconds, if `expr` is a timestamp column plus a fixed interval.
fn shifted_column(expr: &Expr) -> Option<(usize, i64)> {
    // Months differ in length and rounding loses digits, so either gives different shifts for these.
    const SAMPLES_MS: [i64; 3] = [1_706_745_599_999, 1_708_000_001_001, 1_751_328_061_337];
    let is_arithmetic = |name: &str| {
        matches!(name, "+" | "-" | "CAST" | "TIMESTAMPADD")
            || name.starts_with('$') && name != PLAIN_TIME
    };
    let [column] = Vec::from_iter(expr.columns())[..] else { return None };
    if !expr.ty.kind.is_timestamp()
        || expr.any(&|part| {
            !part.is_constant() && part.name().is_some_and(|name| !is_arithmetic(name))
        })
    {
        return None;
    }
    let mut time = expr.clone();
    while time.as_column().is_none() {
        time = time.args.iter().find(|arg| !arg.columns().is_empty())?.clone();
    }
    let at = |expr: &Expr, millis: i64| {
        let sample = expr.replace(&mut |part| {
            let stored = time::convert(millis, 1_000_000, &part.ty.kind).ok();
            part.as_column().map(|_| {
                Expr::literal(stored.filter(|_| part.ty.kind.is_timestamp()), part.ty.kind.clone())
            })
        });
        let result =
            evaluate_constant(&call("$MILLIS", vec![sample]).ok()?, Zone::default()).ok()?;
        (result != [codec::NULL]).then(|| codec::read_int(&mut &result[..]))
    };
    let shifts = SAMPLES_MS.map(|millis| Some(at(expr, millis)? - at(&time, millis)?));
    shifts.iter().all(|shift| *shift == shifts[0]).then_some((column, shifts[0]?))
}

/// Instants cannot be compared with local times by their milliseconds.
fn is_instant(kind: &Kind) -> bool {
    matches!(kind, Kind::TimestampLtz(_))
}

/// The two event times that a conjunct compares, and the bounds that it puts on right less left.
fn time_bounds(conjunct: &Expr, inputs: &[Lowered]) -> Option<([usize; 2], [Option<i64>; 2])> {
    const OPERATORS: [&str; 5] = ["<", "<=", "=", ">=", ">"];
    let (mut operator, width) =
        (OPERATORS.iter().position(|name| Some(*name) == conjunct.name())?, inputs[0].roles.len());
    let mut sides = [shifted_column(&conjunct.args[0])?, shifted_column(&conjunct.args[1])?];
    if sides[0].0 > sides[1].0 {
        sides.reverse();
        operator = 4 - operator;
    }
    let columns = [sides[0].0, sides[1].0.checked_sub(width).filter(|_| sides[0].0 < width)?];
    let are_events = inputs
        .iter()
        .zip(columns)
        .all(|(input, column)| matches!(input.roles[column], Role::Event | Role::Last(_)));
    let edge = sides[0].1 - sides[1].1;
    let bounds = [
        [Some(edge + 1), None],
        [Some(edge), None],
        [Some(edge); 2],
        [None, Some(edge)],
        [None, Some(edge - 1)],
    ];
    are_events.then_some((columns, bounds[operator]))
}

/// The two sides of an equality between the inputs, each over its own.
fn as_key(conjunct: &Expr, width: usize) -> Option<[Expr; 2]> {
    let mut sides = <[Expr; 2]>::try_from(conjunct.args.clone())
        .ok()
        .filter(|_| conjunct.name() == Some("="))?;
    sides.sort_by_key(|side| side.columns().first().copied());
    let is_split = *sides[0].columns().last()? < width && *sides[1].columns().first()? >= width;
    is_split
        .then(|| [unmarked(&sides[0]), unmarked(&sides[1]).map_columns(|column| column - width)])
}

impl Lowering<'_> {
    /// An inner join's other conditions stand in the filter above it.
    pub(super) fn filtered_join(
        &mut self,
        predicate: &Expr,
        input: NodeId,
    ) -> Result<Option<Lowered>> {
        let inputs: Vec<_> =
            self.old[input].inputs.iter().map(|input| self.done[*input].clone()).collect();
        match &self.old[input].step {
            Step::Join(join) if join.kind == JoinKind::Inner => {
                self.join(join, &inputs, predicate.clone().conjuncts())
            }
            _ => Ok(None),
        }
    }

    pub(super) fn join(
        &mut self,
        join: &Join,
        inputs: &[Lowered],
        above: Vec<Expr>,
    ) -> Result<Option<Lowered>> {
        if inputs.iter().any(|input| input.roles.iter().all(|role| *role == Role::None)) {
            return Ok(None);
        }
        let matched = join.keys.iter().map(|key| &key.sides);
        let matched: Vec<_> = matched
            .map(|[left, right]| {
                Some(left).filter(|left| inputs[0].role(left) == inputs[1].role(right))
            })
            .collect();
        let plain = Expr::boolean(true);
        let Some(key) = inputs[0].window_key(matched.iter().map(|left| left.unwrap_or(&plain)))
        else {
            return self.interval_join(join, inputs, above);
        };
        let ends = [0, 1].map(|side| (&inputs[side], &join.keys[key.0].sides[side]));
        let node =
            self.closing(Step::Join(Join { ttls_ms: [None; 2], ..join.clone() }), key, &ends)?;
        let sides = inputs.iter().take(if join.kind.emits_pairs() { 2 } else { 1 });
        let mut roles: Vec<_> =
            sides.flat_map(|input| &input.roles).map(|role| role.in_window()).collect();
        roles.resize(self.new.width(node), Role::None);
        let node = self.new.filter(node, above.iter().map(unmarked).collect())?;
        self.never_late(node, self.new[node].columns(), roles).map(Some)
    }

    fn interval_join(
        &mut self,
        join: &Join,
        inputs: &[Lowered],
        above: Vec<Expr>,
    ) -> Result<Option<Lowered>> {
        let watermarks = inputs
            .iter()
            .map(|input| self.watermark(input).filter(|_| !self.new[input.node].is_updating));
        let Some(watermarks) =
            watermarks.collect::<Option<Vec<_>>>().filter(|_| join.kind.emits_pairs())
        else {
            return Ok(None);
        };
        let mut conjuncts: Vec<_> =
            join.conjuncts()?.into_iter().flat_map(Expr::conjuncts).chain(above).collect();
        let found: Vec<_> =
            conjuncts.iter().filter_map(|conjunct| time_bounds(conjunct, inputs)).collect();
        let tightest = |times: &[usize; 2]| {
            let bounds = |which: usize| {
                found
                    .iter()
                    .filter(|(own, _)| own == times)
                    .filter_map(move |(_, bounds)| bounds[which])
            };
            Some((*times, [bounds(0).max()?, bounds(1).min()?]))
        };
        let kind = |side: usize, times: &[usize; 2]| {
            &self.new[inputs[side].node].fields[times[side]].ty.kind
        };
        let mut alike = found
            .iter()
            .filter(|(times, _)| is_instant(kind(0, times)) == is_instant(kind(1, times)));
        let Some((times, bounds_ms)) = alike.find_map(|(times, _)| tightest(times)) else {
            return Ok(None);
        };
        conjuncts
            .retain(|conjunct| time_bounds(conjunct, inputs).is_none_or(|(own, _)| own != times));

        let widths = [0, 1].map(|side| inputs[side].roles.len());
        let keys: Vec<_> = conjuncts
            .extract_if(.., |conjunct| as_key(conjunct, widths[0]).is_some())
            .filter_map(|key| as_key(&key, widths[0]))
            .collect();
        let side = |side: usize| {
            let time = event_millis(&self.new[inputs[side].node].column(times[side]))?;
            let own = TimedInput::new(
                keys.iter().map(|key| key[side].clone()).collect(),
                Some(time),
                widths[side] + 1,
            );
            Result::<_>::Ok(TimedInput { watermark: watermarks[side].clone(), ..own })
        };
        let (mut sides, mut conjuncts) =
            (vec![side(0)?, side(1)?], conjuncts.iter().map(unmarked).collect::<Vec<_>>());
        // A filter runs on whole batches, which is faster than a residual that runs row by row.
        let after =
            if join.kind == JoinKind::Inner { std::mem::take(&mut conjuncts) } else { Vec::new() };
        let residual = Expr::all(conjuncts).map(|residual| {
            let used = residual.columns();
            for (side, column) in used.iter().map(|column| {
                column.checked_sub(widths[0]).map_or((0, *column), |column| (1, column))
            }) {
                sides[side].values.push(self.new[inputs[side].node].column(column));
            }
            residual.map_columns(|column| used.range(..column).count())
        });
        let step = Timed {
            inputs: sides,
            operation: Operation::Interval { kind: join.kind, bounds_ms, residual },
            is_local: false,
        };
        let delay = Expr::literal(step.delay_ms(), Kind::BigInt);
        let node = self.new.add(Step::Timed(step), &[inputs[0].node, inputs[1].node])?;
        let mut columns = self.new[node].columns();
        let either = [widths[0] + 1 + widths[1], widths[0]]
            .map(|at| call("COALESCE", vec![columns.remove(at), no_watermark()]));
        columns.push(call(
            "-",
            vec![call("GREATEST", either.into_iter().collect::<Result<_>>()?)?, delay],
        )?);
        let events = inputs.iter().flat_map(|input| &input.roles).map(|role| {
            if let Role::Event | Role::Last(_) = role { Role::Event } else { Role::None }
        });
        let node = self.new.project(node, columns)?;
        Ok(Some(Lowered::with(self.new.filter(node, after)?, events.collect())))
    }

    pub(super) fn temporal_join(&mut self, step: &Timed, inputs: &[Lowered]) -> Result<Lowered> {
        let ([left, right], Operation::Temporal { kind, condition }) = (inputs, &step.operation)
        else {
            unreachable!("it is a temporal join")
        };
        let probe_time = step.inputs[0].time.as_ref().filter(|time| left.is_event_time(time));
        let probe_time = probe_time.ok_or_else(|| no_event_time("FOR SYSTEM_TIME AS OF"))?;
        let (left, watermark) = self.with_watermark(left)?;
        let version_time =
            self.columns(right).into_iter().find(|column| right.is_event_time(column));
        let version_time =
            version_time.ok_or_else(|| no_event_time("the versioned table of a temporal join"))?;
        if is_instant(&probe_time.ty.kind) != is_instant(&version_time.ty.kind) {
            bail!(
                InvalidSql,
                "a temporal join needs both event times to be TIMESTAMP, or both TIMESTAMP_LTZ"
            );
        }
        let (width, mut conjuncts) =
            (left.roles.len(), condition.clone().map(Expr::conjuncts).unwrap_or_default());
        let key_of = |conjunct: &Expr| as_key(conjunct, width)?[1].as_column();
        let covers = |key: &&Vec<usize>| {
            key.iter()
                .all(|column| conjuncts.iter().any(|conjunct| key_of(conjunct) == Some(*column)))
        };
        let Some(mut primary_key) = self.new[right.node].unique_keys.iter().find(covers).cloned()
        else {
            bail!(
                InvalidSql,
                "a temporal join must equate the PRIMARY KEY of its versioned table, or the key of its deduplicated view"
            );
        };
        let is_key = |conjunct: &mut Expr| {
            primary_key.extract_if(.., |column| key_of(conjunct) == Some(*column)).count() > 0
        };
        let keys: Vec<_> =
            conjuncts.extract_if(.., is_key).filter_map(|key| as_key(&key, width)).collect();
        let keys = |side: usize| keys.iter().map(|key| key[side].clone()).collect();

        let versions =
            self.bare(right).and_then(|bare| log_of(&mut self.new, bare, Detail::Versions))?;
        let [change, cause] =
            [0, 1].map(|column| self.new[versions].column(right.roles.len() + column));
        let versions = self.new.filter(
            versions,
            vec![call(
                "<>",
                vec![
                    change.clone(),
                    Expr::integer(thawline_core::table::Change::UpdateBefore as i64),
                ],
            )?],
        )?;
        // A tombstone has no time of its own, and counts from its place in the log.
        let version_time = Expr { ty: version_time.ty.or_null(), ..version_time };
        let time = call(
            "COALESCE",
            vec![call("$MILLIS", vec![version_time])?, cause_watermark(cause.clone())],
        )?;
        let sides = vec![
            TimedInput {
                watermark,
                ..TimedInput::new(keys(0), Some(event_millis(probe_time)?), width + 1)
            },
            TimedInput {
                watermark: cause_watermark(cause.clone()),
                order: vec![SortKey::ascending(cause)],
                values: vec![change],
                ..TimedInput::new(keys(1), Some(time), right.roles.len())
            },
        ];
        let step = Timed {
            inputs: sides,
            operation: Operation::Temporal { kind: *kind, condition: None },
            is_local: false,
        };
        let node = self.new.add(Step::Timed(step), &[left.node, versions])?;
        let mut columns = self.new[node].columns();
        columns[width..].rotate_left(1);
        // Other conditions judge the one version that was found.
        let mut node = self.new.project(node, columns)?;
        let (mut columns, conjuncts) =
            (self.new[node].columns(), conjuncts.iter().map(unmarked).collect());
        match Expr::all(conjuncts) {
            Some(test) if *kind == JoinKind::Left => {
                let fails = call("NOT", vec![call("IS TRUE", vec![test.inline(&columns)])?])?;
                for column in &mut columns[width..width + right.roles.len()] {
                    *column = call("$NULL_WHERE", vec![column.clone(), fails.clone()])?;
                }
                node = self.new.project(node, columns)?;
            }
            test => node = self.new.filter(node, Vec::from_iter(test))?,
        }
        Ok(Lowered::with(node, [left.roles.clone(), vec![Role::None; right.roles.len()]].concat()))
    }
}
