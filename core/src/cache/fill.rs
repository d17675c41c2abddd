//! Whether a value or a null may be stored, and whether it is suspect.

use super::caps::Caps;
use super::load::{Claim, Load};
use super::token::Token;
use crate::recent::Answer;
use crate::recent::stamp::{ChangeToken, Stamp};
use crate::time::{Millis, Time};

#[derive(Clone, Copy, Debug)]
pub enum Condition {
    Always,
    /// `NX`. A lease or a null counts as existing.
    IfMissing,
    /// With its `AGE`, if it has one.
    WithToken(Token, Option<Millis>),
    Since(Stamp),
    /// `SINCE`, with a lease's token for a stamp.
    SinceLease(Token),
    /// A write-through.
    Closing(ChangeToken),
}

impl Condition {
    /// A write without a condition comes from whoever changed the row, not from a read that may have lagged.
    pub fn keeps_caps(self) -> bool {
        !matches!(self, Self::Always)
    }

    /// `answer` says whether the key was invalidated since the moment that the condition names.
    pub fn is_suspect(self, answer: Answer) -> bool {
        match self {
            Self::WithToken(_, Some(_)) => answer != Answer::No,
            // It may be a lock or a counter, which only a sure sign of an old row may cut short.
            Self::Since(_) | Self::SinceLease(_) => answer == Answer::Yes,
            Self::Always | Self::IfMissing | Self::WithToken(_, None) | Self::Closing(_) => false,
        }
    }

    /// Whether a write-through's value is sure to be the latest row. Another change that was open meanwhile either still
    /// is, or has invalidated the key by ending. One with `KEEP` isn't in the key, and will invalidate it later.
    pub fn admits_write_through(change: ChangeToken, caps: &Caps, invalidated_since: Answer) -> bool {
        let own = (!change.is_kept()).then_some(change.id);
        invalidated_since == Answer::No && caps.changes.iter().map(|open| open.id).eq(own)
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
            Self::Always | Self::Since(_) | Self::SinceLease(_) | Self::Closing(_) => true,
            Self::IfMissing => !key_exists(),
            Self::WithToken(token, _) => load.is_some_and(|load| {
                // A pass can have more extended leases than its key remembers.
                load.accepts_fill(token, now, late_fill) || load.is_own_beside(claim(token), now)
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
        let claim = |token| Claim { token, is_live_beside: false };
        let verdicts = |condition: Condition, now| {
            [(false, None), (true, None), (true, Some(&load))]
                .map(|(exists, load)| condition.holds(|| exists, load, Time(now), Millis(50), claim))
        };
        assert_eq!(verdicts(Condition::Always, 0), [true; 3]);
        assert_eq!(verdicts(Condition::IfMissing, 0), [true, false, false]);
        assert_eq!(verdicts(Condition::WithToken(own, None), 149), [false, false, true]);
        assert_eq!(verdicts(Condition::WithToken(own, None), 150), [false; 3]);
        assert_eq!(verdicts(Condition::WithToken(other, None), 0), [false; 3]);
    }
}
