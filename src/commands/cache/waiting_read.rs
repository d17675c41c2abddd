//! A read that outlives its command's arguments.

use std::rc::Rc;

use cacheguard_core::cache::decision::{self, Outcome};
use cacheguard_core::cache::load::Load;
use cacheguard_core::cache::relay::Arrival;
use cacheguard_core::error::Result;
use cacheguard_core::syntax::cache::ReadOptions;
use cacheguard_core::time::Time;

use super::attempt::{Progress, Request};
use super::grant_log::RELAY_BADGE;
use super::read_reply::ReadReply;
use super::{READERS, lease};
use crate::commands::state::STATE;
use crate::host::blocking::Reply;
use crate::host::tags::TAGS;
use crate::host::{INTERNAL_ERROR, InServer, Keyspace, OwnedStr, Read, Str, server};
use crate::waiting::{Attempt, Badge, Copied, Kind, Respond, Response, Turn, ValueCopy, Waitable};

pub struct WaitingRead {
    options: ReadOptions<'static>,
    caller: Option<Box<[u8]>>,
    group: Option<Rc<[u8]>>,
    gate: Option<(OwnedStr, Box<[u8]>)>,
    /// Only with `RELAY`.
    arrival: Option<Arrival>,
}

impl WaitingRead {
    pub fn new(keys: &mut Keyspace, key: &Str, request: &Request, time: Time) -> Result<Self> {
        let ReadOptions { lease, block, refresh, caller, group, parent, relay } = request.options;
        let arrival = match relay {
            true => {
                let tags = TAGS.with(keys.ctx(), |tags| tags.history.moment(server::now_micros()));
                Some(Arrival { time, load: keys.cache(key, Read::Repeated).load(time)?.cloned(), tags })
            }
            false => None,
        };
        Ok(Self {
            options: ReadOptions { lease, block, refresh, caller: None, group: None, parent, relay },
            caller: caller.map(Into::into),
            group: group.map(Into::into),
            gate: request.gate.map(|(gate, item)| (OwnedStr::new(gate.bytes()), item.into())),
            arrival,
        })
    }

    pub fn arrival(&self) -> Option<&Arrival> {
        self.arrival.as_ref()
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
        let now = server::now();
        let reply = STATE.with(server, |state| {
            let denial = self.caller().and_then(|caller| state.denials.left(caller, now));
            let reply = denial.map_or(reply, |retry| ReadReply::of(Outcome::Denied { retry }, now));
            reply.count(state, state.protection.policies.scope(key), key, self.caller());
            reply
        });
        Response::Answer(answer(&reply, value.filter(|_| reply.value.is_some()).cloned()))
    }

    fn request(&self) -> Request<'_> {
        let (caller, group) = (self.caller(), self.group.as_deref());
        let gate = self.gate.as_ref().map(|(gate, item)| (&**gate, &**item));
        Request { options: ReadOptions { caller, group, ..self.options }, gate }
    }
}

/// `value` is a copy of the reply's.
fn answer(reply: &ReadReply, value: Option<Rc<Copied>>) -> Attempt {
    let ReadReply { status, cause, token, ms, .. } = *reply;
    let bytes = reply.value.map_or(0, <[u8]>::len);
    let send: Reply = Box::new(move |to| {
        ReadReply { status, cause, value: value.as_deref().map(Copied::bytes), token, ms }.send(to);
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
        let relay = self.options.relay.then(|| Badge::InLine(RELAY_BADGE.into()));
        self.group.clone().map(Badge::Anywhere).into_iter().chain(relay).collect()
    }

    fn may_pass(&self) -> bool {
        self.group.is_some() || self.options.parent.is_some()
    }

    fn heap_bytes(&self) -> usize {
        let gate = self.gate.as_ref().map_or(0, |(gate, item)| gate.bytes().len() + item.len());
        let load = self.arrival().and_then(|arrival| arrival.load.as_ref()).map_or(0, Load::heap_bytes);
        gate + load + self.caller().map_or(0, <[u8]>::len) + self.group.as_deref().map_or(0, <[u8]>::len)
    }

    fn settle_for_all(&self, keys: &mut Keyspace, name: &Str, copy: &mut ValueCopy) -> Option<Respond> {
        let (key, now) = (keys.cache(name, Read::Repeated), server::now());
        let outcome = Some(decision::peek(key.state(now).ok()?.content)).filter(|it| *it != Outcome::Miss)?;
        let ReadReply { status, cause, value, token, ms } = ReadReply::of(outcome, now);
        let (name, value, until) = (name.bytes().to_vec(), value.map(|value| copy.of(value)), now.plus(ms));
        Some(Box::new(move |server, _, request| {
            let Some(waiter) = request.downcast_ref::<Self>() else { return Response::Skip };
            let (bytes, ms) = (value.as_deref().map(Copied::bytes), until.left(server::now()));
            waiter.accept(server, &name, ReadReply { status, cause, value: bytes, token, ms }, value.as_ref())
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
