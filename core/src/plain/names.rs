//! The names of the keys that hold entries, as hashes. It may say yes of another name, but never no of theirs.
//!
//! Each entry keeps the hash that it was added with, because the server frees some entries without naming their keys.
//! So a hash is here once for each entry that has it, in any database.

use std::num::NonZeroU32;

use hashbrown::HashTable;
use xxhash_rust::xxh3::xxh3_64_with_seed;

/// One table would hold the server for as long as it takes to move every hash, each time that it grew.
const TABLES: usize = 1024;

pub type NameHash = NonZeroU32;

pub struct EntryNames {
    tables: Box<[HashTable<NameHash>; TABLES]>,
    seed: u64,
    count: usize,
    table_bytes: usize,
}

#[inline]
fn table_of(hash: NameHash) -> usize {
    (hash.get() >> (u32::BITS - TABLES.ilog2())) as usize
}

/// A table uses the lowest and the highest bits of 64.
#[inline]
fn spread(hash: &NameHash) -> u64 {
    u64::from(hash.get()).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

impl EntryNames {
    pub fn new(seed: u64) -> Self {
        Self { tables: Box::new(std::array::from_fn(|_| HashTable::new())), seed, count: 0, table_bytes: 0 }
    }

    #[inline]
    fn hash_of(&self, name: &[u8]) -> NameHash {
        NameHash::new(xxh3_64_with_seed(name, self.seed) as u32).unwrap_or(NameHash::MIN)
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    #[inline(always)]
    pub fn may_have(&self, name: &[u8]) -> bool {
        let hash = self.hash_of(name);
        self.tables[table_of(hash)].find(spread(&hash), |known| *known == hash).is_some()
    }

    pub fn add(&mut self, name: &[u8]) -> NameHash {
        let hash = self.hash_of(name);
        let table = &self.tables[table_of(hash)];
        // Left to itself, a table that removals have littered would double, though it isn't full.
        if table.len() == table.capacity() {
            self.refit(table_of(hash));
        }
        self.tables[table_of(hash)].insert_unique(spread(&hash), hash, spread);
        self.count += 1;
        hash
    }

    pub fn remove(&mut self, hash: NameHash) {
        let table = &mut self.tables[table_of(hash)];
        let Ok(found) = table.find_entry(spread(&hash), |known| *known == hash) else { return };
        found.remove();
        self.count -= 1;
        // The smallest tables stay, or each lease on a quiet server would allocate one.
        if table.capacity() > 8 && table.len() < table.capacity() / 4 {
            self.refit(table_of(hash));
        }
    }

    #[cold]
    fn refit(&mut self, number: usize) {
        let old = std::mem::take(&mut self.tables[number]);
        let mut new = HashTable::with_capacity(old.len() + old.len() / 8 + 1);
        self.table_bytes = self.table_bytes + new.allocation_size() - old.allocation_size();
        for hash in old {
            new.insert_unique(spread(&hash), hash, spread);
        }
        self.tables[number] = new;
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&*self.tables) + self.table_bytes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn name(number: u32) -> [u8; 4] {
        number.to_le_bytes()
    }

    #[test]
    fn a_name_stays_until_every_entry_that_has_it_is_gone() {
        let mut names = EntryNames::new(1);
        let hashes = [names.add(b"k"), names.add(b"k")];
        let after = hashes.map(|hash| {
            names.remove(hash);
            names.may_have(b"k")
        });
        assert_eq!((after, names.is_empty()), ([true, false], true));
    }

    #[test]
    fn its_size_follows_its_names_through_growth_churn_and_removal() {
        const LIVE: u32 = 300_000;
        let mut names = EntryNames::new(1);
        let mut hashes: Vec<_> = (0..LIVE).map(|number| names.add(&name(number))).collect();
        for number in LIVE..6 * LIVE {
            names.remove(hashes[(number - LIVE) as usize]);
            hashes.push(names.add(&name(number)));
        }
        assert!(names.bytes() < 13 * LIVE as usize, "{}", names.bytes());
        assert!((5 * LIVE..6 * LIVE).all(|number| names.may_have(&name(number))));
        assert!((0..LIVE).filter(|number| names.may_have(&name(*number))).count() < 100);
        hashes[5 * LIVE as usize..].iter().skip(LIVE as usize / 100).for_each(|hash| names.remove(*hash));
        assert!(names.bytes() < 150_000, "{}", names.bytes());
    }
}
