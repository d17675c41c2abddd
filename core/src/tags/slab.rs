//! Values that are found by a small number. No insertion copies more than a few of the others, and memory returns as
//! they go, in whatever order that is.

use std::collections::BTreeSet;
use std::ops::{Index, IndexMut};

const PLACES: usize = u64::BITS as usize;
const PAGE: usize = PLACES * PLACES;

/// Up to [`PLACES`] values, which take room only for the places that are taken.
struct Packed<T> {
    taken: u64,
    values: Vec<T>,
}

impl<T> Packed<T> {
    const EMPTY: Self = Self { taken: 0, values: Vec::new() };

    #[inline]
    fn rank(&self, place: usize) -> usize {
        (self.taken & !(u64::MAX << place)).count_ones() as usize
    }

    #[inline]
    fn find(&self, place: usize) -> Option<usize> {
        if self.taken == u64::MAX {
            return Some(place);
        }
        (self.taken >> place & 1 == 1).then(|| self.rank(place))
    }

    #[inline]
    fn get(&self, place: usize) -> Option<&T> {
        self.values.get(self.find(place)?)
    }

    #[inline]
    fn get_mut(&mut self, place: usize) -> Option<&mut T> {
        let rank = self.find(place)?;
        self.values.get_mut(rank)
    }

    /// For a free place. `bytes` is kept in step with the room that it takes.
    fn insert(&mut self, place: usize, value: T, bytes: &mut usize) {
        if self.values.len() == self.values.capacity() {
            self.make_room((2 * self.values.len()).clamp(1, PLACES), bytes);
        }
        self.values.insert(self.rank(place), value);
        self.taken |= 1 << place;
    }

    fn remove(&mut self, place: usize, bytes: &mut usize) -> Option<T> {
        let value = self.values.remove(self.find(place)?);
        self.taken &= !(1 << place);
        if self.values.len() <= self.values.capacity() / 4 {
            self.make_room(self.values.len(), bytes);
        }
        Some(value)
    }

    fn make_room(&mut self, capacity: usize, bytes: &mut usize) {
        *bytes -= self.values.capacity() * size_of::<T>();
        self.values.reserve_exact(capacity - self.values.len());
        self.values.shrink_to(capacity);
        *bytes += self.values.capacity() * size_of::<T>();
    }
}

struct Page<T> {
    chunks: Packed<Packed<T>>,
    full_chunks: u64,
}

pub struct Slab<T> {
    pages: Vec<Page<T>>,
    /// The lowest is filled first, which lets the later ones empty.
    with_room: BTreeSet<usize>,
    length: usize,
    packed_bytes: usize,
}

impl<T> Default for Slab<T> {
    fn default() -> Self {
        Self { pages: Vec::new(), with_room: BTreeSet::new(), length: 0, packed_bytes: 0 }
    }
}

/// The page, the chunk in that, and the place in that.
#[inline]
fn parts(id: u32) -> (usize, usize, usize) {
    (id as usize / PAGE, id as usize / PLACES % PLACES, id as usize % PLACES)
}

impl<T> Slab<T> {
    pub fn count(&self) -> usize {
        self.length
    }

    pub fn insert(&mut self, value: T) -> u32 {
        let number = self.with_room.first().copied().unwrap_or_else(|| {
            self.pages.push(Page { chunks: Packed::EMPTY, full_chunks: 0 });
            self.with_room.insert(self.pages.len() - 1);
            self.pages.len() - 1
        });
        let (page, bytes) = (&mut self.pages[number], &mut self.packed_bytes);
        let at = page.full_chunks.trailing_ones() as usize;
        if page.chunks.find(at).is_none() {
            page.chunks.insert(at, Packed::EMPTY, bytes);
        }
        let chunk = page.chunks.get_mut(at).expect("it has just been added");
        let place = chunk.taken.trailing_ones() as usize;
        chunk.insert(place, value, bytes);
        page.full_chunks |= u64::from(chunk.taken == u64::MAX) << at;
        if page.full_chunks == u64::MAX {
            self.with_room.remove(&number);
        }
        self.length += 1;
        (number * PAGE + at * PLACES + place) as u32
    }

    pub fn remove(&mut self, id: u32) -> Option<T> {
        let (number, at, place) = parts(id);
        let (page, bytes) = (self.pages.get_mut(number)?, &mut self.packed_bytes);
        let chunk = page.chunks.get_mut(at)?;
        let value = chunk.remove(place, bytes)?;
        if chunk.taken == 0 {
            page.chunks.remove(at, bytes);
        }
        if page.full_chunks == u64::MAX {
            self.with_room.insert(number);
        }
        page.full_chunks &= !(1 << at);
        self.length -= 1;
        Some(value)
    }

    /// Frees a part of a slab that is no longer used. Returns false if nothing was left.
    pub fn dismantle(&mut self) -> bool {
        let Some(page) = self.pages.last_mut() else { return false };
        for _ in 0..2 {
            let freed = page.chunks.values.pop().map_or(0, |chunk| chunk.values.capacity());
            self.packed_bytes -= freed * size_of::<T>();
        }
        if page.chunks.values.is_empty() {
            page.chunks.make_room(0, &mut self.packed_bytes);
            self.pages.pop();
        }
        true
    }

    pub fn bytes(&self) -> usize {
        self.packed_bytes + self.pages.capacity() * size_of::<Page<T>>()
    }
}

impl<T> Index<u32> for Slab<T> {
    type Output = T;

    #[inline]
    fn index(&self, id: u32) -> &T {
        let (number, at, place) = parts(id);
        self.pages[number].chunks.get(at).and_then(|chunk| chunk.get(place)).expect("the id is in use")
    }
}

impl<T> IndexMut<u32> for Slab<T> {
    #[inline]
    fn index_mut(&mut self, id: u32) -> &mut T {
        let (number, at, place) = parts(id);
        self.pages[number]
            .chunks
            .get_mut(at)
            .and_then(|chunk| chunk.get_mut(place))
            .expect("the id is in use")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lowest_free_id_is_used_again() {
        let mut slab = Slab::default();
        assert!((0..10_000).all(|value| slab.insert(value) == value));
        assert!((100..9_900).all(|id| slab.remove(id) == Some(id)));
        assert_eq!((slab.remove(500), slab.insert(7), slab[100], slab.count()), (None, 100, 7, 201));
        assert!((101..9_900).chain([10_000]).all(|id| slab.insert(id) == id));
    }

    #[test]
    fn scattered_survivors_keep_little_memory_and_their_values() {
        let mut slab = Slab::default();
        (0..500_000).for_each(|value| _ = slab.insert([value; 10]));
        (0..500_000).filter(|id| id % 100 != 0).for_each(|id| _ = slab.remove(id));
        assert!((0..500_000).step_by(100).all(|id| slab[id] == [id; 10]));
        assert!(slab.bytes() < 5_000 * 200, "{}", slab.bytes());
        while slab.dismantle() {}
        assert_eq!(slab.packed_bytes, 0);
    }
}
