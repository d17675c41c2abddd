//! What a breaker needs to know of a load.

use std::cell::Cell;
use std::rc::Rc;

use crate::cache::token::Token;
use crate::limits::breaker::KeyId;

pub struct Trial {
    pub token: Token,
    /// Which of this node's grants it was.
    pub ordinal: u64,
    /// If its lease runs out, its key tells whether that is a failure.
    pub db: i32,
    pub key: Box<[u8]>,
    /// It was let through an open breaker.
    pub is_probe: bool,
    /// Shared by its group, which counts once.
    pub is_counted: Rc<Cell<bool>>,
}

pub fn key_id(db: i32, key: &[u8]) -> KeyId {
    xxhash_rust::xxh3::xxh3_64_with_seed(key, db as u64)
}

impl Trial {
    pub fn bytes(&self) -> usize {
        size_of::<Self>() + size_of::<(usize, usize, bool)>() + self.key.len()
    }
}
