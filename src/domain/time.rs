//! Instants and durations. Clients and files supply both, so all arithmetic saturates.

/// A duration in milliseconds.
pub type Millis = i64;

/// The longest duration a command accepts. A TTL, its jitter and a stale window still add up to a time.
pub const MAX_DURATION: Millis = 1 << 60;

/// What replies say in place of a duration that has no end.
pub const ENDLESS: Millis = -1;

/// Milliseconds since the Unix epoch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Time(pub i64);

impl Time {
    /// A deadline that has always passed.
    pub const AT_ONCE: Self = Self(0);
    pub const NEVER: Self = Self(i64::MAX);

    pub fn plus(self, duration: Millis) -> Self {
        Self(self.0.saturating_add(duration))
    }

    /// Zero if `earlier` is in fact later.
    pub fn since(self, earlier: Self) -> Millis {
        self.0.saturating_sub(earlier.0).max(0)
    }

    /// The time left until this deadline, as replies report it.
    pub fn left(self, now: Self) -> Millis {
        if self == Self::NEVER { ENDLESS } else { self.since(now) }
    }
}
