//! Compares a lake table with a topic, as a bootstrap would, before any job exists.

use thawline_core::parallel::{self, Round};
use thawline_core::sort::Spill;
use thawline_core::table::Scan;
use thawline_core::{Error, Field, Kind, Result};
use thawline_iceberg::Lake;

use crate::history::{Layout, RECORD_PREFIXES, Rows, Scanning};
use crate::{Intake, Source, Standing, Table};

#[derive(Default)]
pub struct Inspection {
    /// Those that records seem to hold, or else the name of one that cannot be read.
    pub columns: Vec<Result<Field, String>>,
    pub primary_key: Vec<String>,
    /// An offset column that no known writer's name gives away.
    pub offset_column: Option<String>,
    pub standing: Standing,
    pub earliest: Vec<i64>,
    pub ends: Vec<i64>,
    /// What a job would fail with.
    pub problem: Option<Error>,
}

/// `table` needs no columns. Fails only if the lake cannot be opened.
pub fn inspect(table: &Table, spill: &Spill) -> Result<Inspection> {
    let mut table = table.clone();
    let history = table.history.as_mut().expect("an inspected table has a lake");
    let (lake, mut found) = (history.open(None)?, Inspection::default());
    let names: Vec<_> = lake.columns().into_iter().flatten().map(|field| field.name).collect();
    if Layout::find(&lake, &history.layout, &table.definition, true).is_err() {
        let has_partition = |name: &&String| {
            name.strip_suffix("offset")
                .is_some_and(|prefix| lake.has(&format!("{prefix}partition")))
        };
        found.offset_column = names.iter().find(has_partition).cloned();
        found.offset_column.iter().for_each(|offset| history.layout.name_offset(offset));
    }
    let layout = Layout::find(&lake, &history.layout, &table.definition, true).ok();
    found.columns = record_columns(&lake, layout.as_ref());
    let is_column =
        |name: &String| found.columns.iter().flatten().any(|column| column.name == *name);
    found.primary_key =
        Some(lake.identifiers()).filter(|key| key.iter().all(is_column)).unwrap_or_default();
    found.standing.snapshot = lake.snapshot;
    found.problem = compare(&table, &lake, spill, &mut found).err();
    Ok(found)
}

fn record_columns(lake: &Lake, layout: Option<&Layout>) -> Vec<Result<Field, String>> {
    let position = layout.and_then(|layout| layout.position.clone()).into_iter().flatten();
    let paths: Vec<_> = position
        .chain(
            layout
                .into_iter()
                .flat_map(|layout| [&layout.timestamp, &layout.topic])
                .flatten()
                .cloned(),
        )
        .collect();
    let writer = layout.and_then(|layout| layout.known_prefix.as_deref());
    let is_metadata = |name: &str| {
        paths.iter().any(|path| path == name || path.starts_with(&format!("{name}.")))
            || writer.is_some_and(|prefix| name.starts_with(prefix))
    };
    let mut columns = lake.columns();
    let inside = columns.iter().flatten().find_map(|column| match &column.ty.kind {
        Kind::Row(fields)
            if writer.is_some_and(|prefix| prefix.ends_with('.'))
                && RECORD_PREFIXES.contains(&&*format!("{}.", column.name)) =>
        {
            Some(fields.iter().cloned().map(Ok).collect())
        }
        _ => None,
    });
    columns.retain(|column| !column.as_ref().is_ok_and(|column| is_metadata(&column.name)));
    inside.unwrap_or(columns)
}

fn compare(table: &Table, lake: &Lake, spill: &Spill, found: &mut Inspection) -> Result<()> {
    let scan = Scan { table: table.name().to_owned(), columns: Vec::new(), wanted: Vec::new() };
    let (source, standing) = (Source::new(table, &scan, &found.standing)?, &mut found.standing);
    let topic = source.topic.as_ref().expect("an inspected table has one topic");
    let scanned = Rows::new(&source, lake).and_then(|rows| {
        let (mut scanning, intake) = (Scanning::new(standing), Intake::new(&source, standing, &[]));
        let workers = &mut vec![(); parallel::cores()];
        scanning.scan(
            lake,
            (&rows, &intake),
            workers,
            Some(&|(), _| Ok(())),
            (spill, Round::ENDLESS, &|_, _| Ok(())),
        )?;
        scanning.tally.settle(standing, true);
        Ok(())
    });
    standing.topic_id = topic.identify()?;
    (found.earliest, found.ends) =
        (topic.earliest(&standing.topic_id)?, topic.ends(&standing.topic_id)?);
    scanned.and_then(|()| topic.check(standing)).map(drop)
}
