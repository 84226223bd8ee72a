//! Reads a topic on from a table's standing, and from the lake what retention has removed.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use thawline_core::sort::Spill;
use thawline_core::{Code, Error, Result};
use thawline_kafka::{Polled, Reader};

use crate::held::Held;
use crate::history::Gap;
use crate::{Fetched, RecordId, Report, Source, Standing, Topic};

/// Deleting a topic, making it again and refilling it takes longer than this, so records are passed
/// on without asking for the topic's id again.
const IDENTITY_LIFETIME: Duration = Duration::from_millis(250);

/// Wakes one waiting thread. A wake that comes before the wait is not lost.
#[derive(Clone, Default)]
pub struct Signal(Arc<(Mutex<bool>, Condvar)>);

impl Signal {
    pub fn wake(&self) {
        *self.0.0.lock() = true;
        self.0.1.notify_one();
    }

    pub fn wait(&self, at_most: Duration) {
        let mut is_woken = self.0.0.lock();
        self.0.1.wait_while_for(&mut is_woken, |is_woken| !*is_woken, at_most);
        *is_woken = false;
    }
}

pub struct Follower {
    pub source: Arc<Source>,
    reader: Reader,
    /// Where the next poll goes on from, which may be ahead of what has been committed.
    pub(crate) ahead: Standing,
    /// For each partition, whether it is being fetched.
    is_assigned: Vec<bool>,
    gap: Option<Gap>,
    held: Held,
    queue_bytes: usize,
    verified_at: Instant,
    failure: Option<Error>,
}

impl Follower {
    /// `signal` wakes when there is something to poll. If there is a gap, `standing` gains the count
    /// of what the lake lacks of it.
    pub fn new(
        source: &Arc<Source>,
        standing: &mut Standing,
        (queue_bytes, signal): (usize, &Signal),
        (spill, named, report): (&Spill, &[RecordId], Report),
    ) -> Result<Self> {
        let topic = source.topic.as_ref().expect("only a topic is followed");
        let gap = match topic.check(standing) {
            Err(error) if error.code == Code::SeamGap => {
                Some(Gap::read(source, standing, (spill, named, report))?.ok_or(error)?)
            }
            checked => checked.map(|_| None)?,
        };
        let signal = signal.clone();
        let (connection, wake) = (&topic.connection, move || signal.wake());
        let mut follower = Self {
            reader: Reader::new(
                connection,
                &topic.name,
                queue_bytes,
                source.needs_headers(),
                wake,
            )?,
            source: source.clone(),
            ahead: standing.clone(),
            is_assigned: Vec::new(),
            gap,
            held: Held::default(),
            queue_bytes,
            verified_at: Instant::now(),
            failure: None,
        };
        follower.cover(topic.verify(&standing.topic_id)?);
        Ok(follower)
    }

    fn topic(&self) -> &Topic {
        self.source.topic.as_ref().expect("only a topic is followed")
    }

    pub fn is_in_gap(&self) -> bool {
        self.gap.is_some()
    }

    /// Starts on the partitions below `partitions` that are new to it.
    pub fn cover(&mut self, partitions: usize) {
        self.is_assigned.resize(partitions.max(self.is_assigned.len()), false);
    }

    /// Also notices a broker that has gone away, which a reader alone would wait for in silence.
    pub(crate) fn verify_if_older(&mut self, age: Duration) -> Result<()> {
        if self.verified_at.elapsed() > age {
            self.verified_at = Instant::now();
            self.topic().verify(&self.ahead.topic_id)?;
        }
        Ok(())
    }

    /// Fetches the partitions that have more to give, and not too much waiting.
    fn assign(&mut self) -> Result<()> {
        let most_bytes = (self.queue_bytes / self.is_assigned.len().max(1)).max(2 << 20);
        let mut changed = [Vec::new(), Vec::new()];
        for (partition, is_assigned) in self.is_assigned.iter_mut().enumerate() {
            let next = self.ahead.position(partition).max(self.held.fetched(partition));
            let room = if *is_assigned { most_bytes } else { most_bytes / 2 };
            let is_wanted = next < self.ahead.bound(partition) && self.held.bytes(partition) < room;
            if std::mem::replace(is_assigned, is_wanted) != is_wanted {
                changed[usize::from(is_wanted)].push((partition, next));
            }
        }
        self.reader.reassign(&changed[0], &changed[1])
    }

    /// Takes what has arrived, without waiting, up to each partition's limit. `None` if nothing has.
    pub fn poll(&mut self, most_bytes: usize, limits: Option<&[i64]>) -> Result<Option<Fetched>> {
        if let Some(failure) = self.failure.take() {
            // An offset out of range has a lasting cause, which the check names. The next follower
            // looks for a gap in the lake.
            let cause =
                self.topic().check(&self.ahead).err().filter(|cause| cause.code != Code::SeamGap);
            return Err(cause.unwrap_or(failure));
        }
        if self.gap.is_none() {
            self.assign()?;
        }
        let limit = |partition: usize| {
            let limit =
                limits.map_or(i64::MAX, |limits| limits.get(partition).copied().unwrap_or(0));
            limit.min(self.ahead.bound(partition))
        };
        let mut polled = match &self.gap {
            Some(gap) => gap.poll(&self.ahead, &limit, most_bytes)?,
            None => self.reader.poll(most_bytes),
        };
        if self.gap.is_none()
            && (limits.is_some() || self.ahead.bounds.is_some() || !self.held.is_empty())
        {
            self.held.exchange(&mut polled, &limit, most_bytes);
        }
        let Polled { records, mut ends, failure } = polled;
        self.failure = failure;
        ends.retain(|(partition, end)| *end > self.ahead.position(*partition));
        if records.is_empty() && ends.is_empty() {
            return if self.failure.is_some() { self.poll(0, limits) } else { Ok(None) };
        }
        self.verify_if_older(IDENTITY_LIFETIME)?;
        let fetched = Fetched::new(records, ends, self.gap.is_some(), &mut self.ahead);
        self.gap.take_if(|gap| self.ahead.has_reached(&gap.ends));
        Ok(Some(fetched))
    }
}
