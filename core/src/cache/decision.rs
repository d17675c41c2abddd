//! The decision table of a read. Blocked and unblocked callers are both answered from it.

use super::load::Loading;
use super::state::{Content, KeyState};
use crate::error::Result;
use crate::time::{Millis, Time};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome<'a> {
    Hit {
        value: &'a [u8],
        until: Time,
    },
    Null {
        until: Time,
    },
    /// A gate says that the row can't exist.
    Gated,
    Lease,
    Refresh {
        value: &'a [u8],
    },
    Stale {
        value: &'a [u8],
    },
    Wait {
        until: Time,
    },
    Shed {
        cause: ShedCause,
        retry: Millis,
    },
    /// For the automatic limit, which sheds nobody.
    Queue {
        retry: Millis,
    },
    Denied {
        retry: Millis,
    },
    /// Only from [`peek`].
    Miss,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ShedCause {
    Backoff,
    Breaker,
    Rate,
    Concurrent,
    Records,
}

/// The limit that holds a load back, and when to try again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    CallerRate(Millis),
    Breaker(Millis),
    Rate(Millis),
    Concurrent(Millis),
    AutoLimit(Millis),
    /// The records of loads in flight are at their bound.
    Records(Millis),
}

/// What stands between a caller and the database. Each is asked only when the answer depends on it, so
/// that a hit pays for none but the first. Asking spends nothing.
pub trait Guards {
    fn denial(&mut self) -> Option<Millis>;
    fn never_loads(&mut self) -> bool;
    fn refusal(&mut self) -> Option<Refusal>;
    fn may_store_lease(&mut self) -> Result<()>;
}

/// The rules that look at what the key holds. If none applies, [`decide_miss`] goes on from here.
///
/// The table is in two parts because a gate is another key, which can be opened only once this one is closed.
#[inline(always)]
pub fn decide<'a>(
    key: KeyState<'a>,
    refresh_within: Millis,
    now: Time,
    guards: &mut impl Guards,
) -> Option<Outcome<'a>> {
    if let Some(retry) = guards.denial() {
        return Some(Outcome::Denied { retry });
    }
    let mut may_reload = || {
        key.loading == Loading::Idle
            && !guards.never_loads()
            && guards.refusal().is_none()
            && guards.may_store_lease().is_ok()
    };
    let is_due =
        |until: Time| refresh_within > Millis::ZERO && !key.is_capped && until.left(now) <= refresh_within;
    match (key.content, key.loading) {
        (Content::Fresh { value, until, .. }, _) if is_due(until) && may_reload() => {
            Some(Outcome::Refresh { value })
        }
        (Content::Stale { value, .. }, _) if may_reload() => Some(Outcome::Refresh { value }),
        (Content::Nothing, Loading::Leased { until }) => Some(Outcome::Wait { until }),
        (Content::Nothing, _) => None,
        (content, _) => Some(peek(content)),
    }
}

/// The rules for a key that has nothing to serve and no live lease.
pub fn decide_miss(
    loading: Loading,
    now: Time,
    guards: &mut impl Guards,
    row_cannot_exist: impl FnOnce() -> Result<bool>,
) -> Result<Outcome<'static>> {
    if guards.never_loads() || row_cannot_exist()? {
        return Ok(Outcome::Gated);
    }
    let shed = |cause, retry| Outcome::Shed { cause, retry };
    Ok(match (guards.refusal(), loading) {
        (Some(Refusal::CallerRate(retry)), _) => Outcome::Denied { retry },
        (Some(Refusal::Breaker(retry)), _) => shed(ShedCause::Breaker, retry),
        (_, Loading::BackingOff { until }) => shed(ShedCause::Backoff, until.since(now)),
        (Some(Refusal::Rate(retry)), _) => shed(ShedCause::Rate, retry),
        (Some(Refusal::Concurrent(retry)), _) => shed(ShedCause::Concurrent, retry),
        (Some(Refusal::AutoLimit(retry)), _) => Outcome::Queue { retry },
        (Some(Refusal::Records(retry)), _) => shed(ShedCause::Records, retry),
        (None, _) => {
            guards.may_store_lease()?;
            Outcome::Lease
        }
    })
}

