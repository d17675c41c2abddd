//! What an invalidation of a tag does to each of its keys: the same as `CACHE.INVALIDATE`, at the same moment.

use super::history::Stamp;
use crate::domain::cache::entry::Entry;
use crate::domain::cache::lag::Lag;
use crate::domain::time::{Millis, Time};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Effect {
    pub stamp: Stamp,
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

    /// Returns whether the key still carries its tags.
    fn apply(self, entry: &mut Entry, late_fill: Millis) -> bool {
        entry.settle(self.at);
        if entry.is_spent(self.at, late_fill) {
            entry.vacate();
            return false;
        }
        let keeps_value = self.soft > Millis::ZERO && entry.bytes().is_some();
        if keeps_value {
            entry.soften(self.at.plus(self.soft))
        } else {
            entry.vacate()
        }
        entry.set_lag(Lag::merge(entry.lag(), self.lag()));
        keeps_value
    }
}

/// `effects` are in order. Applying them again changes nothing more.
pub fn applied(entry: &Entry, effects: &[Effect], late_fill: Millis) -> Entry {
    // The usual case needs no copy of the value.
    if let (Some(first @ Effect { soft: Millis::ZERO, .. }), None) = (effects.first(), entry.lag()) {
        return Entry::VACANT.with_lag(first.lag().filter(|_| !entry.is_spent(first.at, late_fill)));
    }
    let mut entry = entry.clone();
    _ = effects.iter().all(|effect| effect.apply(&mut entry, late_fill));
    entry
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::domain::cache::entry::Content;

    fn effect(at: i64, soft: i64, lag: i64) -> Effect {
        Effect { stamp: Stamp(at), at: Time(at), soft: Millis(soft), lag: Millis(lag) }
    }

    fn after(effects: &[Effect]) -> Entry {
        let entry = applied(&Entry::value(b"v", Time(900), Time(900)), effects, Millis::ZERO);
        assert_eq!(applied(&entry, effects, Millis::ZERO), entry);
        entry
    }

    #[test]
    fn the_stale_time_counts_from_the_invalidation_and_the_earliest_end_wins() {
        let entry = after(&[effect(10, 50, 0), effect(20, 500, 0)]);
        assert_eq!(entry.state(Time(30)).content, Content::Stale { value: b"v", ends: Time(60) });
        assert_eq!(after(&[effect(10, 50, 0), effect(20, 0, 0)]), Entry::VACANT);
    }

    #[test]
    fn a_key_that_has_lost_its_value_gets_no_later_lag() {
        assert_eq!(after(&[effect(10, 0, 0), effect(20, 0, 100)]).lag(), None);
        assert_eq!(after(&[effect(10, 5, 0), effect(20, 0, 100)]).lag(), None);
        assert_eq!(after(&[effect(10, 50, 0), effect(20, 0, 100)]).lag(), effect(20, 0, 100).lag());
    }

    #[test]
    fn two_that_count_as_one_are_no_milder() {
        let mut later = effect(20, 500, 0);
        later.absorb(effect(10, 50, 100));
        assert_eq!(later, effect(20, 40, 90));
    }
}
