//! From an item to its bit positions. Stored filters depend on every step.
//!
//! An item is hashed once with xxh3. The `bloomfilter` crate is given that digest, and derives positions
//! from two SipHash values of it. [`Probe`] repeats that derivation, so that a batch can read bits directly.

use std::hash::{Hash, Hasher};

use siphasher::sip::SipHasher13;
use xxhash_rust::xxh3::xxh3_64_with_seed;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Seed(pub [u8; 32]);

/// Hashes as fixed bytes; the `Hash` of a slice or an integer differs between platforms.
pub struct Digest([u8; 8]);

impl Hash for Digest {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write(&self.0);
    }
}

#[derive(Clone, Copy, Default)]
pub struct Probe([u64; 2]);

impl Seed {
    #[inline]
    pub fn words(&self) -> [u64; 4] {
        bytemuck::cast::<_, [[u8; 8]; 4]>(self.0).map(u64::from_le_bytes)
    }

    #[inline]
    pub fn digest(&self, item: &[u8]) -> Digest {
        Digest(xxh3_64_with_seed(item, self.words()[0]).to_le_bytes())
    }

    #[inline]
    pub fn probe(&self, item: &[u8]) -> Probe {
        let ([a, b, c, d], digest) = (self.words(), self.digest(item));
        let hash = |one, other| {
            // Written as a number, whose length is known, it takes half the instructions.
            let mut hasher = SipHasher13::new_with_keys(one, other);
            hasher.write_u64(u64::from_ne_bytes(digest.0));
            hasher.finish()
        };
        Probe([hash(a, b), hash(c, d)])
    }

    /// The probes of up to `N` items, at the front of the array.
    pub fn probes<const N: usize>(&self, items: &[impl AsRef<[u8]>]) -> [Probe; N] {
        let mut probes = [Probe::default(); N];
        probes.iter_mut().zip(items).for_each(|(probe, item)| *probe = self.probe(item.as_ref()));
        probes
    }
}

impl Probe {
    #[inline]
    pub fn position(self, round: u32, bits: Modulus) -> usize {
        const LARGEST_PRIME: u64 = 0xFFFF_FFFF_FFFF_FFC5;
        let [first, second] = self.0;
        let hash = match round {
            0 => first,
            1 => second,
            _ => first.wrapping_add(second.wrapping_mul(round.into())) % LARGEST_PRIME,
        };
        bits.reduce(hash) as usize
    }
}

/// Takes remainders by multiplying, which is several times faster than dividing.
#[derive(Clone, Copy)]
pub struct Modulus {
    divisor: u64,
    reciprocal: u64,
}

impl Modulus {
    pub fn new(divisor: u64) -> Self {
        Self { divisor, reciprocal: u64::MAX / divisor }
    }

    #[inline]
    pub fn reduce(self, number: u64) -> u64 {
        // The true quotient, or one less.
        let quotient = ((u128::from(number) * u128::from(self.reciprocal)) >> 64) as u64;
        let rest = number - quotient * self.divisor;
        rest.min(rest.wrapping_sub(self.divisor))
    }
}
