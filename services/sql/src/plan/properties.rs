//! What a step's output looks like: its columns, whether it retracts, and what identifies a row.

use thawline_core::{Field, Kind};
use thawline_expr::Expr;

use super::time::{Operation, Timed};
use super::{Join, JoinKind, Node, Step};

/// Joins multiply the number of keys; a few of the shortest are enough.
const MAX_KEYS: usize = 8;

impl Node {
    pub fn names(&self) -> Vec<String> {
        self.fields.iter().map(|field| field.name.clone()).collect()
    }

    pub fn column(&self, index: usize) -> Expr {
        Expr::column(index, &self.fields[index].ty)
    }

    pub fn columns(&self) -> Vec<Expr> {
        (0..self.fields.len()).map(|index| self.column(index)).collect()
    }

    /// Whether no two rows agree on all of these expressions.
    pub fn is_unique_on<'a>(&self, exprs: impl IntoIterator<Item = &'a Expr>) -> bool {
        let columns: Vec<_> = exprs.into_iter().filter_map(Expr::as_column).collect();
        self.unique_keys.iter().any(|key| key.iter().all(|column| columns.contains(column)))
    }

    fn pick(&self, columns: &[usize]) -> Vec<Field> {
        columns.iter().map(|column| self.fields[*column].clone()).collect()
    }

    fn field_of(&self, expr: &Expr) -> Field {
        let name = expr.show(&self.names());
        Field::new(&name[..name.floor_char_boundary(60)], expr.ty.clone())
    }
}

pub fn fields(step: &Step, inputs: &[&Node]) -> Vec<Field> {
    let extended = |mut fields: Vec<Field>, more: Option<Field>| {
        fields.extend(more);
        fields
    };
    match step {
        Step::Source { fields, .. } => fields.clone(),
        Step::Values { types, .. } => types
            .iter()
            .enumerate()
            .map(|(i, ty)| Field::new(format!("EXPR${i}"), ty.clone()))
            .collect(),
        Step::Project(exprs) => exprs.iter().map(|expr| inputs[0].field_of(expr)).collect(),
        Step::Filter(_) | Step::Weigh(_) | Step::Store { .. } | Step::Publish { .. } => {
            inputs[0].fields.clone()
        }
        Step::Union => {
            let mut fields = inputs[0].fields.clone();
            for (index, field) in fields.iter_mut().enumerate() {
                field.ty.nullable = inputs.iter().any(|input| input.fields[index].ty.nullable);
            }
            fields
        }
        Step::Unnest { collection, keep_empty } => {
            let item = collection.ty.kind.item().expect("the binder checked the collection");
            let item = Field::new("item", item.kind.nullable_if(item.nullable || *keep_empty));
            [
                inputs[0].fields.clone(),
                vec![item, Field::new("position", Kind::Int.nullable_if(*keep_empty))],
            ]
            .concat()
        }
        Step::Changelog(step) => extended(
            inputs[0].pick(&step.payload),
            step.with_order.then(|| inputs[0].fields[step.order].clone()),
        ),
        Step::Aggregate(step) => {
            let calls = step.calls.iter().map(|call| {
                let arg =
                    call.arg.as_ref().map_or("*".to_owned(), |arg| inputs[0].field_of(arg).name);
                let name = format!("{:?}", call.function).to_uppercase();
                Field::new(
                    format!("{name}({}{arg})", if call.distinct { "DISTINCT " } else { "" }),
                    call.ty.clone(),
                )
            });
            step.keys.iter().map(|key| inputs[0].field_of(key)).chain(calls).collect()
        }
        Step::Join(join) => {
            let side = |side: usize| {
                let mut fields = inputs[side].pick(&join.payloads[side]);
                fields
                    .iter_mut()
                    .for_each(|field| field.ty.nullable |= join.kind.keeps_unmatched(1 - side));
                fields
            };
            match join.kind {
                JoinKind::Semi | JoinKind::Anti => side(0),
                JoinKind::Mark => {
                    extended(side(0), Some(Field::new("matched", Kind::Boolean.not_null())))
                }
                _ => [side(0), side(1)].concat(),
            }
        }
        Step::Rank(step) => extended(
            inputs[0].pick(&step.payload),
            step.with_rank.then(|| Field::new("rank", Kind::BigInt.not_null())),
        ),
        Step::Window(window) => {
            let last = if let Kind::TimestampLtz(_) = window.time.ty.kind {
                Kind::TimestampLtz(3)
            } else {
                Kind::Timestamp(3)
            };
            let added = [
                ("window_start", Kind::Timestamp(3)),
                ("window_end", Kind::Timestamp(3)),
                ("window_time", last),
            ];
            inputs[0]
                .fields
                .iter()
                .cloned()
                .chain(added.map(|(name, kind)| Field::new(name, kind.not_null())))
                .collect()
        }
        Step::Closing(step) => fields(&step.inner, inputs),
        Step::Timed(step) => {
            let keys = step.inputs[0]
                .keys
                .iter()
                .filter(|_| step.emits_keys())
                .map(|key| inputs[0].field_of(key));
            let payloads =
                step.inputs.iter().zip(inputs).enumerate().flat_map(|(side, (own, input))| {
                    let is_padded = step.join_kind().keeps_unmatched(1 - side);
                    input.pick(&own.payload).into_iter().map(move |field| {
                        Field::new(
                            field.name,
                            field.ty.kind.nullable_if(field.ty.nullable || is_padded),
                        )
                    })
                });
            keys.chain(payloads).chain(step.added_fields()).collect()
        }
        Step::Log(inner) => {
            let cause = inputs[0].fields.last().expect("a log ends with its order").clone();
            let order = Kind::Row(vec![cause, Field::new("step", Kind::BigInt.not_null())]);
            let suffix = vec![
                Field::new("$change", Kind::Int.not_null()),
                Field::new("$order", order.not_null()),
            ];
            [fields(inner, inputs), suffix].concat()
        }
    }
}

