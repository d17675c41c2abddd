//! `LOCK.*`.

use super::grants::{self, Undo};
use super::state::STATE;
use super::waiting::{self, Attempt, Hold, Request, Turn};
use crate::domain::error::{Error, Result, invalid};
use crate::domain::queue::{Kind, Party};
use crate::domain::time::Millis;
use crate::host::lock_key::LockKey;
use crate::host::settings::MAX_WAITERS;
use crate::host::{Access, Ctx, OwnedStr, Str, server};
use crate::syntax::lock;

pub struct WaitingLock {
    owner: OwnedStr,
    pub ttl: Millis,
}

enum Progress {
    Granted { fence: i64, was_free: bool, is_shared: bool },
    Held(Hold),
}

/// Grants the lock if it is free or already the owner's, and with it answers every waiter of that owner.
fn try_acquire(ctx: &Ctx, name: &Str, owner: &Str, ttl: Millis, turn: &Turn) -> Result<Progress> {
    let key = LockKey::open(ctx, name, Access::Write);
    let was_free = match key.holder()? {
        // The server removes a key once its time is past, not when it is reached.
        Some(holder) if holder != owner.bytes() => {
            return Ok(Progress::Held(Hold::Until(key.expires().plus(1))));
        }
        holder => holder.is_none(),
    };
    match turn.check_may_write(ctx) {
        Err(Error::Paused) => return Ok(Progress::Held(Hold::Paused)),
        allowed => allowed?,
    }
    let flags = ctx.flags();
    if was_free {
        ctx.check_memory(flags)?;
    }
    let (fence, warns) = STATE.with(|state| {
        let warns = flags.evicts() && !std::mem::replace(&mut state.warned_of_lock_eviction, true);
        (state.fence.next(server::now_micros()), warns)
    });
    if warns {
        server::log_warning(
            "locks are in use under a maxmemory-policy that can evict them; \
             check fencing numbers, or keep locks on a server with noeviction",
        );
    }
    // Each of those answered believes in its own TTL, so the lock gets the longest.
    let others = waiting::answer_same_owner(ctx, name, owner, turn.ticket, fence);
    key.grant(owner, turn.now.plus(ttl.max(others.unwrap_or(0))), fence);
    grants::confirm(ctx, name);
    Ok(Progress::Granted { fence, was_free, is_shared: others.is_some() })
}

impl WaitingLock {
    pub fn attempt(&self, ctx: &Ctx, name: &Str, turn: &Turn) -> Result<Attempt> {
        Ok(match try_acquire(ctx, name, &self.owner, self.ttl, turn)? {
            Progress::Granted { fence, was_free, is_shared } => {
                let undo = (was_free && !is_shared).then(|| Undo::Lock(self.owner.bytes().into()));
                Attempt::Answered(Box::new(move |ctx| ctx.reply_integer(fence)), undo)
            }
            Progress::Held(_) if turn.is_last => Attempt::Answered(Box::new(Ctx::reply_nil), None),
            Progress::Held(hold) => Attempt::Held(hold),
        })
    }
}

pub fn acquire(ctx: &Ctx, arguments: &[Str]) -> Result<()> {
    let [name, owner, options @ ..] = arguments else { return Err(Error::Arity) };
    let (owner_bytes, (ttl, block)) = (lock::owner(owner.bytes())?, lock::acquire(options)?);
    waiting::serve_key(ctx, Kind::Lock, name);
    match try_acquire(ctx, name, owner, ttl, &Turn::of_newcomer())? {
        Progress::Granted { fence, .. } => {
            // The holder may have shortened its TTL.
            waiting::serve_key(ctx, Kind::Lock, name);
            ctx.reply_integer(fence);
        }
        Progress::Held(_) if block.is_none() || !ctx.flags().may_block() => ctx.reply_nil(),
        Progress::Held(hold) if waiting::has_room(Kind::Lock) => {
            let request = Request::Lock(WaitingLock { owner: OwnedStr::new(owner_bytes), ttl });
            waiting::block(ctx, name, request, block, hold, |place| {
                Some(Party::Owner(place, owner_bytes.into()))
            });
        }
        Progress::Held(_) => {
            let limit = MAX_WAITERS.get();
            return Err(invalid!("max-waiters ({limit}) callers already wait for locks; retry later"));
        }
    }
    Ok(())
}

/// Runs `change` if the owner holds the lock, and returns whether it does.
pub fn if_held(ctx: &Ctx, name: &Str, owner: &[u8], change: impl FnOnce(LockKey)) -> Result<bool> {
    let key = LockKey::open(ctx, name, Access::Write);
    let holds = key.holder()? == Some(owner);
    if holds {
        change(key);
        grants::confirm(ctx, name);
    }
    Ok(holds)
}

fn change_as_owner(ctx: &Ctx, name: &Str, owner: &Str, change: impl FnOnce(LockKey)) -> Result<()> {
    let holds = if_held(ctx, name, lock::owner(owner.bytes())?, change)?;
    // Even inside a transaction, so that a `SET NX` later in it can't overtake the waiters.
    waiting::serve_key(ctx, Kind::Lock, name);
    ctx.reply_integer(holds.into());
    Ok(())
}

pub fn extend(ctx: &Ctx, arguments: &[Str]) -> Result<()> {
    let [name, owner, options @ ..] = arguments else { return Err(Error::Arity) };
    let expires = server::now().plus(lock::extend(options)?);
    change_as_owner(ctx, name, owner, |key| key.extend(expires))
}

pub fn release(ctx: &Ctx, arguments: &[Str]) -> Result<()> {
    let [name, owner] = arguments else { return Err(Error::Arity) };
    change_as_owner(ctx, name, owner, |key| key.release())
}

pub fn info(ctx: &Ctx, arguments: &[Str]) -> Result<()> {
    let [name] = arguments else { return Err(Error::Arity) };
    let key = LockKey::open(ctx, name, Access::Peek);
    let Some(holder) = key.holder()? else {
        ctx.reply_nil();
        return Ok(());
    };
    ctx.reply_map(3);
    ctx.reply_bulk("owner");
    ctx.reply_bulk(holder);
    ctx.reply_bulk("ttl_ms");
    ctx.reply_integer(key.expires().left(server::now()));
    ctx.reply_bulk("waiters");
    ctx.reply_integer(waiting::line_length(ctx, Kind::Lock, name) as i64);
    Ok(())
}
