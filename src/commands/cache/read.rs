//! `CACHE.GETORMARK`, `CACHE.GETORMARKIF`, `CACHE.GET`, `CACHE.READ` and `CACHE.MGET`.

use cacheguard_core::cache::decision::{self, Outcome};
use cacheguard_core::error::{Error, Result};
use cacheguard_core::monitoring::stats::Counter;
use cacheguard_core::syntax::cache;

use super::attempt::{Progress, Request};
use super::read_reply::ReadReply;
use super::waiting_read::WaitingRead;
use super::{READERS, invalidate};
use crate::commands::recent;
use crate::commands::state::{STATE, State};
use crate::host::settings::LEASE_MAX_MS;
use crate::host::{Call, InServer, Read, Replier, Str, server};
use crate::waiting::{self, Turn};

pub fn get_or_mark(call: &mut Call, arguments: &[Str]) -> Result<()> {
    let [key, options @ ..] = arguments else { return Err(Error::Arity) };
    run(call, key, &Request::new(cache::read(options, LEASE_MAX_MS.millis())?, None))
}

pub fn get_or_mark_if(call: &mut Call, arguments: &[Str]) -> Result<()> {
    let [key, gate, item, options @ ..] = arguments else { return Err(Error::Arity) };
    let options = cache::read(options, LEASE_MAX_MS.millis())?;
    run(call, key, &Request::new(options, Some((gate, item.bytes()))))
}

/// Not for a denied caller, nor where the value is the only copy.
fn may_discard(call: &Call, key: &Str, request: &Request, turn: &Turn) -> bool {
    STATE.with(call.ctx, |State { denials, protection, .. }| {
        !protection.policies.rules(protection.policies.scope(key.bytes())).no_load
            && request.options.caller.is_none_or(|id| denials.left(id, turn.now).is_none())
    })
}

#[inline]
fn run(call: &mut Call, key: &Str, request: &Request) -> Result<()> {
    let mut turn = Turn::of_newcomer();
    if let Some(bytes) = request.options.discard.filter(|_| may_discard(call, key, request, &turn)) {
        invalidate::discard(&mut call.keys, key, bytes, turn.now)?;
    }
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

/// A caller that has no fresh value may go on to query and write, and can then say since when.
#[inline]
fn send_stamped(reply: &ReadReply, server: &InServer, to: &Replier) {
    let needs_one = matches!(reply.status, Counter::Miss | Counter::Stale);
    reply.send_with(to, needs_one.then(|| recent::stamp(server).to_text()));
}

pub fn get(call: &mut Call, arguments: &[Str]) -> Result<()> {
    let [name] = arguments else { return Err(Error::Arity) };
    let (key, now) = (call.keys.cache(name, Read::Counted), server::now());
    let (reply, name) = (ReadReply::of(decision::peek(key.state(now)?.content), now), name.bytes());
    STATE.with(call.ctx, |state| reply.count(state, state.protection.policies.scope(name), name, None));
    send_stamped(&reply, call.ctx, call.reply);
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
    send_stamped(&reply, call.ctx, call.reply);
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