pub fn is_updating(step: &Step, inputs: &[&Node]) -> bool {
    let inherited = inputs.iter().any(|input| input.is_updating);
    match step {
        Step::Timed(Timed {
            operation: Operation::Sessions { .. } | Operation::Temporal { .. },
            ..
        }) => inherited,
        Step::Log(_) | Step::Closing(_) | Step::Timed(_) => false,
        Step::Aggregate(step) => inherited || !step.calls.is_empty(),
        Step::Join(join) => inherited || !matches!(join.kind, JoinKind::Inner | JoinKind::Semi),
        Step::Changelog(_) | Step::Rank(_) => true,
        // Only a changelog's weights can be negative.
        Step::Weigh(factor) => inherited || factor.name() == Some("CASE"),
        _ => inherited,
    }
}

/// The keys whose every column has a place in the output.
fn carried(
    keys: impl IntoIterator<Item = Vec<usize>>,
    place: impl Fn(usize) -> Option<usize>,
) -> Vec<Vec<usize>> {
    keys.into_iter().filter_map(|key| key.into_iter().map(&place).collect()).collect()
}

fn place_in(payload: &[usize]) -> impl Fn(usize) -> Option<usize> {
    |column| payload.iter().position(|kept| *kept == column)
}

pub fn unique_keys(step: &Step, inputs: &[&Node]) -> Vec<Vec<usize>> {
    let inherited = || inputs[0].unique_keys.clone();
    let mut keys = match step {
        Step::Source { unique_key, .. } => unique_key.iter().cloned().collect(),
        Step::Values { rows, .. } if rows.len() < 2 => vec![Vec::new()],
        Step::Values { .. } | Step::Union | Step::Weigh(_) | Step::Log(_) | Step::Window(_) => {
            Vec::new()
        }
        Step::Closing(step) => unique_keys(&step.inner, inputs),
        Step::Timed(step) => {
            let own = &step.inputs[0];
            match step.operation {
                Operation::Sliding { .. } => vec![(0..=own.keys.len()).collect()],
                Operation::First { ttl_ms: None } => carried(
                    own.keys.iter().map(Expr::as_column).collect::<Option<_>>(),
                    place_in(&own.payload),
                ),
                Operation::Over(_) | Operation::Temporal { .. } => {
                    carried(inherited(), place_in(&own.payload))
                }
                _ => Vec::new(),
            }
        }
        Step::Project(exprs) => carried(inherited(), |column| {
            exprs.iter().position(|expr| expr.as_column() == Some(column))
        }),
        Step::Filter(_) | Step::Store { .. } | Step::Publish { .. } => inherited(),
        Step::Unnest { .. } => inherited()
            .into_iter()
            .map(|key| [key, vec![inputs[0].fields.len() + 1]].concat())
            .collect(),
        Step::Changelog(step) => carried(step.key.clone(), place_in(&step.payload)),
        Step::Aggregate(step) => vec![(0..step.keys.len()).collect()],
        Step::Join(join) => join_keys(join, inputs),
        Step::Rank(step) => {
            let partition: Option<Vec<_>> = step.partition.iter().map(Expr::as_column).collect();
            let mut keys = carried(partition, place_in(&step.payload));
            if step.limit != Some(1) {
                keys.retain(|_| step.with_rank);
                keys.iter_mut().for_each(|key| key.push(step.payload.len()));
            }
            [keys, carried(inherited(), place_in(&step.payload))].concat()
        }
    };
    for key in &mut keys {
        let mut seen = std::collections::HashSet::new();
        key.retain(|column| seen.insert(*column));
    }
    keys.sort_by_key(Vec::len);
    let mut minimal: Vec<Vec<usize>> = Vec::new();
    for key in keys {
        if minimal.len() < MAX_KEYS
            && !minimal.iter().any(|known| known.iter().all(|column| key.contains(column)))
        {
            minimal.push(key);
        }
    }
    minimal
}

