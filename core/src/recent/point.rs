//! When something happened, and the moment that a question is about.
//!
//! A stamp has an exact tick. A lease's token has only a millisecond, and its place among this node's grants. So an
//! event is given both a tick and the number of grants before it.

use super::clock::Tick;
use crate::time::Millis;

/// Of several answers, the greatest counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Answer {
    No,
    Unknown,
    Yes,
}

impl Answer {
    pub(super) fn only_if(self, holds: bool) -> Self {
        if holds { self } else { Self::No }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Point {
    pub tick: Tick,
    pub grants: u64,
}

impl Point {
    pub const LONG_AGO: Self = Self { tick: Tick::LONG_AGO, grants: 0 };

    pub fn latest_of(self, other: Self) -> Self {
        Self { tick: self.tick.max(other.tick), grants: self.grants.max(other.grants) }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Since {
    /// No later than the moment.
    tick: Tick,
    /// Of the lease that the moment is counted from.
    ordinal: Option<u64>,
    /// The moment is that lease's grant.
    is_grant: bool,
}

/// Records keep the low half of their count of grants. That can't come round within this time of a grant.
const NEAR_A_GRANT: Millis = Millis(1000);

impl Since {
    pub(super) fn of_stamp(tick: Tick) -> Self {
        Self { tick, ordinal: None, is_grant: false }
    }

    pub(super) fn of_lease(granted: Tick, ordinal: u64, age: Millis) -> Self {
        Self { tick: granted.minus(age), ordinal: Some(ordinal), is_grant: age == Millis::ZERO }
    }

    pub(super) fn no_earlier_than(self, start: Point) -> Self {
        let is_earlier =
            if self.is_grant { self.ordinal <= Some(start.grants) } else { self.tick < start.tick };
        if is_earlier { Self::of_stamp(start.tick.max(self.tick)) } else { self }
    }

    /// For the end of a lag, which has a time but no place among the grants.
    pub(super) fn by_time_alone(self) -> Self {
        Self::of_stamp(self.tick)
    }

    pub(super) fn is_before_tick(self, tick: Tick) -> bool {
        self.tick < tick
    }

    pub(super) fn is_before(self, event: Point) -> bool {
        let follows_grant = |ordinal: u64| (event.grants as u32).wrapping_sub(ordinal as u32) as i32 >= 0;
        match self.ordinal.filter(|_| self.is_grant) {
            Some(ordinal) => self.tick.minus(NEAR_A_GRANT) < event.tick && follows_grant(ordinal),
            None => self.tick < event.tick,
        }
    }

    /// By either measure, since a token from another node can pass for this one's in one of them.
    pub(super) fn may_be_before(self, event: Point) -> bool {
        self.tick < event.tick || self.ordinal.is_some_and(|ordinal| ordinal <= event.grants)
    }
}
