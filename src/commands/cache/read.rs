//! `CACHE.GETORMARK`, `CACHE.GETORMARKIF`, `CACHE.GET`, `CACHE.READ` and `CACHE.MGET`.

use cacheguard_core::cache::decision::{self, Outcome};
use cacheguard_core::error::{Error, Result};
use cacheguard_core::monitoring::stats::Counter;
use cacheguard_core::syntax::cache;

use super::READERS;
use super::attempt::{Progress, Request};
use super::read_reply::ReadReply;
use super::waiting_read::WaitingRead;
use crate::commands::state::STATE;
use crate::host::settings::LEASE_MAX_MS;
use crate::host::{Call, Read, Str, server};
use crate::waiting::{self, Turn};

pub fn get_or_mark(call: &mut Call, arguments: &[Str]) -> Result<()> {
    let [key, options @ ..] = arguments else { return Err(Error::Arity) };
    run(call, key, &Request { options: cache::read(options, LEASE_MAX_MS.millis())?, gate: None })
}

pub fn get_or_mark_if(call: &mut Call, arguments: &[Str]) -> Result<()> {
    let [key, gate, item, options @ ..] = arguments else { return Err(Error::Arity) };
    let options = cache::read(options, LEASE_MAX_MS.millis())?;
    run(call, key, &Request { options, gate: Some((gate, item.bytes())) })
}

#[inline]
fn run(call: &mut Call, key: &Str, request: &Request) -> Result<()> {
    let mut turn = Turn::of_newcomer();
    loop {
        match request.attempt(&mut call.keys, key, &turn, |reply| reply.send(call.reply))? {
            Progress::Answered => return Ok(()),
            Progress::ServeLineFirst => {
                turn.line_is_unfinished = !waiting::serve_key(&mut call.keys, READERS, key);
                turn.line_was_served = true;
            }
            Progress::Held(hold) => {
                let limit = request.options.block.unwrap_or_default();
                let waiter = WaitingRead::new(&mut call.keys, key, request, turn.now)?;
                waiting::block(call, key, waiter, limit, hold);
                return Ok(());
            }
        }
    }
}

pub fn get(call: &mut Call, arguments: &[Str]) -> Result<()> {
    let [name] = arguments else { return Err(Error::Arity) };
    let (key, now) = (call.keys.cache(name, Read::Counted), server::now());
    let (reply, name) = (ReadReply::of(decision::peek(key.state(now)?.content), now), name.bytes());
    STATE.with(call.ctx, |state| reply.count(state, state.protection.policies.scope(name), name, None));
    reply.send(call.reply);
    Ok(())
}

/// The client asks again after a miss or a stale value, so only that read counts them.
pub fn read(call: &mut Call, arguments: &[Str]) -> Result<()> {
    let [name] = arguments else { return Err(Error::Arity) };
    let (bytes, mut scope) = (name.bytes(), None);
    let find_scope = || scope = STATE.with(call.ctx, |state| state.protection.policies.scope(bytes));
    let key = call.keys.cache_while(name, Read::Counted, find_scope);
    if let Some(value) = key.fresh_value(server::now) {
        STATE.with(call.ctx, |state| ReadReply::HIT.count(state, scope, bytes, None));
        call.reply.bulk(value);
        return Ok(());
    }
    let now = server::now();
    let reply = ReadReply::of(decision::peek(key.state(now)?.content), now);
    if reply.status == Counter::Null {
        STATE.with(call.ctx, |state| reply.count(state, scope, bytes, None));
    }
    reply.send(call.reply);
    Ok(())
}

/// The client asks again for the nils, so only that read counts them.
pub fn get_many(call: &mut Call, names: &[Str]) -> Result<()> {
    let now = server::now();
    call.reply.array(names.len());
    for name in names {
        let key = call.keys.cache(name, Read::Counted);
        let outcome = decision::peek(key.content(now));
        if matches!(outcome, Outcome::Hit { .. } | Outcome::Null { .. }) {
            let (reply, name) = (ReadReply::of(outcome, now), name.bytes());
            STATE.with(call.ctx, |state| {
                reply.count(state, state.protection.policies.scope(name), name, None)
            });
        }
        match outcome {
            Outcome::Hit { value, .. } => call.reply.bulk(value),
            Outcome::Null { .. } => call.reply.integer(0),
            _ => call.reply.nil(),
        }
    }
    Ok(())
}
