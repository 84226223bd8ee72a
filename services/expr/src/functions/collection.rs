//! Arrays, maps and rows. Array positions count from 1.

use std::cmp::Ordering;
use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{Array as _, ArrayRef, AsArray, Int64Array, StructArray};
use arrow::compute::{is_null, nullif};
use thawline_core::{Field, column};

use super::logic::extreme;
use super::prelude::*;
use crate::coerce::{common_kind, convert};
use crate::{coerce, unify};

pub fn register(registry: &mut Registry) {
    register_constructors(registry);
    register_arrays(registry);
    register_maps(registry);
}

fn element(array: &Expr) -> Type {
    array.ty.kind.item().expect("the argument is a collection")
}

fn element_or_null(args: &mut [Expr]) -> Result<Type> {
    Ok(element(&args[0]).or_null())
}

/// Gives the array and the value that follows it one element type.
fn with_element(args: &mut [Expr], holds_it: bool) -> Result<Type> {
    let mut samples = [Expr::column(0, &element(&args[0])), args[1].clone()];
    let common = unify(&mut samples)?;
    let kind = array_of(if holds_it { common } else { samples[0].ty.clone() });
    args[0] = convert(args[0].clone(), &kind);
    args[1] = samples[1].clone();
    Ok(args[0].ty.clone())
}

fn register_constructors(registry: &mut Registry) {
    let array_type = By(|args| Ok(array_of(unify(args)?).not_null()));
    registry
        .with_nulls("ARRAY", &[Any], array_type, |_, args| Ok(Value::List(args.to_vec())))
        .variadic()
        .total();
    registry
        .with_nulls("MAP", &[Any, Any], By(map_type), |_, args| {
            Ok(Value::map(args.chunks(2).map(|entry| (entry[0].clone(), entry[1].clone()))))
        })
        .variadic()
        .total();
    let row_type = By(|args| {
        let fields =
            args.iter().enumerate().map(|(i, arg)| Field::new(format!("EXPR${i}"), arg.ty.clone()));
        Ok(Kind::Row(fields.collect()).not_null())
    });
    let row = Body::Columns(|_, args| {
        Ok(Arc::new(StructArray::try_new(column::fields_of(args), args.to_vec(), None)?))
    });
    registry.add("ROW", &[Any], row_type, row).variadic().total();
    registry.add("$FIELD", &[Any, Integer], First, Body::Columns(field)).total();
    registry.rewrite("$ITEM", &[Any, Any], |args| match &args[0].ty.kind {
        Kind::Array(_)
            if args[1].as_literal().is_some_and(|index| matches!(index, Value::Int(..=0))) =>
        {
            bail!(InvalidSql, "array positions start at 1")
        }
        Kind::Array(_) => call("$AT", args),
        Kind::Map(..) | Kind::Multiset(_) => call("$GET", args),
        other => bail!(InvalidSql, "{other} takes no subscript"),
    });
    let count = |args: &mut [Expr]| match args[0].ty.kind.item() {
        Some(_) => Ok(Kind::Int.nullable_if(args[0].ty.nullable)),
        None => bail!(InvalidSql, "{} is not a collection", args[0].ty.kind),
    };
    let lengths = Body::Columns(|_, args| {
        let lengths = args[0].as_list::<i32>().offsets().lengths().map(|length| length as i64);
        Ok(Arc::new(Int64Array::new(lengths.collect(), args[0].nulls().cloned())))
    });
    registry.add("CARDINALITY", &[Any], By(count), lengths).total();
}

fn map_type(args: &mut [Expr]) -> Result<Type> {
    if args.len() % 2 == 1 {
        bail!(InvalidSql, "the last key has no value");
    }
    let (key, value) =
        (unify(args.iter_mut().step_by(2))?, unify(args.iter_mut().skip(1).step_by(2))?);
    Ok(Kind::Map(key.into(), value.into()).not_null())
}

fn field(site: &Site, args: &[ArrayRef]) -> Result<ArrayRef> {
    if args[0].is_empty() {
        return column::Builder::new(&site.result).finish();
    }
    let field = args[0].as_struct().column(Value::at(&args[1], 0).int() as usize);
    Ok(if args[0].null_count() == 0 { field.clone() } else { nullif(field, &is_null(&args[0])?)? })
}

