//! The marks of bitmaps. A bitmap is a plain string, with no room for one, so they are kept here by its name.
//!
//! While there are any, the module listens for keys that are removed or replaced. Whatever takes the name next is another
//! bitmap, which may lack ids.

use std::collections::BTreeMap;

use xxhash_rust::xxh3::xxh3_128;

use super::build::Build;
use crate::monitoring::footprint;
use crate::recent::clock::Tick;

/// Past this many, some other bitmap loses its mark, and passes every id until it is built again.
const MOST: usize = 16_384;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct BitmapName(i32, u128);

impl BitmapName {
    pub fn new(db: i32, key: &[u8]) -> Self {
        Self(db, xxh3_128(key))
    }
}

/// Each with the time at which its slot came to this node. If that has changed, the key has been elsewhere.
pub struct Bitmaps(BTreeMap<BitmapName, (Tick, Build)>);

impl Bitmaps {
    pub const NONE: Self = Self(BTreeMap::new());

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn find(&mut self, name: BitmapName, arrived: Tick) -> Option<&mut Build> {
        self.0.get_mut(&name).filter(|(own, _)| *own == arrived).map(|(_, build)| build)
    }

    pub fn find_or_add(&mut self, name: BitmapName, arrived: Tick) -> &mut Build {
        if self.find(name, arrived).is_none() && self.0.remove(&name).is_none() && self.0.len() >= MOST {
            self.0.pop_first();
        }
        &mut self.0.entry(name).or_insert_with(|| (arrived, Build::default())).1
    }

    pub fn remove(&mut self, name: BitmapName) {
        self.0.remove(&name);
    }

    /// No `db` is all of them.
    pub fn flush(&mut self, db: Option<i32>) {
        self.0.retain(|name, _| db.is_some_and(|db| db != name.0));
    }

    pub fn bytes(&self) -> usize {
        footprint::of_tree::<(BitmapName, Tick, Build)>(self.0.len())
    }
}
