//! What cuts short the life of whatever a key holds: a lag, open changes, and the suspicion on its value.

use crate::lag::Lag;
use crate::time::Time;

/// How many open changes a key tells apart. An older one becomes part of its lag.
pub const MAX_CHANGES: usize = 32;

/// A writer has said that it is about to commit. If it never says that it has, this ends as a lag does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OpenChange {
    pub id: u64,
    pub lag: Lag,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Caps {
    pub lag: Option<Lag>,
    /// Oldest first.
    pub changes: Vec<OpenChange>,
    /// The value may be a row from before an invalidation, so nothing lengthens its life.
    pub is_suspect: bool,
}

impl Caps {
    pub const NONE: &Self = &Self { lag: None, changes: Vec::new(), is_suspect: false };

    pub fn of_lag(lag: Option<Lag>) -> Self {
        Self { lag, ..Self::default() }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.lag.is_none() && self.changes.is_empty() && !self.is_suspect
    }

    fn lags(&self) -> impl Iterator<Item = Lag> {
        self.lag.into_iter().chain(self.changes.iter().map(|change| change.lag))
    }

    /// The one lag that does to the key's present content what all of these do. It may have ended.
    #[inline]
    pub fn first(&self) -> Option<Lag> {
        self.lags().reduce(Lag::sooner)
    }

    /// As [`Self::first`], of those that have ended.
    pub fn ended(&self, now: Time) -> Option<Lag> {
        self.lags().filter(|lag| lag.until <= now).reduce(Lag::sooner)
    }

    /// The latest end that is no later than `time`.
    pub fn last_end(&self, time: Time) -> Option<Time> {
        self.lags().map(|lag| lag.until).filter(|until| *until <= time).max()
    }

    /// Those that outlive the key's present content.
    #[inline]
    pub fn pending(&self, now: Time) -> Self {
        Self {
            lag: self.lag.filter(|lag| now < lag.until),
            changes: self.changes.iter().copied().filter(|change| now < change.lag.until).collect(),
            is_suspect: false,
        }
    }

    pub fn add_lag(&mut self, lag: Option<Lag>) {
        self.lag = Lag::merge(self.lag, lag);
    }

    pub fn open(&mut self, change: OpenChange) {
        if self.changes.len() >= MAX_CHANGES {
            let oldest = self.changes.remove(0);
            self.add_lag(Some(oldest.lag));
        }
        self.changes.push(change);
    }

    /// `None` if it wasn't open.
    pub fn close(&mut self, id: u64) -> Option<OpenChange> {
        Some(self.changes.remove(self.changes.iter().position(|change| change.id == id)?))
    }

    pub fn heap_bytes(&self) -> usize {
        size_of_val(&*self.changes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::time::Millis;

    fn lag(until: i64, soft: i64) -> Lag {
        Lag { until: Time(until), soft: Millis(soft) }
    }

    #[test]
    fn each_change_heals_the_key_at_its_own_end() {
        let mut caps = Caps::of_lag(Some(lag(300, 0)));
        caps.open(OpenChange { id: 1, lag: lag(100, 500) });
        assert_eq!((caps.first(), caps.ended(Time(100))), (Some(lag(100, 200)), Some(lag(100, 500))));
        assert_eq!(caps.pending(Time(100)), Caps::of_lag(Some(lag(300, 0))));
        assert_eq!(
            [99, 100, 300].map(|now| caps.last_end(Time(now))),
            [None, Some(Time(100)), Some(Time(300))]
        );
    }

    #[test]
    fn a_change_that_is_crowded_out_still_ends_as_a_lag() {
        let mut caps = Caps::default();
        (0..=MAX_CHANGES as u64).for_each(|id| caps.open(OpenChange { id, lag: lag(100 + id as i64, 0) }));
        assert_eq!((caps.close(0), caps.lag), (None, Some(lag(100, 0))));
        assert!(caps.close(1).is_some() && caps.close(1).is_none());
    }
}
