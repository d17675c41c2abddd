//! The open changes that have left their keys as they were. The node closes one itself when its time is over.

use std::collections::{BTreeSet, HashMap};

use super::stamp::ChangeToken;
use crate::monitoring::footprint;
use crate::time::Time;

/// About 50,000 changes. One that doesn't fit can still be closed by its writer.
const MOST_BYTES: usize = 8 << 20;

pub struct KeptChange {
    pub token: ChangeToken,
    pub db: i32,
    pub key: Box<[u8]>,
    pub until: Time,
}

impl KeptChange {
    fn bytes(&self) -> usize {
        footprint::of_table::<(u64, Self)>(1) + footprint::of_tree::<(Time, u64)>(1) + self.key.len()
    }
}

#[derive(Default)]
pub struct KeptChanges {
    by_id: HashMap<u64, KeptChange>,
    ends: BTreeSet<(Time, u64)>,
    bytes: usize,
}

impl KeptChanges {
    pub fn open(&mut self, change: KeptChange) {
        if self.bytes + change.bytes() <= MOST_BYTES && !self.has(change.token.id) {
            self.bytes += change.bytes();
            self.ends.insert((change.until, change.token.id));
            self.by_id.insert(change.token.id, change);
        }
    }

    fn remove(&mut self, id: u64) -> Option<KeptChange> {
        let change = self.by_id.remove(&id)?;
        self.ends.remove(&(change.until, id));
        self.bytes -= change.bytes();
        if self.by_id.len() < self.by_id.capacity() / 8 {
            self.by_id.shrink_to(64.max(2 * self.by_id.len()));
        }
        Some(change)
    }

    /// Returns whether it was open for that key.
    pub fn close(&mut self, id: u64, db: i32, key: &[u8]) -> bool {
        self.by_id.get(&id).is_some_and(|change| change.db == db && *change.key == *key)
            && self.remove(id).is_some()
    }

    pub(super) fn has(&self, id: u64) -> bool {
        self.by_id.contains_key(&id)
    }

    pub fn has_overdue(&self, now: Time) -> bool {
        self.ends.first().is_some_and(|(until, _)| *until <= now)
    }

    pub fn take_overdue(&mut self, now: Time) -> Option<KeptChange> {
        let (_, id) = *self.ends.first().filter(|_| self.has_overdue(now))?;
        self.remove(id)
    }

    pub fn count(&self) -> usize {
        self.by_id.len()
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::recent::clock::Tick;
    use crate::recent::stamp::Stamp;

    fn change(id: u64, until: i64) -> KeptChange {
        let token = ChangeToken { id, opened: Stamp::new(0, Tick(0)) };
        KeptChange { token, db: 0, key: (*b"k").into(), until: Time(until) }
    }

    #[test]
    fn a_change_is_closed_once_by_its_own_key_or_by_its_time() {
        let mut open = KeptChanges::default();
        [change(1, 20), change(2, 10), change(3, 30)].into_iter().for_each(|it| open.open(it));
        let closed = [(0, b"j"), (1, b"k"), (0, b"k"), (0, b"k")].map(|(db, key)| open.close(3, db, key));
        assert_eq!(closed, [false, false, true, false]);
        let overdue = [9, 99, 99, 99].map(|now| open.take_overdue(Time(now)).map(|it| it.token.id));
        assert_eq!((overdue, open.bytes()), ([None, Some(2), Some(1), None], 0));
    }

    #[test]
    fn its_memory_is_bounded() {
        let mut open = KeptChanges::default();
        (0..200_000).for_each(|id| open.open(change(id, 1)));
        assert!(open.bytes() <= MOST_BYTES && open.close(50_000, 0, b"k") && !open.close(199_999, 0, b"k"));
    }
}
