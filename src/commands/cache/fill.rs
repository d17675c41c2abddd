//! `CACHE.SETJ` and `CACHE.SETNULL`.

use cacheguard_core::cache::change::Event;
use cacheguard_core::cache::entry::Entry;
use cacheguard_core::cache::fill::Condition;
use cacheguard_core::cache::load::Abort;
use cacheguard_core::error::{Error, Result};
use cacheguard_core::lag::Lag;
use cacheguard_core::limits::load_end::LoadEnd;
use cacheguard_core::monitoring::stats::Counter;
use cacheguard_core::syntax::cache::{self, Fill};
use cacheguard_core::tags::history::Outdating;
use cacheguard_core::tags::label::Label;
use cacheguard_core::time::{Millis, Time};

use super::{READERS, grant_log, jittered, relay};
use crate::commands::loads;
use crate::commands::state::STATE;
use crate::host::cache_key::CacheKey;
use crate::host::settings::{LATE_FILL_MS, NULL_MAX_MS, NULL_MS};
use crate::host::tags::{TAGS, Tags};
use crate::host::{Call, Ctx, Str, Write, server};
use crate::waiting;

/// What a fill's tags have been through.
#[derive(Default)]
struct Tagged<'a> {
    /// `None` without tags, and for an outdated fill.
    label: Option<Label<'a>>,
    lag: Option<Lag>,
    outdating: Option<Outdating>,
}

impl<'a> Tagged<'a> {
    #[inline]
    fn look_up(ctx: &Ctx, tags: Vec<&'a [u8]>, condition: Condition, now: Time) -> Self {
        if tags.is_empty() {
            return Self::default();
        }
        TAGS.with(ctx, |Tags { history, .. }| {
            // Even for a token, so that the next invalidation is stamped later whatever the clock does.
            let written = history.tick(server::now_micros());
            let born = match condition {
                Condition::WithToken(token) => history.judge(ctx.db(), &tags, loads::origin(ctx, token), now),
                Condition::Always | Condition::IfMissing => Ok(written),
            };
            Self {
                lag: history.lag(ctx.db(), &tags, now),
                label: born.ok().map(|born| Label { born, is_unswept: false, tags }),
                outdating: born.err(),
            }
        })
    }
}

/// No `value` is a null.
fn store(key: CacheKey<Write>, value: Option<&Str>, until: Time, stale: Millis, tagged: &Tagged) {
    let (lag, label) = (tagged.lag, tagged.label.as_ref());
    match value {
        None => key.set_entry(Event::SetNull, Entry::null(until).with_lag(lag), None, label),
        Some(value) if stale == Millis::ZERO && lag.is_none() && label.is_none() => {
            key.set_string(value, until)
        }
        Some(value) => {
            let entry = Entry::value(value.bytes(), until, until.plus(stale));
            key.set_entry(Event::SetValue, entry.with_lag(lag), Some(value), label);
        }
    }
}

fn fill(call: &mut Call, name: &Str, value: Option<&Str>, request: Fill, fresh: Millis) -> Result<()> {
    let (ctx, key, now) = (call.ctx, call.keys.cache(name, Write), server::now());
    let Fill { condition, stale, tags, .. } = request;
    let (claim, late_fill) = (|token| loads::claim(ctx, token, now), LATE_FILL_MS.millis());
    let key_agrees = condition.holds(|| key.holds_anything(now), key.load(now)?, now, late_fill, claim);
    let mut tagged = Tagged::look_up(ctx, tags, condition, now);
    tagged.lag = Lag::merge(tagged.lag, condition.keeps_lag().then(|| key.lag(now)).flatten());
    let is_accepted = key_agrees && tagged.outdating.is_none();
    match condition {
        _ if is_accepted => store(key, value, now.plus(fresh), stale, &tagged),
        // The key knows nothing of the tag, and would keep its waiters until the lease ran out.
        Condition::WithToken(token) if key_agrees => {
            key.edit_if(Event::Abort, |entry| entry.abort(claim(token), Abort::Plain, now, late_fill));
        }
        _ => drop(key),
    }
    let (end, counter) = if is_accepted {
        (LoadEnd::Filled, Counter::Fills)
    } else {
        (LoadEnd::Refused, Counter::FillsRefused)
    };
    if let Condition::WithToken(token) = condition {
        loads::end(ctx, name, token, end, now);
        if !is_accepted {
            relay::refused_fill(ctx, name, token, value, tagged.outdating);
        }
        grant_log::forget(ctx, token);
    } else {
        STATE.with(ctx, |state| state.count(name.bytes(), counter));
    }
    if key_agrees {
        waiting::after_write(&mut call.keys, READERS, name);
    }
    call.reply.optional_integer(is_accepted.then_some(Lag::cap(tagged.lag, fresh, now).for_reply()));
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
