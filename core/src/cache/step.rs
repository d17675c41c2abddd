//! What a read does with its outcome: reply, take the lease, wait, or let earlier callers go first.

use super::decision::{Outcome, ShedCause};
use crate::error::{Error, Result};
use crate::time::{Millis, Time};

/// When to tell a caller to ask again, if it is due a lease while writes are paused and can't wait.
const RETRY_IN_PAUSE: Millis = Millis(50);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step<'a> {
    Reply(Outcome<'a>),
    /// Start a load, and reply with its token.
    Grant(Outcome<'a>),
    /// The same, while writes are paused, for a caller that must not be told to wait. The key isn't told of the lease.
    GrantUnstored,
    Hold(WaitFor),
    /// A lease is to be had, and others have been waiting for it. Serve them, then decide again.
    ServeLineFirst,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WaitFor {
    Lease { until: Time },
    Permit,
    EndOfPause,
}

/// Asked only when the step depends on it, so that a hit pays for none.
pub trait LineFacts {
    /// The caller asked to block and has time left, and there is room for it.
    fn may_wait(&self) -> bool;
    /// Others wait on this key, and have not had their turn since this caller arrived.
    fn has_unserved_waiters(&self) -> bool;
    /// Their turns take more than one slice, and one of them may yet take the key's only lease.
    fn is_lease_spoken_for(&self) -> bool;
    /// It sent `HEDGE`.
    fn would_rather_load(&self) -> bool;
    /// The breaker that stops it has opened so lately that the database may be back in a moment.
    fn awaits_probes(&self) -> bool;
}

#[inline(always)]
pub fn next_step<'a>(outcome: Result<Outcome<'a>>, now: Time, line: &impl LineFacts) -> Result<Step<'a>> {
    Ok(match outcome {
        Ok(Outcome::Lease | Outcome::Refresh { .. }) if line.has_unserved_waiters() => Step::ServeLineFirst,
        Ok(Outcome::Lease) if line.is_lease_spoken_for() => match now.plus(Millis(1)) {
            until if line.may_wait() => Step::Hold(WaitFor::Lease { until }),
            _ if line.would_rather_load() => Step::Grant(Outcome::Lease),
            until => Step::Reply(Outcome::Wait { until }),
        },
        Ok(outcome @ (Outcome::Lease | Outcome::Refresh { .. })) => Step::Grant(outcome),
        Ok(Outcome::Wait { until }) if line.may_wait() => Step::Hold(WaitFor::Lease { until }),
        Ok(Outcome::Shed { cause: ShedCause::Concurrent, .. } | Outcome::Queue { .. }) if line.may_wait() => {
            Step::Hold(WaitFor::Permit)
        }
        Ok(Outcome::Shed { cause: ShedCause::Breaker, retry }) if line.may_wait() && line.awaits_probes() => {
            Step::Hold(WaitFor::Lease { until: now.plus(retry) })
        }
        Ok(outcome) => Step::Reply(outcome),
        Err(Error::Paused) if line.may_wait() => Step::Hold(WaitFor::EndOfPause),
        Err(Error::Paused) if line.would_rather_load() => Step::GrantUnstored,
        Err(Error::Paused) => Step::Reply(Outcome::Wait { until: now.plus(RETRY_IN_PAUSE) }),
        Err(error) => return Err(error),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Default)]
    struct Line {
        hedges: bool,
        has_new_breaker: bool,
        may_wait: bool,
        has_waiters: bool,
        is_unfinished: bool,
    }

    impl LineFacts for Line {
        fn may_wait(&self) -> bool {
            self.may_wait
        }
        fn has_unserved_waiters(&self) -> bool {
            self.has_waiters
        }
        fn is_lease_spoken_for(&self) -> bool {
            self.is_unfinished
        }
        fn would_rather_load(&self) -> bool {
            self.hedges
        }
        fn awaits_probes(&self) -> bool {
            self.has_new_breaker
        }
    }

    fn step(outcome: Result<Outcome>, may_wait: bool, has_waiters: bool) -> Result<Step> {
        next_step(outcome, Time(0), &Line { may_wait, has_waiters, ..Line::default() })
    }

    fn shed(cause: ShedCause) -> Outcome<'static> {
        Outcome::Shed { cause, retry: Millis(7) }
    }

    #[test]
    fn a_lease_goes_to_the_line_before_a_newcomer() {
        for outcome in [Outcome::Lease, Outcome::Refresh { value: b"v" }] {
            assert_eq!(step(Ok(outcome), true, true), Ok(Step::ServeLineFirst));
            assert_eq!(step(Ok(outcome), true, false), Ok(Step::Grant(outcome)));
        }
    }

    #[test]
    fn a_newcomer_waits_behind_a_line_that_is_still_being_served() {
        let step = |may_wait| {
            next_step(Ok(Outcome::Lease), Time(0), &Line { may_wait, is_unfinished: true, ..Line::default() })
        };
        assert_eq!(step(true), Ok(Step::Hold(WaitFor::Lease { until: Time(1) })));
        assert_eq!(step(false), Ok(Step::Reply(Outcome::Wait { until: Time(1) })));
    }

    #[test]
    fn a_lease_or_a_permit_is_waited_for_only_by_a_caller_that_may() {
        let cases = [
            (Outcome::Wait { until: Time(9) }, WaitFor::Lease { until: Time(9) }),
            (shed(ShedCause::Concurrent), WaitFor::Permit),
        ];
        for (outcome, reason) in cases {
            assert_eq!(step(Ok(outcome), true, true), Ok(Step::Hold(reason)));
            assert_eq!(step(Ok(outcome), false, true), Ok(Step::Reply(outcome)));
        }
    }

    #[test]
    fn nothing_else_is_waited_for() {
        let hit = Outcome::Hit { value: b"v", until: Time(9) };
        for outcome in [hit, Outcome::Gated, shed(ShedCause::Rate), shed(ShedCause::Backoff)] {
            assert_eq!(step(Ok(outcome), true, true), Ok(Step::Reply(outcome)));
        }
        assert_eq!(step(Err(Error::OutOfMemory), true, true), Err(Error::OutOfMemory));
    }

    #[test]
    fn a_hedger_that_cannot_wait_is_never_told_to() {
        let line = Line { hedges: true, is_unfinished: true, ..Line::default() };
        assert_eq!(next_step(Ok(Outcome::Lease), Time(0), &line), Ok(Step::Grant(Outcome::Lease)));
        assert_eq!(next_step(Err(Error::Paused), Time(0), &line), Ok(Step::GrantUnstored));
    }

    #[test]
    fn a_pause_is_no_error() {
        assert_eq!(step(Err(Error::Paused), true, false), Ok(Step::Hold(WaitFor::EndOfPause)));
        assert_eq!(
            step(Err(Error::Paused), false, false),
            Ok(Step::Reply(Outcome::Wait { until: Time(50) }))
        );
    }
}
