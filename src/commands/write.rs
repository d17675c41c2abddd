//! Fills, invalidations, and what a loader says about its lease.

use std::ops::RangeInclusive;

use rand::RngExt;

use super::state::{Ranking, STATE};
use super::waiting;
use crate::domain::change::Event;
use crate::domain::entry::{Content, Entry};
use crate::domain::error::{Error, Result};
use crate::domain::jitter::{self, Jitter};
use crate::domain::load::Load;
use crate::domain::stats::Counter;
use crate::domain::time::{ENDLESS, Millis, Time};
use crate::domain::token::Token;
use crate::host::cache_key::CacheKey;
use crate::host::settings::{JITTER_PERCENT, LATE_FILL_MS, LEASE_MAX_MS, NULL_MAX_MS, NULL_MS};
use crate::host::{Access, Ctx, Str, server};
use crate::syntax::cache::{self, Condition};
use crate::syntax::{options, values};

fn spread(ttl: Millis, jitter: Option<Jitter>) -> Result<RangeInclusive<Millis>> {
    jitter::spread(ttl, jitter.unwrap_or(Jitter::Percent(JITTER_PERCENT.get())))
}

fn draw(range: RangeInclusive<Millis>) -> Millis {
    STATE.with(|state| state.random.random_range(range))
}

fn count(key: &Str, counter: Counter) {
    STATE.with(|state| state.protection.count(state.protection.policies.scope(key.bytes()), counter));
}

/// The query is over, whatever becomes of its result.
fn token_came_back(token: Token, now: Time) {
    STATE.with(|state| state.protection.finish_load(token, now));
    waiting::wake_slot_lines();
}

/// Stores a fresh time of `fresh` through `store` if the condition holds, and replies.
fn fill(
    ctx: &Ctx,
    name: &Str,
    condition: Condition,
    fresh: Millis,
    store: impl FnOnce(CacheKey, Time),
) -> Result<()> {
    let (key, now) = (CacheKey::open(ctx, name, Access::Write), server::now());
    let load = key.load()?;
    let (accepted, token) = match condition {
        Condition::Always => (true, None),
        Condition::IfMissing => (!key.exists(), None),
        Condition::WithToken(token) => {
            token_came_back(token, now);
            (load.is_some_and(|load| load.accepts_fill(token, now, LATE_FILL_MS.get())), Some(token))
        }
    };
    if !accepted {
        count(name, Counter::FillsRefused);
        ctx.reply_nil();
        return Ok(());
    }
    store(key, if fresh == ENDLESS { Time::NEVER } else { now.plus(fresh) });
    STATE.with(|state| {
        state.protection.record(state.protection.policies.scope(name.bytes()), |stats| {
            stats.count(Counter::Fills);
            token.inspect(|token| stats.record_load(now.since(token.granted())));
        });
    });
    waiting::after_cache_write(ctx, name);
    ctx.reply_integer(fresh);
    Ok(())
}

pub fn set_value(ctx: &Ctx, arguments: &[Str]) -> Result<()> {
    let [name, value, options @ ..] = arguments else { return Err(Error::Arity) };
    let request = cache::set_value(options)?;
    let fresh = request.ttl.map(|ttl| spread(ttl, request.jitter)).transpose()?.map_or(ENDLESS, draw);
    fill(ctx, name, request.condition, fresh, |key, until| match request.stale {
        0 => key.set_string(value, until),
        stale => {
            key.set_entry(Event::SetValue, Entry::value(value.bytes(), until, until.plus(stale)), Some(value))
        }
    })
}

pub fn set_null(ctx: &Ctx, arguments: &[Str]) -> Result<()> {
    let [name, options @ ..] = arguments else { return Err(Error::Arity) };
    let request = cache::set_null(options)?;
    let range =
        jitter::capped(spread(request.ttl.unwrap_or(NULL_MS.get()), request.jitter)?, NULL_MAX_MS.get());
    fill(ctx, name, request.condition, draw(range), |key, until| {
        key.set_entry(Event::SetNull, Entry::Null { until }, None);
    })
}

