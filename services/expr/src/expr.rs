//! The expression tree that plans store.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use thawline_core::{Kind, Type, Value, codec};

use crate::{coerce, registry};

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(into = "Postfix", try_from = "Postfix")]
pub struct Expr {
    pub op: Op,
    pub args: Vec<Expr>,
    pub ty: Type,
}

/// The stored form: each part after its arguments, with their number. It is flat because JSON
/// parsers limit nesting.
#[derive(Serialize, Deserialize)]
struct Postfix(Vec<(Op, usize, Type)>);

impl From<Expr> for Postfix {
    fn from(expr: Expr) -> Self {
        let (mut parts, mut pending) = (Vec::new(), vec![expr]);
        while let Some(Expr { op, args, ty }) = pending.pop() {
            parts.push((op, args.len(), ty));
            pending.extend(args);
        }
        parts.reverse();
        Self(parts)
    }
}

impl TryFrom<Postfix> for Expr {
    type Error = &'static str;

    fn try_from(Postfix(parts): Postfix) -> Result<Self, Self::Error> {
        let mut stack = Vec::new();
        for (op, arity, ty) in parts {
            let args =
                stack.split_off(stack.len().checked_sub(arity).ok_or("an argument is missing")?);
            stack.push(Self { op, args, ty });
        }
        stack.pop().ok_or("an expression is empty")
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Op {
    Column(usize),
    /// A column of the enclosing query. None is left once subqueries have become joins.
    Outer(usize),
    /// `$1` is parameter 0.
    Parameter(usize),
    /// An encoded value.
    Literal(Vec<u8>),
    /// A function of the registry. Stored plans hold these names.
    Call(String),
}

impl Expr {
    pub fn leaf(op: Op, ty: Type) -> Self {
        Self { op, args: Vec::new(), ty }
    }

    pub fn column(index: usize, ty: &Type) -> Self {
        Self::leaf(Op::Column(index), ty.clone())
    }

    pub fn literal<'a>(value: impl Into<Value<'a>>, kind: Kind) -> Self {
        let value = value.into();
        Self::leaf(Op::Literal(value.encoded()), kind.nullable_if(value.is_null()))
    }

    pub fn null(kind: Kind) -> Self {
        Self::literal(Value::Null, kind)
    }

    pub fn boolean(value: bool) -> Self {
        Self::literal(value, Kind::Boolean)
    }

    pub fn integer(value: i64) -> Self {
        Self::literal(value, if i32::try_from(value).is_ok() { Kind::Int } else { Kind::BigInt })
    }

    pub fn text(text: &str) -> Self {
        Self::literal(text, Kind::Char(text.chars().count() as u32))
    }

    /// A call whose arguments and type the caller has already settled.
    pub fn typed_call(name: &str, args: Vec<Self>, ty: Type) -> Self {
        Self { op: Op::Call(name.to_owned()), args, ty }
    }

    /// Field `index` of a row.
    pub fn field(self, index: usize) -> Self {
        let Kind::Row(fields) = &self.ty.kind else { unreachable!("{} has no fields", self.ty) };
        let field = &fields[index].ty;
        let ty = field.kind.clone().nullable_if(field.nullable || self.ty.nullable);
        Self::typed_call("$FIELD", vec![self, Self::integer(index as i64)], ty)
    }

    pub fn as_column(&self) -> Option<usize> {
        if let Op::Column(index) = self.op { Some(index) } else { None }
    }

    pub fn as_literal(&self) -> Option<Value<'_>> {
        let Op::Literal(encoded) = &self.op else { return None };
        Some(codec::read(&mut &encoded[..], &self.ty.kind))
    }

    pub fn name(&self) -> Option<&str> {
        if let Op::Call(name) = &self.op { Some(name) } else { None }
    }

    pub fn visit<'a>(&'a self, visitor: &mut impl FnMut(&'a Self)) {
        visitor(self);
        self.args.iter().for_each(|arg| arg.visit(visitor));
    }

