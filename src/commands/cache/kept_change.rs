//! A change with `KEEP`, which leaves its key as it is until it ends. The key may be of any type, or a lock.

use cacheguard_core::cache::fill::Condition;
use cacheguard_core::recent::Answer;
use cacheguard_core::recent::kept_changes::KeptChange;
use cacheguard_core::recent::stamp::ChangeToken;
use cacheguard_core::time::Time;

use crate::commands::recent;
use crate::host::recent::RECENT;
use crate::host::{Ctx, Str};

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
