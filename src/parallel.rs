//! Parallel work whose outcome cannot depend on the number of threads.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, Sender, channel};

use crate::error::{Error, Result};

/// Runs `work` on every job, starting them in order, and returns the results in that order, or the
/// earliest job's error.
///
/// A job may wait for an earlier one through a [`Turn`]. It must not call into rayon: its thread
/// could steal a later job there, and wait for itself.
pub fn each<J, T: Send>(
    jobs: impl Iterator<Item = Result<J>> + Send,
    work: impl Fn(J) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    let (jobs, done, failed) = (Mutex::new(jobs.fuse().enumerate()), Mutex::new(Vec::new()), AtomicBool::new(false));
    let next = || jobs.lock().ok().filter(|_| !failed.load(Ordering::Relaxed))?.next();
    let worker = || {
        while let Some((position, job)) = next() {
            let outcome = job.and_then(&work);
            failed.fetch_or(outcome.is_err(), Ordering::Relaxed);
            done.lock().expect("pushing does not panic").push((position, outcome));
        }
    };
    rayon::scope(|scope| (0..rayon::current_num_threads()).for_each(|_| scope.spawn(|_| worker())));
    let mut done = done.into_inner().expect("pushing does not panic");
    done.sort_unstable_by_key(|(position, _)| *position);
    done.into_iter().map(|(_, outcome)| outcome).collect()
}

/// Passes one value from job to job, in the order in which their turns were handed out.
pub struct Relay<T>(Receiver<T>);

/// One job's place in a [`Relay`].
pub struct Turn<T> {
    from: Receiver<T>,
    to: Sender<T>,
}

impl<T> Relay<T> {
    pub fn new(value: T) -> Self {
        let (to, from) = channel();
        to.send(value).expect("the receiver is at hand");
        Self(from)
    }

    pub fn turn(&mut self) -> Turn<T> {
        let (to, next) = channel();
        Turn { from: std::mem::replace(&mut self.0, next), to }
    }
}

impl<T> Turn<T> {
    /// Waits for the value. If an earlier job failed, this one is cancelled.
    pub fn take<R>(self, using: impl FnOnce(&mut T) -> Result<R>) -> Result<R> {
        let mut value = self.from.recv().map_err(|_| Error::Cancelled)?;
        let outcome = using(&mut value)?;
        // Nobody listens after the last turn.
        let _ = self.to.send(value);
        Ok(outcome)
    }
}
