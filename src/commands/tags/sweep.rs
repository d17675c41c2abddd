//! Tells replicas, subscribers and waiters what a tag's invalidation has done to each key, a slice at a time.

use cacheguard_core::cache::entry::Entry;
use cacheguard_core::cache::update::Event;
use cacheguard_core::tags::registry::Unswept;
use cacheguard_core::time::{Millis, Uptime};

use super::leases_granted;
use crate::commands::state::RETIRED_AT_ONCE;
use crate::host::tags::{self, TAGS};
use crate::host::{Ctx, InServer, Keyspace, OwnedStr, Shared, Write, server, timer};
use crate::waiting;

/// About 350 keys with one tag each.
const SLICE: usize = 3200;
/// For keys that take far longer than most, such as large values.
const LONGEST_SLICE: Millis = Millis(2);
/// For the keys that could not be swept, such as those of a slot that is still arriving.
const RETRY_AFTER: Millis = Millis(500);

static NEXT_RETRY: Shared<Uptime> = Shared::new(Uptime::AT_ONCE);

fn sweep_key(keys: &mut Keyspace, unswept: &Unswept) {
    let name = &OwnedStr::new(&unswept.key);
    keys.select_db(unswept.db);
    if keys.check_key_is_served(name).is_err() {
        return;
    }
    let (key, now) = (keys.cache(name, Write), server::now());
    if !key.tagging().is_some_and(|tagging| unswept.is(tagging)) {
        return;
    }
    match (key.holds_anything(now), key.caps(now)) {
        (true, _) => key.edit(Event::Invalidate, |_| {}),
        (false, caps) if caps.is_empty() => key.delete(),
        (false, caps) => key.set_entry(Event::Invalidate, Entry::VACANT.with_caps(caps), None, None),
    }
    waiting::on_key_changed(keys.ctx(), unswept.db, name);
}

fn is_due(ctx: &Ctx) -> bool {
    TAGS.with(ctx, |tags| tags.registry.is_sweeping()) && ctx.flags().is_primary()
}

/// Returns whether more is left.
fn tidy(server: &InServer) -> bool {
    let grants = leases_granted(server);
    let has_lags = TAGS.with(server, |tags| tags.history.retire_lags(server::now(), grants, RETIRED_AT_ONCE));
    tags::tidy(server, SLICE) || has_lags
}

pub fn on_timer(keys: &mut Keyspace) {
    let (ctx, mut budget) = (keys.ctx(), SLICE);
    let may_sweep = is_due(ctx) && ctx.check_timer_may_write().is_ok();
    let ends = server::uptime().plus(LONGEST_SLICE);
    while may_sweep && budget > 0 {
        let Some(unswept) = TAGS.with(ctx, |tags| tags.registry.visit(&mut budget)) else { break };
        unswept.iter().for_each(|key| sweep_key(keys, key));
        if server::uptime() >= ends {
            budget = 0;
        }
    }
    if tidy(ctx) || budget == 0 {
        timer::run_at_once(ctx);
    }
}

/// Starts what nothing else has: the sweep after a pause, a promotion or a load, and the freeing after a flush.
pub fn housekeeping(ctx: &Ctx) {
    let now = server::uptime();
    if NEXT_RETRY.with(ctx, |next| *next <= now) {
        NEXT_RETRY.with(ctx, |next| *next = now.plus(RETRY_AFTER));
        TAGS.with(ctx, |tags| tags.registry.retry());
    }
    if tidy(ctx) || is_due(ctx) {
        timer::run_at_once(ctx);
    }
}