fn edit_load(ctx: &Ctx, name: &Str, event: Event, edit: impl FnOnce(&mut Load) -> bool) -> Result<bool> {
    let key = CacheKey::open(ctx, name, Access::Write);
    Ok(key.load()?.is_some() && key.edit(event, |entry| entry.load_mut().is_some_and(edit)))
}

pub fn abort_lease(ctx: &Ctx, name: &Str, token: Token, retry: Millis) -> Result<bool> {
    let now = server::now();
    let aborted =
        edit_load(ctx, name, Event::Abort, |load| load.abort(token, retry, now, LATE_FILL_MS.get()))?;
    token_came_back(token, now);
    Ok(aborted)
}

pub fn abort(ctx: &Ctx, arguments: &[Str]) -> Result<()> {
    let [name, token, options @ ..] = arguments else { return Err(Error::Arity) };
    let token = values::token("token", token.bytes())?;
    let aborted = abort_lease(ctx, name, token, options::only_duration(options, "RETRY")?.unwrap_or(0))?;
    if aborted {
        count(name, Counter::Aborts);
        waiting::after_cache_write(ctx, name);
    }
    ctx.reply_integer(aborted.into());
    Ok(())
}

pub fn extend(ctx: &Ctx, arguments: &[Str]) -> Result<()> {
    let [name, token, lease] = arguments else { return Err(Error::Arity) };
    let token = values::token("token", token.bytes())?;
    let (lease, now) =
        (values::lease("the lease duration", lease.bytes(), LEASE_MAX_MS.get())?, server::now());
    let extended = edit_load(ctx, name, Event::Extend, |load| load.extend(token, lease, now))?;
    if extended {
        STATE.with(|state| state.protection.extend_load(token, now.plus(lease)));
        // The lease may now end sooner.
        waiting::wake_slot_lines();
        waiting::after_cache_write(ctx, name);
    }
    ctx.reply_integer(extended.into());
    Ok(())
}

pub fn invalidate(ctx: &Ctx, arguments: &[Str]) -> Result<()> {
    let [name, options @ ..] = arguments else { return Err(Error::Arity) };
    let keep = options::only_duration(options, "SOFT")?.unwrap_or(0);
    let (key, now) = (CacheKey::open(ctx, name, Access::Write), server::now());
    key.load()?;
    let held_anything = key.exists();
    if held_anything {
        if keep > 0 && matches!(key.state(now)?.content, Content::Fresh { .. } | Content::Stale { .. }) {
            // An `EXPIRE` may have made the key end before its entry does.
            let keep = keep.min(key.expires().since(now));
            key.edit(Event::Invalidate, |entry| {
                entry.soften(keep, now);
                true
            });
        } else {
            key.delete();
        }
        count(name, Counter::Invalidations);
        STATE.with(|state| state.top(Ranking::Invalidations).observe(name.bytes()));
        waiting::after_cache_write(ctx, name);
    }
    ctx.reply_integer(held_anything.into());
    Ok(())
}

pub fn expire(ctx: &Ctx, arguments: &[Str]) -> Result<()> {
    let [name, options @ ..] = arguments else { return Err(Error::Arity) };
    let (ttl, jitter) = cache::expire(options)?;
    let fresh = draw(spread(ttl, jitter)?);
    let (key, now) = (CacheKey::open(ctx, name, Access::Write), server::now());
    if key.is_string() {
        key.expire_string_at(now.plus(fresh));
    } else if matches!(key.state(now)?.content, Content::Fresh { .. }) {
        key.edit(Event::Expire, |entry| {
            entry.keep_fresh_until(now.plus(fresh));
            true
        });
    } else {
        ctx.reply_nil();
        return Ok(());
    }
    ctx.reply_integer(fresh);
    Ok(())
}
