//! Whether a job should be working, and why it is not.

use std::time::Duration;

use parking_lot::{Condvar, Mutex, MutexGuard};
use thawline_core::{Error, Result, bail};

#[derive(Clone, Copy)]
pub enum Thread {
    Worker,
    Probe,
    Keeper,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Ending {
    /// Its state stays.
    Shutdown,
    Deleted,
    Replaced,
}

#[derive(Default)]
pub struct Flags {
    pub is_paused: bool,
    pub is_owner: bool,
    pub ending: Option<Ending>,
    /// The definition's count of retries, as last seen.
    pub retries: Option<u64>,
    /// How the last look for a checkpoint ended.
    pub was_restored: bool,
    pub lacks_checkpoint: bool,
    /// Ends the work until the job is resumed.
    pub failure: Option<Error>,
    /// The fault that each of the job's threads is retrying, by [`Thread`].
    pub troubles: [Option<Error>; 3],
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
        let mut flags = self.flags.lock();
        let course = |flags: &Flags| {
            (flags.is_paused, flags.is_owner, flags.ending, flags.failure.is_some())
        };
        let before = course(&flags);
        change(&mut flags);
        if course(&flags) != before {
            self.changed.notify_all();
        }
    }

    pub fn hold_commits(&self) -> MutexGuard<'_, ()> {
        self.committing.lock()
    }

    /// Returns once any commit under way has ended.
    pub fn settle(&self) {
        drop(self.hold_commits());
    }

    fn wait_while(&self, is_held: impl Fn(&Flags) -> bool) -> Result<()> {
        let mut flags = self.flags.lock();
        self.changed.wait_while(&mut flags, |flags| flags.ending.is_none() && is_held(flags));
        if flags.ending.is_some() {
            bail!(Cancelled, "the job was stopped");
        }
        Ok(())
    }

    /// Blocks while the job is paused or failed. Fails with `cancelled` once it is stopped.
    pub fn wait_to_work(&self) -> Result<()> {
        self.wait_while(|flags| flags.is_paused || flags.failure.is_some())
    }

    /// The same, for what goes on during a pause.
    pub fn wait_for_retry(&self) -> Result<()> {
        self.wait_while(|flags| flags.failure.is_some())
    }

    pub fn check_running(&self) -> Result<()> {
        self.wait_while(|_| false)
    }

    /// Fails with `cancelled` unless the job should be working.
    pub fn check(&self) -> Result<()> {
        let flags = self.flags.lock();
        if flags.ending.is_some() || flags.is_paused || flags.failure.is_some() {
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
        if flags.ending.is_none() {
            self.changed.wait_for(&mut flags, duration);
        }
    }
}
