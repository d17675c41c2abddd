//! The rules, as plain Rust: no server, no clock and no random source. Callers pass those in.

pub mod bloom;
pub mod bucket;
pub mod callers;
pub mod change;
pub mod decision;
pub mod denials;
pub mod entry;
pub mod entry_format;
pub mod error;
pub mod fence;
pub mod flights;
pub mod gate;
pub mod jitter;
pub mod load;
pub mod policies;
pub mod policy;
pub mod prefix_tree;
pub mod protection;
pub mod queue;
pub mod stats;
pub mod time;
pub mod token;
pub mod top;

/// Property tests use one seed, so that a failure repeats on every machine.
#[cfg(test)]
pub fn seeded() -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    }
}
