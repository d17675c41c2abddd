//! The arguments of lock commands.

use super::options::{self, scan};
use crate::error::{Result, invalid};
use crate::time::Millis;

pub fn owner(text: &[u8]) -> Result<&[u8]> {
    if text.is_empty() {
        return Err(invalid!("owner must not be empty; use a random id for each acquisition"));
    }
    Ok(text)
}

/// The TTL, and how long to wait.
pub fn acquire(words: &[impl AsRef<[u8]>]) -> Result<(Millis, Option<Millis>)> {
    let [px, ex, block] = scan(words, [("PX", 1), ("EX", 1), ("BLOCK", 1)])?;
    Ok((options::required_expiry(&ex, &px)?, options::block(&block, ex.is_set())?))
}

pub fn extend(words: &[impl AsRef<[u8]>]) -> Result<Millis> {
    let [px, ex] = scan(words, [("PX", 1), ("EX", 1)])?;
    options::required_expiry(&ex, &px)
}
