//! `CACHE.SETJ` and `CACHE.SETNULL`.

use cacheguard_core::cache::caps::Caps;
use cacheguard_core::cache::entry::Entry;
use cacheguard_core::cache::fill::Condition;
use cacheguard_core::cache::load::Abort;
use cacheguard_core::cache::token::Token;
use cacheguard_core::cache::update::Event;
use cacheguard_core::error::{Error, Result};
use cacheguard_core::lag::Lag;
use cacheguard_core::limits::load_end::LoadEnd;
use cacheguard_core::monitoring::stats::Counter;
use cacheguard_core::syntax::cache::{self, Fill};
use cacheguard_core::tags::history::Outdating;
use cacheguard_core::tags::label::Label;
use cacheguard_core::time::{Millis, Time};

use super::{READERS, awaited_loads, change, grant_log, invalidate, jittered, kept_change, relay};
use crate::commands::state::STATE;
use crate::commands::{loads, recent};
use crate::host::cache_key::CacheKey;
use crate::host::recent::RECENT;
use crate::host::settings::{LATE_FILL_MS, NULL_MAX_MS, NULL_MS, SUSPECT_MS};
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
    fn look_up(ctx: &Ctx, tags: &[&'a [u8]], condition: Condition, now: Time) -> Self {
        if tags.is_empty() {
            return Self::default();
        }
        TAGS.with(ctx, |Tags { history, .. }| {
            // Even for a token, so that the next invalidation is timed later whatever the clock does.
            let written = history.tick(server::now_micros());
            let born = match condition {
                Condition::WithToken(token, _) => {
                    history.judge(ctx.db(), tags, loads::origin(ctx, token), now)
                }
                _ => Ok(written),
            };
            Self {
                lag: history.lag(ctx.db(), tags, now),
                label: born.ok().map(|born| Label { born, is_unswept: false, tags: tags.into() }),
                outdating: born.err(),
            }
        })
    }
}

/// One call of either command.
struct Writing<'a> {
    ctx: &'a Ctx,
    name: &'a Str,
    /// `None` is a null.
    value: Option<&'a Str>,
    request: &'a Fill<'a>,
    tagged: Tagged<'a>,
    fresh: Millis,
    now: Time,
}

impl Writing<'_> {
    fn count(&self, counter: Counter) {
        STATE.with(self.ctx, |state| state.count(self.name.bytes(), counter));
    }

    /// Returns how long it will be fresh, or `None` if it is a write-through that can't be sure of its row.
    #[inline]
    fn store(&self, key: CacheKey<Write>) -> Result<Option<Millis>> {
        let Self { ctx, name, value, request: Fill { condition, tags, .. }, now, .. } = *self;
        let mut caps = if condition.keeps_caps() { key.caps(now) } else { Caps::default() };
        let invalidated = recent::ask(ctx, name.bytes(), tags, *condition, now);
        if let Condition::Closing(change) = *condition {
            let is_open = !change.is_kept() || kept_change::forget(ctx, name, change);
            if !(is_open && Condition::admits_write_through(change, &caps, invalidated)) {
                return change::close(ctx, name, key, (change.id, Millis::ZERO), now).map(|_| None);
            }
            caps.close(change.id);
            invalidate::remember(ctx, name);
        }
        let may_be_old = condition.keeps_caps() && caps.changes.is_empty();
        RECENT
            .with(ctx, |recent| recent.note_write(ctx.db(), name.bytes(), value.map(Str::bytes), may_be_old));
        caps.add_lag(self.tagged.lag);
        caps.is_suspect = condition.is_suspect(invalidated);
        let (fresh, stale) = match caps.is_suspect {
            true => (self.fresh.min(SUSPECT_MS.millis()), Millis::ZERO),
            false => (self.fresh, self.request.stale),
        };
        if caps.is_suspect {
            self.count(Counter::FillsSuspect);
        }
        let (capped, until, label) = (
            if caps.is_empty() { fresh } else { Lag::cap(caps.first(), fresh, now) },
            now.plus(fresh),
            self.tagged.label.as_ref(),
        );
        match value {
            None => key.set_entry(Event::SetNull, Entry::null(until).with_caps(caps), None, label),
            Some(value) if stale == Millis::ZERO && caps.is_empty() && label.is_none() => {
                key.set_string(value, until)
            }
            Some(value) => {
                let entry = Entry::value(value.bytes(), until, until.plus(stale));
                key.set_entry(Event::SetValue, entry.with_caps(caps), Some(value), label);
            }
        }
        Ok(Some(capped))
    }

    #[inline]
    fn end_load(&self, token: Token, is_stored: bool) {
        let Self { ctx, name, value, request, now, .. } = *self;
        loads::end(ctx, name, token, if is_stored { LoadEnd::Filled } else { LoadEnd::Refused }, now);
        if !is_stored {
            // Its row may be older than the lease, and so than what its waiters know of.
            let is_suspect = matches!(request.condition, Condition::WithToken(_, Some(_)));
            relay::refused_fill(ctx, name, token, (value, &request.tags), self.tagged.outdating, is_suspect);
        }
        grant_log::forget(ctx, token);
    }
}

