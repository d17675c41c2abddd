//! `CACHE.INVALIDATE`, and the invalidation that other commands share.

use cacheguard_core::cache::caps::Caps;
use cacheguard_core::cache::entry::Entry;
use cacheguard_core::cache::invalidation::{self, Invalidation};
use cacheguard_core::cache::state::Content;
use cacheguard_core::cache::update::Event;
use cacheguard_core::error::{Error, Result};
use cacheguard_core::lag::Lag;
use cacheguard_core::monitoring::stats::Counter;
use cacheguard_core::syntax::cache;
use cacheguard_core::time::{Millis, Time};

use super::READERS;
use crate::commands::recent;
use crate::commands::state::{Ranking, STATE};
use crate::host::cache_key::CacheKey;
use crate::host::{Call, Ctx, Keyspace, Read, Str, Write, server};
use crate::waiting;

/// Voids the key's tokens, removes or softens what it holds, and leaves it with `caps`. Returns whether it held anything.
fn clear(
    ctx: &Ctx,
    name: &Str,
    key: CacheKey<Write>,
    (soft, caps): (Millis, Caps),
    now: Time,
) -> Result<bool> {
    key.load(now)?;
    let (exists, held_anything) = (key.exists(), key.holds_anything(now));
    if !held_anything && caps == key.caps(now) && exists != caps.is_empty() {
        return Ok(false);
    }
    if !exists {
        ctx.check_memory(ctx.flags())?;
    }
    match invalidation::decide(soft, now, || key.value_ends(now)) {
        Invalidation::Remove if caps.is_empty() => key.delete(),
        Invalidation::Remove => key.set_entry(Event::Invalidate, Entry::VACANT.with_caps(caps), None, None),
        Invalidation::KeepStale { until } => key.edit(Event::Invalidate, |entry| {
            entry.soften(until);
            entry.set_caps(caps);
        }),
    }
    if held_anything {
        STATE.with(ctx, |state| {
            state.count(name.bytes(), Counter::Invalidations);
            state.top(Ranking::Invalidations).observe(name.bytes());
        });
    }
    Ok(held_anything)
}

pub(super) fn remember(ctx: &Ctx, name: &Str) {
    recent::record(ctx, |recent, now| recent.note_key(ctx.db(), name.bytes(), now));
}

/// As [`clear`], and remembers it. The caller serves the key's waiters afterwards.
pub(super) fn carry_out(
    ctx: &Ctx,
    name: &Str,
    key: CacheKey<Write>,
    terms: (Millis, Caps),
    now: Time,
) -> Result<bool> {
    clear(ctx, name, key, terms, now).inspect(|_| remember(ctx, name))
}

/// `DISCARD`. It isn't remembered, since no row has changed, and the fill that follows would be suspect.
#[cold]
pub(super) fn discard(keys: &mut Keyspace, name: &Str, bytes: &[u8], now: Time) -> Result<()> {
    let (ctx, key) = (keys.ctx(), keys.cache(name, Read::Repeated));
    let is_held = matches!(key.content(now), Content::Fresh { value, .. } | Content::Stale { value, .. } if value == bytes);
    let caps = key.caps(now);
    drop(key);
    if is_held {
        // The lease that follows needs memory.
        ctx.check_memory(ctx.flags())?;
        clear(ctx, name, keys.cache(name, Write), (Millis::ZERO, caps), now)?;
    }
    Ok(())
}

pub fn invalidate(call: &mut Call, arguments: &[Str]) -> Result<()> {
    let [name, options @ ..] = arguments else { return Err(Error::Arity) };
    let (soft, length) = cache::invalidate(options)?;
    let (key, now) = (call.keys.cache(name, Write), server::now());
    let mut caps = key.caps(now);
    caps.add_lag(Lag::new(length, soft, now));
    let held_anything = carry_out(call.ctx, name, key, (soft, caps), now)?;
    waiting::after_write(&mut call.keys, READERS, name);
    call.reply.integer(held_anything.into());
    Ok(())
}
