//! Checks that a topic is still the one whose offsets a job holds, and that it still has them.

use std::time::Duration;

use thawline_core::{Result, bail, error};
use thawline_kafka::{Connection, Probe, When};

use crate::Standing;
use crate::range::Place;

pub struct Topic {
    pub name: String,
    probe: Probe,
    pub(crate) connection: Connection,
}

impl Topic {
    pub(crate) fn new(connection: &Connection, name: &str) -> Result<Self> {
        Ok(Self {
            name: name.to_owned(),
            probe: Probe::new(connection, name)?,
            connection: connection.clone(),
        })
    }

    /// The id that the topic has now.
    pub fn identify(&self) -> Result<String> {
        // A topic that was just created takes a moment to reach every broker.
        for _ in 0..10 {
            match self.probe.describe()? {
                Some(topic) => return Ok(format!("{:x}", topic.id)),
                None => std::thread::sleep(Duration::from_millis(100)),
            }
        }
        Err(error!(NotFound, "there is no topic `{}`", self.name)
            .with_hint("Create the topic, then resume the job."))
    }

    /// The number of partitions, if this is still the topic with `id`.
    pub(crate) fn verify(&self, id: &str) -> Result<usize> {
        let name = &self.name;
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

    /// The first offset that each partition still holds.
    pub(crate) fn earliest(&self, id: &str) -> Result<Vec<i64>> {
        self.probe.offsets(self.verify(id)?, When::Earliest)
    }

    /// `needs_all` refuses a list of offsets that leaves a partition out.
    pub(crate) fn locate(&self, id: &str, place: &Place, needs_all: bool) -> Result<Vec<i64>> {
        let (name, partitions) = (&self.name, self.verify(id)?);
        let mut starts = self.probe.offsets(partitions, When::Earliest)?;
        match place {
            Place::Earliest => {}
            Place::Latest => starts = self.probe.offsets(partitions, When::Latest)?,
            Place::Time(time_ms) => {
                starts = self.probe.offsets(partitions, When::From(*time_ms))?
            }
            Place::Offsets(offsets) => {
                let is_left_out =
                    |partition: &usize| offsets.iter().all(|(named, _)| named != partition);
                if let Some(partition) = (0..partitions).find(is_left_out).filter(|_| needs_all) {
                    return Err(error!(
                        SeamUnknown,
                        "no offset is given for topic `{name}` partition {partition}"
                    )
                    .with_hint("List every partition in the specific offsets."));
                }
                for (partition, offset) in offsets {
                    *starts.get_mut(*partition).ok_or_else(|| {
                        error!(NotFound, "topic `{name}` has no partition {partition}")
                    })? = *offset;
                }
            }
            Place::Group(group) => {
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
        let (name, partitions) = (&self.name, self.verify(&standing.topic_id)?);
        let (earliest, ends) = (
            self.probe.offsets(partitions, When::Earliest)?,
            self.probe.offsets(partitions, When::Latest)?,
        );
        if let Some((partition, earliest)) =
            earliest.iter().enumerate().find(|(partition, earliest)| {
                standing.position(*partition) < standing.bound(*partition).min(**earliest)
            })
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
            && let Some(partition) = beyond(
                &Probe::uncommitted(&self.connection, name)?.offsets(partitions, When::Latest)?,
            )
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
