//! `CACHE.INVALIDATE`.

use super::READERS;
use crate::commands::state::{Ranking, STATE};
use crate::domain::cache::change::Event;
use crate::domain::cache::invalidation::{self, Invalidation};
use crate::domain::error::{Error, Result};
use crate::domain::monitoring::stats::Counter;
use crate::host::{Call, Str, Write, server};
use crate::syntax::options;
use crate::waiting;

pub fn invalidate(call: &mut Call, arguments: &[Str]) -> Result<()> {
    let [name, options @ ..] = arguments else { return Err(Error::Arity) };
    let soft = options::only_duration(options, "SOFT")?.unwrap_or_default();
    let (key, now) = (call.keys.cache(name, Write), server::now());
    key.load()?;
    if !key.exists() {
        call.reply.integer(0);
        return Ok(());
    }
    match invalidation::decide(soft, now, || key.value_ends(now)) {
        Invalidation::Remove => key.delete(),
        Invalidation::KeepStale { until } => key.edit(Event::Invalidate, |entry| entry.soften(until)),
    }
    STATE.with(call.ctx, |state| {
        state.count(name.bytes(), Counter::Invalidations);
        state.top(Ranking::Invalidations).observe(name.bytes());
    });
    waiting::after_write(&mut call.keys, READERS, name);
    call.reply.integer(1);
    Ok(())
}
