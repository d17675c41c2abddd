//! Whether a value or a null may be stored.

use super::load::{Claim, Load};
use super::token::Token;
use crate::time::{Millis, Time};

#[derive(Clone, Copy, Debug)]
pub enum Condition {
    Always,
    /// `NX`. A lease or a null counts as existing.
    IfMissing,
    WithToken(Token),
}

impl Condition {
    /// A write without a condition comes from whoever changed the row, not from a read that may have lagged.
    pub fn keeps_lag(self) -> bool {
        !matches!(self, Self::Always)
    }

    /// `load` is the key's record of its leases, if it has one.
    pub fn holds(
        self,
        key_exists: impl FnOnce() -> bool,
        load: Option<&Load>,
        now: Time,
        late_fill: Millis,
        claim: impl FnOnce(Token) -> Claim,
    ) -> bool {
        match self {
            Self::Always => true,
            Self::IfMissing => !key_exists(),
            Self::WithToken(token) => load.is_some_and(|load| {
                // A pass can have more extended leases than its key remembers.
                load.accepts_fill(token, now, late_fill) || load.is_own_in_pass(claim(token))
            }),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cache::load::Grant;

    #[test]
    fn each_condition_on_a_missing_a_filled_and_a_leased_key() {
        let [own, other] = [1, 2].map(|secret| Token::new(secret, Time(0), Millis(100), 0));
        let load = Load::granted(Grant { secret: 1, token: own }, None, Millis(50));
        let claim = |token| Claim { token, is_live_in_pass: false };
        let verdicts = |condition: Condition, now| {
            [(false, None), (true, None), (true, Some(&load))]
                .map(|(exists, load)| condition.holds(|| exists, load, Time(now), Millis(50), claim))
        };
        assert_eq!(verdicts(Condition::Always, 0), [true; 3]);
        assert_eq!(verdicts(Condition::IfMissing, 0), [true, false, false]);
        assert_eq!(verdicts(Condition::WithToken(own), 149), [false, false, true]);
        assert_eq!(verdicts(Condition::WithToken(own), 150), [false; 3]);
        assert_eq!(verdicts(Condition::WithToken(other), 0), [false; 3]);
    }
}
