//! `CACHE.SETJ` and `CACHE.SETNULL`.

use super::{READERS, grant_log, jittered, relay};
use crate::commands::loads;
use crate::commands::state::STATE;
use crate::domain::cache::change::Event;
use crate::domain::cache::entry::Entry;
use crate::domain::cache::fill::Condition;
use crate::domain::error::{Error, Result};
use crate::domain::limits::load_end::LoadEnd;
use crate::domain::monitoring::stats::Counter;
use crate::domain::time::{Millis, Time};
use crate::host::cache_key::CacheKey;
use crate::host::settings::{LATE_FILL_MS, NULL_MAX_MS, NULL_MS};
use crate::host::{Call, Str, Write, server};
use crate::syntax::cache;
use crate::waiting;

/// If the condition holds, has `store` write the key with the end of its fresh time. Then it replies.
fn fill(
    call: &mut Call,
    name: &Str,
    condition: Condition,
    (value, fresh): (Option<&Str>, Millis),
    store: impl FnOnce(CacheKey<Write>, Time),
) -> Result<()> {
    let (key, now) = (call.keys.cache(name, Write), server::now());
    let is_accepted = condition.holds(key.exists(), key.load()?, now, LATE_FILL_MS.millis(), |token| {
        loads::claim(call.ctx, token, now)
    });
    if is_accepted {
        store(key, now.plus(fresh));
    } else {
        drop(key);
    }
    let (end, counter) = match is_accepted {
        true => (LoadEnd::Filled, Counter::Fills),
        false => (LoadEnd::Refused, Counter::FillsRefused),
    };
    match condition {
        Condition::WithToken(token) => loads::end(call.ctx, name, token, end, now),
        _ => STATE.with(call.ctx, |state| state.count(name.bytes(), counter)),
    }
    if is_accepted {
        waiting::after_write(&mut call.keys, READERS, name);
    } else if let Condition::WithToken(token) = condition {
        relay::refused_fill(call.ctx, name, token, value);
    }
    if let Condition::WithToken(token) = condition {
        grant_log::forget(call.ctx, token);
    }
    call.reply.optional_integer(is_accepted.then_some(fresh.for_reply()));
    Ok(())
}

pub fn set_value(call: &mut Call, arguments: &[Str]) -> Result<()> {
    let [name, value, options @ ..] = arguments else { return Err(Error::Arity) };
    let request = cache::set_value(options)?;
    let fresh = jittered::fresh_time(call.ctx, request.ttl, request.jitter)?;
    fill(call, name, request.condition, (Some(value), fresh), |key, until| match request.stale {
        Millis::ZERO => key.set_string(value, until),
        stale => {
            key.set_entry(Event::SetValue, Entry::value(value.bytes(), until, until.plus(stale)), Some(value))
        }
    })
}

pub fn set_null(call: &mut Call, arguments: &[Str]) -> Result<()> {
    let [name, options @ ..] = arguments else { return Err(Error::Arity) };
    let request = cache::set_null(options)?;
    let ttl = request.ttl.unwrap_or(NULL_MS.millis());
    let fresh = jittered::at_most(call.ctx, ttl, request.jitter, NULL_MAX_MS.millis())?;
    fill(call, name, request.condition, (None, fresh), |key, until| {
        key.set_entry(Event::SetNull, Entry::Null { until }, None);
    })
}
