//! Whether a job should be working, and why it is not.

use std::time::Duration;

use parking_lot::{Condvar, Mutex, MutexGuard};
use thawline_core::{Error, Result, bail};

#[derive(Clone, Copy)]
pub enum Thread {
    Worker,
    Probe,
}

#[derive(Default)]
pub struct Flags {
    pub is_paused: bool,
    pub is_stopped: bool,
    pub is_deleted: bool,
    /// Ends the work until the job is resumed.
    pub failure: Option<Error>,
    /// The fault that each of the job's threads is retrying, by [`Thread`].
    pub troubles: [Option<Error>; 2],
}

#[derive(Default)]
pub struct Control {
    flags: Mutex<Flags>,
    changed: Condvar,
    /// Held over a commit, so that none follows the answer to a pause.
    committing: Mutex<()>,
}

impl Control {
    pub fn flags(&self) -> MutexGuard<'_, Flags> {
        self.flags.lock()
    }

    pub fn change(&self, change: impl FnOnce(&mut Flags)) {
        change(&mut self.flags.lock());
        self.changed.notify_all();
    }

    /// Returns once any commit under way has ended.
    pub fn settle(&self) {
        drop(self.committing.lock());
    }

    /// Blocks while the job is paused or failed. Fails with `cancelled` once it is stopped.
    pub fn wait_to_work(&self) -> Result<()> {
        let mut flags = self.flags.lock();
        self.changed.wait_while(&mut flags, |flags| {
            !flags.is_stopped && (flags.is_paused || flags.failure.is_some())
        });
        if flags.is_stopped {
            bail!(Cancelled, "the job was stopped");
        }
        Ok(())
    }

    /// Fails with `cancelled` unless the job should be working.
    pub fn check(&self) -> Result<()> {
        let flags = self.flags.lock();
        if flags.is_stopped || flags.is_paused || flags.failure.is_some() {
            bail!(Cancelled, "the job was paused or stopped");
        }
        Ok(())
    }

    pub fn commit<T>(&self, commit: impl FnOnce() -> Result<T>) -> Result<T> {
        let _committing = self.committing.lock();
        self.check().and_then(|()| commit())
    }

    /// Sleeps, unless something changes first.
    pub fn back_off(&self, duration: Duration) {
        let mut flags = self.flags.lock();
        if !flags.is_stopped {
            self.changed.wait_for(&mut flags, duration);
        }
    }
}
