//! Values that are found by a small number. It grows and shrinks a chunk at a time, so that no insertion copies
//! the others and memory returns when they go.

use std::collections::BTreeSet;
use std::ops::{Index, IndexMut};

const CHUNK: usize = u128::BITS as usize;

struct Chunk<T> {
    taken: u128,
    values: Box<[Option<T>]>,
}

pub struct Slab<T> {
    chunks: Vec<Chunk<T>>,
    /// The lowest is filled first, which lets the later ones empty.
    with_room: BTreeSet<usize>,
    length: usize,
}

impl<T> Default for Slab<T> {
    fn default() -> Self {
        Self { chunks: Vec::new(), with_room: BTreeSet::new(), length: 0 }
    }
}

impl<T> Slab<T> {
    pub fn count(&self) -> usize {
        self.length
    }

    pub fn insert(&mut self, value: T) -> u32 {
        let number = self.with_room.first().copied().unwrap_or_else(|| {
            self.chunks.push(Chunk { taken: 0, values: Box::default() });
            self.with_room.insert(self.chunks.len() - 1);
            self.chunks.len() - 1
        });
        let chunk = &mut self.chunks[number];
        if chunk.taken == 0 {
            chunk.values = (0..CHUNK).map(|_| None).collect();
        }
        let place = chunk.taken.trailing_ones() as usize;
        chunk.values[place] = Some(value);
        chunk.taken |= 1 << place;
        if chunk.taken == u128::MAX {
            self.with_room.remove(&number);
        }
        self.length += 1;
        (number * CHUNK + place) as u32
    }

    pub fn remove(&mut self, id: u32) -> Option<T> {
        let (number, place) = (id as usize / CHUNK, id as usize % CHUNK);
        let chunk = self.chunks.get_mut(number)?;
        let value = chunk.values.get_mut(place)?.take()?;
        if chunk.taken == u128::MAX {
            self.with_room.insert(number);
        }
        chunk.taken &= !(1 << place);
        if chunk.taken == 0 {
            chunk.values = Box::default();
        }
        self.length -= 1;
        Some(value)
    }

    /// Frees a part of a slab that is no longer used. Returns false if nothing was left.
    pub fn dismantle(&mut self) -> bool {
        self.chunks.pop().is_some()
    }

    pub fn bytes(&self) -> usize {
        self.length * size_of::<T>() + self.chunks.capacity() * size_of::<Chunk<T>>()
    }
}

impl<T> Index<u32> for Slab<T> {
    type Output = T;

    fn index(&self, id: u32) -> &T {
        self.chunks[id as usize / CHUNK].values[id as usize % CHUNK].as_ref().expect("the id is in use")
    }
}

impl<T> IndexMut<u32> for Slab<T> {
    fn index_mut(&mut self, id: u32) -> &mut T {
        self.chunks[id as usize / CHUNK].values[id as usize % CHUNK].as_mut().expect("the id is in use")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lowest_free_id_is_used_again_and_an_empty_chunk_is_freed() {
        let mut slab = Slab::default();
        assert!((0..1000).all(|value| slab.insert(value) == value));
        assert!((100..900).all(|id| slab.remove(id) == Some(id)));
        assert_eq!((slab.remove(500), slab.insert(7), slab[100], slab.count()), (None, 100, 7, 201));
        assert_eq!(slab.chunks.iter().filter(|chunk| !chunk.values.is_empty()).count(), 2);
    }
}
