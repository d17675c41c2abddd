//! A pretended database: rows whose content is their version, snapshots, and a small pool of connections.

use std::sync::{Condvar, Mutex};
use std::time::Instant;

/// When each version after the first was committed.
#[derive(Default)]
pub struct Versions(Mutex<Vec<Instant>>);

impl Versions {
    pub fn as_of(&self, snapshot: Instant) -> usize {
        self.0.lock().unwrap().partition_point(|committed| *committed <= snapshot)
    }

    /// `None` if the transaction has run past its time limit, and is rolled back.
    pub fn commit(&self, limit: Option<Instant>) -> Option<usize> {
        let mut versions = self.0.lock().unwrap();
        let now = Instant::now();
        limit.is_none_or(|limit| now < limit).then(|| {
            versions.push(now);
            versions.len()
        })
    }
}

#[derive(Default)]
struct Use {
    taken: usize,
    /// Of those, the ones whose holder is waiting for the cache.
    idle: usize,
    wanted: usize,
}

pub struct Pool {
    size: usize,
    state: Mutex<Use>,
    freed: Condvar,
}

pub struct Connection<'a>(&'a Pool);

impl Pool {
    pub fn of(size: usize) -> Self {
        Self { size, state: Mutex::default(), freed: Condvar::new() }
    }

    pub fn take(&self) -> Connection<'_> {
        let mut state = self.state.lock().unwrap();
        state.wanted += 1;
        let mut state = self.freed.wait_while(state, |state| state.taken == self.size).unwrap();
        (state.wanted, state.taken) = (state.wanted - 1, state.taken + 1);
        Connection(self)
    }
}

impl Connection<'_> {
    /// Also says whether, at the end of the wait, somebody needed a connection and every one was held like this.
    pub fn hold_during<T>(&self, wait: impl FnOnce() -> T) -> (T, bool) {
        self.0.state.lock().unwrap().idle += 1;
        let result = wait();
        let mut state = self.0.state.lock().unwrap();
        let is_stuck = state.idle == self.0.size && state.wanted > 0;
        state.idle -= 1;
        (result, is_stuck)
    }
}

impl Drop for Connection<'_> {
    fn drop(&mut self) {
        self.0.state.lock().unwrap().taken -= 1;
        self.0.freed.notify_all();
    }
}
