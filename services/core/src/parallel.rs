//! Spreads blocking work over the cores.

use parking_lot::Mutex;

use crate::Result;

/// Deeply nested SQL makes deeply nested calls.
pub const STACK_BYTES: usize = 32 << 20;

pub fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

/// How far a thread stands behind those that answer lookups, as a Unix niceness.
#[derive(Clone, Copy)]
pub enum Priority {
    Job = 5,
    Query = 10,
}

/// Lowers the priority of this thread and of those that it starts. Only Linux has one per thread.
pub fn give_way(priority: Priority) {
    if cfg!(target_os = "linux") {
        #[allow(unsafe_code, reason = "the standard library cannot set a thread's priority")]
        // SAFETY: `nice` takes a number and touches no memory.
        unsafe {
            libc::nice(priority as i32);
        }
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
