//! Giving up a lease, and `CACHE.EXTEND`.

use cacheguard_core::cache::entry::Entry;
use cacheguard_core::cache::load::Abort;
use cacheguard_core::cache::token::Token;
use cacheguard_core::cache::update::Event;
use cacheguard_core::error::{Error, Result};
use cacheguard_core::limits::load_end::LoadEnd;
use cacheguard_core::syntax::values;
use cacheguard_core::time::Time;

use super::{READERS, awaited_loads};
use crate::commands::loads;
use crate::host::settings::{LATE_FILL_MS, LEASE_MAX_MS};
use crate::host::{Call, Keyspace, Str, Write, server};
use crate::waiting;

/// Runs `edit` if the key has leases, and returns whether that changed them.
fn edit_leases(
    keys: &mut Keyspace,
    name: &Str,
    (event, now): (Event, Time),
    edit: impl FnOnce(&mut Entry) -> bool,
) -> Result<bool> {
    let key = keys.cache(name, Write);
    Ok(key.load(now)?.is_some() && key.edit_if(event, edit))
}

pub(super) fn give_up(
    keys: &mut Keyspace,
    name: &Str,
    token: Token,
    how: Abort,
    end: LoadEnd,
) -> Result<bool> {
    let (ctx, now) = (keys.ctx(), server::now());
    let claim = loads::claim(ctx, token, now);
    let aborted = edit_leases(keys, name, (Event::Abort, now), |entry| {
        entry.abort(claim, how, now, LATE_FILL_MS.millis())
    })?;
    loads::end(ctx, name, token, if aborted { end } else { LoadEnd::Outdated(how) }, now);
    Ok(aborted)
}

/// For a lease whose waiter left before it could be told.
pub fn take_back(keys: &mut Keyspace, name: &Str, token: Token) -> Result<()> {
    awaited_loads::forget(keys.ctx(), token.id());
    give_up(keys, name, token, Abort::Plain, LoadEnd::Undelivered).map(drop)
}

pub fn extend(call: &mut Call, arguments: &[Str]) -> Result<()> {
    let [name, token, lease] = arguments else { return Err(Error::Arity) };
    let token = values::token("token", token.bytes())?;
    let lease = values::lease("the lease duration", lease.bytes(), LEASE_MAX_MS.millis())?;
    let now = server::now();
    let claim = loads::claim(call.ctx, token, now);
    let extended = edit_leases(&mut call.keys, name, (Event::Extend, now), |entry| {
        entry.load_mut().is_some_and(|load| load.extend(claim, lease, now, LATE_FILL_MS.millis()))
    })?;
    if extended {
        loads::extend(call.ctx, token, now.plus(lease));
        waiting::after_write(&mut call.keys, READERS, name);
    }
    call.reply.integer(extended.into());
    Ok(())
}
