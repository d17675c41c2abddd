//! Who gets a lock.

pub mod fence;

use crate::time::{Millis, Time};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LockDecision {
    /// The lock is free.
    Take,
    /// The caller holds it already, and may be repeating a command whose reply was lost.
    Renew,
    /// Another owner holds it, at most until then.
    Wait { until: Time },
}

/// `holder` is the lock's owner and the time at which it expires.
pub fn decide(holder: Option<(&[u8], Time)>, owner: &[u8]) -> LockDecision {
    match holder {
        None => LockDecision::Take,
        Some((holder, _)) if holder == owner => LockDecision::Renew,
        // The server removes a key once its time is past, not when it is reached.
        Some((_, expires)) => LockDecision::Wait { until: expires.plus(Millis(1)) },
    }
}

/// One grant answers every waiter with that owner. Each relies on its own TTL, so the lock gets the longest.
pub fn shared_ttl(own: Millis, others: &[Millis]) -> Millis {
    others.iter().copied().fold(own, Millis::max)
}

impl LockDecision {
    /// Whether a grant that never reaches its caller may be taken back: only if nobody else can know of it.
    pub fn may_be_taken_back(self, others_answered: usize) -> bool {
        self == Self::Take && others_answered == 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_stranger_waits_and_until_just_after_the_expiry() {
        assert_eq!(decide(None, b"me"), LockDecision::Take);
        assert_eq!(decide(Some((b"me", Time(50))), b"me"), LockDecision::Renew);
        assert_eq!(decide(Some((b"Me", Time(50))), b"me"), LockDecision::Wait { until: Time(51) });
        assert_eq!(decide(Some((b"", Time::NEVER)), b"me"), LockDecision::Wait { until: Time::NEVER });
    }

    #[test]
    fn a_shared_grant_has_the_longest_ttl_and_is_never_taken_back() {
        assert_eq!(shared_ttl(Millis(5), &[]), Millis(5));
        assert_eq!(shared_ttl(Millis(5), &[Millis(9), Millis(2)]), Millis(9));
        assert!(LockDecision::Take.may_be_taken_back(0));
        assert!(!LockDecision::Take.may_be_taken_back(1) && !LockDecision::Renew.may_be_taken_back(0));
    }
}
