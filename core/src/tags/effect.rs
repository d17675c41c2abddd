//! What an invalidation of a tag does to each of its keys: the same as `CACHE.INVALIDATE`, at the same moment.

use super::history::Micros;
use crate::lag::Lag;
use crate::time::{Millis, Time};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Effect {
    pub micros: Micros,
    pub at: Time,
    /// Each zero for none.
    pub soft: Millis,
    pub lag: Millis,
}

impl Effect {
    pub fn lag(self) -> Option<Lag> {
        Lag::new(self.lag, self.soft, self.at)
    }

    /// Makes it at least as strict as an earlier one.
    pub fn absorb(&mut self, earlier: Self) {
        self.soft = self.soft.min(earlier.at.plus(earlier.soft).since(self.at));
        self.lag = self.lag.max(earlier.at.plus(earlier.lag).since(self.at));
    }
}
