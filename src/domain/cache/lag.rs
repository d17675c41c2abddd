//! An invalidation that is repeated later, for a database whose reads lag behind its writes.
//!
//! Nothing runs at that moment. The key keeps the lag beside what it holds, and is read from then on as if it
//! had been invalidated. So the repetition needs no timer, and happens on every copy of the key.

use super::entry::{Content, KeyState};
use super::load::Loading;
use crate::domain::time::{Millis, Time};

pub const LONGEST: Millis = Millis(3_600_000);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lag {
    pub until: Time,
    /// How long after that a value may still be served as stale.
    pub soft: Millis,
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

    /// How long a value that is given this fresh time will really be fresh.
    pub fn cap(lag: Option<Self>, fresh: Millis, now: Time) -> Millis {
        lag.map_or(fresh, |lag| fresh.min(lag.until.since(now)))
    }

    pub fn stale_until(self) -> Time {
        self.until.plus(self.soft)
    }

    /// What a reader sees of a key that would be in this state without the lag.
    pub fn applied_to(self, state: KeyState<'_>, now: Time) -> KeyState<'_> {
        let is_pending = now < self.until;
        let content = match state.content {
            Content::Fresh { value, until, ends } if is_pending => {
                Content::Fresh { value, until: until.min(self.until), ends: ends.min(self.stale_until()) }
            }
            Content::Fresh { value, ends, .. } | Content::Stale { value, ends }
                if now < self.stale_until() =>
            {
                Content::Stale { value, ends: ends.min(self.stale_until()) }
            }
            Content::Null { until } if is_pending => Content::Null { until: until.min(self.until) },
            _ => Content::Nothing,
        };
        let loading = match state.loading {
            _ if !is_pending => Loading::Idle,
            Loading::Leased { until } => Loading::Leased { until: until.min(self.until) },
            Loading::BackingOff { until } => Loading::BackingOff { until: until.min(self.until) },
            other @ (Loading::Idle | Loading::Passing) => other,
        };
        let is_capped = matches!(state.content, Content::Fresh { until, .. } if until >= self.until);
        KeyState { content, loading, is_capped }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::domain::cache::entry::Entry;
    use crate::domain::cache::load::Grant;
    use crate::domain::cache::token::Token;

    const LATE: Millis = Millis(1000);

    fn lag(until: i64, soft: i64) -> Option<Lag> {
        Some(Lag { until: Time(until), soft: Millis(soft) })
    }

    fn grant(secret: u64, now: i64) -> Grant {
        Grant { secret, token: Token::new(secret, Time(now), Millis(500), 0) }
    }

    #[test]
    fn of_two_lags_the_later_end_and_the_shorter_soft_count() {
        assert_eq!(Lag::merge(lag(100, 5), lag(200, 9)), lag(200, 5));
        assert_eq!(Lag::merge(lag(300, 5), lag(200, 0)), lag(300, 0));
        assert_eq!([Lag::merge(None, lag(1, 2)), Lag::merge(lag(1, 2), None)], [lag(1, 2); 2]);
    }

    #[test]
    fn a_value_is_fresh_until_the_lag_ends_and_then_stale_for_its_soft() {
        let entry = Entry::value(b"v", Time(900), Time(900)).with_lag(lag(100, 50));
        let expected = [
            Content::Fresh { value: b"v", until: Time(100), ends: Time(150) },
            Content::Stale { value: b"v", ends: Time(150) },
            Content::Nothing,
        ];
        assert_eq!([99, 100, 150].map(|now| entry.state(Time(now)).content), expected);
        assert_eq!(entry.expires(LATE), Time(150));
    }

    #[test]
    fn a_lease_ends_with_the_lag_and_a_later_one_does_not_revive_its_token() {
        let (mut entry, early) = (Entry::VACANT.with_lag(lag(100, 0)), grant(1, 90));
        entry.lease(early, LATE);
        assert_eq!(entry.state(Time(99)).loading, Loading::Leased { until: Time(100) });
        assert!(entry.live_load(Time(99)).is_some() && entry.live_load(Time(100)).is_none());
        entry.lease(grant(2, 100), LATE);
        assert!(entry.lag().is_none() && !entry.load().unwrap().accepts_fill(early.token, Time(101), LATE));
    }

    proptest! {
        #![proptest_config(crate::domain::seeded())]

        #[test]
        fn after_its_end_a_lagging_entry_reads_as_the_one_that_a_write_would_settle(
            (fresh, window, until, soft, after) in (0..40i64, 0..40i64, 1..40i64, 0..40i64, 0..60i64),
        ) {
            let mut leased = Entry::value(b"v", Time(fresh), Time(fresh + window));
            leased.lease(grant(1, 0), LATE);
            for held in [leased, Entry::null(Time(fresh))] {
                let (entry, now) = (held.with_lag(lag(until, soft)), Time(until + after));
                let mut settled = entry.clone();
                settled.settle(now);
                prop_assert_eq!((settled.lag(), settled.load()), (None, None));
                prop_assert_eq!(entry.state(now).content, settled.state(now).content);
            }
        }
    }
}
