//! Ending the changes with `KEEP` whose writers seem to have died. No key holds them, so the timer must.

use cacheguard_core::recent::kept_changes::KeptChange;
use cacheguard_core::time::Millis;

use super::change;
use crate::host::recent::RECENT;
use crate::host::{Ctx, Keyspace, OwnedStr, Write, server, timer};
use crate::waiting;

const ENDED_AT_ONCE: usize = 200;

fn is_due(ctx: &Ctx) -> bool {
    RECENT.with(ctx, |recent| recent.count_kept() > 0 && recent.overdue_kept(server::now()).is_some())
        && ctx.flags().is_primary()
        && ctx.check_timer_may_write().is_ok()
}

pub fn housekeeping(ctx: &Ctx) {
    if is_due(ctx) {
        timer::run_at_once(ctx);
    }
}

pub fn on_timer(keys: &mut Keyspace) {
    let ctx = keys.ctx();
    if !is_due(ctx) {
        return;
    }
    let now = server::now();
    let overdue = std::iter::from_fn(|| RECENT.with(ctx, |recent| recent.overdue_kept(now).cloned()));
    for KeptChange { token, db, key, .. } in overdue.take(ENDED_AT_ONCE) {
        let name = &OwnedStr::new(&key);
        if keys.select_db(db)
            && keys.check_key_is_served(name).is_ok()
            && change::end(ctx, name, keys.cache(name, Write), (token, Millis::ZERO), now).is_ok()
        {
            waiting::on_key_changed(ctx, db, name);
        }
        RECENT.with(ctx, |recent| recent.close_kept(db, &key, token.id));
    }
    housekeeping(ctx);
}
