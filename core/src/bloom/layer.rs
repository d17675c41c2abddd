//! One fixed-size filter. The `bloomfilter` crate holds its bits and answers single checks.
//!
//! A large filter spends its time waiting for memory. The batch functions therefore work out many positions
//! first and then read them in a loop without branches, which lets the processor overlap the reads.

use bloomfilter::Bloom;
use bytes::BufMut;

use super::hashing::{Digest, Modulus, Probe, Seed};
use super::sizing::{MAX_HASHES, Shape};
use crate::relocation::Relocator;

/// Items handled together; sets of them are bit masks in a `u64`.
pub const BATCH: usize = 64;

/// How many hashes' bits are read at once. That pays only in a layer too large for the processor's caches.
const WIDEST_STRIDE: usize = 8;
const CACHED_BYTES: u64 = 4 << 20;

/// The crate keeps a version, the length, the number of hashes and the seed in front of the bits.
const CRATE_HEADER: usize = 1 + 8 + 4 + 32;
pub const OVERHEAD: usize = size_of::<Layer>() + CRATE_HEADER;

pub struct Layer {
    pub shape: Shape,
    pub count: u64,
    size: Modulus,
    bloom: Bloom<Digest>,
}

fn storage_length(shape: Shape) -> Option<usize> {
    usize::try_from(shape.bytes).ok().filter(|_| shape.is_sound())?.checked_add(CRATE_HEADER)
}

#[inline]
fn bit(bits: &[u8], position: usize) -> u8 {
    bits[position / 8] >> (position % 8) & 1
}

impl Layer {
    /// `None` if the memory can't be had. The crate's own constructors would abort the server instead.
    pub fn empty(shape: Shape, count: u64, seed: &Seed) -> Option<Self> {
        Self::from_storage(bytemuck::try_zeroed_vec(storage_length(shape)?).ok()?, shape, count, seed)
    }

    /// Room for a layer's bits, to be appended. Untouched, it costs nothing if the bits never arrive.
    pub fn reserve_storage(shape: Shape) -> Option<Vec<u8>> {
        let mut storage = Vec::new();
        storage.try_reserve_exact(storage_length(shape)?).ok()?;
        storage.resize(CRATE_HEADER, 0);
        Some(storage)
    }

    pub fn from_storage(mut storage: Vec<u8>, shape: Shape, count: u64, seed: &Seed) -> Option<Self> {
        let mut header = storage.get_mut(..CRATE_HEADER)?;
        header.put_u8(1);
        header.put_u64_le(shape.bytes);
        header.put_u32_le(shape.hashes);
        header.put_slice(&seed.0);
        Some(Self {
            shape,
            count,
            size: Modulus::new(shape.bytes * 8),
            bloom: Bloom::from_bytes(storage).ok()?,
        })
    }

    pub fn try_clone(&self) -> Option<Self> {
        let mut storage = Self::reserve_storage(self.shape)?;
        storage.extend_from_slice(self.bits());
        Self::from_storage(storage, self.shape, self.count, &Seed(self.bloom.seed()))
    }

    pub fn bits(&self) -> &[u8] {
        &self.bloom.as_slice()[CRATE_HEADER..]
    }

    pub fn edit_bits(self, edit: impl FnOnce(&mut [u8], &mut u64)) -> Self {
        self.edit_storage(|storage, count| edit(&mut storage[CRATE_HEADER..], count))
    }

    /// The crate lends its bits only for reading, but gives them up and takes them back without a copy.
    fn edit_storage(self, edit: impl FnOnce(&mut Vec<u8>, &mut u64)) -> Self {
        let Self { shape, mut count, size, bloom } = self;
        let mut storage = bloom.into_bytes();
        edit(&mut storage, &mut count);
        Self {
            shape,
            count,
            size,
            bloom: Bloom::from_bytes(storage).expect("the crate's own header is unchanged"),
        }
    }

    pub fn relocated(self, relocator: &impl Relocator) -> Self {
        self.edit_storage(|storage, _| relocator.list(storage))
    }

    pub fn contains(&self, digest: &Digest) -> bool {
        self.bloom.check(digest)
    }

    pub fn is_large(&self) -> bool {
        self.shape.bytes > CACHED_BYTES
    }

    /// The bytes that hold a probe's bits, each with its bit's mask.
    #[inline]
    pub fn cells(&self, probe: Probe) -> impl Iterator<Item = (&u8, u8)> {
        let positions = (0..self.shape.hashes).map(move |round| probe.position(round, self.size));
        positions.map(|position| (&self.bits()[position / 8], 1 << (position % 8)))
    }

    #[inline]
    pub fn has(&self, probe: Probe) -> bool {
        self.cells(probe).all(|(byte, mask)| byte & mask != 0)
    }

