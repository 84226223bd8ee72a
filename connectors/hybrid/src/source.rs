//! One topic of one table, as a plan reads it.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use thawline_core::Result;
use thawline_core::table::{Metadata, Scan, SourceColumn};
use thawline_kafka::Writer;

use crate::table::BadRecords;
use crate::{Standing, Table, Topic};

pub struct Source {
    pub table: Table,
    pub scan: Scan,
    /// `None` for a table with no live side.
    pub topic: Option<Topic>,
    /// Sets the order of this topic's records apart from those of the table's others.
    pub(crate) ordinal: usize,
    pub(crate) dead_letters: Option<(Writer, String)>,
    needs_rebuild: AtomicBool,
}

impl Source {
    pub fn new(table: &Table, scan: &Scan, standing: &Standing) -> Result<Self> {
        let stream = table.stream.as_ref().zip(table.topic_of(standing));
        let dead_letters = stream.and_then(|(stream, _)| match &stream.bad_records {
            BadRecords::DeadLetter(topic) => {
                Some(Writer::new(&stream.connection, None).map(|writer| (writer, topic.clone())))
            }
            _ => None,
        });
        Ok(Self {
            table: table.clone(),
            scan: scan.clone(),
            topic: stream.map(|(stream, name)| Topic::new(&stream.connection, name)).transpose()?,
            ordinal: standing.topic.as_ref().map_or(0, |(_, ordinal)| *ordinal),
            dead_letters: dead_letters.transpose()?,
            needs_rebuild: false.into(),
        })
    }

    pub fn topic_name(&self) -> &str {
        self.topic.as_ref().map_or("", |topic| &topic.name)
    }

    pub fn request_rebuild(&self) {
        self.needs_rebuild.store(true, Relaxed);
    }

    /// Whether the lake holds the outcome of records that were lost to retention, but not the records.
    pub fn wants_rebuild(&self) -> bool {
        self.needs_rebuild.load(Relaxed)
    }

    pub fn take_rebuild_request(&self) -> bool {
        self.needs_rebuild.swap(false, Relaxed)
    }

    pub(crate) fn uses(&self, column: SourceColumn) -> bool {
        self.scan.columns.contains(&column)
    }

    pub(crate) fn needs_headers(&self) -> bool {
        self.uses(SourceColumn::Metadata(Metadata::Headers))
            || self.dead_letters.is_some()
            || self.table.stream.as_ref().is_some_and(|stream| stream.format.uses_registry())
    }
}
