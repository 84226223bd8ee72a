//! The options that say where in a topic a table starts and ends.

use thawline_core::options::{Options, Setting};
use thawline_core::table::{ChangeMode, TableDefinition};
use thawline_core::{Kind, Result, Value, error, parse};

/// A place in every partition.
#[derive(Clone)]
pub enum Place {
    Earliest,
    Latest,
    Group(String),
    Time(i64),
    Offsets(Vec<(usize, i64)>),
}

/// How the lake's rows and the topic's records are kept apart.
#[derive(Clone, PartialEq)]
pub enum Seam {
    /// By the position that each row holds. The others are the user's word.
    Offsets,
    SpecificOffsets,
    /// The lake gives the rows whose declared `column` is before `until`.
    Time {
        column: usize,
        until: i64,
    },
    Replay,
}

impl Place {
    /// Reads `scan.startup.*` or `scan.bounded.*`, by `prefix`. `None` if the mode is left out, or is
    /// `unbounded`.
    pub fn new(options: &mut Options, prefix: &str, group: Option<&str>) -> Result<Option<Self>> {
        let Some(mode) = options.take(&format!("{prefix}.mode")) else { return Ok(None) };
        let open = if prefix.ends_with("startup") { "earliest-offset" } else { "unbounded" };
        let modes = [open, "latest-offset", "group-offsets", "timestamp", "specific-offsets"];
        Ok(Some(match mode.choice(&modes)? {
            "unbounded" => return Ok(None),
            "earliest-offset" => Self::Earliest,
            "latest-offset" => Self::Latest,
            "group-offsets" => Self::Group(
                group.ok_or_else(|| mode.invalid("needs 'properties.group.id'"))?.into(),
            ),
            "timestamp" => {
                let time = options.require(&format!("{prefix}.timestamp-millis"))?;
                let millis = time.value.trim().parse().ok().filter(|millis| *millis >= 0);
                Self::Time(millis.ok_or_else(|| time.invalid("must be milliseconds since 1970"))?)
            }
            _ => Self::offsets(&options.require(&format!("{prefix}.specific-offsets"))?)?,
        }))
    }

    pub fn offsets(setting: &Setting) -> Result<Self> {
        let pair = |item: &str| {
            let item = item.replace(' ', "");
            let (partition, offset) = item.strip_prefix("partition:")?.split_once(",offset:")?;
            partition.parse().ok().zip(offset.parse().ok().filter(|offset| *offset >= 0))
        };
        let pairs: Option<_> = setting.list().into_iter().map(pair).collect();
        pairs.map(Self::Offsets).ok_or_else(|| {
            let example = "partition:0,offset:42;partition:1,offset:300";
            error!(InvalidSql, "the offsets must look like '{example}'").at(setting.location)
        })
    }
}

impl Seam {
    pub fn new(options: &mut Options, table: &TableDefinition) -> Result<Self> {
        let Some(seam) = options.take("history.seam") else { return Ok(Self::Offsets) };
        Ok(match seam.choice(&["offsets", "specific-offsets", "time", "replay"])? {
            "offsets" => Self::Offsets,
            "specific-offsets" => Self::SpecificOffsets,
            "replay" if table.primary_key.is_empty() => {
                return Err(seam.invalid(
                    "is 'replay', which would count rows twice in a table with no PRIMARY KEY",
                ));
            }
            "replay" => Self::Replay,
            _ if table.change_mode() != ChangeMode::Append => {
                return Err(seam
                    .invalid("is 'time', which cannot place updates and deletes")
                    .with_hint("Use 'replay' or 'specific-offsets'."));
            }
            _ => Self::time(options, table)?,
        })
    }

    fn time(options: &mut Options, table: &TableDefinition) -> Result<Self> {
        let (name, until) =
            (options.require("history.time-column")?, options.require("history.until")?);
        let column = table.columns.iter().position(|column| column.name == name.value.trim());
        let column = column.ok_or_else(|| {
            name.invalid("must name a column that records hold")
                .suggest(&name.value, table.columns.iter().map(|column| &*column.name))
        })?;
        let kind = &table.columns[column].ty.kind;
        if !(kind.is_timestamp() || kind.is_integer() || *kind == Kind::Date) {
            return Err(name.invalid(format!("names a {kind}, not a timestamp, date or integer")));
        }
        match parse::scalar(&until.value, kind, parse::Excess::Refuse) {
            Ok(Value::Int(until)) => Ok(Self::Time { column, until }),
            _ => Err(until.invalid(format!("is not a valid {kind}"))),
        }
    }

    pub fn name(&self) -> &'static str {
        match self {
            Self::Offsets => "offsets",
            Self::SpecificOffsets => "specific-offsets",
            Self::Time { .. } => "time",
            Self::Replay => "replay",
        }
    }
}
