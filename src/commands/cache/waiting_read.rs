//! A read that outlives its command's arguments.

use std::rc::Rc;

use super::attempt::{Progress, Request};
use super::read_reply::ReadReply;
use super::{READERS, lease};
use crate::domain::error::Result;
use crate::host::blocking::Reply;
use crate::host::{INTERNAL_ERROR, Keyspace, OwnedStr, Str};
use crate::syntax::cache::ReadOptions;
use crate::waiting::{Attempt, Kind, Label, Turn, ValueCopy, Waitable};

pub struct WaitingRead {
    options: ReadOptions<'static>,
    caller: Option<Box<[u8]>>,
    group: Option<Rc<[u8]>>,
    gate: Option<(OwnedStr, Box<[u8]>)>,
}

impl WaitingRead {
    pub fn new(request: &Request) -> Self {
        let ReadOptions { lease, block, refresh, caller, group } = request.options;
        Self {
            options: ReadOptions { lease, block, refresh, caller: None, group: None },
            caller: caller.map(Into::into),
            group: group.map(Into::into),
            gate: request.gate.map(|(gate, item)| (OwnedStr::new(gate.bytes()), item.into())),
        }
    }

    fn request(&self) -> Request<'_> {
        let (caller, group) = (self.caller.as_deref(), self.group.as_deref());
        let gate = self.gate.as_ref().map(|(gate, item)| (&**gate, &**item));
        Request { options: ReadOptions { caller, group, ..self.options }, gate }
    }
}

fn answer(reply: &ReadReply, copy: &mut ValueCopy) -> Attempt {
    let ReadReply { status, cause, token, ms, .. } = *reply;
    let value = reply.value.map(|value| copy.of(value));
    let send: Reply =
        Box::new(move |to| ReadReply { status, cause, value: value.as_deref(), token, ms }.send(to));
    match token {
        Some(token) => Attempt::Granted(send, Box::new(move |keys, key| lease::take_back(keys, key, token))),
        None => Attempt::Answered(send),
    }
}

impl Waitable for WaitingRead {
    fn kind(&self) -> Kind {
        READERS
    }

    fn labels(&self) -> Vec<Label> {
        self.group.iter().cloned().map(Label::Anywhere).collect()
    }

    fn attempt(&self, keys: &mut Keyspace, key: &Str, turn: &Turn, copy: &mut ValueCopy) -> Result<Attempt> {
        let mut answered = None;
        match self.request().attempt(keys, key, turn, |reply| answered = Some(answer(reply, copy)))? {
            Progress::Held(hold) => Ok(Attempt::Held(hold)),
            Progress::Answered | Progress::ServeLineFirst => answered.ok_or(INTERNAL_ERROR),
        }
    }
}
