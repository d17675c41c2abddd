//! `CACHE.ABORT`.

use cacheguard_core::error::{Error, Result};
use cacheguard_core::limits::load_end::LoadEnd;
use cacheguard_core::syntax::{cache, values};

use super::{READERS, awaited_loads, lease, waiting_read};
use crate::host::settings::LEASE_MAX_MS;
use crate::host::{Call, Str};
use crate::waiting;

pub fn abort(call: &mut Call, arguments: &[Str]) -> Result<()> {
    let [name, token, options @ ..] = arguments else { return Err(Error::Arity) };
    let (token, how) =
        (values::token("token", token.bytes())?, cache::abort(options, LEASE_MAX_MS.millis())?);
    let aborted = lease::give_up(&mut call.keys, name, token, how, LoadEnd::of_abort(how))?;
    let is_line_released = !aborted && waiting_read::release_first(call.ctx, name);
    if awaited_loads::forget(call.ctx, token.id()) || aborted || is_line_released {
        waiting::after_write(&mut call.keys, READERS, name);
    }
    call.reply.integer(aborted.into());
    Ok(())
}
