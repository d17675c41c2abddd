//! Fencing numbers: one rising sequence for all the locks of a node.

/// Clients that hold numbers as doubles are exact up to here.
const LARGEST: i64 = (1 << 53) - 1;

#[derive(Default)]
pub struct Fence {
    last: i64,
}

impl Fence {
    /// Following the clock keeps the sequence rising across a restart with nothing stored.
    pub fn next(&mut self, now_micros: i64) -> i64 {
        self.learn(now_micros.max(self.last + 1));
        self.last
    }

    /// Takes note of a number that the primary gave out.
    pub fn learn(&mut self, number: i64) {
        self.last = self.last.max(number.min(LARGEST));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rises_when_the_clock_stands_still_or_steps_back() {
        let mut fence = Fence::default();
        assert_eq!([1000, 1000, 400, 2000].map(|now| fence.next(now)), [1000, 1001, 1002, 2000]);
    }

    #[test]
    fn a_replica_with_a_slow_clock_continues_its_primarys_sequence() {
        let mut fence = Fence::default();
        fence.learn(5000);
        fence.learn(4000);
        assert_eq!(fence.next(10), 5001);
    }

    #[test]
    fn stays_exact_as_a_double() {
        assert!(Fence::default().next(i64::MAX) < 1 << 53);
    }
}
