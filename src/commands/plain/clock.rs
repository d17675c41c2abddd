//! Keeps time still through a transaction or a script, as the server does for its own keys. Otherwise a value could
//! turn stale between an `EXISTS` and an `INCR`. Only Redis 7.0 needs this, since later servers tell their time.

use cacheguard_core::time::Time;

use crate::host::{Flags, InServer, Shared, server};

static STOPPED_AT: Shared<Option<Time>> = Shared::new(None);

pub(super) fn now(server: &InServer, flags: Flags) -> Time {
    if server::is_newer_than_7_0() || !(flags.in_transaction() || flags.in_script()) {
        return server::now();
    }
    STOPPED_AT.with(server, |time| *time.get_or_insert_with(server::now))
}

/// Before each transaction or script. Housekeeping calls it too, for one that has another name.
pub(super) fn restart(server: &InServer) {
    STOPPED_AT.with(server, |time| *time = None);
}
