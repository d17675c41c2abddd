//! One try at a read that can take a lease, by a newcomer or a waiter.

use cacheguard_core::cache::decision::{self, Outcome};
use cacheguard_core::cache::gate::Presence;
use cacheguard_core::cache::hedge::{self, Hedger, Hedging};
use cacheguard_core::cache::load::{Grant, Load, Loading};
use cacheguard_core::cache::step::{self, LineFacts, Step, WaitFor};
use cacheguard_core::cache::token::Token;
use cacheguard_core::cache::update::Event;
use cacheguard_core::error::Result;
use cacheguard_core::monitoring::stats::Counter;
use cacheguard_core::syntax::cache::ReadOptions;
use cacheguard_core::time::{Millis, Time};

use super::guards::{Gate, LiveGuards};
use super::read_reply::{Details, ReadReply};
use super::{READERS, awaited_loads, grant_log, repeats};
use crate::commands::state::STATE;
use crate::commands::{gates, loads};
use crate::host::cache_key::CacheKey;
use crate::host::settings::{LATE_FILL_MS, LEASE_MAX_MS, LEASE_MS};
use crate::host::{Ctx, Keyspace, Read, Str, Write};
use crate::waiting::{self, Hold, Turn};

/// Each hedger in a permit's queue looks for the spare by itself. When there are very many, they look less often.
const LOOKS_A_MILLISECOND: usize = 20;

pub struct Request<'a> {
    pub options: ReadOptions<'a>,
    pub gate: Option<Gate<'a>>,
    pub waited: Millis,
    /// The id and the end of a lease whose result it would rather be relayed than load by itself.
    pub awaited: Option<(u32, Time)>,
}

pub enum Progress {
    Answered,
    Held(Hold),
    ServeLineFirst,
}

struct Line<'a> {
    guards: &'a LiveGuards<'a>,
    key: &'a Str,
}

impl LineFacts for Line<'_> {
    fn may_wait(&self) -> bool {
        self.guards.may_wait()
    }

    fn has_unserved_waiters(&self) -> bool {
        !self.guards.turn.line_was_served && waiting::line_length(self.guards.ctx, READERS, self.key) > 0
    }

    fn is_lease_spoken_for(&self) -> bool {
        self.guards.turn.line_is_unfinished && !self.guards.is_beside
    }

    fn would_rather_load(&self) -> bool {
        self.guards.hedger.is_some()
    }

    fn awaits_probes(&self) -> bool {
        let LiveGuards { ctx, scope, turn, .. } = *self.guards;
        STATE.with(ctx, |state| state.protection.awaits_probes(scope, turn.now))
    }
}

/// What a step needs to know of the key, which is closed before a gate is opened or a lease is stored.
#[derive(Clone, Copy)]
struct Found {
    loading: Loading,
    /// That of its earlier leases.
    secret: Option<u64>,
    hedging: Option<Hedging>,
}

impl Found {
    fn is_hedge(self) -> bool {
        matches!(self.hedging, Some(Hedging::LoadBeside(_)))
    }
}

impl<'a> Request<'a> {
    #[inline]
    pub fn new(options: ReadOptions<'a>, gate: Option<Gate<'a>>) -> Self {
        Self { options, gate, waited: Millis::ZERO, awaited: None }
    }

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
        let hedger = options.hedge.map(|patience| Hedger { patience, waited: self.waited });
        let mut guards = LiveGuards { ctx, options, key: key_bytes, scope, turn, hedger, is_beside: false };

