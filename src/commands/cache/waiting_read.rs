//! A read that outlives its command's arguments.

use std::rc::Rc;

use cacheguard_core::cache::decision::{self, Outcome};
use cacheguard_core::cache::load::Load;
use cacheguard_core::cache::relay::Arrival;
use cacheguard_core::error::Result;
use cacheguard_core::syntax::cache::ReadOptions;
use cacheguard_core::time::{Millis, Time, Uptime};

use super::attempt::{Progress, Request};
use super::read_reply::{Details, ReadReply};
use super::{READERS, awaited_loads, lease, repeats};
use crate::commands::state::STATE;
use crate::host::blocking::Reply;
use crate::host::tags::TAGS;
use crate::host::{Ctx, INTERNAL_ERROR, InServer, Keyspace, OwnedStr, Read, Str, server};
use crate::waiting::{self, Attempt, Badge, Copied, Kind, Respond, Response, Turn, ValueCopy, Waitable};

pub struct WaitingRead {
    options: ReadOptions<'static>,
    caller: Option<Box<[u8]>>,
    group: Option<Rc<[u8]>>,
    id: Option<Box<[u8]>>,
    id_badge: Option<Rc<[u8]>>,
    gate: Option<(OwnedStr, Box<[u8]>)>,
    pub arrival: Arrival,
    /// With `RELAY`: the id and the end of the lease that it found.
    awaited: Option<(u32, Time)>,
    arrived: Uptime,
}

impl WaitingRead {
    pub fn new(keys: &mut Keyspace, key: &Str, request: &Request, time: Time) -> Result<Self> {
        let ReadOptions {
            lease,
            block,
            refresh,
            caller,
            group,
            parent,
            hedge,
            id,
            details,
            discard: _,
            patient,
            relay,
        } = request.options;
        let tags = TAGS.with(keys.ctx(), |tags| tags.history.moment(server::now_micros()));
        let load = keys.cache(key, Read::Repeated).load(time)?.cloned();
        let awaited = load.as_ref().filter(|_| relay).and_then(|load| load.awaited_lease(time));
        awaited.inspect(|(id, _)| awaited_loads::note(keys.ctx(), *id));
        Ok(Self {
            options: ReadOptions {
                lease,
                block,
                refresh,
                parent,
                hedge,
                details,
                patient,
                relay,
                ..ReadOptions::default()
            },
            caller: caller.map(Into::into),
            group: group.map(Into::into),
            id: id.map(Into::into),
            id_badge: id.map(|id| repeats::badge(keys.ctx().db(), key, id)),
            gate: request.gate.map(|(gate, item)| (OwnedStr::new(gate.bytes()), item.into())),
            arrival: Arrival { time, load, tags },
            awaited,
            // One millisecond more, since the uptime is rounded down and nobody may hedge early.
            arrived: server::uptime().plus(Millis(1)),
        })
    }

    fn caller(&self) -> Option<&[u8]> {
        self.caller.as_deref()
    }

    /// Answers with what was settled for many, unless this caller has been denied since it arrived.
    pub fn accept(
        &self,
        server: &InServer,
        key: &[u8],
        reply: ReadReply,
        value: Option<&Rc<Copied>>,
    ) -> Response {
        let (now, no_details) = (server::now(), Details::default());
        let reply = STATE.with(server, |state| {
            let denial = self.caller().and_then(|caller| state.denials.left(caller, now));
            let reply = denial.map_or(reply, |retry| ReadReply::of(Outcome::Denied { retry }, now));
            reply.count(state, state.protection.policies.scope(key), key, self.caller());
            reply
        });
        let reply = ReadReply {
            details: self.options.details.then(|| reply.details.unwrap_or(&no_details)),
            ..reply
        };
        Response::Answer(answer(&reply, value.filter(|_| reply.value.is_some()).cloned()))
    }

