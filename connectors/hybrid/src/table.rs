//! Checks a script's catalogs and tables, without touching any of them.

use std::time::Duration;

use regex::Regex;
use thawline_core::options::{Options, Setting};
use thawline_core::table::{CatalogDefinition, ChangeMode, TableDefinition};
use thawline_core::{Result, bail};
use thawline_formats::Format;
use thawline_iceberg::{Catalog, Lake, TableName};
use thawline_kafka::{Connection, Probe, topic_names};

use crate::assemble::MAX_TOPICS;
use crate::history::LayoutOptions;
use crate::range::{Place, Seam};
use crate::{Redactor, Secrets, Standing};

/// Flink's options for how it runs a source or a sink.
const TUNING_PREFIXES: [&str; 4] =
    ["scan.parallelism", "scan.topic-partition-discovery.", "scan.watermark.", "sink."];

#[derive(Clone)]
pub struct Table {
    pub(crate) definition: TableDefinition,
    pub(crate) history: Option<History>,
    pub(crate) stream: Option<Stream>,
}

#[derive(Clone)]
pub(crate) struct History {
    pub table: TableName,
    pub snapshot: Option<String>,
    pub layout: LayoutOptions,
    pub seam: Seam,
}

#[derive(Clone)]
pub(crate) struct Stream {
    pub connection: Connection,
    pub topics: Topics,
    pub format: Format,
    /// Unless the lake's rows say.
    pub start: Place,
    pub end: Option<Place>,
    pub bad_records: BadRecords,
    pub idle_timeout: Option<Duration>,
    pub is_exactly_once: bool,
}

#[derive(Clone)]
pub(crate) enum Topics {
    Listed(Vec<String>),
    Matching(Regex),
}

#[derive(Clone, PartialEq)]
pub(crate) enum BadRecords {
    Fail,
    Skip,
    DeadLetter(String),
}

pub struct Tables {
    pub tables: Vec<Table>,
    pub warnings: Vec<String>,
    pub redactor: Redactor,
}

impl Tables {
    pub fn new(
        catalogs: Vec<CatalogDefinition>,
        tables: Vec<TableDefinition>,
        secrets: &Secrets,
    ) -> Result<Self> {
        let mut checked =
            Self { tables: Vec::new(), warnings: Vec::new(), redactor: Redactor::default() };
        checked.check(catalogs, tables, secrets).map_err(|error| checked.redactor.error(error))?;
        Ok(checked)
    }

    fn check(
        &mut self,
        definitions: Vec<CatalogDefinition>,
        tables: Vec<TableDefinition>,
        secrets: &Secrets,
    ) -> Result<()> {
        let mut catalogs = Vec::new();
        for mut catalog in definitions {
            secrets.resolve(&mut catalog.options, &mut self.redactor)?;
            self.redactor.hide_credentials(&mut catalog.options);
            catalogs.push(Catalog::new(&catalog, &mut self.warnings)?);
        }
        for mut definition in tables {
            secrets.resolve(&mut definition.options, &mut self.redactor)?;
            self.redactor.hide_credentials(&mut definition.options);
            let location = definition.location;
            let table = Table::new(definition, &catalogs, &mut self.warnings)
                .map_err(|error| error.at(location))?;
            table
                .stream
                .iter()
                .flat_map(|stream| &stream.connection.secrets)
                .for_each(|secret| self.redactor.hide(secret));
            self.tables.push(table);
        }
        Ok(())
    }
}