fn fill(call: &mut Call, name: &Str, value: Option<&Str>, request: &Fill, fresh: Millis) -> Result<()> {
    let (ctx, key, now, condition) =
        (call.ctx, call.keys.cache(name, Write), server::now(), request.condition);
    let (claim, late_fill) = (|token| loads::claim(ctx, token, now), LATE_FILL_MS.millis());
    let key_agrees = condition.holds(|| key.holds_anything(now), key.load(now)?, now, late_fill, claim);
    let tagged = Tagged::look_up(ctx, &request.tags, condition, now);
    let writing = Writing { ctx, name, value, request, tagged, fresh, now };
    let stored = match condition {
        _ if key_agrees && writing.tagged.outdating.is_none() => writing.store(key)?,
        // The key knows nothing of the tag, and would keep its waiters until the lease ran out.
        Condition::WithToken(token, _) if key_agrees => {
            key.edit_if(Event::Abort, |entry| entry.abort(claim(token), Abort::Plain, now, late_fill));
            None
        }
        _ => {
            drop(key);
            None
        }
    };
    match condition {
        Condition::WithToken(token, _) => writing.end_load(token, stored.is_some()),
        // No key has checked this token, so its time is trusted for the statistics only if its load is known.
        Condition::SinceLease(token) if loads::origin(ctx, token).ordinal.is_some() => {
            writing.end_load(token, true)
        }
        _ => writing.count(if stored.is_some() { Counter::Fills } else { Counter::FillsRefused }),
    }
    let was_awaited = matches!(condition, Condition::WithToken(token, _) | Condition::SinceLease(token) if awaited_loads::forget(ctx, token.id()));
    if key_agrees || was_awaited {
        waiting::after_write(&mut call.keys, READERS, name);
    }
    call.reply.optional_integer(stored.map(Millis::for_reply));
    Ok(())
}

pub fn set_value(call: &mut Call, arguments: &[Str]) -> Result<()> {
    let [name, value, options @ ..] = arguments else { return Err(Error::Arity) };
    let request = cache::set_value(options)?;
    let fresh = jittered::fresh_time(call.ctx, request.ttl, request.jitter)?;
    fill(call, name, Some(value), &request, fresh)
}

pub fn set_null(call: &mut Call, arguments: &[Str]) -> Result<()> {
    let [name, options @ ..] = arguments else { return Err(Error::Arity) };
    let request = cache::set_null(options)?;
    let ttl = request.ttl.unwrap_or(NULL_MS.millis());
    let fresh = jittered::at_most(call.ctx, ttl, request.jitter, NULL_MAX_MS.millis())?;
    fill(call, name, None, &request, fresh)
}
