//! Turns an [`Expr`] into a DataFusion physical expression, and runs it on Arrow batches.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::{DataType, Schema};
use chrono::NaiveDateTime;
use datafusion_common::{DataFusionError, ScalarValue};
use datafusion_expr::ColumnarValue;
use datafusion_physical_expr::expressions::{CastExpr, Column, Literal};
use datafusion_physical_expr::{PhysicalExpr, ScalarFunctionExpr};
use thawline_core::column::{self, Builder};
use thawline_core::types::carrier;
use thawline_core::{Error, Kind, Result, Type, Value, bail, error};

use crate::registry::{self, Body, RowFunction};
use crate::{Expr, Op, Zone, cast, coerce};

pub type Physical = Arc<dyn PhysicalExpr>;

/// The types at one call, which tell a function what its values mean.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Site {
    pub name: String,
    pub args: Vec<Type>,
    pub result: Kind,
    pub zone: Zone,
}

impl Site {
    pub fn kind(&self, arg: usize) -> &Kind {
        &self.args[arg].kind
    }

    /// A temporal argument on the job's clocks.
    pub fn moment(&self, args: &[Value], arg: usize) -> NaiveDateTime {
        cast::local_moment(args[arg].int(), self.kind(arg), &self.zone)
    }

    pub fn result_at(&self, local: NaiveDateTime) -> Result<Value<'static>> {
        cast::from_local(local, &self.result, &self.zone)
    }
}

#[derive(Clone)]
pub struct Compiled(Physical);

impl Compiled {
    pub fn new(expr: &Expr, zone: Zone) -> Result<Self> {
        compile(expr, zone).map(Self)
    }

    /// A row that makes the expression fail gives `bad_record`.
    pub fn evaluate(&self, batch: &RecordBatch) -> Result<ArrayRef> {
        evaluate(&self.0, batch)
    }
}

pub fn evaluate(expr: &Physical, batch: &RecordBatch) -> Result<ArrayRef> {
    expr.evaluate(batch).and_then(|value| value.into_array(batch.num_rows())).map_err(from_library)
}

/// The encoded value of an expression that uses no column.
pub fn evaluate_constant(expr: &Expr, zone: Zone) -> Result<Vec<u8>> {
    if let Op::Literal(encoded) = &expr.op {
        return Ok(encoded.clone());
    }
    let array = Compiled::new(expr, zone)?.evaluate(&column::batch(Vec::new(), 1)?)?;
    Ok(Value::at(&array, 0).encoded())
}

pub fn from_library(error: DataFusionError) -> Error {
    match error.find_root() {
        DataFusionError::External(cause) => cause.downcast_ref::<Error>().cloned(),
        _ => None,
    }
    .unwrap_or_else(|| error!(BadRecord, "{}", error.strip_backtrace()))
}

fn constant(array: &ArrayRef) -> Result<Physical> {
    Ok(Arc::new(Literal::new(ScalarValue::try_from_array(array, 0).map_err(from_library)?)))
}

fn compile(expr: &Expr, zone: Zone) -> Result<Physical> {
    let name = match &expr.op {
        Op::Column(index) => return Ok(Arc::new(Column::new("", *index))),
        Op::Literal(encoded) => {
            let mut builder = Builder::new(&expr.ty.kind);
            builder.push_encoded(&mut &encoded[..]);
            return constant(&builder.finish()?);
        }
        Op::Outer(_) | Op::Parameter(_) => bail!(Internal, "{:?} was never resolved", expr.op),
        Op::Call(name)
            if name == "CAST" && coerce::is_relabelling(&expr.args[0].ty.kind, &expr.ty.kind) =>
        {
            return compile(&expr.args[0], zone);
        }
        Op::Call(name) => name,
    };
    let args = expr.args.iter().map(|arg| compile(arg, zone)).collect::<Result<Vec<_>>>()?;
    let is_constant = args.iter().all(|arg| arg.is::<Literal>());
    let types = expr.args.iter().map(|arg| arg.ty.clone()).collect();
    let site = Site { name: name.clone(), args: types, result: expr.ty.kind.clone(), zone };
    let call = match registry::find(name)?.body {
        Body::Physical(build) => build(&site, args).map_err(from_library)?,
        Body::Library(udf) => {
            let udf = udf();
            let carriers: Vec<_> = site.args.iter().map(|arg| arg.kind.arrow()).collect();
            let returned = carrier(udf.return_type(&carriers).map_err(from_library)?);
            let call = Arc::new(ScalarFunctionExpr::new(name, udf, args, returned, Arc::default()));
            Arc::new(CastExpr::new(call, site.result.arrow(), None))
        }
        body => Kernel::physical(site, args, body),
    };
    // A constant that fails stays a call: a CASE around it may never reach it.
    match is_constant.then(|| evaluate(&call, &column::batch(Vec::new(), 1)?)) {
        Some(Ok(value)) => constant(&value),
        _ => Ok(call),
    }
}

