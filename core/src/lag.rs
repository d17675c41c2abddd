//! An invalidation that is repeated later, for a database whose reads lag behind its writes.
//!
//! Nothing runs at that moment. The key keeps the lag beside what it holds, and is read from then on as if it
//! had been invalidated. So the repetition needs no timer, and happens on every copy of the key.

use crate::time::{Millis, Time};

pub const LONGEST: Millis = Millis(3_600_000);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lag {
    pub until: Time,
    /// How long after that a value may still be served as stale.
    pub soft: Millis,
}

/// When the lags of some tags last ended.
#[derive(Clone, Copy, Debug, Default)]
pub struct LagEnds {
    pub known: Time,
    /// One that is no longer remembered ended no later than this.
    pub forgotten: Time,
}

impl Lag {
    /// A `length` of zero is no lag.
    pub fn new(length: Millis, soft: Millis, now: Time) -> Option<Self> {
        (length > Millis::ZERO).then(|| Self { until: now.plus(length), soft })
    }

    /// A key has one lag, which must do for both.
    pub fn merge(one: Option<Self>, other: Option<Self>) -> Option<Self> {
        let both = |one: Self, other: Self| Self {
            until: one.until.max(other.until),
            soft: one.soft.min(other.soft),
        };
        one.into_iter().chain(other).reduce(both)
    }

    /// What the two do to a value that is there before either ends.
    pub fn sooner(self, other: Self) -> Self {
        let until = self.until.min(other.until);
        Self { until, soft: self.stale_until().min(other.stale_until()).since(until) }
    }

    /// How long a value that is given this fresh time will really be fresh.
    pub fn cap(lag: Option<Self>, fresh: Millis, now: Time) -> Millis {
        lag.map_or(fresh, |lag| fresh.min(lag.until.since(now)))
    }

    pub fn stale_until(self) -> Time {
        self.until.plus(self.soft)
    }
}
