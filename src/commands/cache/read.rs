//! `CACHE.GETORMARK`, `CACHE.GETORMARKIF` and `CACHE.GET`.

use super::READERS;
use super::attempt::{Progress, Request};
use super::read_reply::ReadReply;
use super::waiting_read::WaitingRead;
use crate::commands::state::STATE;
use crate::domain::cache::decision;
use crate::domain::error::{Error, Result};
use crate::host::settings::LEASE_MAX_MS;
use crate::host::{Call, Read, Str, server};
use crate::syntax::cache;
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