/// One of our own functions as a physical expression.
#[derive(Clone)]
pub struct Kernel {
    site: Site,
    args: Vec<Physical>,
    body: Body,
}

impl Kernel {
    pub fn physical(site: Site, args: Vec<Physical>, body: Body) -> Physical {
        Arc::new(Self { site, args, body })
    }

    fn run(&self, batch: &RecordBatch) -> Result<ArrayRef> {
        match self.body {
            Body::Rows(function) => self.by_row(function, true, batch),
            Body::RowsWithNulls(function) => self.by_row(function, false, batch),
            Body::Columns(function) => {
                let args = self.args.iter().map(|arg| evaluate(arg, batch));
                function(&self.site, &args.collect::<Result<Vec<_>>>()?)
            }
            Body::Lazy(function) => function(&self.args, batch),
            _ => bail!(Internal, "{} has no kernel", self.site.name),
        }
    }

    fn by_row(
        &self,
        function: RowFunction,
        is_strict: bool,
        batch: &RecordBatch,
    ) -> Result<ArrayRef> {
        let rows = batch.num_rows();
        let as_array = |value: ColumnarValue| match value {
            ColumnarValue::Array(array) => Ok(array),
            ColumnarValue::Scalar(scalar) => scalar.to_array(),
        };
        let arrays = self.args.iter().map(|arg| arg.evaluate(batch).and_then(as_array));
        let arrays = arrays.collect::<Result<Vec<_>, _>>().map_err(from_library)?;
        let mut values = vec![Value::Null; arrays.len()];
        let mut builder = Builder::new(&self.site.result);
        for row in 0..rows {
            // A constant has one element, which stays in place after the first row.
            for (value, array) in
                values.iter_mut().zip(&arrays).filter(|(_, array)| row < array.len())
            {
                *value = Value::at(array, row);
            }
            if is_strict && values.iter().any(Value::is_null) {
                builder.push_null();
            } else {
                builder.push(&function(&self.site, &values)?);
            }
        }
        builder.finish()
    }
}

impl PhysicalExpr for Kernel {
    fn data_type(&self, _: &Schema) -> datafusion_common::Result<DataType> {
        Ok(self.site.result.arrow())
    }

    fn nullable(&self, _: &Schema) -> datafusion_common::Result<bool> {
        Ok(true)
    }

    fn evaluate(&self, batch: &RecordBatch) -> datafusion_common::Result<ColumnarValue> {
        self.run(batch)
            .map(ColumnarValue::Array)
            .map_err(|error| DataFusionError::External(error.into()))
    }

    fn children(&self) -> Vec<&Physical> {
        self.args.iter().collect()
    }

    fn with_new_children(
        self: Arc<Self>,
        args: Vec<Physical>,
    ) -> datafusion_common::Result<Physical> {
        Ok(Self::physical(self.site.clone(), args, self.body))
    }

    fn fmt_sql(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl fmt::Display for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let args: Vec<_> = self.args.iter().map(ToString::to_string).collect();
        write!(f, "{}({})", self.site.name, args.join(", "))
    }
}

impl fmt::Debug for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl PartialEq for Kernel {
    fn eq(&self, other: &Self) -> bool {
        (&self.site, &self.args) == (&other.site, &other.args)
    }
}

impl Eq for Kernel {}

impl Hash for Kernel {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (&self.site, &self.args).hash(state);
    }
}
