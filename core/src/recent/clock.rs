//! The clock that records go by. It never steps, so an age in milliseconds is real time whatever the wall clock does.

use crate::time::{Millis, Time};

/// Microseconds since the module loaded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Tick(pub i64);

impl Tick {
    pub const LONG_AGO: Self = Self(i64::MIN);

    pub(super) fn minus(self, duration: Millis) -> Self {
        Self(self.0.saturating_sub(duration.0.saturating_mul(1000)))
    }
}

/// The wall clock in microseconds, read between two ticks. The process can be interrupted between any two of them.
#[derive(Clone, Copy)]
pub struct Reading {
    pub before: Tick,
    pub wall: i64,
    pub after: Tick,
}

const SMALLEST_STEP_MICROS: i64 = 2000;

pub(super) struct Clock {
    /// The wall clock at tick 0. If it errs, a time is taken for an earlier tick than it was.
    origin: i64,
    last_event: Tick,
    last_stamp: Tick,
}

impl Clock {
    pub fn new(reading: Reading) -> Self {
        let origin = reading.wall - reading.before.0;
        Self { origin, last_event: Tick::LONG_AGO, last_stamp: Tick::LONG_AGO }
    }

    /// If so, it goes by the new time from now on.
    pub fn has_stepped(&mut self, Reading { before, wall, after }: Reading) -> bool {
        let possible = wall - after.0 - SMALLEST_STEP_MICROS..=wall - before.0 + SMALLEST_STEP_MICROS;
        let has_stepped = !possible.contains(&self.origin);
        if has_stepped {
            self.origin = wall - before.0;
        }
        has_stepped
    }

    pub fn tick_at(&self, time: Time) -> Tick {
        Tick(time.0.saturating_mul(1000).saturating_sub(self.origin))
    }

    /// Later than every stamp so far, even within one microsecond.
    #[inline]
    pub fn of_event(&mut self, now: Tick) -> Tick {
        self.last_event = now.max(Tick(self.last_stamp.0 + 1));
        self.last_event
    }

    /// No earlier than any event so far.
    pub fn of_stamp(&mut self, now: Tick) -> Tick {
        self.last_stamp = now.max(self.last_event);
        self.last_stamp
    }
}
