//! The open changes that have left their keys as they were. The node closes one itself when its time is over.

use std::collections::{BTreeSet, HashMap};

use super::changed_keys::digest;
use super::stamp::ChangeToken;
use crate::monitoring::footprint;
use crate::time::Time;

/// About 50,000 changes. One that doesn't fit can still be closed by its writer.
const MOST_BYTES: usize = 10 << 20;

#[derive(Clone)]
pub struct KeptChange {
    pub token: ChangeToken,
    pub db: i32,
    pub key: Box<[u8]>,
    pub until: Time,
}

impl KeptChange {
    fn bytes(&self) -> usize {
        footprint::of_table::<(u64, (u64, Self))>(1)
            + footprint::of_table::<(u64, Watched)>(1)
            + footprint::of_tree::<(Time, u64)>(1)
            + self.key.len()
    }
}

/// A key that has such changes.
#[derive(Default)]
struct Watched {
    changes: usize,
    /// A hash of what a write with a condition last stored.
    filled: Option<u64>,
}

/// A key is named by a hash of its database and name.
#[derive(Default)]
pub(super) struct KeptChanges {
    by_id: HashMap<u64, (u64, KeptChange)>,
    keys: HashMap<u64, Watched>,
    ends: BTreeSet<(Time, u64)>,
    bytes: usize,
}

impl KeptChanges {
    pub fn open(&mut self, key: u64, change: KeptChange) {
        if self.bytes + change.bytes() <= MOST_BYTES && !self.by_id.contains_key(&change.token.id) {
            self.bytes += change.bytes();
            self.keys.entry(key).or_default().changes += 1;
            self.ends.insert((change.until, change.token.id));
            self.by_id.insert(change.token.id, (key, change));
        }
    }

    /// Returns whether it was open for that key.
    pub fn close(&mut self, key: u64, id: u64) -> bool {
        let is_own = self.by_id.get(&id).is_some_and(|(own, _)| *own == key);
        let Some((_, change)) = is_own.then(|| self.by_id.remove(&id)).flatten() else { return false };
        self.ends.remove(&(change.until, id));
        self.bytes -= change.bytes();
        if let Some(watched) = self.keys.remove(&key).filter(|watched| watched.changes > 1) {
            self.keys.insert(key, Watched { changes: watched.changes - 1, ..watched });
        }
        if self.by_id.len() < self.by_id.capacity() / 8 {
            let room = 64.max(2 * self.by_id.len());
            self.by_id.shrink_to(room);
            self.keys.shrink_to(room);
        }
        true
    }

    pub fn note_write(&mut self, key: u64, value: Option<&[u8]>, is_fill: bool) {
        if let Some(watched) = self.keys.get_mut(&key) {
            watched.filled = is_fill.then(|| digest(value));
        }
    }

    pub fn is_filled(&self, key: u64, value: Option<&[u8]>) -> bool {
        self.keys.get(&key).and_then(|watched| watched.filled).is_some_and(|filled| filled == digest(value))
    }

    pub fn first_overdue(&self, now: Time) -> Option<&KeptChange> {
        let (_, id) = self.ends.first().filter(|(until, _)| *until <= now)?;
        self.by_id.get(id).map(|(_, change)| change)
    }

    #[inline]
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
    fn a_change_is_closed_once_by_its_own_key_and_the_earliest_is_overdue_first() {
        let mut open = KeptChanges::default();
        [change(1, 20), change(2, 10), change(3, 5)].into_iter().for_each(|it| open.open(7, it));
        assert_eq!([8, 7, 7].map(|key| open.close(key, 3)), [false, true, false]);
        assert_eq!([9, 99].map(|now| open.first_overdue(Time(now)).map(|it| it.token.id)), [None, Some(2)]);
        assert!(open.close(7, 1) && open.close(7, 2) && open.bytes() == 0 && open.keys.is_empty());
    }

    #[test]
    fn its_memory_is_bounded() {
        let mut open = KeptChanges::default();
        (0..200_000).for_each(|id| open.open(id, change(id, 1)));
        assert!(open.bytes() <= MOST_BYTES && open.close(50_000, 50_000) && !open.close(199_999, 199_999));
    }
}