        let (progress, grant, is_hedge) = match decision::decide(held, options.refresh, now, &mut guards) {
            None | Some(Outcome::Wait { .. }) => {
                let load = key.load(now)?;
                if let Some((token, until)) = repeats::own_lease(&guards, name, load) {
                    answer_with_lease(
                        Outcome::Lease,
                        (token, until.since(now)),
                        &guards,
                        details(&guards, None),
                        held.loading,
                        deliver,
                    );
                    return Ok(Progress::Answered);
                }
                let hedging = hedger.and_then(|hedger| {
                    let (may_wait, granted) = (guards.may_wait(), waiting::last_grant(ctx, READERS, name));
                    hedge::decide(hedger, may_wait, (held.loading, load), granted, now)
                });
                let found = Found { loading: held.loading, secret: load.map(Load::secret), hedging };
                drop(key);
                guards.is_beside = found.loading == Loading::Passing || found.is_hedge();
                let step = self.step_of_miss(keys, name, &guards, found)?;
                let (progress, grant) = take(step, &guards, found, details(&guards, None), deliver);
                (progress, grant, found.is_hedge())
            }
            Some(outcome) => match step::next_step(Ok(outcome), now, &Line { guards: &guards, key: name })? {
                // Every hit ends here.
                Step::Reply(outcome) => {
                    let details =
                        details(&guards, Some(&key).filter(|_| !matches!(outcome, Outcome::Denied { .. })));
                    answer(
                        &ReadReply { details: details.as_ref(), ..ReadReply::of(outcome, now) },
                        &guards,
                        deliver,
                    );
                    return Ok(Progress::Answered);
                }
                step => {
                    let found = Found {
                        loading: held.loading,
                        secret: key.load(now)?.map(Load::secret),
                        hedging: None,
                    };
                    let (progress, grant) = take(step, &guards, found, details(&guards, Some(&key)), deliver);
                    drop(key);
                    (progress, grant, false)
                }
            },
        };
        if let Some(grant) = grant {
            store(keys, name, grant, is_hedge);
        }
        Ok(progress)
    }

    /// A load that has been voided is still relayed, and will end sooner than one that began now. Once the key has had
    /// another lease, those behind this waiter depend on it to load.
    fn stays_until(&self, guards: &LiveGuards, found: Found) -> Option<Time> {
        let ((id, lease_ends), now) = (self.awaited?, guards.turn.now);
        let until = guards.hedger.map_or(lease_ends, |hedger| lease_ends.min(hedger.due(now)));
        (found.secret.is_none() && now < until && guards.may_wait() && awaited_loads::is_out(guards.ctx, id))
            .then_some(until)
    }

    fn step_of_miss(
        &self,
        keys: &mut Keyspace,
        key: &Str,
        guards: &LiveGuards,
        found: Found,
    ) -> Result<Step<'static>> {
        let (now, line, mut presence) = (guards.turn.now, Line { guards, key }, Presence::MayExist);
        let mut decide = |loading| {
            decision::decide_miss(loading, now, &mut guards.clone(), || {
                presence = guards.presence(keys, self.gate)?;
                Ok(presence == Presence::CannotExist)
            })
        };
        let outcome = match (found.hedging, found.loading) {
            (Some(Hedging::WaitUntil(until)), _) | (None, Loading::Leased { until }) => {
                Ok(Outcome::Wait { until })
            }
            (Some(Hedging::LoadBeside(Some(next_change))), _) => {
                hedge::rather_wait(decide(Loading::Passing), next_change, now)
            }
            (Some(Hedging::LoadBeside(None)), _) => decide(Loading::Passing),
            (None, loading) => match (decide(loading), self.stays_until(guards, found)) {
                (Ok(Outcome::Lease), Some(until)) => Ok(Outcome::Wait { until }),
                (outcome, _) => outcome,
            },
        };
        let step = step::next_step(outcome, now, &line)?;
        if let (Some((gate, _)), Presence::Unready, Step::Reply(_) | Step::Grant(_)) =
            (self.gate, presence, step)
        {
            gates::report_unready(guards.ctx, gate, guards.scope, now);
        }
        Ok(step)
    }
}

/// `key` is given if the reply comes from what it holds.
#[inline(always)]
fn details(guards: &LiveGuards, key: Option<&CacheKey<Read>>) -> Option<Details> {
    guards
        .options
        .details
        .then(|| key.map_or_else(Details::default, |key| Details::of_key(key, guards.turn.now)))
}

#[inline(always)]
fn answer(reply: &ReadReply, guards: &LiveGuards, deliver: impl FnOnce(&ReadReply)) {
    STATE.with(guards.ctx, |state| reply.count(state, guards.scope, guards.key, guards.options.caller));
    deliver(reply);
}

