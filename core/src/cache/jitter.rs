//! The range that a fresh time is drawn from.

use std::ops::RangeInclusive;

use crate::error::{Result, invalid};
use crate::time::Millis;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Jitter {
    Fixed(Millis),
    Percent(i64),
}

pub fn spread(ttl: Millis, jitter: Jitter) -> Result<RangeInclusive<Millis>> {
    let extra = match jitter {
        Jitter::Fixed(extra) => i128::from(extra.0),
        Jitter::Percent(percent) => i128::from(ttl.0) * i128::from(percent) / 100,
    };
    if extra > Millis::LONGEST.0.into() {
        return Err(invalid!("JITTER is too large; use a smaller one"));
    }
    Ok(ttl..=ttl.plus(Millis(extra as i64)))
}

/// Moves a range down to end at `longest`. Cutting it off there would make capped nulls expire together.
pub fn capped(range: RangeInclusive<Millis>, longest: Millis) -> RangeInclusive<Millis> {
    if *range.end() <= longest {
        return range;
    }
    let width = range.end().0 - range.start().0;
    Millis(longest.0 - width.min(longest.0 / 2))..=longest
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn range(least: i64, most: i64) -> RangeInclusive<Millis> {
        Millis(least)..=Millis(most)
    }

    #[test]
    fn jitter_is_added() {
        assert_eq!(spread(Millis(1000), Jitter::Percent(10)), Ok(range(1000, 1100)));
        assert_eq!(spread(Millis(1000), Jitter::Fixed(Millis::ZERO)), Ok(range(1000, 1000)));
        assert!(spread(Millis::LONGEST, Jitter::Percent(i64::MAX)).is_err());
    }

    #[test]
    fn a_long_null_moves_down_and_stays_spread() {
        assert_eq!(capped(range(290, 320), Millis(300)), range(270, 300));
        assert_eq!(capped(range(9000, 9900), Millis(300)), range(150, 300));
        assert_eq!(capped(range(60, 66), Millis(300)), range(60, 66));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_capped_range_is_positive_and_never_empty(
            (ttl, extra, cap) in (1..=Millis::LONGEST.0, 0..=Millis::LONGEST.0, 1..9999i64),
        ) {
            let range = capped(spread(Millis(ttl), Jitter::Fixed(Millis(extra))).unwrap(), Millis(cap));
            prop_assert!(Millis::ZERO < *range.start() && !range.is_empty() && *range.end() <= Millis(cap));
        }
    }
}
