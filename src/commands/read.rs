//! `CACHE.GETORMARK`, `CACHE.GETORMARKIF`, `CACHE.GET` and `CACHE.INSPECT`.

use std::rc::Rc;

use rand::RngExt;

use super::grants::Undo;
use super::guards::LiveGuards;
use super::read_reply::ReadReply;
use super::state::STATE;
use super::waiting::{self, Attempt, Hold, Request, Turn};
use crate::domain::change::Event;
use crate::domain::decision::{self, Outcome, ShedCause};
use crate::domain::entry::{Content, KeyState};
use crate::domain::error::{Error, Quoted, Result};
use crate::domain::load::{Grant, Load, Loading};
use crate::domain::queue::{Kind, Party};
use crate::domain::stats::Counter;
use crate::domain::time::{Millis, Time};
use crate::host::cache_key::CacheKey;
use crate::host::settings::{LATE_FILL_MS, LEASE_MAX_MS, LEASE_MS};
use crate::host::{Access, Ctx, OwnedStr, Str, server};
use crate::syntax::cache::{self, ReadOptions};

const GATE_WARNING_INTERVAL: Millis = 60_000;

#[derive(Clone, Copy)]
pub struct Read<'a> {
    pub options: ReadOptions<'a>,
    /// The gate's key, and the item to look for.
    pub gate: Option<(&'a Str, &'a [u8])>,
}

enum Progress {
    Answered,
    Held(Hold),
    /// A lease is to be had, and others have been waiting for it.
    NotFirst,
}

pub fn get_or_mark(ctx: &Ctx, arguments: &[Str]) -> Result<()> {
    let [key, options @ ..] = arguments else { return Err(Error::Arity) };
    Read { options: cache::read(options, LEASE_MAX_MS.get())?, gate: None }.run(ctx, key)
}

pub fn get_or_mark_if(ctx: &Ctx, arguments: &[Str]) -> Result<()> {
    let [key, gate, item, options @ ..] = arguments else { return Err(Error::Arity) };
    Read { options: cache::read(options, LEASE_MAX_MS.get())?, gate: Some((gate, item.bytes())) }
        .run(ctx, key)
}

impl Read<'_> {
    #[inline]
    fn run(&self, ctx: &Ctx, key: &Str) -> Result<()> {
        let mut turn = Turn::of_newcomer();
        loop {
            let may_wait =
                || self.options.block.is_some() && ctx.flags().may_block() && waiting::has_room(Kind::Cache);
            match self.attempt(ctx, key, &turn, may_wait, |reply| reply.send(ctx))? {
                Progress::Answered => return Ok(()),
                Progress::NotFirst => {
                    waiting::serve_key(ctx, Kind::Cache, key);
                    turn.line_was_served = true;
                }
                Progress::Held(hold) => {
                    let party = self.options.group.map(|group| Party::Group(group.into()));
                    let request = Request::Read(WaitingRead::new(self));
                    waiting::block(ctx, key, request, self.options.block, hold, |_| party);
                    return Ok(());
                }
            }
        }
    }

    /// Decides the read, and unless it must wait, hands `deliver` the reply and stores any lease.
    #[inline]
    fn attempt(
        &self,
        ctx: &Ctx,
        name: &Str,
        turn: &Turn,
        may_wait: impl Fn() -> bool,
        deliver: impl FnOnce(&ReadReply),
    ) -> Result<Progress> {
        let key = CacheKey::open(ctx, name, if turn.is_first_look() { Access::Read } else { Access::Peek });
        let (now, key_bytes) = (turn.now, name.bytes());
        // Before the policy look-up, which then runs while the value is on its way from memory.
        let held = key.state(now)?;
        let scope = STATE.with(|state| state.protection.policies.scope(key_bytes));
        let mut guards = LiveGuards { ctx, read: self, key: key_bytes, scope, turn, gate_was_unready: false };
        let outcome = match decision::decide(held, self.options.refresh, now, &mut guards) {
            Err(Error::Paused) if may_wait() => return Ok(Progress::Held(Hold::Paused)),
            Err(Error::Paused) => Outcome::Wait { until: now.plus(waiting::PAUSE_RETRY) },
            outcome => outcome?,
        };

        let mut reply = ReadReply::of(outcome, now);
        let mut grant = None;
        let fallback;
        match outcome {
            Outcome::Lease | Outcome::Refresh { .. } => {
                if turn.is_first_look() && waiting::line_length(ctx, Kind::Cache, name) > 0 {
                    return Ok(Progress::NotFirst);
                }
                let lease = self.options.lease.unwrap_or(LEASE_MS.get().min(LEASE_MAX_MS.get()));
                let started = start_load(&guards, key.load()?, lease);
                (grant, reply.token, reply.ms) = (Some(started), Some(started.token), lease);
            }
            Outcome::Wait { until } if may_wait() => return Ok(Progress::Held(Hold::Until(until))),
            Outcome::Shed { cause, .. } => {
                let rules = STATE.with(|state| state.protection.policies.rules(scope).clone());
                if let Some(limit) = rules.concurrent.filter(|_| cause == ShedCause::Concurrent && may_wait())
                {
                    return Ok(Progress::Held(Hold::ForSlot(limit.owner)));
                }
                fallback = rules.fallback;
                reply.value = fallback.as_deref();
            }
            _ => {}
        }

        STATE.with(|state| reply.count(state, scope, key_bytes, self.options.caller));
        if guards.gate_was_unready {
            report_unready_gate(&guards);
        }
        deliver(&reply);
        if let Some(grant) = grant {
            drop(key);
            store_lease(ctx, name, grant);
        }
        Ok(Progress::Answered)
    }
}