/// The answer to a read that takes no lease.
#[inline]
pub fn peek(content: Content<'_>) -> Outcome<'_> {
    match content {
        Content::Fresh { value, until, .. } => Outcome::Hit { value, until },
        Content::Stale { value, .. } => Outcome::Stale { value },
        Content::Null { until } => Outcome::Null { until },
        Content::Nothing => Outcome::Miss,
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::cache::entry::Entry;
    use crate::cache::load::Grant;
    use crate::cache::token::Token;
    use crate::error::Error;

    #[derive(Clone, Copy, Default)]
    struct Fixed {
        denial: Option<Millis>,
        no_load: bool,
        gated: bool,
        refusal: Option<Refusal>,
        full: bool,
    }

    impl Guards for Fixed {
        fn denial(&mut self) -> Option<Millis> {
            self.denial
        }
        fn never_loads(&mut self) -> bool {
            self.no_load
        }
        fn refusal(&mut self) -> Option<Refusal> {
            self.refusal
        }
        fn may_store_lease(&mut self) -> Result<()> {
            if self.full { Err(Error::OutOfMemory) } else { Ok(()) }
        }
    }

    const LATER: Time = Time(100);
    const FRESH: Content = Content::Fresh { value: b"v", until: LATER, ends: LATER };
    const STALE: Content = Content::Stale { value: b"v", ends: LATER };

    fn ask(content: Content, loading: Loading, refresh: i64, guards: Fixed) -> Result<Outcome> {
        ask_at(Time(0), KeyState { content, loading, is_capped: false }, refresh, guards)
    }

    fn ask_at(now: Time, key: KeyState, refresh: i64, mut guards: Fixed) -> Result<Outcome> {
        let gated = guards.gated;
        match decide(key, Millis(refresh), now, &mut guards) {
            Some(outcome) => Ok(outcome),
            None => decide_miss(key.loading, now, &mut guards, || Ok(gated)),
        }
    }

    #[test]
    fn the_first_rule_that_applies_decides_a_miss() {
        let miss = |loading, guards| ask(Content::Nothing, loading, 0, guards);
        let (leased, backoff) = (Loading::Leased { until: LATER }, Loading::BackingOff { until: LATER });
        let refusal = Some(Refusal::CallerRate(Millis(7)));
        let mut guards =
            Fixed { denial: Some(Millis::FOREVER), no_load: false, gated: true, refusal, full: true };
        assert_eq!(miss(leased, guards), Ok(Outcome::Denied { retry: Millis::FOREVER }));
        guards.denial = None;
        assert_eq!(miss(leased, guards), Ok(Outcome::Wait { until: LATER }));
        assert_eq!(miss(backoff, guards), Ok(Outcome::Gated));
        guards.gated = false;
        assert_eq!(miss(backoff, guards), Ok(Outcome::Denied { retry: Millis(7) }));
        guards.refusal = Some(Refusal::Rate(Millis(8)));
        assert_eq!(
            miss(backoff, guards),
            Ok(Outcome::Shed { cause: ShedCause::Backoff, retry: Millis(100) })
        );
        assert_eq!(
            miss(Loading::Idle, guards),
            Ok(Outcome::Shed { cause: ShedCause::Rate, retry: Millis(8) })
        );
        guards.refusal = None;
        assert_eq!(miss(Loading::Idle, guards), Err(Error::OutOfMemory));
        guards.full = false;
        assert_eq!(miss(Loading::Idle, guards), Ok(Outcome::Lease));
    }

    #[test]
    fn in_a_pass_everyone_gets_a_lease_as_far_as_gates_and_limits_allow() {
        let miss = |guards| ask(Content::Nothing, Loading::Passing, 0, guards);
        assert_eq!(miss(Fixed::default()), Ok(Outcome::Lease));
        assert_eq!(miss(Fixed { gated: true, ..Fixed::default() }), Ok(Outcome::Gated));
        let limited = Fixed { refusal: Some(Refusal::Concurrent(Millis(8))), ..Fixed::default() };
        assert_eq!(miss(limited), Ok(Outcome::Shed { cause: ShedCause::Concurrent, retry: Millis(8) }));
    }

    #[test]
    fn a_value_is_served_whatever_holds_its_reload_back() {
        let open = Fixed::default();
        let obstacles = [
            (Loading::Leased { until: LATER }, open),
            (Loading::BackingOff { until: LATER }, open),
            (Loading::Idle, Fixed { no_load: true, ..open }),
            (Loading::Idle, Fixed { full: true, ..open }),
            (Loading::Idle, Fixed { refusal: Some(Refusal::CallerRate(Millis(1))), ..open }),
        ];
        for (loading, guards) in obstacles {
            assert_eq!(ask(FRESH, loading, 100, guards), Ok(Outcome::Hit { value: b"v", until: LATER }));
            assert_eq!(ask(STALE, loading, 0, guards), Ok(Outcome::Stale { value: b"v" }));
        }
    }

    #[test]
    fn a_value_that_a_lag_caps_is_not_refreshed_early() {
        let key = KeyState { content: FRESH, loading: Loading::Idle, is_capped: true };
        assert!(matches!(ask_at(Time(0), key, 100, Fixed::default()), Ok(Outcome::Hit { .. })));
    }

    #[test]
    fn refresh_starts_at_its_threshold_and_ignores_gates() {
        let gated = Fixed { gated: true, ..Fixed::default() };
        assert!(matches!(ask(FRESH, Loading::Idle, 99, gated), Ok(Outcome::Hit { .. })));
        assert!(matches!(ask(FRESH, Loading::Idle, 100, gated), Ok(Outcome::Refresh { .. })));
        assert!(matches!(ask(STALE, Loading::Idle, 0, gated), Ok(Outcome::Refresh { .. })));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn leases_never_overlap(stale_ends in 0..500i64, gaps in prop::collection::vec((0..60i64, 1..80i64), 1..80)) {
            let mut entry = Entry::value(b"v", Time(0), Time(stale_ends));
            let (mut now, mut lease_ends) = (Time(0), Time(0));
            for (gap, lease) in gaps {
                let lease = Millis(lease);
                now = now.plus(Millis(gap));
                let outcome = ask_at(now, entry.state(now), 0, Fixed::default()).unwrap();
                let granted = matches!(outcome, Outcome::Lease | Outcome::Refresh { .. });
                prop_assert_eq!(granted, now >= lease_ends);
                if granted {
                    entry.lease(Grant { secret: 1, token: Token::new(1, now, lease, 0) }, Millis(1000));
                    lease_ends = now.plus(lease);
                }
            }
        }
    }
}
