//! The syntax tree. It can hold only what Thawline acts on, so no clause is parsed and then lost.

use thawline_core::options::{Options, Setting};
use thawline_core::{Kind, Location, Type};

#[derive(Clone, Debug)]
pub struct Name {
    pub text: String,
    pub at: Location,
}

pub enum Statement {
    Catalog { name: Name, options: Options },
    Table(Table),
    View(View),
    Index { view: Name, columns: Vec<Name> },
    Set(Setting),
    Insert(Insert),
}

pub struct Insert {
    pub table: Name,
    pub columns: Vec<Name>,
    pub query: Query,
}

pub struct Table {
    pub name: Name,
    pub columns: Vec<TableColumn>,
    pub primary_key: Vec<Name>,
    pub watermark: Option<(Name, Expr)>,
    pub options: Options,
}

pub struct TableColumn {
    pub name: Name,
    pub origin: Origin,
    pub comment: Option<String>,
}

pub enum Origin {
    Record(Type),
    Metadata { key: Name, ty: Type, is_virtual: bool },
    Computed(Expr),
}

pub struct View {
    pub name: Name,
    pub is_materialized: bool,
    /// New names for the query's columns, each with its comment.
    pub columns: Vec<(Name, Option<String>)>,
    pub primary_key: Vec<Name>,
    pub comment: Option<String>,
    pub query: Query,
}

#[derive(Clone, Debug)]
pub struct Query {
    pub at: Location,
    pub with: Vec<(Alias, Query)>,
    pub body: Body,
    pub order_by: Vec<Sort>,
    pub limit: Option<Expr>,
    pub offset: Option<Expr>,
}

#[derive(Clone, Debug)]
pub enum Body {
    Select(Box<Select>),
    Values(Vec<Vec<Expr>>),
    Nested(Box<Query>),
    Set { operator: SetOperator, all: bool, operands: Vec<Body>, at: Location },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SetOperator {
    Union,
    Intersect,
    Except,
}

#[derive(Clone, Debug, Default)]
pub struct Select {
    pub state_ttls: Vec<Setting>,
    pub distinct: bool,
    pub items: Vec<Item>,
    pub from: Option<From>,
    pub filter: Option<Expr>,
    /// Each entry is a list of grouping sets; the query's sets are their cross product.
    pub group_by: Vec<Vec<Vec<Expr>>>,
    pub having: Option<Expr>,
    pub windows: Vec<(Name, Window)>,
    pub qualify: Option<Expr>,
}

#[derive(Clone, Debug)]
pub enum Item {
    Star { table: Option<Name>, at: Location },
    Expr { expr: Expr, alias: Option<Name> },
}

#[derive(Clone, Debug)]
pub struct Alias {
    pub name: Name,
    pub columns: Vec<Name>,
}

#[derive(Clone, Debug)]
pub struct From {
    pub source: Source,
    pub alias: Option<Alias>,
    pub at: Location,
}

#[derive(Clone, Debug)]
pub enum Source {
    Table(Vec<Name>),
    Query {
        query: Box<Query>,
        is_lateral: bool,
    },
    Unnest {
        collection: Expr,
        with_ordinality: bool,
    },
    Changelog(Box<ChangelogCall>),
    Window(Box<WindowCall>),
    Recognize(Box<Recognize>),
    /// A versioned table, `FOR SYSTEM_TIME AS OF` a time.
    AsOf(Box<From>, Expr),
    Join(Box<Join>),
}

#[derive(Clone, Debug)]
pub struct WindowCall {
    pub function: &'static str,
    pub input: From,
    pub partition_by: Vec<Name>,
    pub time: Name,
    pub intervals: Vec<Expr>,
}

#[derive(Clone, Debug)]
pub struct Recognize {
    pub input: From,
    pub partition_by: Vec<Expr>,
    pub order_by: Vec<Sort>,
    pub measures: Vec<(Expr, Name)>,
    pub skip: SkipTo,
    pub pattern: Vec<Element>,
    pub within: Option<Expr>,
    pub definitions: Vec<(Name, Expr)>,
}

#[derive(Clone, Debug)]
pub enum SkipTo {
    PastLastRow,
    NextRow,
    Variable { name: Name, is_first: bool },
}

/// A variable of a pattern, and how many rows it takes.
#[derive(Clone, Debug)]
pub struct Element {
    pub name: Name,
    pub least: u64,
    pub most: Option<u64>,
    pub is_greedy: bool,
}

/// It ends at the current row.
#[derive(Clone, Debug)]
pub struct Frame {
    pub is_rows: bool,
    /// `None` for UNBOUNDED.
    pub preceding: Option<Expr>,
}

#[derive(Clone, Debug)]
pub struct ChangelogCall {
    pub is_to_changelog: bool,
    pub input: From,
    pub partition_by: Vec<Name>,
    pub order_by: Vec<Name>,
    pub op: Option<Name>,
    /// The strings of `op_mapping`, in pairs.
    pub mapping: Option<Vec<(Name, Name)>>,
    pub skip_errors: bool,
    pub full_deletes: bool,
}

#[derive(Clone, Debug)]
pub struct Join {
    pub side: JoinSide,
    pub left: From,
    pub right: From,
    pub condition: Condition,
}

/// Whose unmatched rows are kept.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum JoinSide {
    Inner,
    Left,
    Right,
    Full,
}

