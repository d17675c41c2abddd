//! `CACHE.INVALIDATE`.

use cacheguard_core::cache::change::Event;
use cacheguard_core::cache::entry::Entry;
use cacheguard_core::cache::invalidation::{self, Invalidation};
use cacheguard_core::error::{Error, Result};
use cacheguard_core::lag::Lag;
use cacheguard_core::monitoring::stats::Counter;
use cacheguard_core::syntax::cache;

use super::READERS;
use crate::commands::state::{Ranking, STATE};
use crate::host::{Call, Str, Write, server};
use crate::waiting;

pub fn invalidate(call: &mut Call, arguments: &[Str]) -> Result<()> {
    let [name, options @ ..] = arguments else { return Err(Error::Arity) };
    let (soft, length) = cache::invalidate(options)?;
    let (key, now) = (call.keys.cache(name, Write), server::now());
    key.load(now)?;
    let (held_anything, asked) = (key.holds_anything(now), Lag::new(length, soft, now));
    let (exists, pending) = (key.exists(), key.lag(now));
    let is_left_as_it_is = !exists || !held_anything && pending.is_some();
    if is_left_as_it_is && asked.is_none() {
        call.reply.integer(0);
        return Ok(());
    }
    if !exists {
        call.ctx.check_memory(call.ctx.flags())?;
    }
    match (invalidation::decide(soft, now, || key.value_ends(now)), Lag::merge(pending, asked)) {
        (Invalidation::Remove, None) => key.delete(),
        (Invalidation::Remove, lag) => {
            key.set_entry(Event::Invalidate, Entry::VACANT.with_lag(lag), None, None)
        }
        (Invalidation::KeepStale { until }, lag) => key.edit(Event::Invalidate, |entry| {
            entry.soften(until);
            entry.set_lag(lag);
        }),
    }
    if held_anything {
        STATE.with(call.ctx, |state| {
            state.count(name.bytes(), Counter::Invalidations);
            state.top(Ranking::Invalidations).observe(name.bytes());
        });
    }
    waiting::after_write(&mut call.keys, READERS, name);
    call.reply.integer(held_anything.into());
    Ok(())
}
