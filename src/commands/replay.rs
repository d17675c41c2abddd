//! Commands that a primary sends to its replicas and its AOF. Clients are refused.

use cacheguard_core::cache::update::Update;
use cacheguard_core::error::{Error, Result};
use cacheguard_core::syntax::values;
use cacheguard_core::time::Time;

use super::state::STATE;
use super::tags;
use crate::host::{Call, Str, Write};

fn refuse_clients(call: &Call) -> Result<()> {
    if call.ctx.flags().is_replayed() { Ok(()) } else { Err(Error::Internal) }
}

pub fn sync_entry(call: &mut Call, arguments: &[Str]) -> Result<()> {
    refuse_clients(call)?;
    let [name, update, value @ ..] = arguments else { return Err(Error::Arity) };
    let update = Update::decode(update.bytes())?;
    call.keys.cache(name, Write).apply(update, value.first());
    call.reply.ok();
    Ok(())
}

pub fn sync_plain(call: &mut Call, arguments: &[Str]) -> Result<()> {
    refuse_clients(call)?;
    match arguments {
        [name] => call.keys.cache(name, Write).delete(),
        [name, value, expires] => {
            let expires = Time(values::integer("expires", expires.bytes())?);
            call.keys.cache(name, Write).set_string(value, expires);
        }
        _ => return Err(Error::Arity),
    }
    call.reply.ok();
    Ok(())
}

pub fn sync_tag(call: &mut Call, arguments: &[Str]) -> Result<()> {
    refuse_clients(call)?;
    tags::invalidate::repeat(call, arguments)
}

pub fn sync_lock(call: &mut Call, arguments: &[Str]) -> Result<()> {
    refuse_clients(call)?;
    let [name, owner, expires, fence] = arguments else { return Err(Error::Arity) };
    let (expires, fence) =
        (values::integer("expires", expires.bytes())?, values::integer("fence", fence.bytes())?);
    STATE.with(call.ctx, |state| state.fence.learn(fence));
    call.keys.lock(name, Write).grant(owner, Time(expires), fence);
    call.reply.ok();
    Ok(())
}
