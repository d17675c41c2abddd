//! Tags: their invalidation, and the upkeep of their index and history.

pub mod invalidate;
pub mod sweep;

use cacheguard_core::tags::history::Mark;

use super::state::STATE;
use crate::host::events::DatabaseChange;
use crate::host::settings::TAG_RECORDS_MAX;
use crate::host::tags::TAGS;
use crate::host::{InServer, server};

fn leases_granted(server: &InServer) -> u64 {
    STATE.with(server, |state| state.protection.leases_granted())
}

/// From now on, a tagged fill is refused if its token is older.
pub fn distrust_the_past(server: &InServer) {
    let grants = leases_granted(server);
    TAGS.with(server, |tags| {
        let micros = tags.history.tick(server::now_micros());
        tags.history.distrust_before(Mark { micros, grants });
    });
}

pub fn on_database_changed(server: &InServer, change: DatabaseChange) {
    TAGS.with(server, |tags| match change {
        DatabaseChange::Flushing(db) => tags.registry.flush(db),
        DatabaseChange::Swapped(one, other) => tags.registry.swap(one, other),
        // Or it would be held against the stale values that soft invalidations have left in the file.
        DatabaseChange::Loading { from_primary } => {
            tags.history.forget();
            tags.is_syncing = from_primary;
        }
        DatabaseChange::Loaded => tags.is_syncing = false,
    });
    if !matches!(change, DatabaseChange::Flushing(_)) {
        distrust_the_past(server);
    }
}

/// The history can't be evicted, so it is kept to about a twentieth of `maxmemory`, if that is set.
pub fn bound_history(server: &InServer, maxmemory: Option<u64>) {
    const ALWAYS_AFFORDABLE: u64 = 3000;
    const MEMORY_FOR_A_RECORD: u64 = 4096;
    let affordable = maxmemory.map_or(u64::MAX, |bytes| (bytes / MEMORY_FOR_A_RECORD).max(ALWAYS_AFFORDABLE));
    TAGS.with(server, |tags| tags.history.most = affordable.min(TAG_RECORDS_MAX.get() as u64) as usize);
}