    pub fn any(&self, test: &impl Fn(&Self) -> bool) -> bool {
        test(self) || self.args.iter().any(|arg| arg.any(test))
    }

    pub fn columns(&self) -> BTreeSet<usize> {
        let mut columns = BTreeSet::new();
        self.visit(&mut |expr| columns.extend(expr.as_column()));
        columns
    }

    /// Whether every row gives the same value.
    pub fn is_constant(&self) -> bool {
        !self.any(&|expr| matches!(expr.op, Op::Column(_) | Op::Outer(_)))
    }

    /// Whether some row could make it fail, so that it must not run ahead of the filters and joins
    /// that guard it.
    pub fn can_fail(&self) -> bool {
        match self.name() {
            _ if self.is_constant() => false,
            Some("CAST") if coerce::is_lossless(&self.args[0].ty.kind, &self.ty.kind) => {
                self.args[0].can_fail()
            }
            Some(name) => registry::can_fail(name) || self.args.iter().any(Self::can_fail),
            None => false,
        }
    }

    /// Replaces each outermost part that `replacement` answers for.
    pub fn replace(&self, replacement: &mut impl FnMut(&Self) -> Option<Self>) -> Self {
        match replacement(self) {
            // A reference may have been widened in place, and its users count on that type.
            Some(new) => coerce::convert(new, &self.ty.kind),
            None => Self {
                op: self.op.clone(),
                args: self.args.iter().map(|arg| arg.replace(replacement)).collect(),
                ty: self.ty.clone(),
            },
        }
    }

    pub fn map_columns(&self, new_index: impl Fn(usize) -> usize) -> Self {
        self.replace(&mut |expr| Some(Self::column(new_index(expr.as_column()?), &expr.ty)))
    }

    /// The same expression over the input of the projection `exprs`.
    pub fn inline(&self, exprs: &[Self]) -> Self {
        self.replace(&mut |expr| Some(exprs[expr.as_column()?].clone()))
    }

    pub fn conjuncts(self) -> Vec<Self> {
        match self.name() {
            Some("AND") => self.args.into_iter().flat_map(Self::conjuncts).collect(),
            _ if self == Self::boolean(true) => Vec::new(),
            _ => vec![self],
        }
    }

    /// The conjunction of boolean expressions, if there are any.
    pub fn all(mut conjuncts: Vec<Self>) -> Option<Self> {
        if conjuncts.len() < 2 {
            return conjuncts.pop();
        }
        let nullable = conjuncts.iter().any(|conjunct| conjunct.ty.nullable);
        Some(Self::typed_call("AND", conjuncts, Kind::Boolean.nullable_if(nullable)))
    }

    /// SQL-like text, for plans and messages.
    pub fn show(&self, column_names: &[String]) -> String {
        let args = || self.args.iter().map(|arg| arg.show(column_names)).collect::<Vec<_>>();
        match (&self.op, self.name().unwrap_or_default()) {
            (Op::Column(index) | Op::Outer(index), _) => column_names[*index].clone(),
            (Op::Parameter(index), _) => format!("${}", index + 1),
            (Op::Literal(encoded), _) => {
                let value = codec::read(&mut &encoded[..], &self.ty.kind);
                let text = crate::cast::to_text(&value, &self.ty.kind, &crate::Zone::default());
                let is_bare =
                    value.is_null() || self.ty.kind.is_numeric() || self.ty.kind == Kind::Boolean;
                if is_bare { text } else { format!("'{text}'") }
            }
            (_, "CAST" | "TRY_CAST") => format!("CAST({} AS {})", args()[0], self.ty.kind),
            (_, name @ ("IS NULL" | "IS NOT NULL")) => format!("{} {name}", args()[0]),
            (_, name) if matches!(name, "AND" | "OR") || !name.contains(char::is_alphabetic) => {
                format!("({})", args().join(&format!(" {name} ")))
            }
            (_, name) => format!("{name}({})", args().join(", ")),
        }
    }
}