#[inline]
fn answer_with_lease(
    outcome: Outcome,
    (token, ms): (Token, Millis),
    guards: &LiveGuards,
    details: Option<Details>,
    loading: Loading,
    deliver: impl FnOnce(&ReadReply),
) {
    let is_awaited = outcome == Outcome::Lease && loading != Loading::Passing;
    let details = details.map(|details| Details { is_awaited, ..details });
    let reply = ReadReply {
        token: Some(token),
        ms,
        details: details.as_ref(),
        ..ReadReply::of(outcome, guards.turn.now)
    };
    answer(&reply, guards, deliver);
}

/// A grant that this returns has yet to be stored, which must wait until the key is closed.
fn take(
    step: Step,
    guards: &LiveGuards,
    found: Found,
    details: Option<Details>,
    deliver: impl FnOnce(&ReadReply),
) -> (Progress, Option<Grant>) {
    let LiveGuards { ctx, options, scope, turn, .. } = *guards;
    let outcome = match step {
        Step::ServeLineFirst => return (Progress::ServeLineFirst, None),
        Step::Hold(reason) => return (Progress::Held(hold(reason, guards, found)), None),
        Step::Reply(outcome) => {
            let fallback = matches!(outcome, Outcome::Shed { .. })
                .then(|| STATE.with(ctx, |state| state.protection.policies.rules(scope).fallback.clone()))
                .flatten();
            let reply = ReadReply::of(outcome, turn.now);
            answer(
                &ReadReply { value: fallback.as_deref().or(reply.value), details: details.as_ref(), ..reply },
                guards,
                deliver,
            );
            return (Progress::Answered, None);
        }
        Step::Grant(outcome) => outcome,
        Step::GrantUnstored => Outcome::Lease,
    };
    let lease = options.lease.unwrap_or(LEASE_MS.millis().min(LEASE_MAX_MS.millis()));
    let grant = loads::start(ctx, &guards.applicant(), found.secret, lease, turn.now);
    repeats::note(guards, grant.token);
    if found.is_hedge() {
        STATE.with(ctx, |state| state.protection.count(scope, Counter::Hedges));
    }
    answer_with_lease(outcome, (grant.token, lease), guards, details, found.loading, deliver);
    (Progress::Answered, Some(grant).filter(|_| step != Step::GrantUnstored))
}

fn store(keys: &mut Keyspace, name: &Str, grant: Grant, is_hedge: bool) {
    let (ctx, late_fill): (&Ctx, _) = (keys.ctx(), LATE_FILL_MS.millis());
    keys.cache(name, Write).edit(Event::Lease, |entry| match is_hedge {
        true => entry.lease_beside(grant, late_fill),
        false => entry.lease(grant, late_fill),
    });
    grant_log::note(ctx, name, grant.token, is_hedge);
}

fn hold(reason: WaitFor, guards: &LiveGuards, found: Found) -> Hold {
    let LiveGuards { ctx, turn, .. } = *guards;
    match reason {
        WaitFor::Lease { until } => Hold::Until(until),
        WaitFor::EndOfPause => Hold::Paused,
        WaitFor::Permit => {
            loads::watch_for_lease_ends(ctx);
            let soonest = turn.now.plus(Millis((waiting::count(ctx, READERS) / LOOKS_A_MILLISECOND) as i64));
            let applicant = &guards.applicant();
            let Some((queue, spare)) =
                STATE.with(ctx, |state| state.protection.queue_for(applicant, turn.now))
            else {
                return Hold::Until(turn.now);
            };
            let spare = spare.max(soonest);
            match (found.loading, found.hedging) {
                (Loading::Passing, _) => Hold::EachForPermit(queue, spare),
                (_, Some(Hedging::LoadBeside(Some(next_change)))) => {
                    Hold::ForPermit(queue, spare.min(next_change))
                }
                _ => Hold::ForPermit(queue, spare),
            }
        }
    }
}
