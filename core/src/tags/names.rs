//! The tags that some key carries, by name and by number.

use std::hash::{BuildHasher, RandomState};
use std::ops::{Index, IndexMut};

use hashbrown::HashTable;

use super::slab::Slab;

/// One table would hold the server for as long as it takes to move every tag, each time that it grew.
const TABLES: usize = 2048;

pub type TagId = u32;

/// Most tags are short, and are kept in place to save an allocation and a cache miss.
enum Name {
    Short(u8, [u8; 22]),
    Long(Box<[u8]>),
}

impl Name {
    fn new(name: &[u8]) -> Self {
        let mut bytes = [0; 22];
        let Some(start) = bytes.get_mut(..name.len()) else { return Self::Long(name.into()) };
        start.copy_from_slice(name);
        Self::Short(name.len() as u8, bytes)
    }

    fn bytes(&self) -> &[u8] {
        match self {
            Self::Short(length, bytes) => &bytes[..usize::from(*length)],
            Self::Long(bytes) => bytes,
        }
    }

    fn heap_bytes(&self) -> usize {
        if let Self::Long(bytes) = self { bytes.len() } else { 0 }
    }
}

pub struct Names<T> {
    tags: Slab<(Name, T)>,
    tables: Vec<HashTable<TagId>>,
    hasher: RandomState,
    /// Of the long names, and of the tables' contents.
    heap_bytes: usize,
}

impl<T> Default for Names<T> {
    fn default() -> Self {
        let tables = vec![HashTable::new(); TABLES];
        Self { tags: Slab::default(), tables, hasher: RandomState::new(), heap_bytes: 0 }
    }
}

/// A table itself uses the lowest and the highest bits of a hash.
fn table_of(hash: u64) -> usize {
    (hash >> 32) as usize % TABLES
}

impl<T> Names<T> {
    pub fn count(&self) -> usize {
        self.tags.count()
    }

    pub fn name(&self, id: TagId) -> &[u8] {
        self.tags[id].0.bytes()
    }

    pub fn find(&self, name: &[u8]) -> Option<TagId> {
        let hash = self.hasher.hash_one(name);
        self.tables[table_of(hash)].find(hash, |id| self.name(*id) == name).copied()
    }

    pub fn find_or_add(&mut self, name: &[u8], new: T) -> TagId {
        let Self { tags, tables, hasher, heap_bytes } = self;
        let hash = hasher.hash_one(name);
        let table = &mut tables[table_of(hash)];
        let before = table.allocation_size();
        let entry =
            table.entry(hash, |id| tags[*id].0.bytes() == name, |id| hasher.hash_one(tags[*id].0.bytes()));
        let add = || {
            let name = Name::new(name);
            *heap_bytes += name.heap_bytes();
            tags.insert((name, new))
        };
        let id = *entry.or_insert_with(add).get();
        *heap_bytes += table.allocation_size() - before;
        id
    }

    pub fn remove(&mut self, id: TagId) {
        let Self { tags, tables, hasher, heap_bytes } = self;
        let Some((name, _)) = tags.remove(id) else { return };
        *heap_bytes -= name.heap_bytes();
        let hash = hasher.hash_one(name.bytes());
        let table = &mut tables[table_of(hash)];
        if let Ok(entry) = table.find_entry(hash, |other| *other == id) {
            entry.remove();
        }
        if table.len() <= table.capacity() / 4 {
            *heap_bytes -= table.allocation_size();
            table.shrink_to_fit(|id| hasher.hash_one(tags[*id].0.bytes()));
            *heap_bytes += table.allocation_size();
        }
    }

    /// As [`Slab::dismantle`].
    pub fn dismantle(&mut self) -> bool {
        self.tables.truncate(self.tables.len().saturating_sub(TABLES / 16));
        self.tags.dismantle() || !self.tables.is_empty()
    }

    pub fn bytes(&self) -> usize {
        self.tags.bytes() + self.heap_bytes + size_of_val(&*self.tables)
    }
}

impl<T> Index<TagId> for Names<T> {
    type Output = T;

    fn index(&self, id: TagId) -> &T {
        &self.tags[id].1
    }
}

impl<T> IndexMut<TagId> for Names<T> {
    fn index_mut(&mut self, id: TagId) -> &mut T {
        &mut self.tags[id].1
    }
}
