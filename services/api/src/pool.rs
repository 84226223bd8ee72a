//! Runs work that may take long away from the threads that answer lookups.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use thawline_core::parallel::{self, Duty, STACK_BYTES};
use thawline_core::{Result, bail, error};
use tokio::sync::{Semaphore, oneshot};

pub struct Pool {
    running: Arc<Semaphore>,
    admitted: AtomicUsize,
    most_admitted: usize,
}

struct Admission<'a>(&'a AtomicUsize);

impl Drop for Admission<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

impl Pool {
    pub fn new(concurrent: usize, queued: usize) -> Self {
        Self {
            running: Arc::new(Semaphore::new(concurrent.max(1))),
            admitted: AtomicUsize::new(0),
            most_admitted: concurrent.max(1) + queued,
        }
    }

    /// Fails at once with `overloaded` when the queue is full.
    pub async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (ahead, _admission) = (self.admitted.fetch_add(1, Relaxed), Admission(&self.admitted));
        if ahead >= self.most_admitted {
            bail!(Overloaded, "{} queries are running or waiting already", self.most_admitted);
        }
        // The thread holds the permit, since it runs on when a client hangs up.
        let permit = self.running.clone().acquire_owned().await;
        let (answer, answered) = oneshot::channel();
        std::thread::Builder::new().name("query".into()).stack_size(STACK_BYTES).spawn(
            move || {
                parallel::take_up(Duty::Query);
                let outcome = work();
                drop(permit);
                _ = answer.send(outcome);
            },
        )?;
        answered.await.map_err(|_| error!(Internal, "the query panicked"))?
    }
}

/// For work that waits on the disk and does little else.
pub async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(|_| error!(Internal, "the request panicked"))?
}