fn join_keys(join: &Join, inputs: &[&Node]) -> Vec<Vec<usize>> {
    let place = |side: usize, column| {
        Some(place_in(&join.payloads[side])(column)? + side * join.payloads[0].len())
    };
    // In an inner join, a key column that was dropped may live on as its equal on the other side.
    let equal = |side: usize, column| {
        let pairs = join.keys.iter().filter(|key| {
            join.kind == JoinKind::Inner && key.sides[side].as_column() == Some(column)
        });
        pairs.filter_map(|key| place(1 - side, key.sides[1 - side].as_column()?)).next()
    };
    let own = |side: usize| {
        carried(inputs[side].unique_keys.clone(), |column| {
            place(side, column).or_else(|| equal(side, column))
        })
    };
    let matches_once =
        |side: usize| inputs[side].is_unique_on(join.keys.iter().map(|key| &key.sides[side]));
    if !join.kind.emits_pairs() {
        return own(0);
    }
    let mut keys = Vec::new();
    for side in [0, 1] {
        if matches_once(1 - side) && !join.kind.keeps_unmatched(1 - side) {
            keys.extend(own(side));
        }
    }
    // In a full join, two padded rows look alike if both keys can be all NULL.
    let unpadded = [inputs[0].pick(&join.payloads[0]), inputs[1].pick(&join.payloads[1])].concat();
    let is_distinct = |key: &Vec<usize>| {
        join.kind != JoinKind::Full || key.iter().any(|column| !unpadded[*column].ty.nullable)
    };
    let combined = own(0)
        .into_iter()
        .flat_map(|left| own(1).into_iter().map(move |right| [left.clone(), right].concat()));
    keys.extend(combined.filter(is_distinct));
    keys
}
