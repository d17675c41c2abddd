//! What a loader says about its lease: `CACHE.ABORT` and `CACHE.EXTEND`.

use super::READERS;
use crate::commands::loads;
use crate::domain::cache::change::Event;
use crate::domain::cache::load::Load;
use crate::domain::cache::token::Token;
use crate::domain::error::{Error, Result};
use crate::domain::limits::load_end::LoadEnd;
use crate::domain::time::Millis;
use crate::host::settings::{LATE_FILL_MS, LEASE_MAX_MS};
use crate::host::{Call, Keyspace, Str, Write, server};
use crate::syntax::{options, values};
use crate::waiting;

fn edit_load(
    keys: &mut Keyspace,
    name: &Str,
    event: Event,
    edit: impl FnOnce(&mut Load) -> bool,
) -> Result<bool> {
    let key = keys.cache(name, Write);
    Ok(key.load()?.is_some() && key.edit_if(event, |entry| entry.load_mut().is_some_and(edit)))
}

fn abort_lease(keys: &mut Keyspace, name: &Str, token: Token, retry: Millis, end: LoadEnd) -> Result<bool> {
    let now = server::now();
    let aborted =
        edit_load(keys, name, Event::Abort, |load| load.abort(token, retry, now, LATE_FILL_MS.millis()))?;
    loads::end(keys.ctx(), name, token, if aborted { end } else { LoadEnd::Outdated }, now);
    Ok(aborted)
}

/// For a lease whose waiter left before it could be told.
pub fn take_back(keys: &mut Keyspace, name: &Str, token: Token) -> Result<()> {
    abort_lease(keys, name, token, Millis::ZERO, LoadEnd::Undelivered).map(drop)
}

pub fn abort(call: &mut Call, arguments: &[Str]) -> Result<()> {
    let [name, token, options @ ..] = arguments else { return Err(Error::Arity) };
    let token = values::token("token", token.bytes())?;
    let retry = options::only_duration(options, "RETRY")?.unwrap_or_default();
    let aborted = abort_lease(&mut call.keys, name, token, retry, LoadEnd::of_abort(retry))?;
    if aborted {
        waiting::after_write(&mut call.keys, READERS, name);
    }
    call.reply.integer(aborted.into());
    Ok(())
}

pub fn extend(call: &mut Call, arguments: &[Str]) -> Result<()> {
    let [name, token, lease] = arguments else { return Err(Error::Arity) };
    let token = values::token("token", token.bytes())?;
    let lease = values::lease("the lease duration", lease.bytes(), LEASE_MAX_MS.millis())?;
    let now = server::now();
    let extended = edit_load(&mut call.keys, name, Event::Extend, |load| load.extend(token, lease, now))?;
    if extended {
        loads::extend(call.ctx, token, now.plus(lease));
        waiting::after_write(&mut call.keys, READERS, name);
    }
    call.reply.integer(extended.into());
    Ok(())
}
