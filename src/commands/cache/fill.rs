//! `CACHE.SETJ` and `CACHE.SETNULL`.

use super::{READERS, grant_log, jittered, relay};
use crate::commands::loads;
use crate::commands::state::STATE;
use crate::domain::cache::change::Event;
use crate::domain::cache::entry::Entry;
use crate::domain::cache::fill::Condition;
use crate::domain::cache::lag::Lag;
use crate::domain::error::{Error, Result};
use crate::domain::limits::load_end::LoadEnd;
use crate::domain::monitoring::stats::Counter;
use crate::domain::time::{Millis, Time};
use crate::host::cache_key::CacheKey;
use crate::host::settings::{LATE_FILL_MS, NULL_MAX_MS, NULL_MS};
use crate::host::{Call, Str, Write, server};
use crate::syntax::cache::{self, Fill};
use crate::waiting;

/// No `value` is a null.
fn store(key: CacheKey<Write>, value: Option<&Str>, until: Time, stale: Millis, lag: Option<Lag>) {
    match value {
        None => key.set_entry(Event::SetNull, Entry::Null { until }.with_lag(lag), None),
        Some(value) if stale == Millis::ZERO && lag.is_none() => key.set_string(value, until),
        Some(value) => {
            let entry = Entry::value(value.bytes(), until, until.plus(stale));
            key.set_entry(Event::SetValue, entry.with_lag(lag), Some(value));
        }
    }
}

fn fill(call: &mut Call, name: &Str, value: Option<&Str>, request: Fill, fresh: Millis) -> Result<()> {
    let (ctx, key, now) = (call.ctx, call.keys.cache(name, Write), server::now());
    let Fill { condition, stale, .. } = request;
    let claim = |token| loads::claim(ctx, token, now);
    let is_accepted =
        condition.holds(|| key.holds_anything(now), key.load(now)?, now, LATE_FILL_MS.millis(), claim);
    let lag = condition.keeps_lag().then(|| key.lag(now)).flatten();
    let (end, counter) = if is_accepted {
        store(key, value, now.plus(fresh), stale, lag);
        (LoadEnd::Filled, Counter::Fills)
    } else {
        drop(key);
        (LoadEnd::Refused, Counter::FillsRefused)
    };
    if let Condition::WithToken(token) = condition {
        loads::end(ctx, name, token, end, now);
        if !is_accepted {
            relay::refused_fill(ctx, name, token, value);
        }
        grant_log::forget(ctx, token);
    } else {
        STATE.with(ctx, |state| state.count(name.bytes(), counter));
    }
    if is_accepted {
        waiting::after_write(&mut call.keys, READERS, name);
    }
    call.reply.optional_integer(is_accepted.then_some(Lag::cap(lag, fresh, now).for_reply()));
    Ok(())
}

pub fn set_value(call: &mut Call, arguments: &[Str]) -> Result<()> {
    let [name, value, options @ ..] = arguments else { return Err(Error::Arity) };
    let request = cache::set_value(options)?;
    let fresh = jittered::fresh_time(call.ctx, request.ttl, request.jitter)?;
    fill(call, name, Some(value), request, fresh)
}

pub fn set_null(call: &mut Call, arguments: &[Str]) -> Result<()> {
    let [name, options @ ..] = arguments else { return Err(Error::Arity) };
    let request = cache::set_null(options)?;
    let ttl = request.ttl.unwrap_or(NULL_MS.millis());
    let fresh = jittered::at_most(call.ctx, ttl, request.jitter, NULL_MAX_MS.millis())?;
    fill(call, name, None, request, fresh)
}
