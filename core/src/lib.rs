//! The module's rules and syntax, as plain Rust: no server, no clock and no random source. Callers pass those in.

pub mod bloom;
pub mod cache;
pub mod error;
pub mod lag;
pub mod limits;
pub mod locks;
pub mod monitoring;
pub mod plain;
pub mod recent;
pub mod relocation;
pub mod slots;
pub mod syntax;
pub mod tags;
pub mod time;

/// Property tests use one seed, so that a failure repeats on every machine.
#[cfg(test)]
pub fn seeded() -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    }
}
