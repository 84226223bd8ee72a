//! Comparisons, three-valued logic and conditionals.

use std::cmp::Ordering;
use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch};
use arrow::compute::kernels::zip::zip;
use arrow::compute::{and_kleene, is_null, nullif, or_kleene};
use arrow::datatypes::Float64Type;
use datafusion_expr::Operator;
use datafusion_physical_expr::expressions::{self, BinaryExpr, CaseExpr};
use thawline_core::codec::ColumnEncoder;

use super::prelude::*;
use crate::compile::{Kernel, Physical, evaluate, from_library};
use crate::{coerce, comparable, unify};

pub fn register(registry: &mut Registry) {
    for name in ["=", "<>", "<", "<=", ">", ">="] {
        registry.add(name, &[Any, Any], By(comparison_type), Body::Physical(comparison)).total();
    }
    let never_null = By(|args| comparable(args).map(|_| Kind::Boolean.not_null()));
    registry
        .add("IS NOT DISTINCT FROM", &[Any, Any], never_null, Body::Physical(comparison))
        .total();
    registry.add("IN", &[Any, Any], By(comparison_type), Body::Lazy(is_in)).variadic().total();
    registry.rewrite("$IN_LIST", &[Any, Any], in_list).variadic();
    registry.rewrite("BETWEEN", &[Any, Any, Any], |args| between(&args, 1, 2));
    registry.rewrite("BETWEEN SYMMETRIC", &[Any, Any, Any], |args| {
        call("OR", vec![between(&args, 1, 2)?, between(&args, 2, 1)?])
    });

    let all = Body::Lazy(|args, batch| connect(args, batch, false));
    registry.add("AND", &[Boolean], Strict(Kind::Boolean), all).variadic().total();
    let any = Body::Lazy(|args, batch| connect(args, batch, true));
    registry.add("OR", &[Boolean], Strict(Kind::Boolean), any).variadic().total();
    let not = Body::Physical(|_, mut args| expressions::not(args.remove(0)));
    registry.add("NOT", &[Boolean], Strict(Kind::Boolean), not).total();
    let is_null = Body::Physical(|_, mut args| expressions::is_null(args.remove(0)));
    registry.add("IS NULL", &[Any], NotNull(Kind::Boolean), is_null).total();
    let is_not_null = Body::Physical(|_, mut args| expressions::is_not_null(args.remove(0)));
    registry.add("IS NOT NULL", &[Any], NotNull(Kind::Boolean), is_not_null).total();
    registry.rewrite("IS TRUE", &[Boolean], |args| is(args, true));
    registry.rewrite("IS FALSE", &[Boolean], |args| is(args, false));

    registry.add("CASE", &[Any], By(case_type), Body::Physical(case)).variadic().total();
    registry.rewrite("IF", &[Boolean, Any, Any], |args| {
        call("CASE", args).map(|case| Expr { ty: case.ty.or_null(), ..case })
    });
    let first_set =
        By(|args| Ok(unify(&mut *args)?.kind.nullable_if(args.iter().all(|arg| arg.ty.nullable))));
    registry.add("COALESCE", &[Any], first_set, Body::Lazy(coalesce)).variadic().total();
    registry.rewrite("IFNULL", &[Any, Any], |args| call("COALESCE", args));
    registry.rewrite("NULLIF", &[Any, Any], |args| {
        call("$NULL_WHERE", vec![args[0].clone(), call("=", args)?])
    });
    let null_where = Body::Columns(|_, args| Ok(nullif(&args[0], args[1].as_boolean())?));
    registry
        .add("$NULL_WHERE", &[Any, Boolean], By(|args| Ok(args[0].ty.or_null())), null_where)
        .total();
    registry
        .rows("GREATEST", &[Any], By(|args| unify(args)), |_, args| {
            Ok(extreme(args, Ordering::Greater))
        })
        .variadic()
        .total();
    registry
        .rows("LEAST", &[Any], By(|args| unify(args)), |_, args| Ok(extreme(args, Ordering::Less)))
        .variadic()
        .total();
}

fn is(mut args: Vec<Expr>, truth: bool) -> Result<Expr> {
    args.push(Expr::boolean(truth));
    call("IS NOT DISTINCT FROM", args)
}

fn between(args: &[Expr], low: usize, high: usize) -> Result<Expr> {
    let bound = |operator, bound: usize| call(operator, vec![args[0].clone(), args[bound].clone()]);
    call("AND", vec![bound(">=", low)?, bound("<=", high)?])
}

fn in_list(args: Vec<Expr>) -> Result<Expr> {
    let kind = &args[0].ty.kind;
    let is_exact = |arg: &Expr| !arg.ty.kind.is_approximate() && !kind.is_nested();
    if args.len() > 2 && args[1..].iter().all(Expr::is_constant) && args.iter().all(is_exact) {
        return call("IN", args);
    }
    let equalities =
        args[1..].iter().map(|listed| call("=", vec![args[0].clone(), listed.clone()]));
    let mut equalities = equalities.collect::<Result<Vec<_>>>()?;
    if equalities.len() == 1 { Ok(equalities.remove(0)) } else { call("OR", equalities) }
}

fn comparison_type(args: &mut [Expr]) -> Result<Type> {
    let common = comparable(args)?;
    Ok(Kind::Boolean.nullable_if(common.nullable || matches!(common.kind, Kind::Row(_))))
}

