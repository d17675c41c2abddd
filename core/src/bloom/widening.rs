//! The extra bits that a small layer needs in order to reach a low error rate.
//!
//! All of an item's positions come from two hashes, each taken modulo the layer's size. So two items share all
//! their positions far more often than they would with independent hashes, which the plain sizing assumes.
//! That puts a floor under the error rate, and only more bits lower it.
//!
//! A filter whose first layer has its plain size grows by the plain sizing too. That is so for every filter
//! that has no need of more, and for those that earlier releases stored.

use super::sizing::{MAX_LAYERS, Params, Shape, layer_rate};

/// A lower rate gets no more bits on account of the floor than this one.
const LOWEST_RATE: f64 = 1e-9;
/// Replicas know only the plain sizing, so a filter is sent to them whole when it gains a wider layer. That
/// must not stall the server, so none is added past this size.
pub const MAX_WIDENED_BYTES: u64 = 16 << 20;

/// The error rate of a full layer with independent hashes, and the floor. The floor's formula was fitted to
/// simulations of 1 to 300 items and 5 to 60 hashes, so as to lie above them.
fn rates(Shape { capacity, bytes, hashes }: Shape) -> (f64, f64) {
    let (items, bits, hashes) = (capacity as f64, 8.0 * bytes as f64, f64::from(hashes));
    let filled = -libm::expm1(-hashes * items / bits);
    (libm::pow(filled, hashes), items / (bits * bits) * (0.05 + 2.0 / hashes + 20.0 * filled * filled))
}

/// Whether the plain sizing keeps the rate, give or take the formula's margin, however the filter grows.
fn plain_will_do(Params { error_rate, capacity, expansion }: Params) -> bool {
    // Where layers get larger their floors fall quickly, and only the first few count.
    let layers = [1, MAX_LAYERS].get(expansion as usize).copied().unwrap_or(12);
    let capacities = std::iter::successors(Some(capacity), |last| last.checked_mul(expansion.into()));
    let rate_of = |(index, capacity)| {
        let (usual, floor) = rates(Shape::fitting(capacity, layer_rate(error_rate, expansion, index)));
        usual + floor
    };
    (0..layers).zip(capacities).map(rate_of).sum::<f64>() <= 1.05 * error_rate.max(LOWEST_RATE)
}

/// The layer at `index` of a filter that is widened.
pub fn widened(mut shape: Shape, error_rate: f64, expansion: u32, index: usize) -> Shape {
    let rate = error_rate.max(LOWEST_RATE);
    // Halving for ever would take ever more bits, so the later layers get equal shares.
    let least_share = rate / if expansion == 1 { 256.0 } else { 32.0 };
    let share = least_share.max(layer_rate(rate, expansion, index) / 2.0);
    if rates(shape).1 > least_share {
        while matches!(rates(shape), (usual, floor) if usual + floor > share) {
            shape.bytes = (shape.bytes + shape.bytes / 32 + 1) | 1;
        }
    }
    shape
}

pub fn first_layer(params: Params) -> Shape {
    let plain = Shape::fitting(params.capacity, layer_rate(params.error_rate, params.expansion, 0));
    if plain_will_do(params) {
        return plain;
    }
    // It must differ from the plain size even if only later layers need more.
    widened(Shape { bytes: plain.bytes + 2, ..plain }, params.error_rate, params.expansion, 0)
}
