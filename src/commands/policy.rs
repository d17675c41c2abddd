//! `CACHE.POLICY` and `CACHE.DENY`. They change this node's configuration, and are not replicated.

use cacheguard_core::error::{Error, Result};
use cacheguard_core::limits::policies::Policy;
use cacheguard_core::syntax::{options, policy, values};
use cacheguard_core::time::Time;

use super::slots;
use super::state::STATE;
use crate::host::{Call, Replier, Str, server};
use crate::waiting;

pub fn set(call: &mut Call, arguments: &[Str]) -> Result<()> {
    let [_, prefix, options @ ..] = arguments else { return Err(Error::Arity) };
    let (prefix, (options, replace)) = (policy::prefix(prefix.bytes())?, policy::options(options)?);
    STATE.with(call.ctx, |state| state.protection.policies.set(prefix, options, replace))?;
    slots::learn(call.ctx);
    waiting::wake_all(call.ctx);
    call.reply.ok();
    Ok(())
}

pub fn delete(call: &mut Call, arguments: &[Str]) -> Result<()> {
    let [_, prefix] = arguments else { return Err(Error::Arity) };
    let existed = STATE.with(call.ctx, |state| state.protection.policies.remove(prefix.bytes()));
    waiting::wake_all(call.ctx);
    call.reply.integer(existed.into());
    Ok(())
}

fn reply_policy(reply: &Replier, Policy { prefix, options, .. }: &Policy) {
    let others = [options.id_range.is_some(), options.fallback.is_some()];
    let count = options.limits().count() + options.durations().count() + options.flags().count();
    reply.map(1 + count + others.into_iter().filter(|is_set| *is_set).count());
    reply.bulk("prefix");
    reply.bulk(prefix);
    for (name, count) in options.limits() {
        reply.bulk(name);
        reply.integer(count as i64);
    }
    if let Some((min, max)) = options.id_range {
        reply.bulk("idrange");
        reply.array(2);
        reply.integer(min);
        reply.integer(max);
    }
    if let Some(fallback) = &options.fallback {
        reply.bulk("fallback");
        reply.bulk(fallback);
    }
    for (name, time) in options.durations() {
        reply.bulk(name);
        reply.integer(time.0);
    }
    for name in options.flags() {
        reply.bulk(name);
        reply.integer(1);
    }
}

pub fn list(call: &mut Call, _: &[Str]) -> Result<()> {
    STATE.with(call.ctx, |state| {
        let policies = &state.protection.policies;
        call.reply.array(policies.iter().count());
        policies.iter().for_each(|policy| reply_policy(call.reply, policy));
    });
    Ok(())
}

pub fn deny(call: &mut Call, arguments: &[Str]) -> Result<()> {
    let [_, caller, options @ ..] = arguments else { return Err(Error::Arity) };
    let (caller, [length]) = (values::id("caller", caller.bytes())?, options::scan(options, [("FOR", 1)])?);
    let (length, now) = (length.parse(|text| values::positive_duration("FOR", text))?, server::now());
    STATE.with(call.ctx, |state| {
        state.denials.add(caller, length.map_or(Time::NEVER, |length| now.plus(length)), now)
    })?;
    waiting::wake_all(call.ctx);
    call.reply.ok();
    Ok(())
}

pub fn allow(call: &mut Call, arguments: &[Str]) -> Result<()> {
    let [_, caller] = arguments else { return Err(Error::Arity) };
    let caller = values::id("caller", caller.bytes())?;
    call.reply.integer(STATE.with(call.ctx, |state| state.denials.remove(caller, server::now())).into());
    Ok(())
}

pub fn list_denied(call: &mut Call, _: &[Str]) -> Result<()> {
    let now = server::now();
    let denials = STATE.with(call.ctx, |state| state.denials.list(now));
    call.reply.array(denials.len());
    for (caller, ends) in denials {
        call.reply.array(2);
        call.reply.bulk(caller);
        call.reply.integer(ends.left(now).for_reply());
    }
    Ok(())
}