    /// Hashes and prefetches some way ahead of the probe that it answers, so that the work hides the wait for memory.
    pub fn has_each(
        &self,
        probes: impl ExactSizeIterator<Item = Probe>,
        prefetch: impl Fn(&u8),
        mut answer: impl FnMut(bool),
    ) {
        const AHEAD: usize = 8;
        // An absent item seldom needs more than these of its bits.
        const FOR_ABSENT: usize = 3;
        let (mut waiting, count, mut was_present) = ([Probe::default(); AHEAD], probes.len(), true);
        for (index, probe) in probes.enumerate() {
            self.cells(probe)
                .take(if was_present { usize::MAX } else { FOR_ABSENT })
                .for_each(|(byte, _)| prefetch(byte));
            let due = std::mem::replace(&mut waiting[index % AHEAD], probe);
            if index >= AHEAD {
                was_present = self.has(due);
                answer(was_present);
            }
        }
        (count.saturating_sub(AHEAD)..count).for_each(|index| answer(self.has(waiting[index % AHEAD])));
    }

    /// For a layer that has room. Returns whether the probe was new.
    pub fn add_one(self, probe: Probe) -> (Self, bool) {
        let (hashes, size, mut missing) = (self.shape.hashes, self.size, 0);
        let layer = self.edit_bits(|bits, count| {
            for position in (0..hashes).map(|round| probe.position(round, size)) {
                let (byte, mask) = (&mut bits[position / 8], 1 << (position % 8));
                missing |= !*byte & mask;
                *byte |= mask;
            }
            *count += u64::from(missing != 0);
        });
        (layer, missing != 0)
    }

    /// The probes outside `skipped` that this layer contains. Each round drops those that met a zero.
    fn find(&self, probes: &[Probe], skipped: u64) -> u64 {
        let (bits, size) = (self.bits(), self.size);
        let (mut candidates, mut positions, mut left) = ([0u8; BATCH], [0; WIDEST_STRIDE * BATCH], 0);
        for index in 0..probes.len() {
            candidates[left % BATCH] = index as u8;
            left += usize::from(skipped >> index & 1 == 0);
        }
        let widest = if self.is_large() { WIDEST_STRIDE as u32 } else { 1 };
        let (mut round, mut stride) = (0, 1);
        while round < self.shape.hashes && left > 0 {
            let rounds = round..self.shape.hashes.min(round + stride);
            let positions = &mut positions[..left * rounds.len()];
            for (row, round) in positions.chunks_exact_mut(left).zip(rounds.clone()) {
                for (position, index) in row.iter_mut().zip(&candidates) {
                    *position = probes[usize::from(*index)].position(round, size);
                }
            }
            positions.iter_mut().for_each(|position| *position = bit(bits, *position).into());
            let before = std::mem::take(&mut left);
            let (answers, later) = positions.split_at_mut(before);
            later
                .chunks_exact(before)
                .for_each(|row| answers.iter_mut().zip(row).for_each(|(all, bit)| *all &= bit));
            for (at, answer) in answers.iter().enumerate() {
                candidates[left % BATCH] = candidates[at];
                left += answer;
            }
            // Once nearly all survive a round they are probably present, and need all their reads anyway.
            (round, stride) = (rounds.end, if left * 8 >= before * 7 { widest } else { 1 });
        }
        candidates[..left].iter().fold(0, |found, index| found | 1 << index)
    }

    /// Adds the probes outside `known`, in order, until a new one finds the layer full.
    pub fn add_while_room(self, probes: &[Probe], known: u64, were_new: &mut Vec<bool>) -> Self {
        const POSITIONS: usize = 256;
        const _: () = assert!(POSITIONS >= MAX_HASHES as usize);
        let (Shape { capacity, hashes, .. }, size) = (self.shape, self.size);
        self.edit_bits(|bits, count| {
            let (mut positions, mut index) = ([0; POSITIONS], 0);
            for probes in probes.chunks(POSITIONS / hashes as usize) {
                let positions = &mut positions[..probes.len() * hashes as usize];
                for (probe, own) in probes.iter().zip(positions.chunks_exact_mut(hashes as usize)) {
                    (0..).zip(own).for_each(|(round, position)| *position = probe.position(round, size));
                }
                std::hint::black_box(positions.iter().fold(0, |sum, position| sum ^ bits[position / 8]));
                for own in positions.chunks_exact(hashes as usize) {
                    let is_new =
                        known >> index & 1 == 0 && own.iter().fold(1, |all, at| all & bit(bits, *at)) == 0;
                    if is_new && *count >= capacity {
                        return;
                    }
                    if is_new {
                        own.iter().for_each(|position| bits[position / 8] |= 1 << (position % 8));
                        *count += 1;
                    }
                    were_new.push(is_new);
                    index += 1;
                }
            }
        })
    }
}

/// The mask of the probes that any of the layers contains.
pub fn find_in_any(layers: &[Layer], probes: &[Probe]) -> u64 {
    layers.iter().rev().fold(0, |found, layer| found | layer.find(probes, found))
}