#[derive(Clone, Debug)]
pub enum Condition {
    None,
    On(Expr),
    Using(Vec<Name>),
    Natural,
}

#[derive(Clone, Debug)]
pub struct Sort {
    pub expr: Expr,
    pub descending: bool,
    pub nulls_first: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Window {
    pub base: Option<Name>,
    pub partition_by: Vec<Expr>,
    pub order_by: Vec<Sort>,
    pub frame: Option<Frame>,
}

#[derive(Clone, Debug)]
pub struct Expr {
    pub form: Form,
    pub args: Vec<Expr>,
    pub at: Location,
}

#[derive(Clone, Debug)]
pub enum Form {
    Name(Vec<Name>),
    Constant(thawline_expr::Expr),
    /// Read in the job's time zone.
    TypedText(Kind, String),
    Parameter(usize),
    /// A function or an operator, in upper case.
    Call(String, Box<Modifiers>),
    Cast {
        to: Kind,
        null_on_failure: bool,
    },
    Field(Name),
    /// `CASE` with an operand: the operand, pairs of value and result, then the result otherwise.
    SimpleCase,
    Scalar(Box<Query>),
    Exists(Box<Query>),
    /// Whether the operator holds between the arguments and some row. `IN` is `= SOME`.
    Some(&'static str, Box<Query>),
}

#[derive(Clone, Debug, Default)]
pub struct Modifiers {
    pub distinct: bool,
    pub ignore_nulls: bool,
    pub filter: Option<Expr>,
    pub over: Option<Window>,
}

impl Expr {
    pub fn call(name: &str, args: Vec<Self>, at: Location) -> Self {
        Self { form: Form::Call(name.to_owned(), Box::default()), args, at }
    }

    pub fn constant(value: thawline_expr::Expr, at: Location) -> Self {
        Self { form: Form::Constant(value), args: Vec::new(), at }
    }

    pub fn name(&self) -> Option<&str> {
        if let Form::Call(name, _) = &self.form { Some(name) } else { None }
    }

    /// Visits every part outside subqueries.
    pub fn visit<'a>(&'a self, visitor: &mut impl FnMut(&'a Self)) {
        visitor(self);
        self.args.iter().for_each(|arg| arg.visit(visitor));
        if let Form::Call(_, modifiers) = &self.form
            && let Some(window) = &modifiers.over
        {
            window.exprs().for_each(|expr| expr.visit(visitor));
        }
    }

    pub fn conjuncts(&self) -> Vec<&Self> {
        if self.name() == Some("AND") {
            self.args.iter().flat_map(Self::conjuncts).collect()
        } else {
            vec![self]
        }
    }
}

impl Window {
    pub fn exprs(&self) -> impl Iterator<Item = &Expr> {
        self.partition_by.iter().chain(self.order_by.iter().map(|sort| &sort.expr))
    }
}
