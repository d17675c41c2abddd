//! How many bits and hashes a layer gets.
//!
//! A replica grows its copy by the same sums, so they use `libm`, which gives the same result everywhere.

pub const MAX_CAPACITY: u64 = 1 << 30;
pub const MAX_EXPANSION: u32 = 32768;
/// Items are hashed to 64 bits first, so no number of bits could deliver a lower rate.
pub const MIN_ERROR_RATE: f64 = 1e-18;
pub const MAX_ERROR_RATE: f64 = 0.25;
pub const MAX_LAYERS: usize = 128;
/// What the last layer of the strictest filter needs, rounded up.
pub const MAX_HASHES: u32 = 192;
pub const MAX_BYTES: u64 = 1 << 40;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Params {
    pub error_rate: f64,
    pub capacity: u64,
    pub expansion: u32,
}

impl Default for Params {
    fn default() -> Self {
        Self { error_rate: 0.01, capacity: 100, expansion: 2 }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shape {
    pub capacity: u64,
    pub bytes: u64,
    pub hashes: u32,
}

/// Halving keeps the sum over all layers below the filter's rate.
pub fn layer_rate(error_rate: f64, expansion: u32, index: usize) -> f64 {
    if expansion == 0 { error_rate } else { libm::ldexp(error_rate, -(index as i32 + 1)) }
}

impl Shape {
    pub fn fitting(capacity: u64, rate: f64) -> Self {
        let hashes = libm::ceil(-libm::log2(rate));
        let bits_per_item = -hashes / libm::log1p(-libm::pow(rate, 1.0 / hashes));
        // False positives are added without being counted, so a full layer holds more than its capacity.
        let bits = capacity as f64 * (1.0 + rate / 2.0) * bits_per_item;
        // The share of set bits varies with the seed, by about 0.8 * sqrt(bits) bits' worth.
        let margin = 6.0 * libm::sqrt(bits) + 64.0;
        // Odd, because positions step by a 64-bit number and would repeat sooner modulo a round size.
        let bytes = libm::ceil((bits + margin) / 8.0) as u64 | 1;
        Self { capacity, bytes, hashes: hashes as u32 }
    }

    pub fn is_sound(&self) -> bool {
        (1..=MAX_BYTES).contains(&self.bytes)
            && (1..=MAX_HASHES).contains(&self.hashes)
            && (1..=self.bytes * 8).contains(&self.capacity)
    }
}
