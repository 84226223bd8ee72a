//! Every scalar function: what it takes, what it returns and how it is evaluated.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use arrow::array::{ArrayRef, RecordBatch};
use datafusion_expr::ScalarUDF;
use thawline_core::{Kind, Result, Type, Value, bail, error};

use crate::coerce::convert;
use crate::compile::{Physical, Site};
use crate::{Expr, functions};

/// Rewrites that repeat an argument could otherwise double the tree at each level of nesting.
const MAX_EXPRESSION_NODES: usize = 1_000_000;

/// What an argument must be. Narrower arguments are converted.
#[derive(Clone, Copy, Debug)]
pub enum Param {
    Any,
    Boolean,
    Integer,
    Number,
    Double,
    Text,
    /// Text or bytes.
    Bytes,
    /// A date, time or timestamp.
    Moment,
    Array,
    Map,
}

impl Param {
    fn accept(self, arg: Expr) -> Option<Expr> {
        let kind = &arg.ty.kind;
        let is_scalar = !kind.is_nested();
        let (fits, converts, target) = match self {
            Self::Any => return Some(arg),
            Self::Boolean => (*kind == Kind::Boolean, false, Kind::Boolean),
            Self::Integer => (kind.is_integer(), kind.is_text(), Kind::BigInt),
            Self::Number => (kind.is_numeric(), false, Kind::Int),
            Self::Double => (false, kind.is_numeric() || kind.is_text(), Kind::Double),
            Self::Text => (kind.is_text(), is_scalar, Kind::STRING),
            Self::Bytes => (kind.is_text() || kind.is_binary(), is_scalar, Kind::STRING),
            Self::Moment => (kind.is_temporal(), kind.is_text(), Kind::Timestamp(6)),
            Self::Array => return matches!(kind, Kind::Array(_)).then_some(arg),
            Self::Map => return kind.entry().map(|_| arg),
        };
        if fits {
            Some(arg)
        } else {
            (converts || *kind == Kind::Null).then(|| convert(arg, &target))
        }
    }
}

pub enum Returns {
    /// This type, NULL only when an argument is.
    Strict(Kind),
    Nullable(Kind),
    NotNull(Kind),
    /// The first argument's type, NULL only when an argument is.
    First,
    /// Works the type out, and may convert the arguments further.
    By(fn(&mut [Expr]) -> Result<Type>),
}

