//! The topics that a job publishes to, and the bookmark that says how far it has.

use thawline_core::table::ChangeMode;
use thawline_core::{Code, Result, bail, codec, error};
use thawline_formats::Encoder;
use thawline_kafka::{Bookmark, Outgoing, Writer};

use crate::table::Stream;
use crate::{Table, Topic};

pub struct Outlet {
    bookmark: Bookmark,
    /// Only the job's owner has one, with a topic and an encoder for each sink.
    writer: Option<(Writer, Vec<(String, Encoder)>)>,
    is_transactional: bool,
}

fn destination(table: &Table) -> Result<(&Stream, &str)> {
    table.stream.as_ref().zip(table.only_topic()).ok_or_else(|| {
        error!(Unsupported, "INSERT INTO needs a kafka or upsert-kafka table with one topic")
            .at(table.definition.location)
    })
}

impl Outlet {
    pub fn check(sinks: &[Table]) -> Result<()> {
        for table in sinks {
            let ((stream, _), (first, _)) = (destination(table)?, destination(&sinks[0])?);
            stream.format.check_writable().map_err(|error| error.at(table.definition.location))?;
            if !stream.connection.is_same(&first.connection) {
                return Err(error!(Unsupported, "the sinks of a job share a transaction, so their 'properties.*' must be the same")
                    .at(table.definition.location)
                    .with_hint("Use a job for each cluster."));
            }
            if table.definition.change_mode() != ChangeMode::Append
                && sinks.iter().filter(|other| other.only_topic() == table.only_topic()).count() > 1
            {
                bail!(
                    Unsupported,
                    "two INSERTs would overwrite each other's rows in `{}`; combine them with UNION ALL",
                    table.name()
                );
            }
        }
        Ok(())
    }

    /// `name` is the transactional id, and begins the name of the bookmark's group.
    pub fn new(sinks: &[Table], name: &str, is_owner: bool) -> Result<Self> {
        let destinations = sinks.iter().map(destination).collect::<Result<Vec<_>>>()?;
        let is_transactional = destinations.iter().any(|(stream, _)| stream.is_exactly_once);
        let (Stream { connection, .. }, first_topic) = destinations[0];
        let encoder = |(stream, topic): &(&Stream, &str)| {
            Topic::new(connection, topic)?.identify()?;
            Ok((topic.to_string(), Encoder::new(&stream.format, topic)?))
        };
        let writer = is_owner.then(|| {
            let encoders = destinations.iter().map(encoder).collect::<Result<_>>()?;
            Writer::new(connection, is_transactional.then_some(name))
                .map(|writer| (writer, encoders))
        });
        Ok(Self {
            bookmark: Bookmark::new(connection, name, first_topic),
            writer: writer.transpose()?,
            is_transactional,
        })
    }

    pub fn is_transactional(&self) -> bool {
        self.is_transactional
    }

    pub fn bookmark(&self) -> Result<Option<String>> {
        self.bookmark.read()
    }

    /// Each change is a sink's number, and an encoded weight and row. Without a transaction, the
    /// bookmark is written before them if `marks_first`, and otherwise after.
    pub fn publish<'a>(
        &mut self,
        changes: impl Iterator<Item = (usize, &'a [u8])>,
        mark: &str,
        marks_first: bool,
    ) -> Result<()> {
        let (writer, sinks) = self.writer.as_mut().expect("only the owner publishes");
        let send = || {
            for (sink, mut row) in changes {
                let ((topic, encoder), weight) = (&mut sinks[sink], codec::read_int(&mut row));
                let [key, value] = encoder
                    .encode(row, weight < 0)
                    .map_err(|error| error.context(format!("for topic `{topic}`")))?;
                (0..weight.abs())
                    .try_for_each(|_| writer.send(Outgoing { topic, key, value, headers: &[] }))?;
            }
            writer.flush()
        };
        match (self.is_transactional, marks_first) {
            (true, _) => match writer.transact(&self.bookmark, mark, send) {
                // The caller goes on with fewer records.
                Err(error) if error.code == Code::BadRecord => writer.restart().and(Err(error)),
                outcome => outcome,
            },
            (false, true) => self.bookmark.write(mark).and_then(|()| send()),
            (false, false) => send().and_then(|()| self.bookmark.write(mark)),
        }
    }
}
