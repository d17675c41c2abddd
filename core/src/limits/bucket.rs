//! A rate budget that can be asked without being spent, since a load must pass several before it pays any.

use crate::time::{Millis, Time};

/// One load. The budget counts in thousandths, so that each millisecond gives back a whole number of them.
const LOAD: u64 = 1000;

#[derive(Clone, Copy, Debug, Default)]
pub struct Bucket {
    spent: u64,
    drained_at: Time,
}

impl Bucket {
    pub fn spent(&mut self, rate: u64, now: Time) -> u64 {
        self.spent = self.spent.saturating_sub(rate.saturating_mul(now.since(self.drained_at).0 as u64));
        self.drained_at = now;
        self.spent
    }

    /// How long until one more load fits; `None` if it does now. `rate` and `burst` are above zero.
    pub fn delay(&mut self, rate: u64, burst: u64, now: Time) -> Option<Millis> {
        let excess = self.spent(rate, now).saturating_add(LOAD).saturating_sub(burst.saturating_mul(LOAD));
        (excess > 0).then(|| Millis(excess.div_ceil(rate.max(1)) as i64))
    }

    pub fn spend(&mut self, rate: u64, now: Time) {
        self.spent = self.spent(rate, now).saturating_add(LOAD);
    }

    /// For a limit that has been lowered: loads that the old one allowed must not block the new one for long.
    pub fn forgive_beyond(&mut self, burst: u64) {
        self.spent = self.spent.min(burst.saturating_mul(LOAD));
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn take_all(bucket: &mut Bucket, rate: u64, burst: u64, now: i64) -> u64 {
        let mut taken = 0;
        while bucket.delay(rate, burst, Time(now)).is_none() {
            bucket.spend(rate, Time(now));
            taken += 1;
        }
        taken
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn admits_the_burst_and_then_the_rate(rate in 1..2000u64, burst in 3..500u64) {
            let mut bucket = Bucket::default();
            let taken: u64 = (0..=2000).map(|now| take_all(&mut bucket, rate, burst, now)).sum();
            prop_assert_eq!(taken, burst + 2 * rate);
        }
    }

    #[test]
    fn the_delay_is_exact_and_survives_a_clock_step() {
        let mut bucket = Bucket::default();
        assert_eq!(take_all(&mut bucket, 4, 1, 1_000_000), 1);
        assert_eq!(bucket.delay(4, 1, Time(1_000_100)), Some(Millis(150)));
        assert_eq!(bucket.delay(4, 1, Time(0)), Some(Millis(150)));
        assert_eq!(bucket.delay(4, 1, Time(150)), None);
    }
}
