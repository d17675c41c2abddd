//! The keys that have lately had a change opened, and what has been filled into each since.
//!
//! `DEL`, eviction or its own time can take a change out of its key. `CACHE.CHANGED` must then remove a row that was
//! loaded meanwhile, and leave a lock that somebody stored. Both are plain strings, and only this tells them apart.

use std::collections::HashMap;

use xxhash_rust::xxh3::xxh3_64;

use super::clock::Tick;
use crate::monitoring::footprint;

/// The keys in each half.
const MOST: usize = 28_000;

#[derive(Clone, Copy)]
struct Changed {
    db: i32,
    opened: Tick,
    /// A hash of what a write with a condition stored, after the change had left the key.
    filled: Option<u64>,
}

/// By the hash of a key's name: a newer and an older half. When the newer is full, the older is forgotten.
#[derive(Default)]
pub(super) struct ChangedKeys([HashMap<u64, Changed>; 2]);

pub(super) fn digest(value: Option<&[u8]>) -> u64 {
    value.map_or(0, xxh3_64)
}

impl ChangedKeys {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.iter().all(HashMap::is_empty)
    }

    pub fn open(&mut self, key: u64, db: i32, now: Tick) {
        if self.0[0].len() >= MOST {
            self.0.swap(0, 1);
            self.0[0].clear();
        }
        self.0[0].insert(key, Changed { db, opened: now, filled: None });
    }

    pub fn forget(&mut self, databases: [i32; 2]) {
        self.0.iter_mut().for_each(|half| half.retain(|_, it| !databases.contains(&it.db)));
    }

    pub fn note_write(&mut self, key: u64, value: Option<&[u8]>, may_be_old: bool) {
        if let Some(changed) = self.0.iter_mut().find_map(|half| half.get_mut(&key)) {
            changed.filled = may_be_old.then(|| digest(value));
        }
    }

    /// When its last change was opened, unless that is forgotten or a fill has stored this value since.
    pub fn opened_unless_filled(&self, key: u64, value: Option<&[u8]>) -> Option<Tick> {
        let changed = self.0.iter().find_map(|half| half.get(&key))?;
        changed.filled.is_none_or(|filled| filled != digest(value)).then_some(changed.opened)
    }

    pub fn bytes(&self) -> usize {
        footprint::of_table::<(u64, Changed)>(self.0.iter().map(HashMap::capacity).sum())
    }
}
