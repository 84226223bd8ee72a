//! What "now" meant when a job was submitted, so that every bootstrap of it reads the same.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use thawline_core::{Code, Result};
use thawline_iceberg::Lake;

use crate::range::{Place, Seam};
use crate::table::History;
use crate::{Standing, Table, Topic};

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Pin {
    snapshot: Option<i64>,
    #[serde(flatten)]
    only: TopicPin,
    #[serde(default)]
    several: BTreeMap<String, TopicPin>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct TopicPin {
    topic_id: Option<String>,
    starts: Option<Vec<i64>>,
    bounds: Option<Vec<i64>>,
}

impl Pin {
    pub fn open_lake(&mut self, table: &Table) -> Result<Option<Lake>> {
        let lake = table.history.as_ref().map(|history| history.open(self.snapshot)).transpose()?;
        self.snapshot = lake.as_ref().and_then(|lake| lake.snapshot);
        Ok(lake)
    }

    /// Whether the pinned snapshot is gone. An error if the script lets the job take no other.
    pub fn has_expired(&self, table: &Table) -> Result<bool> {
        let is_gone = |history: &&History| {
            history.open(self.snapshot).is_err_and(|error| error.code == Code::NotFound)
        };
        table
            .history
            .as_ref()
            .filter(is_gone)
            .map_or(Ok(false), |history| history.open(None).map(|_| true))
    }

    pub fn forget_snapshot(&mut self) {
        self.snapshot = None;
    }

    /// An empty standing for each of a table's topics, or one for a table with none.
    pub fn standings(&mut self, table: &Table, scan: usize) -> Result<Vec<Standing>> {
        let standing = Standing { scan, snapshot: self.snapshot, ..Standing::default() };
        if table.stream.is_none() || table.only_topic().is_some() {
            return Ok(vec![standing]);
        }
        if self.several.is_empty() {
            let names = table.find_topics()?;
            self.several = names.into_iter().map(|name| (name, TopicPin::default())).collect();
        }
        let topics = self.several.keys().cloned().zip(0..);
        Ok(topics.map(|topic| Standing { topic: Some(topic), ..standing.clone() }).collect())
    }

    /// Sets where the topic is read from and to, unless the lake is to say.
    pub fn place(&mut self, table: &Table, topic: &Topic, standing: &mut Standing) -> Result<()> {
        let stream = table.stream.as_ref().expect("the table has a topic");
        let pin = match &standing.topic {
            Some((name, _)) => self.several.entry(name.clone()).or_default(),
            None => &mut self.only,
        };
        let id = pin.topic_id.clone().map_or_else(|| topic.identify(), Ok)?;
        if let Some(end) = stream.end.as_ref().filter(|_| pin.bounds.is_none()) {
            pin.bounds = Some(topic.locate(&id, end, true)?);
        }
        if table.seam() != Some(&Seam::Offsets) {
            let is_asserted = table.seam() == Some(&Seam::SpecificOffsets);
            let starts = (pin.starts.clone())
                .map_or_else(|| topic.locate(&id, &stream.start, is_asserted), Ok)?;
            for (number, start) in starts.iter().enumerate() {
                let partition = standing.partition(number);
                (partition.seam, partition.position) = (*start, *start);
            }
            // The earliest offset is whatever retention has left when it is read.
            pin.starts = Some(starts).filter(|_| !matches!(stream.start, Place::Earliest));
        }
        (standing.topic_id, standing.bounds) = (id.clone(), pin.bounds.clone());
        pin.topic_id = Some(id);
        Ok(())
    }
}
