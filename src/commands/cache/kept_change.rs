//! A change with `KEEP`, which leaves its key as it is until it ends. The key may be of any type, or a lock.

use cacheguard_core::cache::fill::Condition;
use cacheguard_core::recent::Answer;
use cacheguard_core::recent::kept_changes::KeptChange;
use cacheguard_core::recent::stamp::ChangeToken;
use cacheguard_core::time::{Millis, Time};

use super::change;
use crate::commands::recent;
use crate::host::recent::RECENT;
use crate::host::{Ctx, Keyspace, OwnedStr, Str, Write, server, timer};
use crate::waiting;

const ENDED_AT_ONCE: usize = 200;

pub(super) fn open(ctx: &Ctx, name: &Str, id: u64, until: Time) -> ChangeToken {
    let (token, db) = (ChangeToken { id, opened: recent::stamp(ctx) }, ctx.db());
    RECENT.with(ctx, |recent| recent.open_kept(KeptChange { token, db, key: name.bytes().into(), until }));
    token
}

/// Returns whether it was open.
pub(super) fn forget(ctx: &Ctx, name: &Str, token: ChangeToken) -> bool {
    RECENT.with(ctx, |recent| recent.close_kept(ctx.db(), name.bytes(), token.id))
}

/// Whether the key's fresh value stays at the end. It may be a lock, so it goes only if it is known to be a fill, or if
/// nothing can have removed the value from before the change.
pub(super) fn spares(ctx: &Ctx, name: &Str, token: ChangeToken, value: Option<&[u8]>, now: Time) -> bool {
    recent::ask(ctx, name.bytes(), &[], Condition::Closing(token), now) != Answer::No
        && !RECENT.with(ctx, |recent| recent.is_filled(ctx.db(), name.bytes(), value))
}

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

/// Ends those whose writers seem to have died.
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
