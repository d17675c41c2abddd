//! `CACHE.POLICY` and `CACHE.DENY`. They change this node's configuration, and are not replicated.

use super::state::STATE;
use super::waiting;
use crate::domain::error::{Error, Result};
use crate::domain::policies::Policy;
use crate::domain::time::Time;
use crate::host::{Ctx, Str, server};
use crate::syntax::{options, policy, values};

pub fn set(ctx: &Ctx, arguments: &[Str]) -> Result<()> {
    let [_, prefix, options @ ..] = arguments else { return Err(Error::Arity) };
    let (prefix, (options, replace)) = (policy::prefix(prefix.bytes())?, policy::options(options)?);
    STATE.with(|state| state.protection.set_policy(prefix, options, replace))?;
    waiting::wake_all();
    ctx.reply_ok();
    Ok(())
}

pub fn delete(ctx: &Ctx, arguments: &[Str]) -> Result<()> {
    let [_, prefix] = arguments else { return Err(Error::Arity) };
    let existed = STATE.with(|state| state.protection.remove_policy(prefix.bytes()));
    waiting::wake_all();
    ctx.reply_integer(existed.into());
    Ok(())
}

fn reply_policy(ctx: &Ctx, Policy { prefix, options, .. }: &Policy) {
    let others = [options.id_range.is_some(), options.fallback.is_some(), options.no_load];
    ctx.reply_map(1 + options.limits().count() + others.into_iter().filter(|is_set| *is_set).count());
    ctx.reply_bulk("prefix");
    ctx.reply_bulk(prefix);
    for (name, count) in options.limits() {
        ctx.reply_bulk(name);
        ctx.reply_integer(count as i64);
    }
    if let Some((min, max)) = options.id_range {
        ctx.reply_bulk("idrange");
        ctx.reply_array(2);
        ctx.reply_integer(min);
        ctx.reply_integer(max);
    }
    if let Some(fallback) = &options.fallback {
        ctx.reply_bulk("fallback");
        ctx.reply_bulk(fallback);
    }
    if options.no_load {
        ctx.reply_bulk("noload");
        ctx.reply_integer(1);
    }
}

pub fn list(ctx: &Ctx, _: &[Str]) -> Result<()> {
    STATE.with(|state| {
        let policies = &state.protection.policies;
        ctx.reply_array(policies.iter().count());
        policies.iter().for_each(|policy| reply_policy(ctx, policy));
    });
    Ok(())
}

pub fn deny(ctx: &Ctx, arguments: &[Str]) -> Result<()> {
    let [_, caller, options @ ..] = arguments else { return Err(Error::Arity) };
    let (caller, [length]) = (values::id("caller", caller.bytes())?, options::scan(options, [("FOR", 1)])?);
    let (length, now) = (length.parse(|text| values::positive_duration("FOR", text))?, server::now());
    STATE.with(|state| {
        state.denials.add(caller, length.map_or(Time::NEVER, |length| now.plus(length)), now)
    })?;
    ctx.reply_ok();
    Ok(())
}

pub fn allow(ctx: &Ctx, arguments: &[Str]) -> Result<()> {
    let [_, caller] = arguments else { return Err(Error::Arity) };
    let caller = values::id("caller", caller.bytes())?;
    ctx.reply_integer(STATE.with(|state| state.denials.remove(caller, server::now())).into());
    Ok(())
}

pub fn list_denied(ctx: &Ctx, _: &[Str]) -> Result<()> {
    let now = server::now();
    let denials = STATE.with(|state| state.denials.list(now));
    ctx.reply_array(denials.len());
    for (caller, ends) in denials {
        ctx.reply_array(2);
        ctx.reply_bulk(caller);
        ctx.reply_integer(ends.left(now));
    }
    Ok(())
}