    fn request(&self) -> Request<'_> {
        let (caller, group) = (self.caller(), self.group.as_deref());
        let gate = self.gate.as_ref().map(|(gate, item)| (&**gate, &**item));
        let options = ReadOptions { caller, group, id: self.id.as_deref(), ..self.options };
        Request { options, gate, waited: server::uptime().left(self.arrived), awaited: self.awaited }
    }
}

/// A voided load was given up. Its waiters may stand behind one that stays for an earlier load, so that one must load
/// after all. Returns whether there is a line.
pub fn release_first(ctx: &Ctx, key: &Str) -> bool {
    let release: Respond = Box::new(|server, _, request| {
        if let Some(WaitingRead { awaited: Some((id, _)), .. }) = request.downcast_ref() {
            awaited_loads::forget(server, *id);
        }
        Response::Stop
    });
    waiting::line_of(ctx, READERS, key).map(|line| waiting::offer(ctx, line, release)).is_some()
}

/// `value` is a copy of the reply's.
fn answer(reply: &ReadReply, value: Option<Rc<Copied>>) -> Attempt {
    let ReadReply { status, cause, token, ms, .. } = *reply;
    let (bytes, details) = (
        reply.value.map_or(0, <[u8]>::len) + reply.details.map_or(0, Details::bytes),
        reply.details.cloned(),
    );
    let send: Reply = Box::new(move |to| {
        ReadReply {
            status,
            cause,
            value: value.as_deref().map(Copied::bytes),
            token,
            ms,
            details: details.as_ref(),
        }
        .send(to);
    });
    match token {
        Some(token) => Attempt::Granted(send, Box::new(move |keys, key| lease::take_back(keys, key, token))),
        None => Attempt::AnsweredWith(send, bytes),
    }
}

impl Waitable for WaitingRead {
    fn kind(&self) -> Kind {
        READERS
    }

    fn badges(&self) -> Vec<Badge> {
        self.group.iter().chain(&self.id_badge).cloned().map(Badge::Anywhere).collect()
    }

    fn patience(&self) -> Option<Millis> {
        self.options.hedge
    }

    fn may_pass(&self) -> bool {
        self.group.is_some() || self.options.parent.is_some()
    }

    fn heap_bytes(&self) -> usize {
        let gate = self.gate.as_ref().map_or(0, |(gate, item)| gate.bytes().len() + item.len());
        let load = self.arrival.load.as_ref().map_or(0, Load::heap_bytes);
        let ids = [self.caller(), self.group.as_deref(), self.id.as_deref()];
        gate + load + ids.into_iter().flatten().map(<[u8]>::len).sum::<usize>()
    }

    fn settle_for_all(&self, keys: &mut Keyspace, name: &Str, copy: &mut ValueCopy) -> Option<Respond> {
        let (key, now) = (keys.cache(name, Read::Repeated), server::now());
        let outcome = Some(decision::peek(key.state(now).ok()?.content)).filter(|it| *it != Outcome::Miss)?;
        let ReadReply { status, cause, value, token, ms, .. } = ReadReply::of(outcome, now);
        let details = Details::of_key(&key, now);
        let (name, value, until) = (name.bytes().to_vec(), value.map(|value| copy.of(value)), now.plus(ms));
        Some(Box::new(move |server, _, request| {
            let Some(waiter) = request.downcast_ref::<Self>() else { return Response::Skip };
            let (bytes, ms) = (value.as_deref().map(Copied::bytes), until.left(server::now()));
            waiter.accept(
                server,
                &name,
                ReadReply { status, cause, value: bytes, token, ms, details: Some(&details) },
                value.as_ref(),
            )
        }))
    }

    fn attempt(&self, keys: &mut Keyspace, key: &Str, turn: &Turn, copy: &mut ValueCopy) -> Result<Attempt> {
        let mut answered = None;
        let keep =
            |reply: &ReadReply| answered = Some(answer(reply, reply.value.map(|value| copy.of(value))));
        match self.request().attempt(keys, key, turn, keep)? {
            Progress::Held(hold) => Ok(Attempt::Held(hold)),
            Progress::Answered | Progress::ServeLineFirst => answered.ok_or(INTERNAL_ERROR),
        }
    }
}
