//! The node's records of recent invalidations, and the one kind that only a key can report: the end of its lag.

use cacheguard_core::cache::entry::Entry;
use cacheguard_core::recent::Recent;
use cacheguard_core::time::Time;

use super::{InServer, Shared, server};

lazy_static::lazy_static! {
    /// Never borrowed while a key is used: removing an entry can make a record, from inside the write.
    pub static ref RECENT: Shared<Recent> =
        Shared::new(Recent::new(rand::random(), rand::random(), server::read_clocks()));
}

/// For an entry that is about to be written or removed, after which it can't tell.
#[inline]
pub(super) fn note_ended_lag<'a>(server: &InServer, entry: &Entry, place: impl FnOnce() -> (i32, &'a [u8])) {
    if entry.caps().is_empty() {
        return;
    }
    // Not the server's cached time, which can be behind the time by which it has just expired the key.
    if let Some(ended) = entry.caps().last_end(Time(server::clock_micros() / 1000)) {
        let (db, key) = place();
        RECENT.with(server, |recent| recent.note_end_of_lag(db, key, ended));
    }
}
