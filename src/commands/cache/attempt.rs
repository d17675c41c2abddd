//! One try at a read that can take a lease, by a newcomer or a waiter.

use cacheguard_core::cache::change::Event;
use cacheguard_core::cache::decision::{self, Outcome};
use cacheguard_core::cache::gate::Presence;
use cacheguard_core::cache::load::{Grant, Load, Loading};
use cacheguard_core::cache::step::{self, LineFacts, Step, WaitFor};
use cacheguard_core::error::Result;
use cacheguard_core::syntax::cache::ReadOptions;

use super::guards::{Gate, LiveGuards};
use super::read_reply::ReadReply;
use super::{READERS, grant_log};
use crate::commands::loads;
use crate::commands::state::STATE;
use crate::host::settings::{LATE_FILL_MS, LEASE_MAX_MS, LEASE_MS};
use crate::host::{Ctx, Keyspace, Read, Str, Write};
use crate::waiting::{self, Hold, Turn};

pub struct Request<'a> {
    pub options: ReadOptions<'a>,
    pub gate: Option<Gate<'a>>,
}

pub enum Progress {
    Answered,
    Held(Hold),
    ServeLineFirst,
}

struct Line<'a> {
    ctx: &'a Ctx,
    key: &'a Str,
    blocks: bool,
    in_pass: bool,
    turn: &'a Turn,
}

impl LineFacts for Line<'_> {
    fn may_wait(&self) -> bool {
        match self.turn.ticket {
            Some(_) => !self.turn.is_last,
            None => self.blocks && self.ctx.flags().may_block() && waiting::has_room(self.ctx, READERS),
        }
    }

    fn has_unserved_waiters(&self) -> bool {
        !self.turn.line_was_served && waiting::line_length(self.ctx, READERS, self.key) > 0
    }

    fn is_lease_spoken_for(&self) -> bool {
        self.turn.line_is_unfinished && !self.in_pass
    }
}

impl Request<'_> {
    /// Decides the read, and unless it must wait, hands `deliver` the reply and stores any lease.
    #[inline]
    pub fn attempt(
        &self,
        keys: &mut Keyspace,
        name: &Str,
        turn: &Turn,
        deliver: impl FnOnce(&ReadReply),
    ) -> Result<Progress> {
        let (ctx, now, options) = (keys.ctx(), turn.now, &self.options);
        let key = keys.cache(name, if turn.line_was_served { Read::Repeated } else { Read::Counted });
        // This prefetches the value into the processor's cache, which goes on during the policy look-up.
        let held = key.state(now)?;
        let key_bytes = name.bytes();
        let scope = STATE.with(ctx, |state| state.protection.policies.scope(key_bytes));
        let mut guards = LiveGuards { ctx, options, key: key_bytes, scope, turn, in_pass: false };
        let line = Line { ctx, key: name, blocks: options.block.is_some(), in_pass: false, turn };

        let (progress, grant) = match decision::decide(held, options.refresh, now, &mut guards) {
            Some(outcome) => match step::next_step(Ok(outcome), now, &line)? {
                // Every hit ends here.
                Step::Reply(outcome) => {
                    answer(&ReadReply::of(outcome, now), &guards, deliver);
                    return Ok(Progress::Answered);
                }
                step => {
                    let taken = take(step, &guards, key.load(now)?.map(Load::secret), deliver);
                    drop(key);
                    taken
                }
            },
            None => {
                let (loading, secret) = (held.loading, key.load(now)?.map(Load::secret));
                drop(key);
                guards.in_pass = loading == Loading::Passing;
                let (asker, mut presence) = (guards, Presence::MayExist);
                let outcome = decision::decide_miss(loading, now, &mut guards, || {
                    presence = asker.presence(keys, self.gate)?;
                    Ok(presence == Presence::CannotExist)
                });
                let step = step::next_step(outcome, now, &Line { in_pass: guards.in_pass, ..line })?;
                if let (Some((gate, _)), Presence::Unready, Step::Reply(_) | Step::Grant(_)) =
                    (self.gate, presence, step)
                {
                    guards.report_unready(gate);
                }
                take(step, &guards, secret, deliver)
            }
        };
        if let Some(grant) = grant {
            keys.cache(name, Write).edit(Event::Lease, |entry| entry.lease(grant, LATE_FILL_MS.millis()));
            grant_log::note(ctx, name, grant.token);
        }
        Ok(progress)
    }
}

#[inline(always)]
fn answer(reply: &ReadReply, guards: &LiveGuards, deliver: impl FnOnce(&ReadReply)) {
    STATE.with(guards.ctx, |state| reply.count(state, guards.scope, guards.key, guards.options.caller));
    deliver(reply);
}

/// A grant that this returns has yet to be stored, which must wait until the key is closed.
fn take(
    step: Step,
    guards: &LiveGuards,
    secret: Option<u64>,
    deliver: impl FnOnce(&ReadReply),
) -> (Progress, Option<Grant>) {
    let LiveGuards { ctx, options, scope, turn, .. } = *guards;
    let (fallback, mut grant) = (&mut None, None);
    let reply = match step {
        Step::ServeLineFirst => return (Progress::ServeLineFirst, None),
        Step::Hold(reason) => return (Progress::Held(hold(reason, guards)), None),
        Step::Reply(outcome @ Outcome::Shed { .. }) => {
            *fallback = STATE.with(ctx, |state| state.protection.policies.rules(scope).fallback.clone());
            ReadReply { value: fallback.as_deref(), ..ReadReply::of(outcome, turn.now) }
        }
        Step::Reply(outcome) => ReadReply::of(outcome, turn.now),
        Step::Grant(outcome) => {
            let lease = options.lease.unwrap_or(LEASE_MS.millis().min(LEASE_MAX_MS.millis()));
            let started = grant.insert(loads::start(ctx, &guards.applicant(), secret, lease, turn.now));
            ReadReply { token: Some(started.token), ms: lease, ..ReadReply::of(outcome, turn.now) }
        }
    };
    answer(&reply, guards, deliver);
    (Progress::Answered, grant)
}

fn hold(reason: WaitFor, LiveGuards { ctx, scope, turn, in_pass, .. }: &LiveGuards) -> Hold {
    match reason {
        WaitFor::Lease { until } => Hold::Until(until),
        WaitFor::EndOfPause => Hold::Paused,
        WaitFor::Permit => {
            loads::watch_for_lease_ends(ctx);
            let limit = STATE.with(ctx, |state| state.protection.policies.rules(*scope).concurrent);
            limit.map_or(Hold::Until(turn.now), |limit| {
                if *in_pass { Hold::EachForPermit(limit.owner) } else { Hold::ForPermit(limit.owner) }
            })
        }
    }
}