fn operator(name: &str) -> Operator {
    match name {
        "=" => Operator::Eq,
        "<>" => Operator::NotEq,
        "<" => Operator::Lt,
        "<=" => Operator::LtEq,
        ">" => Operator::Gt,
        ">=" => Operator::GtEq,
        _ => Operator::IsNotDistinctFrom,
    }
}

fn comparison(site: &Site, mut args: Vec<Physical>) -> datafusion_common::Result<Physical> {
    let operator = operator(&site.name);
    // Arrow orders NaN above everything and -0.0 below 0.0; Java does neither.
    if site.kind(0).is_approximate() && operator != Operator::IsNotDistinctFrom {
        return Ok(Kernel::physical(site.clone(), args, Body::Columns(compare_doubles)));
    }
    Ok(Arc::new(BinaryExpr::new(args.remove(0), operator, args.remove(0))))
}

fn compare_doubles(site: &Site, args: &[ArrayRef]) -> Result<ArrayRef> {
    let [left, right] = [0, 1].map(|arg| args[arg].as_primitive::<Float64Type>());
    Ok(Arc::new(match operator(&site.name) {
        Operator::Eq => BooleanArray::from_binary(left, right, |a, b| a == b),
        Operator::NotEq => BooleanArray::from_binary(left, right, |a, b| a != b),
        Operator::Lt => BooleanArray::from_binary(left, right, |a, b| a < b),
        Operator::LtEq => BooleanArray::from_binary(left, right, |a, b| a <= b),
        Operator::Gt => BooleanArray::from_binary(left, right, |a, b| a > b),
        _ => BooleanArray::from_binary(left, right, |a, b| a >= b),
    }))
}

/// Takes a list of constants.
fn is_in(args: &[Physical], batch: &RecordBatch) -> Result<ArrayRef> {
    let one_row = thawline_core::column::batch(Vec::new(), 1)?;
    let listed = args[1..].iter().map(|arg| Ok(Value::at(&evaluate(arg, &one_row)?, 0).encoded()));
    let listed = listed.collect::<Result<HashSet<_>>>()?;
    let otherwise = (!listed.contains(&Value::Null.encoded())).then_some(false);
    let values = evaluate(&args[0], batch)?;
    let (encoder, mut encoded) = (ColumnEncoder::new(&values), Vec::new());
    let answers = (0..values.len()).map(|row| {
        encoded.clear();
        encoder.write(row, &mut encoded);
        values.is_valid(row).then(|| listed.contains(&encoded).then_some(true).or(otherwise))?
    });
    Ok(Arc::new(answers.collect::<BooleanArray>()))
}

/// Evaluating every row is faster, so rows are picked out only once that has failed.
fn evaluate_where(
    expr: &Physical,
    batch: &RecordBatch,
    needed: impl FnOnce() -> Result<BooleanArray>,
) -> Result<ArrayRef> {
    evaluate(expr, batch).or_else(|error| {
        let needed = needed()?;
        if needed.true_count() == batch.num_rows() {
            return Err(error);
        }
        let value = expr.evaluate_selection(batch, &needed);
        value.and_then(|value| value.into_array(batch.num_rows())).map_err(from_library)
    })
}

/// `AND` or `OR`: once a row's answer is `decisive`, later arguments cannot fail it.
fn connect(args: &[Physical], batch: &RecordBatch, decisive: bool) -> Result<ArrayRef> {
    let mut answer = evaluate(&args[0], batch)?.as_boolean().clone();
    for arg in &args[1..] {
        let undecided = || Ok(answer.iter().map(|value| Some(value != Some(decisive))).collect());
        let next = evaluate_where(arg, batch, undecided)?;
        answer = if decisive { or_kleene } else { and_kleene }(&answer, next.as_boolean())?;
    }
    Ok(Arc::new(answer))
}

fn coalesce(args: &[Physical], batch: &RecordBatch) -> Result<ArrayRef> {
    let mut answer = evaluate(&args[0], batch)?;
    for arg in &args[1..] {
        if answer.null_count() > 0 {
            let missing = is_null(&answer)?;
            answer = zip(&missing, &evaluate_where(arg, batch, || Ok(missing.clone()))?, &answer)?;
        }
    }
    Ok(answer)
}

/// The arguments are pairs of condition and result, then the result otherwise.
fn case_type(args: &mut [Expr]) -> Result<Type> {
    let mut results = Vec::new();
    for branch in args.chunks_mut(2) {
        let (result, condition) = branch.split_last_mut().expect("chunks are not empty");
        if let [condition] = condition {
            *condition = coerce(condition.clone(), &Kind::Boolean)?;
        }
        results.push(result);
    }
    unify(results)
}

fn case(_: &Site, mut args: Vec<Physical>) -> datafusion_common::Result<Physical> {
    let otherwise = args.pop();
    let branches = args.chunks(2).map(|branch| (branch[0].clone(), branch[1].clone())).collect();
    Ok(Arc::new(CaseExpr::try_new(None, branches, otherwise)?))
}

pub fn extreme<'a>(values: impl IntoIterator<Item = &'a Value<'a>>, wanted: Ordering) -> Value<'a> {
    let known =
        values.into_iter().filter(|value| !value.is_null()).map(|value| (value.encoded(), value));
    let best = known.reduce(|best, next| if next.0.cmp(&best.0) == wanted { next } else { best });
    best.map(|(_, value)| value.clone()).unwrap_or_default()
}
