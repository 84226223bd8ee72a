//! Spreads blocking work over the cores.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::Result;

/// Deeply nested SQL makes deeply nested calls.
pub const STACK_BYTES: usize = 32 << 20;

pub fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

/// What a thread is for, which decides who has a core first.
#[derive(Clone, Copy)]
pub enum Duty {
    Lookups,
    Epochs,
    Bootstrap,
    Query,
}

/// Tells the scheduler the duty of this thread, and of those that it starts. Only Linux listens. From
/// 6.12 on, a thread that asks for a short time slice may interrupt one with a long one.
pub fn take_up(duty: Duty) {
    let (niceness, slice_us) = match duty {
        Duty::Lookups => (0, 100),
        Duty::Epochs => (0, 1_000),
        Duty::Bootstrap => (5, 20_000),
        Duty::Query => (10, 20_000),
    };
    #[cfg(target_os = "linux")]
    #[allow(unsafe_code, reason = "the standard library cannot set a thread's priority")]
    // SAFETY: the attributes are plain numbers, for which zero is valid, and outlive the call.
    unsafe {
        let mut attributes: libc::sched_attr = std::mem::zeroed();
        attributes.size = size_of_val(&attributes) as u32;
        attributes.sched_nice = libc::getpriority(libc::PRIO_PROCESS, 0) + niceness;
        attributes.sched_runtime = slice_us * 1_000;
        // A refusal only costs latency.
        libc::syscall(libc::SYS_sched_setattr, 0, &raw const attributes, 0);
    }
}

/// Works on a thread of its own, since a thread that has given way cannot take that back.
pub fn on_duty<T: Send>(duty: Duty, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    std::thread::scope(|scope| {
        let thread =
            std::thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, || {
                take_up(duty);
                work()
            });
        thread?.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

/// Raises the limit on open files, which often starts at 1,024, as far as it goes.
pub fn allow_many_files() {
    #[allow(unsafe_code, reason = "the standard library cannot set limits")]
    // SAFETY: the limits are plain numbers that outlive both calls.
    unsafe {
        let mut limits = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
        if libc::getrlimit(libc::RLIMIT_NOFILE, &raw mut limits) == 0 {
            limits.rlim_cur = limits.rlim_max;
            libc::setrlimit(libc::RLIMIT_NOFILE, &raw const limits);
        }
    }
}

/// A stretch of long work, after which what has been done can be saved.
#[derive(Clone, Copy)]
pub struct Round(Option<Instant>);

impl Round {
    pub const ENDLESS: Self = Self(None);

    pub fn of(length: Duration) -> Self {
        Self(Some(Instant::now() + length))
    }

    pub fn is_over(self) -> bool {
        self.0.is_some_and(|end| Instant::now() >= end)
    }

    /// The tasks from `done` on that start in time, and at least one. It counts them in `done`.
    pub fn take<'a, T>(self, tasks: &'a [T], done: &'a mut usize) -> impl Iterator<Item = &'a T> {
        let first = *done;
        tasks[first..].iter().take_while(move |_| {
            let starts = *done == first || !self.is_over();
            *done += usize::from(starts);
            starts
        })
    }
}

/// One of several parts of some work, whose pieces are dealt out in turn.
#[derive(Clone, Copy)]
pub struct Portion {
    pub index: usize,
    pub count: usize,
}

impl Portion {
    pub const WHOLE: Self = Self { index: 0, count: 1 };

    pub fn owns(self, piece: usize) -> bool {
        piece % self.count == self.index
    }
}

/// Runs every task on one of `workers`, each on a thread of its own, until one fails.
pub fn run_tasks<W: Send, T>(
    workers: &mut [W],
    tasks: impl Iterator<Item = T> + Send,
    run: impl Fn(&mut W, T) -> Result<()> + Sync,
) -> Result<()> {
    let at_most = tasks.size_hint().1.unwrap_or(usize::MAX).min(workers.len());
    let Some((first, others)) = workers[..at_most].split_first_mut() else { return Ok(()) };
    let tasks = Mutex::new(Some(tasks));
    let next = || tasks.lock().as_mut().and_then(Iterator::next);
    let work = |worker: &mut W| {
        while let Some(task) = next() {
            run(worker, task).inspect_err(|_| *tasks.lock() = None)?;
        }
        Ok(())
    };
    std::thread::scope(|scope| {
        let spawn = |worker| {
            std::thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, || work(worker))
        };
        let threads = others.iter_mut().map(spawn).collect::<Result<Vec<_>, _>>()?;
        threads.into_iter().fold(work(first), |outcome, thread| {
            outcome.and(thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
        })
    })
}
