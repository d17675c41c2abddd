//! `CLUSTERWIDE`: a node's part of a limit that is meant for the whole cluster.

use crate::slots::SLOTS;

/// The slots of this node's shard.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Share(u16);

impl Default for Share {
    fn default() -> Self {
        Self::WHOLE
    }
}

impl Share {
    pub const WHOLE: Self = Self(SLOTS);

    pub fn of_slots(count: u64) -> Self {
        Self(count.min(SLOTS.into()) as u16)
    }

    /// Rounded up, and at least 1 unless the limit is 0.
    pub fn of(self, limit: u64) -> u64 {
        ((u128::from(limit) * u128::from(self.0)).div_ceil(SLOTS.into()) as u64).max(limit.min(1))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_share_is_rounded_up_and_only_zero_stays_zero() {
        assert_eq!([0, 1, 30, 100].map(|limit| Share::of_slots(5461).of(limit)), [0, 1, 10, 34]);
        assert_eq!([Share::of_slots(0).of(500), Share::WHOLE.of(u64::MAX)], [1, u64::MAX]);
    }
}
