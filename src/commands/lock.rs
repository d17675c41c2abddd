//! `LOCK.*`.

use cacheguard_core::error::{Error, Result, invalid};
use cacheguard_core::locks::{self, LockDecision};
use cacheguard_core::syntax::lock;
use cacheguard_core::time::Millis;

use super::state::STATE;
use crate::host::blocking::Reply;
use crate::host::events::Watch;
use crate::host::lock_key::LockKey;
use crate::host::settings::MAX_WAITERS;
use crate::host::{Call, Ctx, Flags, Keyspace, OwnedStr, Read, Str, Write, server};
use crate::waiting::{self, Attempt, Badge, Hold, Kind, Turn, ValueCopy, Waitable};

/// A lock is a plain string, so only a subscription tells that it was deleted or has expired.
pub const LOCKERS: Kind = Kind { name: "lockers", watch: Some(Watch::Removals) };

struct WaitingLock {
    owner: OwnedStr,
    ttl: Millis,
}

enum Progress {
    Granted { fence: i64, may_be_taken_back: bool },
    Held(Hold),
}

fn fence_reply(fence: i64) -> Reply {
    Box::new(move |reply| reply.integer(fence))
}

fn warn_once_of_eviction(ctx: &Ctx, flags: Flags) {
    if flags.evicts() && !STATE.with(ctx, |state| std::mem::replace(&mut state.warned_of_lock_eviction, true))
    {
        server::log_warning(
            "locks are in use under a maxmemory-policy that can evict them; \
             check fencing numbers, or keep locks on a server with noeviction",
        );
    }
}

/// The owner may have retried on another connection, and so know that it holds the lock. A grant that
/// failed to reach its first connection must then stay.
fn note_owner_knows(ctx: &Ctx, name: &Str) {
    waiting::keep_grants(ctx, LOCKERS, name);
}

fn try_acquire(keys: &mut Keyspace, name: &Str, owner: &Str, ttl: Millis, turn: &Turn) -> Result<Progress> {
    let (ctx, key) = (keys.ctx(), keys.lock(name, Write));
    let decision = locks::decide(key.holder()?, owner.bytes());
    if let LockDecision::Wait { until } = decision {
        return Ok(Progress::Held(Hold::Until(until)));
    }
    match turn.check_may_write(ctx) {
        Err(Error::Paused) => return Ok(Progress::Held(Hold::Paused)),
        allowed => allowed?,
    }
    let flags = ctx.flags();
    if decision == LockDecision::Take {
        ctx.check_memory(flags)?;
    }
    warn_once_of_eviction(ctx, flags);
    let fence = STATE.with(ctx, |state| state.fence.next(server::now_micros()));
    let others =
        waiting::answer_badged::<WaitingLock>(ctx, (LOCKERS, name), owner.bytes(), turn.ticket, || {
            fence_reply(fence)
        });
    let their_ttls: Vec<_> = others.iter().map(|other| other.ttl).collect();
    key.grant(owner, turn.now.plus(locks::shared_ttl(ttl, &their_ttls)), fence);
    note_owner_knows(ctx, name);
    Ok(Progress::Granted { fence, may_be_taken_back: decision.may_be_taken_back(others.len()) })
}

impl Waitable for WaitingLock {
    fn kind(&self) -> Kind {
        LOCKERS
    }

    fn badges(&self) -> Vec<Badge> {
        vec![Badge::InLine(self.owner.bytes().into())]
    }

    fn heap_bytes(&self) -> usize {
        2 * self.owner.bytes().len()
    }

