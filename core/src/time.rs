//! Instants and durations. Clients and files supply both, so all arithmetic saturates.

use std::fmt;

/// A duration in milliseconds. It is never negative.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Millis(pub i64);

impl Millis {
    pub const ZERO: Self = Self(0);
    /// The longest that a command accepts. A TTL, its jitter and a stale window still add up to a time.
    pub const LONGEST: Self = Self(1 << 60);
    /// `PERSIST`, `STALE forever`, `BLOCK 0` and a lasting denial.
    pub const FOREVER: Self = Self(i64::MAX);

    pub fn plus(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }

    /// As replies give it, where -1 means for ever.
    #[inline]
    pub fn for_reply(self) -> i64 {
        if self == Self::FOREVER { -1 } else { self.0 }
    }
}

impl fmt::Display for Millis {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(out)
    }
}

/// Milliseconds since the Unix epoch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Time(pub i64);

impl Time {
    pub const NEVER: Self = Self(i64::MAX);

    pub fn plus(self, duration: Millis) -> Self {
        Self(self.0.saturating_add(duration.0))
    }

    /// Zero if `earlier` is in fact later.
    pub fn since(self, earlier: Self) -> Millis {
        Millis(self.0.saturating_sub(earlier.0).max(0))
    }

    /// The time left until this deadline.
    pub fn left(self, now: Self) -> Millis {
        if self == Self::NEVER { Millis::FOREVER } else { self.since(now) }
    }
}

/// Milliseconds since the module loaded. Unlike a [`Time`] it never steps, and means nothing on another node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Uptime(pub i64);

impl Uptime {
    /// A deadline that has always passed.
    pub const AT_ONCE: Self = Self(0);
    pub const NEVER: Self = Self(i64::MAX);

    pub fn plus(self, duration: Millis) -> Self {
        Self(Time(self.0).plus(duration).0)
    }

    pub fn left(self, now: Self) -> Millis {
        Time(self.0).left(Time(now.0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn for_ever_survives_a_round_trip_through_a_time() {
        let now = Time(1000);
        assert_eq!(now.plus(Millis::FOREVER).left(now).for_reply(), -1);
        assert_eq!(now.plus(Millis::LONGEST).left(now).for_reply(), 1 << 60);
        assert_eq!(Time(400).left(now), Millis::ZERO);
    }
}