/// Like [`Body::Rows`], but only a NULL array gives NULL.
fn on_array<'a>(
    array: &'a Value<'a>,
    answer: impl FnOnce(&'a [Value<'a>]) -> Value<'a>,
) -> Result<Value<'a>> {
    Ok(if array.is_null() { Value::Null } else { answer(array.items()) })
}

fn distinct<'a>(items: impl Iterator<Item = &'a Value<'a>>) -> Value<'a> {
    let mut seen = HashSet::new();
    items.filter(|item| seen.insert(item.encoded())).cloned().collect()
}

fn register_arrays(registry: &mut Registry) {
    registry
        .rows("$AT", &[Array, Integer], By(element_or_null), |_, args| {
            let index =
                usize::try_from(args[1].int()).ok().and_then(|position| position.checked_sub(1));
            Ok(index.and_then(|index| args[0].items().get(index)).cloned().unwrap_or_default())
        })
        .total();
    registry.rows("ELEMENT", &[Array], By(element_or_null), |_, args| match args[0].items() {
        [_, _, ..] => bail!(BadRecord, "ELEMENT was given an array of more than one element"),
        items => Ok(items.first().cloned().unwrap_or_default()),
    });
    registry.rows("ARRAY_MIN", &[Array], By(element_or_null), |_, args| {
        Ok(extreme(args[0].items(), Ordering::Less))
    });
    registry.rows("ARRAY_MAX", &[Array], By(element_or_null), |_, args| {
        Ok(extreme(args[0].items(), Ordering::Greater))
    });
    let found = By(|args| Ok(Kind::Boolean.nullable_if(with_element(args, false)?.nullable)));
    registry
        .with_nulls("ARRAY_CONTAINS", &[Array, Any], found, |_, args| {
            on_array(&args[0], |items| items.contains(&args[1]).into())
        })
        .total();
    let position =
        By(|args| with_element(args, false).map(|_| Kind::Int.nullable_if(any_nullable(args))));
    registry.rows("ARRAY_POSITION", &[Array, Any], position, |_, args| {
        Ok(args[0]
            .items()
            .iter()
            .position(|item| *item == args[1])
            .map_or(0, |index| index + 1)
            .into())
    });
    registry.with_nulls(
        "ARRAY_APPEND",
        &[Array, Any],
        By(|args| with_element(args, true)),
        |_, args| on_array(&args[0], |items| Value::List([items, &args[1..]].concat())),
    );
    registry.with_nulls(
        "ARRAY_PREPEND",
        &[Array, Any],
        By(|args| with_element(args, true)),
        |_, args| on_array(&args[0], |items| Value::List([&args[1..], items].concat())),
    );
    registry.with_nulls(
        "ARRAY_REMOVE",
        &[Array, Any],
        By(|args| with_element(args, false)),
        |_, args| {
            on_array(&args[0], |items| {
                items.iter().filter(|item| **item != args[1]).cloned().collect()
            })
        },
    );
    registry.rows("ARRAY_REVERSE", &[Array], First, |_, args| {
        Ok(args[0].items().iter().rev().cloned().collect())
    });
    registry
        .rows("ARRAY_DISTINCT", &[Array], First, |_, args| Ok(distinct(args[0].items().iter())));
    let common = || By(|args| unify(args));
    registry
        .rows("ARRAY_CONCAT", &[Array], common(), |_, args| {
            Ok(args.iter().flat_map(Value::items).cloned().collect())
        })
        .variadic();
    registry.rows("ARRAY_UNION", &[Array, Array], common(), |_, args| {
        Ok(distinct(args.iter().flat_map(Value::items)))
    });
    registry.rows("ARRAY_INTERSECT", &[Array, Array], common(), |_, args| {
        let other: HashSet<_> = args[1].items().iter().map(Value::encoded).collect();
        Ok(distinct(args[0].items().iter().filter(|item| other.contains(&item.encoded()))))
    });
    registry.rows("ARRAY_EXCEPT", &[Array, Array], common(), |_, args| {
        let other: HashSet<_> = args[1].items().iter().map(Value::encoded).collect();
        Ok(distinct(args[0].items().iter().filter(|item| !other.contains(&item.encoded()))))
    });
    registry
        .rows("ARRAY_SLICE", &[Array, Integer, Integer], First, |_, args| {
            let (items, length) = (args[0].items(), args[0].items().len() as i64);
            let position = |given: i64| if given < 0 { given + length + 1 } else { given }.max(1);
            let (first, last) =
                (position(args[1].int()), position(int_or(args, 2, length)).min(length));
            Ok(Value::List(
                items.get(first as usize - 1..last as usize).unwrap_or_default().to_vec(),
            ))
        })
        .optional(1);
    registry
        .rows("ARRAY_SORT", &[Array, Boolean, Boolean], First, |_, args| {
            let ascending = args.get(1).is_none_or(Value::bool);
            let nulls_first = args.get(2).map_or(ascending, Value::bool);
            let mut items = args[0].items().to_vec();
            items.sort_by_cached_key(|item| {
                (item.is_null() != (nulls_first == ascending), item.encoded())
            });
            Ok(if ascending { Value::List(items) } else { items.into_iter().rev().collect() })
        })
        .optional(2);
    let joined = By(|args| {
        args[0] = coerce(args[0].clone(), &array_of(STRING.or_null()))?;
        Ok(STRING.or_null())
    });
    registry
        .rows("ARRAY_JOIN", &[Array, Text, Text], joined, |_, args| {
            let parts = args[0]
                .items()
                .iter()
                .filter_map(|item| if item.is_null() { args.get(2) } else { Some(item) });
            Ok(parts.map(Value::text).collect::<Vec<_>>().join(args[1].text()).into())
        })
        .optional(1);
}

