//! The most frequent names in a stream, in fixed memory.
//!
//! It runs on the hit path, so it never allocates; the top-k crates do, whenever a name enters their list.
//! Names are counted by their hashes, and only the leaders, those with the highest counts, keep their text.

use std::collections::BTreeMap;

use xxhash_rust::xxh3::xxh3_64_with_seed;

pub const MAX_LISTED: usize = 100;
/// Longer names are counted apart but shown cut.
pub const MAX_NAME_BYTES: usize = 256;

const SETS: usize = 1024;
const WAYS: usize = 4;
/// Each second, this many events are counted one by one before sampling starts.
const EXACT_EVENTS: u32 = 2048;
/// The mean gap between samples; a power of two.
const SAMPLE_GAP: u64 = 16;

#[derive(Clone, Copy, Default)]
struct Cell {
    tag: u32,
    count: u32,
}

pub struct Top {
    /// Events to pass over before the next sample, and how many that sample stands for.
    skip: u32,
    weight: u32,
    samples_this_second: u32,
    gap_state: u64,
    seed: u64,
    cells: Box<[[Cell; WAYS]]>,
    leader_hashes: [u64; MAX_LISTED],
    leader_counts: [u32; MAX_LISTED],
    leader_names: Vec<Vec<u8>>,
    /// A lower bound of the leaders' counts, which spares most names a search of the list.
    floor: u32,
    previous_window: Vec<(Vec<u8>, u32)>,
}

impl Top {
    pub fn new(seed: u64) -> Self {
        Self {
            skip: 0,
            weight: 1,
            samples_this_second: 0,
            gap_state: seed,
            seed,
            cells: vec![Default::default(); SETS].into(),
            leader_hashes: [0; MAX_LISTED],
            leader_counts: [0; MAX_LISTED],
            leader_names: (0..MAX_LISTED).map(|_| Vec::with_capacity(MAX_NAME_BYTES)).collect(),
            floor: 0,
            previous_window: Vec::new(),
        }
    }

    #[inline]
    pub fn observe(&mut self, name: &[u8]) {
        match self.skip.checked_sub(1) {
            Some(skip) => self.skip = skip,
            None => self.sample(name),
        }
    }

    fn sample(&mut self, name: &[u8]) {
        let hash = xxh3_64_with_seed(name, self.seed);
        let count = self.count_in_sketch(hash, self.weight);
        if count > self.floor {
            self.nominate(hash, name, count);
        }
        self.samples_this_second = self.samples_this_second.saturating_add(1);
        if self.samples_this_second >= EXACT_EVENTS {
            // Uneven gaps, so that traffic with a period can't hide between samples.
            self.gap_state = xxh3_64_with_seed(&self.gap_state.to_le_bytes(), self.seed);
            self.skip = (self.gap_state % (2 * SAMPLE_GAP - 1)) as u32;
            self.weight = SAMPLE_GAP as u32;
        }
    }

    /// A name without a cell subtracts from the lowest count in its set, and takes that cell once the count is
    /// used up. So rare names only displace each other.
    fn count_in_sketch(&mut self, hash: u64, weight: u32) -> u32 {
        let tag = (hash >> 32) as u32;
        let rank = |cell: &&mut Cell| (cell.tag != tag, cell.count);
        let Some(cell) = self.cells[hash as usize % SETS].iter_mut().min_by_key(rank) else { return 0 };
        if cell.tag == tag {
            cell.count = cell.count.saturating_add(weight);
        } else if cell.count < weight {
            *cell = Cell { tag, count: weight - cell.count };
        } else {
            cell.count -= weight;
            return 0;
        }
        cell.count
    }

    fn nominate(&mut self, hash: u64, name: &[u8], count: u32) {
        if let Some(index) = self.leader_hashes.iter().position(|leader| *leader == hash) {
            self.leader_counts[index] = self.leader_counts[index].max(count);
            return;
        }
        let weakest = (0..MAX_LISTED).min_by_key(|&index| self.leader_counts[index]).unwrap_or(0);
        self.floor = self.leader_counts[weakest];
        if count > self.floor {
            (self.leader_hashes[weakest], self.leader_counts[weakest]) = (hash, count);
            self.leader_names[weakest].clear();
            self.leader_names[weakest].extend_from_slice(&name[..name.len().min(MAX_NAME_BYTES)]);
        }
    }

    pub fn start_second(&mut self) {
        (self.skip, self.weight, self.samples_this_second) = (0, 1, 0);
    }

    pub fn start_window(&mut self) {
        self.previous_window = self.leaders().map(|(name, count)| (name.to_vec(), count)).collect();
        self.cells.fill(Default::default());
        (self.leader_hashes, self.leader_counts, self.floor) = ([0; MAX_LISTED], [0; MAX_LISTED], 0);
    }

    pub fn heap_bytes(&self) -> usize {
        let earlier: usize =
            self.previous_window.iter().map(|leader| size_of_val(leader) + leader.0.len()).sum();
        size_of_val(&*self.cells) + MAX_LISTED * (size_of::<Vec<u8>>() + MAX_NAME_BYTES) + earlier
    }

    pub fn reset(&mut self) {
        *self = Self::new(self.seed);
    }

    fn leaders(&self) -> impl Iterator<Item = (&[u8], u32)> {
        self.leader_names.iter().map(Vec::as_slice).zip(self.leader_counts).filter(|(_, count)| *count > 0)
    }

    /// Over this window and the one before, largest first.
    pub fn list(&self, most: usize, prefix: &[u8]) -> Vec<(Vec<u8>, u64)> {
        let earlier = self.previous_window.iter().map(|(name, count)| (name.as_slice(), *count));
        let mut totals = BTreeMap::<&[u8], u64>::new();
        for (name, count) in self.leaders().chain(earlier).filter(|(name, _)| name.starts_with(prefix)) {
            *totals.entry(name).or_default() += u64::from(count);
        }
        let mut list: Vec<_> = totals.into_iter().map(|(name, count)| (name.to_vec(), count)).collect();
        list.sort_by_key(|(_, count)| std::cmp::Reverse(*count));
        list.truncate(most.min(MAX_LISTED));
        list
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn light_traffic_is_counted_exactly_and_forgotten_after_two_windows() {
        let mut top = Top::new(1);
        "abacab".bytes().for_each(|name| top.observe(&[name]));
        top.start_window();
        top.observe(b"a");
        assert_eq!(top.list(2, b""), [(b"a".to_vec(), 4), (b"b".to_vec(), 2)]);
        top.start_window();
        assert_eq!(top.list(2, b""), [(b"a".to_vec(), 1)]);
    }

    #[test]
    fn finds_periodic_heavy_names_among_a_million() {
        let mut top = Top::new(1);
        for event in 0..1_000_000u32 {
            match (event % 16, event % 128) {
                (0, _) => top.observe(b"first"),
                (_, 1) => top.observe(b"second"),
                _ => top.observe(&event.to_le_bytes()),
            }
        }
        let list = top.list(2, b"");
        assert_eq!((&*list[0].0, &*list[1].0), (&b"first"[..], &b"second"[..]));
        assert!((56_000..69_000).contains(&list[0].1), "{}", list[0].1);
    }
}
