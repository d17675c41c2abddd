//! Repeatable randomness: `SEED` picks the seed, and `SOAK` multiplies the length of a run.

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

fn setting(name: &str) -> u64 {
    std::env::var(name).map_or(1, |text| text.parse().unwrap_or_else(|_| panic!("{name} must be a number")))
}

pub fn soak() -> u64 {
    setting("SOAK")
}

pub struct Chance(StdRng);

impl Chance {
    /// Prints the seed, which the test runner shows if the test fails.
    pub fn seeded() -> Self {
        let seed = setting("SEED");
        println!("SEED={seed} SOAK={}", soak());
        Self(StdRng::seed_from_u64(seed))
    }

    /// For another thread.
    pub fn split(&mut self) -> Self {
        Self(StdRng::from_rng(&mut self.0))
    }

    pub fn below(&mut self, limit: usize) -> usize {
        self.0.random_range(0..limit)
    }

    pub fn percent(&mut self, share: usize) -> bool {
        self.below(100) < share
    }

    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())].clone()
    }
}