    fn attempt(&self, keys: &mut Keyspace, name: &Str, turn: &Turn, _: &mut ValueCopy) -> Result<Attempt> {
        Ok(match try_acquire(keys, name, &self.owner, self.ttl, turn)? {
            Progress::Granted { fence, may_be_taken_back: true } => {
                let owner = self.owner.bytes().to_vec();
                Attempt::Granted(
                    fence_reply(fence),
                    Box::new(move |keys, name| if_held(keys, name, &owner, |key| key.take_back()).map(drop)),
                )
            }
            Progress::Granted { fence, .. } => Attempt::Answered(fence_reply(fence)),
            Progress::Held(_) if turn.is_last => Attempt::Answered(Box::new(|reply| reply.nil())),
            Progress::Held(hold) => Attempt::Held(hold),
        })
    }
}

pub fn acquire(call: &mut Call, arguments: &[Str]) -> Result<()> {
    let [name, owner, options @ ..] = arguments else { return Err(Error::Arity) };
    let (owner_bytes, (ttl, block)) = (lock::owner(owner.bytes())?, lock::acquire(options)?);
    waiting::serve_key(&mut call.keys, LOCKERS, name);
    match try_acquire(&mut call.keys, name, owner, ttl, &Turn::of_newcomer())? {
        Progress::Granted { fence, .. } => {
            // The holder may have shortened its TTL, and the waiters must then be woken sooner.
            waiting::serve_key(&mut call.keys, LOCKERS, name);
            call.reply.integer(fence);
        }
        Progress::Held(hold) => match block.filter(|_| call.ctx.flags().may_block()) {
            None => call.reply.nil(),
            Some(limit) if waiting::has_room(call.ctx, LOCKERS) => {
                waiting::block(
                    call,
                    name,
                    WaitingLock { owner: OwnedStr::new(owner_bytes), ttl },
                    limit,
                    hold,
                );
            }
            Some(_) => {
                let limit = MAX_WAITERS.get();
                return Err(invalid!("max-waiters ({limit}) callers already wait for locks; retry later"));
            }
        },
    }
    Ok(())
}

/// Runs `change` if the owner holds the lock, and returns whether it does.
fn if_held(
    keys: &mut Keyspace,
    name: &Str,
    owner: &[u8],
    change: impl FnOnce(LockKey<Write>),
) -> Result<bool> {
    let (ctx, key) = (keys.ctx(), keys.lock(name, Write));
    let holds = key.owner()? == Some(owner);
    if holds {
        change(key);
        note_owner_knows(ctx, name);
    }
    Ok(holds)
}

fn change_as_owner(
    call: &mut Call,
    name: &Str,
    owner: &Str,
    change: impl FnOnce(LockKey<Write>),
) -> Result<()> {
    let holds = if_held(&mut call.keys, name, lock::owner(owner.bytes())?, change)?;
    // Even inside a transaction, so that a `SET NX` later in it can't overtake the waiters.
    waiting::serve_key(&mut call.keys, LOCKERS, name);
    call.reply.integer(holds.into());
    Ok(())
}

pub fn extend(call: &mut Call, arguments: &[Str]) -> Result<()> {
    let [name, owner, options @ ..] = arguments else { return Err(Error::Arity) };
    let expires = server::now().plus(lock::extend(options)?);
    change_as_owner(call, name, owner, |key| key.extend(expires))
}

pub fn release(call: &mut Call, arguments: &[Str]) -> Result<()> {
    let [name, owner] = arguments else { return Err(Error::Arity) };
    change_as_owner(call, name, owner, |key| key.release())
}

pub fn info(call: &mut Call, arguments: &[Str]) -> Result<()> {
    let [name] = arguments else { return Err(Error::Arity) };
    let (key, reply) = (call.keys.lock(name, Read::Unnoticed), call.reply);
    let Some((owner, expires)) = key.holder()? else {
        reply.nil();
        return Ok(());
    };
    reply.map(3);
    reply.bulk("owner");
    reply.bulk(owner);
    reply.bulk("ttl_ms");
    reply.integer(expires.left(server::now()).for_reply());
    reply.bulk("waiters");
    reply.integer(waiting::line_length(call.ctx, LOCKERS, name) as i64);
    Ok(())
}
