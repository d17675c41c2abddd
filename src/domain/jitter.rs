//! The range that a fresh time is drawn from.

use std::ops::RangeInclusive;

use super::error::{Result, invalid};
use super::time::{MAX_DURATION, Millis};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Jitter {
    Fixed(Millis),
    Percent(i64),
}

pub fn spread(ttl: Millis, jitter: Jitter) -> Result<RangeInclusive<Millis>> {
    let extra = match jitter {
        Jitter::Fixed(extra) => i128::from(extra),
        Jitter::Percent(percent) => i128::from(ttl) * i128::from(percent) / 100,
    };
    if extra > MAX_DURATION.into() {
        return Err(invalid!("JITTER is too large; use a smaller one"));
    }
    Ok(ttl..=ttl.saturating_add(extra as i64))
}

/// Moves a range down to end at `longest`. Cutting it off there would make capped nulls expire together.
pub fn capped(range: RangeInclusive<Millis>, longest: Millis) -> RangeInclusive<Millis> {
    if *range.end() <= longest {
        return range;
    }
    let width = range.end() - range.start();
    (longest - width).max(longest - longest / 2)..=longest
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn jitter_is_added() {
        assert_eq!(spread(1000, Jitter::Percent(10)), Ok(1000..=1100));
        assert_eq!(spread(1000, Jitter::Fixed(0)), Ok(1000..=1000));
        assert!(spread(MAX_DURATION, Jitter::Percent(i64::MAX)).is_err());
    }

    #[test]
    fn a_long_null_moves_down_and_stays_spread() {
        assert_eq!(capped(290..=320, 300), 270..=300);
        assert_eq!(capped(9000..=9900, 300), 150..=300);
        assert_eq!(capped(60..=66, 300), 60..=66);
    }

    proptest! {
        #![proptest_config(crate::domain::seeded())]

        #[test]
        fn a_capped_range_is_positive_and_never_empty(ttl in 1..=MAX_DURATION, extra in 0..=MAX_DURATION, cap in 1..9999i64) {
            let range = capped(spread(ttl, Jitter::Fixed(extra)).unwrap(), cap);
            prop_assert!(0 < *range.start() && range.start() <= range.end() && *range.end() <= cap);
        }
    }
}
