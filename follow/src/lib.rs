//! What `cacheguard follow` does between a database and Redis. The tool supplies both ends, and the time.
//!
//! A [`source::Source`] reads one database's log as a stream of changes. A [`session::Session`] turns them into
//! invalidations, waits until readers can see them, sends them, and once a second records its place on every primary.
//! A node's record follows its invalidations, so whatever copy of its data survives has a place that is true of it.
//! Where changes can't be known there is a *gap*, and the table's keys are cleared.

pub mod cache;
pub mod file;
pub mod session;
pub mod source;
pub mod status;

/// It is stored, so it must be the same in every build.
pub fn fingerprint(text: &str) -> u64 {
    xxhash_rust::xxh3::xxh3_64(text.as_bytes())
}
