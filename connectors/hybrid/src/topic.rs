//! Checks that a topic is still the one whose offsets a job holds, and that it still has them.

use std::time::Duration;

use thawline_core::{Result, bail, error};
use thawline_kafka::{Connection, Probe, When};

use crate::table::Startup;
use crate::{Standing, Table};

pub struct Topic {
    probe: Probe,
    pub(crate) connection: Connection,
}

impl Topic {
    /// `None` for a table with no live side.
    pub fn of(table: &Table) -> Result<Option<Self>> {
        let open = |connection: &Connection| {
            Ok(Self { probe: Probe::new(connection)?, connection: connection.clone() })
        };
        table.stream.as_ref().map(|stream| open(&stream.connection)).transpose()
    }

    /// The id that the topic has now.
    pub(crate) fn identify(&self) -> Result<String> {
        // A topic that was just created takes a moment to reach every broker.
        for _ in 0..10 {
            match self.probe.describe()? {
                Some(topic) => return Ok(format!("{:x}", topic.id)),
                None => std::thread::sleep(Duration::from_millis(100)),
            }
        }
        Err(error!(NotFound, "there is no topic `{}`", self.connection.topic)
            .with_hint("Create the topic, then resume the job."))
    }

    /// The number of partitions, if this is still the topic with `id`.
    pub(crate) fn verify(&self, id: &str) -> Result<usize> {
        let name = &self.connection.topic;
        match self.probe.describe()? {
            Some(topic) if format!("{:x}", topic.id) == id => Ok(topic.partitions),
            Some(_) => bail!(TopicRecreated, "topic `{name}` was deleted and recreated"),
            None => bail!(Unavailable, "topic `{name}` no longer exists"),
        }
    }

    /// The end of each partition.
    pub fn ends(&self, id: &str) -> Result<Vec<i64>> {
        self.probe.offsets(self.verify(id)?, When::Latest)
    }

    pub(crate) fn starts(&self, id: &str, startup: &Startup) -> Result<Vec<i64>> {
        let (name, partitions) = (&self.connection.topic, self.verify(id)?);
        let mut starts = self.probe.offsets(partitions, When::Earliest)?;
        match startup {
            Startup::Earliest => {}
            Startup::Latest => starts = self.probe.offsets(partitions, When::Latest)?,
            Startup::Time(time_ms) => {
                starts = self.probe.offsets(partitions, When::From(*time_ms))?
            }
            Startup::Offsets(offsets) => {
                for (partition, offset) in offsets {
                    *starts.get_mut(*partition).ok_or_else(|| {
                        error!(NotFound, "topic `{name}` has no partition {partition}")
                    })? = *offset;
                }
            }
            Startup::Group(group) => {
                let ends = self.probe.offsets(partitions, When::Latest)?;
                for (partition, committed) in
                    self.probe.committed(group, partitions)?.into_iter().enumerate()
                {
                    starts[partition] = match (committed, self.connection.reset) {
                        (Some(offset), _) => offset,
                        (None, Some("earliest")) => starts[partition],
                        (None, Some("latest")) => ends[partition],
                        (None, _) => {
                            return Err(error!(SeamUnknown, "group `{group}` has no offset in topic `{name}` partition {partition}")
                                .with_hint("Set 'properties.auto.offset.reset' to 'earliest' or 'latest'."));
                        }
                    };
                }
            }
        }
        Ok(starts)
    }

    /// Fails unless every partition can be read from its position on. Gives their ends.
    pub(crate) fn check(&self, standing: &Standing) -> Result<Vec<i64>> {
        let (name, partitions) = (&self.connection.topic, self.verify(&standing.topic_id)?);
        let (earliest, ends) = (
            self.probe.offsets(partitions, When::Earliest)?,
            self.probe.offsets(partitions, When::Latest)?,
        );
        if let Some((partition, earliest)) = earliest
            .iter()
            .enumerate()
            .find(|(partition, earliest)| standing.position(*partition) < **earliest)
        {
            let position = standing.position(partition);
            bail!(
                SeamGap,
                "topic `{name}` partition {partition} no longer holds offsets {position} to {}, which have not been read",
                earliest - 1
            );
        }
        let beyond = |ends: &[i64]| {
            (0..standing.partitions.len()).find(|partition| {
                standing.position(*partition) > ends.get(*partition).copied().unwrap_or(0)
            })
        };
        // A lake may be ahead of what an open transaction lets us see.
        if beyond(&ends).is_some()
            && let Some(partition) =
                beyond(&Probe::uncommitted(&self.connection)?.offsets(partitions, When::Latest)?)
        {
            let offset = standing.position(partition) - 1;
            bail!(
                TopicRecreated,
                "topic `{name}` partition {partition} does not reach offset {offset}, which history holds: it was recreated or truncated, or the history is of another topic"
            );
        }
        Ok(ends)
    }
}