pub type RowFunction = for<'a> fn(&Site, &'a [Value<'a>]) -> Result<Value<'a>>;

#[derive(Clone, Copy)]
pub enum Body {
    /// Row by row; a NULL argument gives NULL.
    Rows(RowFunction),
    /// Row by row, NULL arguments included.
    RowsWithNulls(RowFunction),
    Columns(fn(&Site, &[ArrayRef]) -> Result<ArrayRef>),
    /// Evaluates its arguments itself, and only for the rows that need them.
    Lazy(fn(&[Physical], &RecordBatch) -> Result<ArrayRef>),
    /// A DataFusion function that agrees with Flink's.
    Library(fn() -> Arc<ScalarUDF>),
    /// A DataFusion expression that agrees with Flink's.
    Physical(fn(&Site, Vec<Physical>) -> datafusion_common::Result<Physical>),
    /// Stands for another expression, and never reaches a plan.
    Rewrite(fn(Vec<Expr>) -> Result<Expr>),
}

pub struct Function {
    params: &'static [Param],
    required: usize,
    repeats_last: bool,
    can_fail: bool,
    returns: Returns,
    pub body: Body,
}

impl Function {
    /// The last `count` parameters may be left out.
    pub fn optional(&mut self, count: usize) -> &mut Self {
        self.required -= count;
        self
    }

    pub fn variadic(&mut self) -> &mut Self {
        self.repeats_last = true;
        self
    }

    /// No row makes it fail, so the planner may evaluate it early.
    pub fn total(&mut self) -> &mut Self {
        self.can_fail = false;
        self
    }

    fn arity(&self) -> String {
        match (self.required, self.params.len()) {
            (least, _) if self.repeats_last => format!("{least} or more"),
            (least, most) if least == most => least.to_string(),
            (least, most) => format!("{least} to {most}"),
        }
    }
}

#[derive(Default)]
pub struct Registry(BTreeMap<&'static str, Function>);

impl Registry {
    pub fn add(
        &mut self,
        name: &'static str,
        params: &'static [Param],
        returns: Returns,
        body: Body,
    ) -> &mut Function {
        let function = Function {
            params,
            required: params.len(),
            repeats_last: false,
            can_fail: true,
            returns,
            body,
        };
        self.0.entry(name).or_insert(function)
    }

    pub fn rows(
        &mut self,
        name: &'static str,
        params: &'static [Param],
        returns: Returns,
        body: RowFunction,
    ) -> &mut Function {
        self.add(name, params, returns, Body::Rows(body))
    }

    pub fn with_nulls(
        &mut self,
        name: &'static str,
        params: &'static [Param],
        returns: Returns,
        body: RowFunction,
    ) -> &mut Function {
        self.add(name, params, returns, Body::RowsWithNulls(body))
    }

    pub fn library(
        &mut self,
        name: &'static str,
        params: &'static [Param],
        returns: Returns,
        udf: fn() -> Arc<ScalarUDF>,
    ) -> &mut Function {
        self.add(name, params, returns, Body::Library(udf)).total()
    }

    pub fn rewrite(
        &mut self,
        name: &'static str,
        params: &'static [Param],
        rewrite: fn(Vec<Expr>) -> Result<Expr>,
    ) -> &mut Function {
        self.add(name, params, Returns::First, Body::Rewrite(rewrite))
    }
}

static REGISTRY: LazyLock<Registry> = LazyLock::new(functions::all);

const SYNONYMS: [(&str, &str); 8] = [
    ("CEILING", "CEIL"),
    ("CHARACTER_LENGTH", "CHAR_LENGTH"),
    ("LOWERCASE", "LOWER"),
    ("POW", "POWER"),
    ("SUBSTR", "SUBSTRING"),
    ("TRANSLATE3", "TRANSLATE"),
    ("UPPERCASE", "UPPER"),
    ("NVL", "IFNULL"),
];

/// The functions that users can call by name.
pub fn function_names() -> impl Iterator<Item = &'static str> {
    let is_name = |name: &&str| name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    REGISTRY.0.keys().copied().filter(is_name).chain(SYNONYMS.map(|(synonym, _)| synonym))
}

pub fn find(name: &str) -> Result<&'static Function> {
    /// How the names of Flink's functions for types that we lack begin.
    const FLINK_ONLY: [&str; 5] =
        ["BITMAP_", "OBJECT_", "PARSE_JSON", "TRY_PARSE_JSON", "CURRENT_"];
    REGISTRY.0.get(name).ok_or_else(|| {
        match FLINK_ONLY.iter().any(|start| name.starts_with(start)) {
            true => error!(Unsupported, "the function {name} is not supported"),
            false => {
                error!(InvalidSql, "there is no function {name}").suggest(name, function_names())
            }
        }
    })
}

pub fn can_fail(name: &str) -> bool {
    REGISTRY.0.get(name).is_none_or(|function| function.can_fail)
}

pub fn any_nullable(args: &[Expr]) -> bool {
    args.iter().any(|arg| arg.ty.nullable)
}

/// Checks a call of the function or operator `name`, given in upper case.
pub fn call(name: &str, args: Vec<Expr>) -> Result<Expr> {
    let name = SYNONYMS.iter().find(|(synonym, _)| *synonym == name).map_or(name, |(_, name)| name);
    let function = find(name)?;
    let Function { params, required, repeats_last, .. } = *function;
    if args.len() < required || args.len() > params.len() && !repeats_last {
        bail!(InvalidSql, "{name} takes {} arguments, not {}", function.arity(), args.len());
    }
    let mut nodes = 0;
    args.iter().for_each(|arg| arg.visit(&mut |_| nodes += 1));
    if nodes > MAX_EXPRESSION_NODES {
        bail!(LimitExceeded, "an expression has more than {MAX_EXPRESSION_NODES} parts");
    }
    let accept = |(index, arg): (usize, Expr)| {
        let (param, given) = (params[index.min(params.len() - 1)], arg.ty.kind.clone());
        param.accept(arg).ok_or_else(|| {
            let wanted = format!("{param:?}").to_lowercase().replace("moment", "date or time");
            error!(
                InvalidSql,
                "argument {} of {name} must be of type {wanted}, not {given}",
                index + 1
            )
        })
    };
    let mut args = args.into_iter().enumerate().map(accept).collect::<Result<Vec<_>>>()?;
    let ty = match (&function.body, &function.returns) {
        (Body::Rewrite(rewrite), _) => return rewrite(args),
        (_, Returns::Strict(kind)) => kind.clone().nullable_if(any_nullable(&args)),
        (_, Returns::Nullable(kind)) => kind.clone().or_null(),
        (_, Returns::NotNull(kind)) => kind.clone().not_null(),
        (_, Returns::First) => args[0].ty.kind.clone().nullable_if(any_nullable(&args)),
        (_, Returns::By(derive)) => {
            derive(&mut args).map_err(|error| error.context(format!("in {name}")))?
        }
    };
    Ok(Expr::typed_call(name, args, ty))
}
