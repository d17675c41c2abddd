//! Keeps the records of recent invalidations, and asks them.

use cacheguard_core::cache::fill::Condition;
use cacheguard_core::cache::token::Token;
use cacheguard_core::monitoring::stats::Counter;
use cacheguard_core::recent::stamp::Stamp;
use cacheguard_core::recent::{Answer, Now, Question, Recent, Since};
use cacheguard_core::time::{Millis, Time};

use super::state::STATE;
use crate::host::events::DatabaseChange;
use crate::host::recent::RECENT;
use crate::host::settings::INVALIDATION_RECORDS_BYTES;
use crate::host::tags::TAGS;
use crate::host::{Ctx, InServer, server};

#[inline]
fn leases_granted(server: &InServer) -> u64 {
    STATE.with(server, |state| state.protection.leases_granted())
}

#[inline]
pub fn record<T>(server: &InServer, note: impl FnOnce(&mut Recent, Now) -> T) -> T {
    let now = Now { tick: server::tick(), grants: leases_granted(server) };
    RECENT.with(server, |recent| note(recent, now))
}

pub fn stamp(server: &InServer) -> Stamp {
    RECENT.with(server, |recent| recent.stamp(server::tick()))
}

pub fn check_clock(server: &InServer) {
    let grants = leases_granted(server);
    RECENT.with(server, |recent| recent.check_clock(server::read_clocks(), grants));
}

fn since_lease(server: &InServer, token: Token, age: Millis) -> Option<Since> {
    check_clock(server);
    let ordinal = STATE.with(server, |state| state.protection.ordinal(token))?;
    Some(RECENT.with(server, |recent| recent.since_lease(token.granted(), ordinal, age)))
}

/// Whether the key or a tag was invalidated since the moment that a write's condition names, if it names one.
#[inline]
pub fn ask(ctx: &Ctx, key: &[u8], tags: &[&[u8]], condition: Condition, now: Time) -> Answer {
    let since_stamp = |stamp| RECENT.with(ctx, |recent| recent.since_stamp(stamp));
    let since = match condition {
        Condition::Always | Condition::IfMissing | Condition::WithToken(_, None) => return Answer::No,
        Condition::WithToken(token, Some(age)) => since_lease(ctx, token, age),
        Condition::SinceLease(token) => since_lease(ctx, token, Millis::ZERO),
        Condition::Since(stamp) => since_stamp(stamp),
        Condition::Closing(change) => since_stamp(change.opened),
    };
    let db = ctx.db();
    let tag_lags = TAGS.with(ctx, |all| all.history.lag_ends(db, tags, now));
    let answer = RECENT.with(ctx, |recent| recent.ask(Question { db, key, tags, tag_lags }, since));
    if answer == Answer::Unknown {
        STATE.with(ctx, |state| state.count(key, Counter::Unknowns));
    }
    answer
}

pub fn follow_setting(server: &InServer) {
    if !record(server, |recent, now| recent.resize(INVALIDATION_RECORDS_BYTES.get() as usize, now)) {
        server::log_warning(
            "there is no memory for invalidation-records-bytes, so the records keep their size",
        );
    }
}

pub fn on_database_changed(server: &InServer, change: DatabaseChange) {
    record(server, |recent, now| match change {
        DatabaseChange::Flushing(db) => recent.note_flush(db, now),
        DatabaseChange::Swapped(one, other) => recent.note_swap([one, other], now),
        DatabaseChange::Loading { .. } | DatabaseChange::Loaded => recent.start_afresh(now),
    });
}