impl Table {
    fn new(
        definition: TableDefinition,
        catalogs: &[Catalog],
        warnings: &mut Vec<String>,
    ) -> Result<Self> {
        let mut options = definition.options.clone();
        options.require("connector")?.choice(&["kafka", "upsert-kafka", "iceberg"])?;
        let (history, stream) = if definition.change_mode() == ChangeMode::Static {
            let table = TableName::new(&options.require("table")?, catalogs, &mut options, "")?;
            let snapshot =
                ["snapshot", "snapshot-id", "branch", "tag"].map(|key| options.take(key));
            let snapshot = snapshot.into_iter().flatten().next().map(|snapshot| snapshot.value);
            (
                Some(History {
                    table,
                    snapshot,
                    layout: LayoutOptions::default(),
                    seam: Seam::Replay,
                }),
                None,
            )
        } else {
            let history = History::new(&definition, &mut options, catalogs)?;
            let stream = Stream::new(&definition, history.as_ref(), &mut options, warnings)?;
            (history, Some(stream))
        };
        let tuning =
            options.take_where(|key| TUNING_PREFIXES.iter().any(|prefix| key.starts_with(prefix)));
        warnings.extend(tuning.iter().map(Setting::no_effect));
        options.finish().map(|()| Self { definition, history, stream })
    }

    pub fn name(&self) -> &str {
        &self.definition.name
    }

    pub fn lake_name(&self) -> Option<String> {
        self.history.as_ref().map(|history| history.table.to_string())
    }

    /// `None` unless the table has both sides.
    pub(crate) fn seam(&self) -> Option<&Seam> {
        self.history.as_ref().filter(|_| self.stream.is_some()).map(|history| &history.seam)
    }

    pub fn seam_mode(&self) -> Option<&'static str> {
        self.seam().map(Seam::name)
    }

    /// Whether its history is whatever retention has left of its topic.
    pub fn starts_at_earliest(&self) -> bool {
        self.history.is_none() && matches!(self.stream, Some(Stream { start: Place::Earliest, .. }))
    }

    pub fn idle_timeout(&self) -> Option<Duration> {
        self.stream.as_ref()?.idle_timeout
    }

    pub fn only_topic(&self) -> Option<&str> {
        match &self.stream.as_ref()?.topics {
            Topics::Listed(names) if names.len() == 1 => Some(&names[0]),
            _ => None,
        }
    }

    pub fn topic_of<'a>(&'a self, standing: &'a Standing) -> Option<&'a str> {
        standing.topic.as_ref().map(|(name, _)| name.as_str()).or_else(|| self.only_topic())
    }

    pub fn reads(&self, topic: &str) -> bool {
        self.stream.as_ref().is_some_and(|stream| match &stream.topics {
            Topics::Listed(names) => names.iter().any(|name| name == topic),
            Topics::Matching(pattern) => pattern.is_match(topic),
        })
    }

    /// For a topic that is known only by a test of its name.
    pub fn may_read(&self, is_it: impl Fn(&str) -> bool) -> bool {
        self.stream.as_ref().is_some_and(|stream| match &stream.topics {
            Topics::Listed(names) => names.iter().any(|name| is_it(name)),
            Topics::Matching(_) => true,
        })
    }

    /// Whether topics that are created later join it.
    pub fn is_open(&self) -> bool {
        matches!(self.stream, Some(Stream { topics: Topics::Matching(_), end: None, .. }))
    }

    pub fn find_topics(&self) -> Result<Vec<String>> {
        let mut names = match &self.stream {
            Some(Stream { topics: Topics::Listed(names), .. }) => names.clone(),
            Some(stream) => Probe::new(&stream.connection, "*")?.topics()?,
            None => Vec::new(),
        };
        let is_dead_letters = |name: &str| matches!(&self.stream, Some(Stream { bad_records: BadRecords::DeadLetter(own), .. }) if own == name);
        names.retain(|name| self.reads(name) && !is_dead_letters(name));
        if names.len() > MAX_TOPICS {
            bail!(LimitExceeded, "table `{}` has more than {MAX_TOPICS} topics", self.name());
        }
        Ok(names)
    }
}

impl History {
    fn new(
        definition: &TableDefinition,
        options: &mut Options,
        catalogs: &[Catalog],
    ) -> Result<Option<Self>> {
        if options.clone().take_where(|key| key.starts_with("history.")).is_empty() {
            return Ok(options.take("history.table").and(None));
        }
        let (snapshot, layout) = (options.take("history.snapshot"), LayoutOptions::new(options)?);
        Ok(Some(Self {
            seam: Seam::new(options, definition)?,
            table: TableName::new(
                &options.require("history.table")?,
                catalogs,
                options,
                "history.",
            )?,
            snapshot: snapshot.map(|snapshot| snapshot.value),
            layout,
        }))
    }