fn store_lease(ctx: &Ctx, name: &Str, grant: Grant) {
    CacheKey::open(ctx, name, Access::Write).edit(Event::Lease, |entry| {
        entry.lease(grant, LATE_FILL_MS.get());
        true
    });
}

fn start_load(guards: &LiveGuards, earlier: Option<&Load>, lease: Millis) -> Grant {
    STATE.with(|state| {
        if let Some(group) =
            guards.read.options.group.filter(|_| state.protection.needs_slot(guards.applicant()))
        {
            waiting::wake_group(group);
        }
        let secret = earlier.map_or_else(|| state.random.random(), Load::secret);
        Grant {
            secret,
            token: state.protection.start_load(guards.applicant(), secret, lease, guards.turn.now),
        }
    })
}

fn report_unready_gate(guards: &LiveGuards) {
    let now = guards.turn.now;
    let is_time_to_warn = STATE.with(|state| {
        state.protection.count(guards.scope, Counter::GateUnready);
        let is_time = now.since(state.last_gate_warning) >= GATE_WARNING_INTERVAL;
        if is_time {
            state.last_gate_warning = now;
        }
        is_time
    });
    if let Some((gate, _)) = guards.read.gate.filter(|_| is_time_to_warn) {
        let gate = Quoted(gate.bytes());
        server::log_warning(&format!(
            "the gate {gate} is missing or not marked ready, so it passes everything; \
             mark a filter with CACHE.BF.READY, or set a bitmap's bit 0"
        ));
    }
}

/// A read that outlives its command's arguments.
pub struct WaitingRead {
    options: ReadOptions<'static>,
    caller: Option<Box<[u8]>>,
    group: Option<Box<[u8]>>,
    gate: Option<(OwnedStr, Box<[u8]>)>,
}

impl WaitingRead {
    fn new(read: &Read) -> Self {
        let ReadOptions { lease, block, refresh, caller, group } = read.options;
        Self {
            options: ReadOptions { lease, block, refresh, caller: None, group: None },
            caller: caller.map(Into::into),
            group: group.map(Into::into),
            gate: read.gate.map(|(gate, item)| (OwnedStr::new(gate.bytes()), item.into())),
        }
    }

    /// `shared_value` lets all the waiters that one fill answers share one copy of it.
    pub fn attempt(
        &self,
        ctx: &Ctx,
        key: &Str,
        turn: &Turn,
        shared_value: &mut Option<Rc<[u8]>>,
    ) -> Result<Attempt> {
        let read = Read {
            options: ReadOptions {
                caller: self.caller.as_deref(),
                group: self.group.as_deref(),
                ..self.options
            },
            gate: self.gate.as_ref().map(|(gate, item)| (&**gate, &**item)),
        };
        let mut attempt = Attempt::Held(Hold::Until(turn.now));
        let keep = |reply: &ReadReply| {
            let value = reply.value.map(|value| {
                shared_value.take_if(|shared| **shared != *value);
                shared_value.get_or_insert_with(|| value.into()).clone()
            });
            let ReadReply { status, cause, token, ms, .. } = *reply;
            let send =
                move |ctx: &Ctx| ReadReply { status, cause, value: value.as_deref(), token, ms }.send(ctx);
            attempt = Attempt::Answered(Box::new(send), token.map(Undo::Lease));
        };
        Ok(match read.attempt(ctx, key, turn, || !turn.is_last, keep)? {
            Progress::Held(hold) => Attempt::Held(hold),
            Progress::Answered | Progress::NotFirst => attempt,
        })
    }
}

pub fn get(ctx: &Ctx, arguments: &[Str]) -> Result<()> {
    let [name] = arguments else { return Err(Error::Arity) };
    let (key, now) = (CacheKey::open(ctx, name, Access::Read), server::now());
    let (reply, name) = (ReadReply::of(decision::peek(key.state(now)?.content), now), name.bytes());
    STATE.with(|state| reply.count(state, state.protection.policies.scope(name), name, None));
    reply.send(ctx);
    Ok(())
}

pub fn inspect(ctx: &Ctx, arguments: &[Str]) -> Result<()> {
    let [name] = arguments else { return Err(Error::Arity) };
    let (key, now) = (CacheKey::open(ctx, name, Access::Peek), server::now());
    let KeyState { content, loading } = key.state(now)?;
    let left = |time: Time| Some(time.left(now));
    let (idle_state, lease_ms, retry_ms) = match loading {
        Loading::Idle => ("absent", None, None),
        Loading::Leased { until } => ("loading", left(until), None),
        Loading::BackingOff { until } => ("backoff", None, left(until)),
    };
    let (state, fresh_ms, stale_ms) = match content {
        Content::Nothing => (idle_state, None, None),
        Content::Null { until } => ("null", left(until), None),
        Content::Fresh { until, ends, .. } => {
            ("fresh", left(until), (ends > until).then(|| ends.left(until)))
        }
        Content::Stale { ends, .. } => ("stale", None, left(ends)),
    };
    let waiters = Some(waiting::line_length(ctx, Kind::Cache, name) as i64);
    let policy = STATE.with(|state| {
        let policies = &state.protection.policies;
        policies.scope(name.bytes()).map(|id| policies.get(id).prefix.clone())
    });

    ctx.reply_map(7);
    ctx.reply_bulk("state");
    ctx.reply_bulk(state);
    let names = ["fresh_ms", "stale_ms", "lease_ms", "retry_ms", "waiters"];
    for (name, number) in names.into_iter().zip([fresh_ms, stale_ms, lease_ms, retry_ms, waiters]) {
        ctx.reply_bulk(name);
        ctx.reply_optional_integer(number);
    }
    ctx.reply_bulk("policy");
    ctx.reply_optional_bulk(policy);
    Ok(())
}
