//! Which waiters may be given the result of a refused fill.
//!
//! One may if the key would have accepted that fill at some moment of its wait. Then no invalidation came
//! between the lease and the waiter's arrival, so the result is as new as a hit at its arrival would have been.

use super::load::Load;
use super::token::Token;
use crate::tags::history::{Moment, Outdating};
use crate::time::{Millis, Time};

/// What a waiter found when it arrived.
pub struct Arrival {
    pub time: Time,
    pub load: Option<Load>,
    pub tags: Moment,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    Entitled,
    /// The token no longer filled when the waiter arrived, nor did it when any later one did.
    TooLate,
    /// The token may be younger than the waiter, but nothing shows that it is for this key.
    Unknown,
}

impl Arrival {
    /// `granted_since` says that this node granted the token on the waiter's key after its arrival. `outdating`
    /// is what has happened to the fill's tags, if anything has.
    pub fn standing(
        &self,
        token: Token,
        granted_since: bool,
        outdating: Option<Outdating>,
        late_fill: Millis,
    ) -> Standing {
        let was_honoured = |load: &Load| {
            token.granted() <= self.time
                && load.accepts_fill(token, self.time, late_fill)
                && outdating.is_none_or(|it| it.came_after(self.tags))
        };
        if granted_since || self.load.as_ref().is_some_and(was_honoured) {
            Standing::Entitled
        } else if token.granted() < self.time {
            Standing::TooLate
        } else {
            Standing::Unknown
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Standing::{Entitled, TooLate, Unknown};
    use super::*;
    use crate::cache::load::Grant;

    const LATE: Millis = Millis(50);

    fn token(secret: u64, granted: i64) -> Token {
        Token::new(secret, Time(granted), Millis(100), 0)
    }

    fn arrival(time: i64, found: Token) -> Arrival {
        Arrival {
            time: Time(time),
            load: Some(Load::granted(Grant { secret: 2, token: found }, None, LATE)),
            tags: Moment::default(),
        }
    }

    #[test]
    fn a_token_that_was_void_or_too_late_at_the_arrival_is_not_relayed() {
        let (voided, succeeded, newest) = (token(1, 90), token(2, 0), token(2, 100));
        let verdicts = |time| {
            [voided, succeeded, newest].map(|token| arrival(time, newest).standing(token, false, None, LATE))
        };
        assert_eq!(
            [verdicts(149), verdicts(150)],
            [[TooLate, Entitled, Entitled], [TooLate, TooLate, Entitled]]
        );
    }

    #[test]
    fn a_later_token_is_relayed_only_if_it_is_known_to_be_for_this_key() {
        for arrival in
            [arrival(10, token(2, 0)), Arrival { time: Time(10), load: None, tags: Moment::default() }]
        {
            assert_eq!(arrival.standing(token(3, 20), true, None, LATE), Entitled);
            // A `COPY` of the key has the same secret.
            assert_eq!(
                [3, 2].map(|secret| arrival.standing(token(secret, 20), false, None, LATE)),
                [Unknown; 2]
            );
        }
    }
}
