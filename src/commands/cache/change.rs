//! `CACHE.CHANGING` and `CACHE.CHANGED`.

use cacheguard_core::cache::caps::OpenChange;
use cacheguard_core::cache::state::Content;
use cacheguard_core::cache::update::Event;
use cacheguard_core::error::{Error, Result};
use cacheguard_core::lag::Lag;
use cacheguard_core::recent::stamp::ChangeToken;
use cacheguard_core::syntax::cache::{self, ChangeEffect};
use cacheguard_core::time::{Millis, Time};
use rand::RngExt;

use super::{READERS, invalidate, kept_change};
use crate::commands::recent;
use crate::commands::state::STATE;
use crate::host::cache_key::CacheKey;
use crate::host::recent::RECENT;
use crate::host::{Call, Ctx, Str, Write, server};
use crate::waiting;

pub fn changing(call: &mut Call, arguments: &[Str]) -> Result<()> {
    let [name, length, options @ ..] = arguments else { return Err(Error::Arity) };
    let (ctx, (length, effect)) = (call.ctx, cache::changing(length.bytes(), options)?);
    let (key, now) = (call.keys.cache(name, Write), server::now());
    let random = STATE.with(ctx, |state| state.random.random());
    let id = ChangeToken::new_id(random, effect == ChangeEffect::Keep);
    let ChangeEffect::Invalidate(soft) = effect else {
        let token = kept_change::open(ctx, name, id, now.plus(length));
        call.reply.bulk(token.to_text());
        return Ok(());
    };
    let mut caps = key.caps(now);
    caps.open(OpenChange { id, lag: Lag { until: now.plus(length), soft } });
    invalidate::carry_out(ctx, name, key, (soft, caps), now)?;
    let token = ChangeToken { id, opened: recent::stamp(ctx) };
    RECENT.with(ctx, |recent| recent.note_change(ctx.db(), name.bytes()));
    waiting::after_write(&mut call.keys, READERS, name);
    call.reply.bulk(token.to_text());
    Ok(())
}

/// Invalidates the key, as softly as the change asked if that is still open. Returns whether it was.
pub(super) fn close(
    ctx: &Ctx,
    name: &Str,
    key: CacheKey<Write>,
    (id, lag): (u64, Millis),
    now: Time,
) -> Result<bool> {
    let mut caps = key.caps(now);
    let closed = caps.close(id);
    let soft = closed.map_or(Millis::ZERO, |change| change.lag.soft);
    caps.add_lag(Lag::new(lag, soft, now));
    invalidate::carry_out(ctx, name, key, (soft, caps), now).map(|_| closed.is_some())
}

/// Such a value may be a lock or a code. A write without a condition ends every change, so none is open beside it.
fn holds_unconditional_write(
    ctx: &Ctx,
    name: &Str,
    key: &CacheKey<Write>,
    token: ChangeToken,
    now: Time,
) -> bool {
    let value = match key.content(now) {
        Content::Fresh { value, .. } => Some(value),
        Content::Null { .. } => None,
        Content::Stale { .. } | Content::Nothing => return false,
    };
    key.caps(now).changes.is_empty()
        && match token.is_kept() {
            true => kept_change::spares(ctx, name, token, value, now),
            false => RECENT.with(ctx, |recent| recent.is_unconditional(ctx.db(), name.bytes(), value)),
        }
}

/// Returns whether the key had the change.
pub(super) fn end(
    ctx: &Ctx,
    name: &Str,
    key: CacheKey<Write>,
    (token, lag): (ChangeToken, Millis),
    now: Time,
) -> Result<bool> {
    if token.is_kept() && key.load(now).is_err() {
        return Ok(false);
    }
    if !holds_unconditional_write(ctx, name, &key, token, now) {
        return close(ctx, name, key, (token.id, lag), now);
    }
    // A refresh that is under way may have read the old row.
    match key.load(now)? {
        Some(_) => key.edit(Event::Invalidate, |entry| entry.set_reload(None)),
        None => drop(key),
    }
    invalidate::remember(ctx, name);
    Ok(false)
}

pub fn changed(call: &mut Call, arguments: &[Str]) -> Result<()> {
    let [name, token, options @ ..] = arguments else { return Err(Error::Arity) };
    let (ctx, (token, effect)) = (call.ctx, cache::changed(token.bytes(), options)?);
    let mut was_open = false;
    if let ChangeEffect::Invalidate(lag) = effect {
        was_open = end(ctx, name, call.keys.cache(name, Write), (token, lag), server::now())?;
        waiting::after_write(&mut call.keys, READERS, name);
    }
    was_open |= token.is_kept() && kept_change::forget(ctx, name, token);
    call.reply.integer(was_open.into());
    Ok(())
}
