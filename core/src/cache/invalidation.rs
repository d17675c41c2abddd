//! What `CACHE.INVALIDATE` does to a key that exists. Either way, every token is void afterwards.

use crate::time::{Millis, Time};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Invalidation {
    Remove,
    KeepStale { until: Time },
}

/// `value_ends` says when the key's value would end, if it has one. It is asked only with `SOFT`.
pub fn decide(soft: Millis, now: Time, value_ends: impl FnOnce() -> Option<Time>) -> Invalidation {
    match (soft > Millis::ZERO).then(value_ends).flatten() {
        Some(ends) => Invalidation::KeepStale { until: now.plus(soft).min(ends) },
        None => Invalidation::Remove,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_value_is_kept_and_only_with_soft() {
        assert_eq!(decide(Millis::ZERO, Time(10), || Some(Time(500))), Invalidation::Remove);
        assert_eq!(decide(Millis(50), Time(10), || None), Invalidation::Remove);
    }

    #[test]
    fn a_value_never_lives_longer_than_it_would_have() {
        for (ends, soft, until) in [(Time(500), 50, 60), (Time(500), 9000, 500), (Time::NEVER, 9000, 9010)] {
            let kept = Invalidation::KeepStale { until: Time(until) };
            assert_eq!(decide(Millis(soft), Time(10), || Some(ends)), kept);
        }
    }
}
