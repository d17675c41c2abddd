//! The leases that were granted to reads with an `ID`, so that a read that is sent again gets the same one.

use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::token::Token;

/// A read's hash picks its place, and a later one can take it. The repeat then waits as any other caller does.
const PLACES: usize = 8192;

/// Allocated at first use.
pub struct Repeats(Vec<Option<(u64, Token)>>);

pub fn hash(db: i32, key: &[u8], id: &[u8]) -> u64 {
    xxh3_64_with_seed(id, xxh3_64(key)) ^ db as u64
}

impl Repeats {
    pub const NONE: Self = Self(Vec::new());

    pub fn note(&mut self, read: u64, token: Token) {
        self.0.resize(PLACES, None);
        self.0[read as usize % PLACES] = Some((read, token));
    }

    pub fn find(&self, read: u64) -> Option<Token> {
        self.0.get(read as usize % PLACES)?.filter(|(own, _)| *own == read).map(|(_, token)| token)
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&*self.0)
    }
}
