//! Counts the leases that this node grants. A token holds only the count's low bits.

use crate::cache::token::{SERIAL_BITS, Token};
use crate::time::Time;

const CYCLE: u64 = 1 << SERIAL_BITS;

#[derive(Default)]
pub struct Serials {
    granted: u64,
    /// The count before the first grant.
    start: u64,
    /// When the count last reached half a cycle, and the time before. No later token's serial has come round again.
    halves: [Time; 2],
}

impl Serials {
    /// From a random count, so that another node's token seldom has the serial number of one of this node's.
    pub fn starting_at(random: u32) -> Self {
        Self { granted: random.into(), start: random.into(), ..Self::default() }
    }

    pub fn granted(&self) -> u64 {
        self.granted
    }

    pub fn next(&mut self, now: Time) -> u32 {
        self.granted += 1;
        if self.granted.is_multiple_of(CYCLE / 2) {
            self.halves = [now, self.halves[0]];
        }
        (self.granted % CYCLE) as u32
    }

    /// Which grant a token of this node's was, unless it is too old to tell.
    pub fn ordinal(&self, token: Token) -> Option<u64> {
        let since = self.granted.wrapping_sub(token.serial().into()) % CYCLE;
        self.granted
            .checked_sub(since)
            .filter(|ordinal| *ordinal > self.start && token.granted() > self.halves[1])
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::time::Millis;

    #[test]
    fn a_token_is_never_taken_for_a_later_one() {
        let mut serials = Serials::default();
        let mut grant = |now| Token::new(0, Time(now), Millis(1), serials.next(Time(now)));
        let first = grant(1);
        let last = (0..CYCLE as i64).map(|count| grant(2 + count / 1000)).last().unwrap();
        assert_eq!(first.serial(), last.serial());
        assert_eq!([first, last].map(|token| serials.ordinal(token)), [None, Some(CYCLE + 1)]);
    }
}
