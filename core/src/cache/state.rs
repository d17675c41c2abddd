//! What a reader sees of a key.

use super::caps::Caps;
use super::load::Loading;
use super::value::{Life, Value};
use crate::lag::Lag;
use crate::time::Time;

/// A key as a reader sees it at one instant, whichever way it is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct KeyState<'a> {
    pub content: Content<'a>,
    pub loading: Loading,
    /// A cap ends its fresh time, and would most likely end that of any value loaded now.
    pub is_capped: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Content<'a> {
    Nothing,
    Null { until: Time },
    Fresh { value: &'a [u8], until: Time, ends: Time },
    Stale { value: &'a [u8], ends: Time },
}

impl<'a> Content<'a> {
    #[inline]
    pub(super) fn of(value: &'a Value, now: Time) -> Self {
        match value.parts() {
            (value, Life { fresh_until, ends }) if now < fresh_until => {
                Self::Fresh { value, until: fresh_until, ends }
            }
            (value, Life { ends, .. }) if now < ends => Self::Stale { value, ends },
            _ => Self::Nothing,
        }
    }
}

impl<'a> KeyState<'a> {
    pub const ABSENT: Self = Self { content: Content::Nothing, loading: Loading::Idle, is_capped: false };

    pub fn of_string(value: &'a [u8], expires: Time) -> Self {
        Self { content: Content::Fresh { value, until: expires, ends: expires }, ..Self::ABSENT }
    }

    /// What a reader sees of a key that would be in this state without its caps.
    pub fn under(self, caps: &Caps, now: Time) -> Self {
        let state = caps.first().map_or(self, |lag| self.under_lag(lag, now));
        Self { is_capped: state.is_capped || caps.is_suspect, ..state }
    }

    fn under_lag(self, lag: Lag, now: Time) -> Self {
        let is_pending = now < lag.until;
        let content = match self.content {
            Content::Fresh { value, until, ends } if is_pending => {
                Content::Fresh { value, until: until.min(lag.until), ends: ends.min(lag.stale_until()) }
            }
            Content::Fresh { value, ends, .. } | Content::Stale { value, ends }
                if now < lag.stale_until() =>
            {
                Content::Stale { value, ends: ends.min(lag.stale_until()) }
            }
            Content::Null { until } if is_pending => Content::Null { until: until.min(lag.until) },
            _ => Content::Nothing,
        };
        let loading = match self.loading {
            _ if !is_pending => Loading::Idle,
            Loading::Leased { until } => Loading::Leased { until: until.min(lag.until) },
            Loading::BackingOff { until } => Loading::BackingOff { until: until.min(lag.until) },
            other @ (Loading::Idle | Loading::Passing) => other,
        };
        let is_capped = matches!(self.content, Content::Fresh { until, .. } if until >= lag.until);
        Self { content, loading, is_capped }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::cache::entry::Entry;
    use crate::cache::load::Grant;
    use crate::cache::token::Token;
    use crate::time::Millis;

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
        let entry = Entry::value(b"v", Time(900), Time(900)).with_caps(Caps::of_lag(lag(100, 50)));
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
        let (mut entry, early) = (Entry::VACANT.with_caps(Caps::of_lag(lag(100, 0))), grant(1, 90));
        entry.lease(early, LATE);
        assert_eq!(entry.state(Time(99)).loading, Loading::Leased { until: Time(100) });
        assert!(entry.live_load(Time(99)).is_some() && entry.live_load(Time(100)).is_none());
        entry.lease(grant(2, 100), LATE);
        assert!(entry.lag().is_none() && !entry.load().unwrap().accepts_fill(early.token, Time(101), LATE));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn after_its_end_a_lagging_entry_reads_as_the_one_that_a_write_would_settle(
            (fresh, window, until, soft, after) in (0..40i64, 0..40i64, 1..40i64, 0..40i64, 0..60i64),
        ) {
            let mut leased = Entry::value(b"v", Time(fresh), Time(fresh + window));
            leased.lease(grant(1, 0), LATE);
            for held in [leased, Entry::null(Time(fresh))] {
                let (entry, now) = (held.with_caps(Caps::of_lag(lag(until, soft))), Time(until + after));
                let mut settled = entry.clone();
                settled.settle(now);
                prop_assert_eq!((settled.lag(), settled.load()), (None, None));
                prop_assert_eq!(entry.state(now).content, settled.state(now).content);
            }
        }
    }
}
