//! What a command supplies in order to wait.

use std::any::Any;
use std::rc::Rc;

use super::queue::{Kind, Label};
use crate::domain::error::Result;
use crate::domain::limits::policy::PolicyId;
use crate::domain::time::{Millis, Time};
use crate::host::blocking::{Reply, Ticket};
use crate::host::settings::SWEEP_MS;
use crate::host::{Ctx, Keyspace, Str, server};

const RETRY_IN_PAUSE: Millis = Millis(50);

/// A request that outlives its command, and can be repeated until it is answered.
pub trait Waitable: Any {
    fn kind(&self) -> Kind;

    fn labels(&self) -> Vec<Label>;

    /// An error becomes the waiter's reply. On its last turn a request must answer.
    fn attempt(&self, keys: &mut Keyspace, key: &Str, turn: &Turn, copy: &mut ValueCopy) -> Result<Attempt>;
}

pub enum Attempt {
    Answered(Reply),
    /// The waiter was given something that blocks others, and `Undo` gives it up if the waiter has gone.
    Granted(Reply, Undo),
    Held(Hold),
}

pub type Undo = Box<dyn FnOnce(&mut Keyspace, &Str) -> Result<()>>;

/// Why a request must wait.
#[derive(Clone, Copy)]
pub enum Hold {
    /// For its key to change, which it does by itself at this time.
    Until(Time),
    ForPermit(PolicyId),
    /// It is due a grant, but the server takes no writes. It keeps its place in every queue.
    Paused,
}

impl Hold {
    /// When to serve the line again, if nothing wakes it before. This is the sweep. It finds the changes that
    /// raise no event cheap enough to subscribe to: a slot that moves away, a shortened TTL.
    pub(super) fn next_turn(self, now: Time) -> Time {
        match self {
            Self::Until(time) => time.min(now.plus(SWEEP_MS.millis())),
            Self::ForPermit(_) => now.plus(SWEEP_MS.millis()),
            Self::Paused => now.plus(RETRY_IN_PAUSE),
        }
    }
}

/// The circumstances of one try at a request.
pub struct Turn {
    pub now: Time,
    /// `None` for a caller that has just arrived.
    pub ticket: Option<Ticket>,
    /// `BLOCK` has run out.
    pub is_last: bool,
    pub line_was_served: bool,
    pub(super) in_timer: bool,
}

impl Turn {
    #[inline]
    pub fn of_newcomer() -> Self {
        Self { now: server::now(), ticket: None, is_last: false, line_was_served: false, in_timer: false }
    }

    pub fn check_may_write(&self, ctx: &Ctx) -> Result<()> {
        if self.in_timer { ctx.check_timer_may_write() } else { Ok(()) }
    }
}

/// Lets the waiters that are answered together share one copy of a value.
#[derive(Default)]
pub struct ValueCopy(Option<Rc<[u8]>>);

impl ValueCopy {
    pub fn of(&mut self, value: &[u8]) -> Rc<[u8]> {
        self.0.take_if(|copy| **copy != *value);
        self.0.get_or_insert_with(|| value.into()).clone()
    }
}