fn entry_type(map: &Expr) -> (Type, Type) {
    map.ty.kind.entry().expect("the argument is a map")
}

fn register_maps(registry: &mut Registry) {
    let value_type = By(|args| {
        let (key, value) = entry_type(&args[0]);
        // Text needs no conversion, and a key type such as CHAR(1) would cut it.
        let is_text = key.kind.is_text() && args[1].ty.kind.is_text();
        let common = common_kind(&key.kind, &args[1].ty.kind)
            .filter(|common| common.arrow() == key.kind.arrow());
        if !is_text {
            args[1] =
                coerce(args[1].clone(), &common.filter(Kind::is_integer).unwrap_or(key.kind))?;
        }
        Ok(value.or_null())
    });
    registry
        .rows("$GET", &[Map, Any], value_type, |_, args| {
            Ok(args[0]
                .entries()
                .find(|(key, _)| **key == args[1])
                .map(|(_, value)| value.clone())
                .unwrap_or_default())
        })
        .total();
    let keys = By(|args| Ok(array_of(entry_type(&args[0]).0).nullable_if(args[0].ty.nullable)));
    registry.rows("MAP_KEYS", &[Map], keys, |_, args| {
        Ok(args[0].entries().map(|(key, _)| key.clone()).collect())
    });
    let values = By(|args| Ok(array_of(entry_type(&args[0]).1).nullable_if(args[0].ty.nullable)));
    registry.rows("MAP_VALUES", &[Map], values, |_, args| {
        Ok(args[0].entries().map(|(_, value)| value.clone()).collect())
    });
    let entries =
        By(|args| Ok(array_of(element(&args[0]).or_null()).nullable_if(args[0].ty.nullable)));
    registry.rows("MAP_ENTRIES", &[Map], entries, |_, args| Ok(args[0].clone()));
    registry
        .rows("MAP_UNION", &[Map], By(|args| unify(args)), |_, args| {
            Ok(Value::map(
                args.iter()
                    .flat_map(Value::entries)
                    .map(|(key, value)| (key.clone(), value.clone())),
            ))
        })
        .variadic();
    let zipped = By(|args| {
        Ok(Kind::Map(element(&args[0]).into(), element(&args[1]).into())
            .nullable_if(any_nullable(args)))
    });
    registry.rows("MAP_FROM_ARRAYS", &[Array, Array], zipped, |_, args| {
        let (keys, values) = (args[0].items(), args[1].items());
        if keys.len() != values.len() {
            bail!(
                BadRecord,
                "MAP_FROM_ARRAYS was given {} keys and {} values",
                keys.len(),
                values.len()
            );
        }
        Ok(Value::map(keys.iter().cloned().zip(values.iter().cloned())))
    });
}