    /// Without a pinned snapshot, the one that the script's choice means now.
    pub fn open(&self, pinned: Option<i64>) -> Result<Lake> {
        Lake::open(
            &self.table,
            pinned.map(|id| id.to_string()).or(self.snapshot.clone()).as_deref(),
        )
    }
}

impl Stream {
    fn new(
        definition: &TableDefinition,
        history: Option<&History>,
        options: &mut Options,
        warnings: &mut Vec<String>,
    ) -> Result<Self> {
        let (topics, connection) = (Topics::new(options)?, Connection::new(options, warnings)?);
        let group = connection.group.as_deref();
        let start = match history.map(|history| &history.seam) {
            None => Place::new(options, "scan.startup", group)?,
            Some(Seam::SpecificOffsets) => {
                options
                    .take("scan.startup.mode")
                    .map(|mode| mode.choice(&["specific-offsets"]))
                    .transpose()?;
                Some(Place::offsets(&options.require("scan.startup.specific-offsets")?)?)
            }
            Some(_) => {
                let ignored = options.take_where(|key| key.starts_with("scan.startup."));
                let warning = |setting: &Setting| {
                    format!("'{}' has no effect: the topic is read from the seam.", setting.key)
                };
                warnings.extend(ignored.iter().map(warning));
                None
            }
        };
        let end = Place::new(options, "scan.bounded", group)?;
        let is_one = matches!(&topics, Topics::Listed(names) if names.len() == 1);
        if !is_one && [&start, &end].iter().any(|place| matches!(place, Some(Place::Offsets(_)))) {
            bail!(InvalidSql, "specific offsets need a table with one topic");
        }
        if !is_one && history.is_some_and(|history| history.seam != Seam::Offsets) {
            bail!(Unsupported, "'history.seam' must be 'offsets' for a table with several topics");
        }
        let guarantee = options.take("sink.delivery-guarantee");
        let guarantee =
            guarantee.map(|setting| setting.choice(&["exactly-once", "at-least-once", "none"]));
        let idle_timeout =
            options.take("scan.watermark.idle-timeout").map(|setting| setting.duration_ms());
        Ok(Self {
            format: Format::new(definition, options, warnings)?,
            bad_records: BadRecords::new(options, &topics)?,
            idle_timeout: idle_timeout.transpose()?.flatten().map(Duration::from_millis),
            is_exactly_once: guarantee.transpose()?.is_none_or(|choice| choice == "exactly-once"),
            start: start.unwrap_or(Place::Earliest),
            end,
            topics,
            connection,
        })
    }
}

impl Topics {
    fn new(options: &mut Options) -> Result<Self> {
        let Some(pattern) = options.take("topic-pattern") else {
            return topic_names(&options.require("topic")?).map(Self::Listed);
        };
        if options.take("topic").is_some() {
            return Err(pattern.invalid("cannot be set beside 'topic'"));
        }
        let whole = Regex::new(&pattern.value)
            .and_then(|_| Regex::new(&format!("^(?:{})$", pattern.value)));
        whole
            .map(Self::Matching)
            .map_err(|cause| pattern.invalid(format!("is not a regular expression: {cause}")))
    }
}

impl BadRecords {
    fn new(options: &mut Options, topics: &Topics) -> Result<Self> {
        let choice =
            options.take("bad-records").map(|mode| mode.choice(&["fail", "skip", "dead-letter"]));
        Ok(match choice.transpose()? {
            None | Some("fail") => Self::Fail,
            Some("skip") => Self::Skip,
            _ => {
                let setting = options.require("bad-records.topic")?;
                match (&topic_names(&setting)?[..], topics) {
                    ([name], Topics::Listed(own)) if own.contains(name) => {
                        return Err(setting.invalid("must not be a topic of the table itself"));
                    }
                    ([name], _) => Self::DeadLetter(name.clone()),
                    _ => return Err(setting.invalid("must be one topic")),
                }
            }
        })
    }
}
