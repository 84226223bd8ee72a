//! Tells a reader which of a view's keys have changed.
//!
//! The job only appends keys. The reader compares two epochs whenever it is ready, so a slow one
//! gets fewer, larger steps and holds nothing up.

use std::sync::Arc;

use parking_lot::Mutex;
use thawline_core::{Result, error};
use thawline_sql::plan::NodeId;
use thawline_state::{Committed, Page};
use tokio::sync::Notify;

use crate::{Job, Published};

pub(crate) struct Inbox {
    node: NodeId,
    limit_bytes: usize,
    /// The keys changed up to an epoch; `None` once they have outgrown the limit.
    waiting: Mutex<Option<(Page, Arc<Published>)>>,
    arrived: Notify,
}

impl Inbox {
    /// False if the reader is too far behind to be served.
    pub fn deliver(&self, published: &Arc<Published>, committed: &Committed) -> bool {
        let mut waiting = self.waiting.lock();
        if let Some((keys, epoch)) = &mut *waiting {
            committed.keys(self.node).for_each(|key| keys.push(key, &[]));
            *epoch = published.clone();
        }
        waiting.take_if(|(keys, _)| keys.bytes() > self.limit_bytes);
        self.arrived.notify_one();
        waiting.is_some()
    }
}

pub struct Subscription(Arc<Inbox>);

impl Subscription {
    pub async fn wait(&self) {
        self.0.arrived.notified().await;
    }

    /// Fails once the reader has fallen too far behind.
    pub fn check(&self) -> Result<()> {
        self.0.waiting.lock().as_ref().map(drop).ok_or_else(behind)
    }

    /// The keys changed since the last call, with repeats, and the epoch that they lead to.
    pub fn take(&self) -> Result<(Page, Arc<Published>)> {
        self.0
            .waiting
            .lock()
            .as_mut()
            .map(|(keys, epoch)| (std::mem::take(keys), epoch.clone()))
            .ok_or_else(behind)
    }
}

fn behind() -> thawline_core::Error {
    error!(Overloaded, "the reader fell too far behind the view's changes")
        .with_hint("Connect again, and read faster.")
}

impl Job {
    /// Starts from the epoch that it gives; `None` until the job has been live.
    pub fn subscribe(
        &self,
        node: NodeId,
        limit_bytes: usize,
    ) -> Option<(Subscription, Arc<Published>)> {
        let mut subscribers = self.subscribers.lock();
        let (published, _) = self.current()?;
        let inbox = Arc::new(Inbox {
            node,
            limit_bytes,
            waiting: Mutex::new(Some((Page::default(), published.clone()))),
            arrived: Notify::new(),
        });
        subscribers.retain(|other| other.strong_count() > 0);
        subscribers.push(Arc::downgrade(&inbox));
        Some((Subscription(inbox), published))
    }
}
