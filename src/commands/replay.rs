//! Commands that a primary sends to its replicas and its AOF. Clients are refused.

use super::state::STATE;
use crate::domain::change::Change;
use crate::domain::error::{Error, Result, invalid};
use crate::domain::time::Time;
use crate::host::cache_key::CacheKey;
use crate::host::filter_key::FilterKey;
use crate::host::lock_key::LockKey;
use crate::host::{Access, Ctx, Str, server};
use crate::syntax::values;

fn refuse_unless(is_internal: bool) -> Result<()> {
    if is_internal { Ok(()) } else { Err(invalid!("this command is internal to cacheguard's replication")) }
}

pub fn sync_entry(ctx: &Ctx, arguments: &[Str]) -> Result<()> {
    refuse_unless(ctx.flags().is_replayed())?;
    let [name, change, value @ ..] = arguments else { return Err(Error::Arity) };
    let change = Change::decode(change.bytes())?;
    CacheKey::open(ctx, name, Access::Write).apply(change, value.first());
    ctx.reply_ok();
    Ok(())
}

pub fn sync_lock(ctx: &Ctx, arguments: &[Str]) -> Result<()> {
    refuse_unless(ctx.flags().is_replayed())?;
    let [name, owner, expires, fence] = arguments else { return Err(Error::Arity) };
    let (expires, fence) =
        (values::integer("expires", expires.bytes())?, values::integer("fence", fence.bytes())?);
    STATE.with(|state| state.fence.learn(fence));
    LockKey::open(ctx, name, Access::Write).grant(owner, Time(expires), fence);
    ctx.reply_ok();
    Ok(())
}

pub fn unmark_filter(ctx: &Ctx, arguments: &[Str]) -> Result<()> {
    refuse_unless(ctx.flags().is_replayed())?;
    let [name] = arguments else { return Err(Error::Arity) };
    FilterKey::write(ctx, name, |key| key.set_ready(false));
    ctx.reply_ok();
    Ok(())
}

pub fn probe(ctx: &Ctx, _: &[Str]) -> Result<()> {
    refuse_unless(server::is_probing())?;
    ctx.reply_ok();
    Ok(())
}
