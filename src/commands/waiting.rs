//! The one way to wait, for cache reads, the `CONCURRENT` queue and locks.
//!
//! A command that can't be answered blocks its client and joins its key's line. Serving a line repeats each
//! waiter's request in arrival order, and stops at the first that must go on waiting: so a fill answers them
//! all, and promoting one doesn't depend on how many follow. Any grant is written before the client is
//! unblocked, and the reply callback only replies.
//!
//! A line is served by the module's own commands on that key, and otherwise by the timer. Event callbacks
//! must not write, so they only mark the line and ring the timer. A command serves no other key than its
//! own, because in a cluster the server assumes that a command stays within its slot.

use std::rc::Rc;

use super::grants::{self, Undo};
use super::lock::WaitingLock;
use super::read::WaitingRead;
use super::state::STATE;
use crate::domain::error::Result;
use crate::domain::policy::PolicyId;
use crate::domain::queue::{Kind, Party, Place, Queue, Ticket, Waiter};
use crate::domain::time::{Millis, Time};
use crate::host::blocking::{Answer, BlockedClient};
use crate::host::events::{self, Watch};
use crate::host::settings::MAX_WAITERS;
use crate::host::{Ctx, OwnedStr, Shared, Str, server, timer};

/// Some changes raise no event that we can afford to hear: a slot that moves away, a shortened TTL.
const LONGEST_SILENCE: Millis = 200;
pub const PAUSE_RETRY: Millis = 50;

pub enum Request {
    Read(WaitingRead),
    Lock(WaitingLock),
}

#[derive(Clone, Copy)]
pub enum Hold {
    /// Until then at the latest.
    Until(Time),
    ForSlot(PolicyId),
    /// It has its turn, but the server takes no writes. It keeps every place that it has.
    Paused,
}

pub enum Attempt {
    Answered(Box<dyn Fn(&Ctx)>, Option<Undo>),
    Held(Hold),
}

/// The circumstances of one try at a request.
pub struct Turn {
    pub now: Time,
    /// `None` for a caller that has just arrived.
    pub ticket: Option<Ticket>,
    /// `BLOCK` has run out.
    pub is_last: bool,
    pub line_was_served: bool,
    in_timer: bool,
}

impl Turn {
    #[inline]
    pub fn of_newcomer() -> Self {
        Self { now: server::now(), ticket: None, is_last: false, line_was_served: false, in_timer: false }
    }

    #[inline]
    pub fn is_first_look(&self) -> bool {
        self.ticket.is_none() && !self.line_was_served
    }

    pub fn check_may_write(&self, ctx: &Ctx) -> Result<()> {
        if self.in_timer { ctx.check_timer_may_write() } else { Ok(()) }
    }
}

struct Blocked {
    client: BlockedClient,
    request: Rc<Request>,
}

lazy_static::lazy_static! {
    static ref QUEUE: Shared<Queue<Blocked>> = Shared::new(Queue::default());
}

pub fn count(kind: Kind) -> usize {
    QUEUE.with(|queue| queue.count(kind))
}

pub fn count_under(kind: Kind, prefix: &[u8]) -> usize {
    let counts = |place: &Place| place.kind == kind && place.key.starts_with(prefix);
    QUEUE.with(|queue| queue.waiters().filter(|waiter| counts(&waiter.place)).count())
}

pub fn has_room(kind: Kind) -> bool {
    (count(kind) as i64) < MAX_WAITERS.get()
}

pub fn is_queued_for_slot(ticket: Ticket) -> bool {
    QUEUE.with(|queue| queue.wants_slot(ticket))
}

pub fn has_ahead(policy: PolicyId, ticket: Option<Ticket>, count: u64) -> bool {
    QUEUE.with(|queue| queue.has_ahead(policy, ticket, count))
}

#[inline]
fn place_of(ctx: &Ctx, kind: Kind, key: &Str) -> Option<Place> {
    QUEUE.with(|queue| if queue.count(kind) == 0 { None } else { queue.place(kind, ctx.db(), key.bytes()) })
}

pub fn line_length(ctx: &Ctx, kind: Kind, key: &Str) -> usize {
    place_of(ctx, kind, key).map_or(0, |place| QUEUE.with(|queue| queue.line_length(&place)))
}

pub fn block(
    ctx: &Ctx,
    key: &Str,
    request: Request,
    limit: Option<Millis>,
    hold: Hold,
    party: impl FnOnce(Place) -> Option<Party>,
) {
    let kind = if matches!(request, Request::Lock(_)) { Kind::Lock } else { Kind::Cache };
    let place =
        place_of(ctx, kind, key).unwrap_or_else(|| Place { key: key.bytes().into(), db: ctx.db(), kind });
    let now = server::now();
    // One more, since `now` is rounded down and nobody may be answered early.
    let deadline = now.plus(limit.unwrap_or(0)).plus(1);
    QUEUE.with(|queue| {
        let ticket = queue.join(hold.check_at(now), |ticket| {
            let payload = Blocked { client: BlockedClient::block(ctx, ticket), request: Rc::new(request) };
            Waiter { place: place.clone(), deadline, party: party(place), payload }
        });
        hold.update_slot_line(queue, ticket);
    });
    keep_watch();
}

impl Hold {
    fn check_at(self, now: Time) -> Time {
        match self {
            Self::Until(time) => time.min(now.plus(LONGEST_SILENCE)),
            Self::ForSlot(_) => now.plus(LONGEST_SILENCE),
            Self::Paused => now.plus(PAUSE_RETRY),
        }
    }

    fn update_slot_line(self, queue: &mut Queue<Blocked>, ticket: Ticket) {
        match self {
            Self::Until(_) => queue.want_slot(ticket, None),
            Self::ForSlot(policy) => queue.want_slot(ticket, Some(policy)),
            Self::Paused => {}
        }
    }
}

/// Arms the timer and the subscriptions that the present waiters need.
fn keep_watch() {
    let (mut due, has_locks, has_slots) =
        QUEUE.with(|queue| (queue.next_due(), queue.count(Kind::Lock) > 0, queue.has_slot_lines()));
    if has_slots {
        due = due.min(STATE.with(|state| state.protection.next_lease_end()));
        events::watch(Watch::Creations, true);
    }
    if has_locks {
        events::watch(Watch::Removals, true);
    }
    timer::ring_by(due);
}

/// Serving one key's waiters, from a command on that key or from the timer.
struct Service<'a> {
    ctx: &'a Ctx,
    place: &'a Place,
    key: &'a Str,
    in_timer: bool,
    is_served_here: Result<()>,
    shared_value: Option<Rc<[u8]>>,
}

impl Service<'_> {
    fn serve_line(&mut self) {
        while let Some(head) = QUEUE.with(|queue| queue.head(self.place)) {
            if let Some(hold) = self.try_waiter(head) {
                return QUEUE.with(|queue| queue.check_line_at(self.place, hold.check_at(server::now())));
            }
        }
    }

    /// Answers the waiter, or returns what still holds it.
    fn try_waiter(&mut self, ticket: Ticket) -> Option<Hold> {
        let (request, deadline) =
            QUEUE.with(|queue| queue.get(ticket).map(|it| (it.payload.request.clone(), it.deadline)))?;
        let now = server::now();
        let turn = Turn {
            now,
            ticket: Some(ticket),
            is_last: deadline <= now,
            line_was_served: true,
            in_timer: self.in_timer,
        };
        let attempt = self.is_served_here.clone().and_then(|()| match &*request {
            Request::Read(read) => read.attempt(self.ctx, self.key, &turn, &mut self.shared_value),
            Request::Lock(lock) => lock.attempt(self.ctx, self.key, &turn),
        });
        match attempt {
            Ok(Attempt::Held(hold)) => {
                QUEUE.with(|queue| hold.update_slot_line(queue, ticket));
                return Some(hold);
            }
            Ok(Attempt::Answered(reply, undo)) => answer(ticket, reply, undo),
            Err(error) => answer(ticket, Box::new(move |ctx| ctx.reply_error(&error)), None),
        }
        None
    }
}

fn answer(ticket: Ticket, reply: Box<dyn Fn(&Ctx)>, undo: Option<Undo>) {
    if let Some(waiter) = QUEUE.with(|queue| queue.leave(ticket)) {
        let receipt = undo.map(|undo| grants::remember(waiter.place, ticket, undo));
        waiter.payload.client.answer(Answer { reply, receipt });
    }
}

/// From a write command on `key`, which has no handle open.
#[inline]
pub fn serve_key(ctx: &Ctx, kind: Kind, key: &Str) {
    if let Some(place) = &place_of(ctx, kind, key) {
        Service { ctx, place, key, in_timer: false, is_served_here: Ok(()), shared_value: None }.serve_line();
        keep_watch();
    }
}

/// Waiters must not see the middle of a transaction, so there they are left to the timer.
#[inline]
pub fn after_cache_write(ctx: &Ctx, key: &Str) {
    if count(Kind::Cache) > 0 && ctx.flags().in_transaction() {
        on_key_changed(ctx.db(), key);
    } else {
        serve_key(ctx, Kind::Cache, key);
    }
}

/// Gives `fence` to the lock's waiters with this owner, other than `except`. Returns their longest TTL.
pub fn answer_same_owner(
    ctx: &Ctx,
    key: &Str,
    owner: &Str,
    except: Option<Ticket>,
    fence: i64,
) -> Option<Millis> {
    let party = Party::Owner(place_of(ctx, Kind::Lock, key)?, owner.bytes().into());
    let others = QUEUE.with(|queue| queue.party(&party)).into_iter().filter(|ticket| Some(*ticket) != except);
    let answer_one = |ticket| {
        let request = QUEUE.with(|queue| queue.get(ticket).map(|waiter| waiter.payload.request.clone()))?;
        answer(ticket, Box::new(move |ctx| ctx.reply_integer(fence)), None);
        if let Request::Lock(lock) = &*request { Some(lock.ttl) } else { None }
    };
    others.filter_map(answer_one).max()
}

/// The group is taking a slot, so its queued members need none.
pub fn wake_group(group: &[u8]) {
    if QUEUE.with(|queue| queue.has_slot_lines() && queue.nudge_party(&Party::Group(group.into()))) {
        timer::ring_by(Time::AT_ONCE);
    }
}

#[inline]
pub fn wake_slot_lines() {
    if QUEUE.with(|queue| queue.has_slot_lines()) {
        timer::ring_by(Time::AT_ONCE);
    }
}

pub fn wake_all() {
    if QUEUE.with(Queue::touch_all) {
        timer::ring_by(Time::AT_ONCE);
    }
}

pub fn on_key_changed(db: i32, key: &Str) {
    if QUEUE.with(|queue| !queue.is_empty() && queue.touch_key(db, key.bytes())) {
        timer::ring_by(Time::AT_ONCE);
    }
}

/// Never grants: on a demotion, the server still calls itself a primary here.
pub fn on_client_gone(ticket: Ticket) {
    if let Some(waiter) = QUEUE.with(|queue| queue.leave(ticket)) {
        QUEUE.with(|queue| queue.touch(&waiter.place));
        timer::ring_by(Time::AT_ONCE);
    }
}

/// Serves a line and then, if it is still there, one waiter further back.
fn serve_in_timer(ctx: &Ctx, place: &Place, ticket: Option<Ticket>) {
    let key = &OwnedStr::new(&place.key);
    ctx.select_db(place.db);
    let is_served_here = ctx.check_key_is_served(key);
    let mut service = Service { ctx, place, key, in_timer: true, is_served_here, shared_value: None };
    service.serve_line();
    if let Some(ticket) = ticket.filter(|ticket| QUEUE.with(|queue| queue.head(place)) != Some(*ticket)) {
        service.try_waiter(ticket);
    }
}

fn serve_waiter(ctx: &Ctx, ticket: Ticket) {
    if let Some(place) = QUEUE.with(|queue| queue.get(ticket).map(|waiter| waiter.place.clone())) {
        serve_in_timer(ctx, &place, Some(ticket));
    }
}

pub fn on_timer(ctx: &Ctx) {
    let now = server::now();
    STATE.with(|state| state.protection.expire_loads(now));
    for place in grants::take_back_orphans(ctx) {
        QUEUE.with(|queue| queue.touch(&place));
    }
    for place in QUEUE.with(|queue| queue.due_lines(now)) {
        serve_in_timer(ctx, &place, None);
    }
    for ticket in QUEUE.with(Queue::take_nudged) {
        serve_waiter(ctx, ticket);
    }
    for policy in QUEUE.with(|queue| queue.slot_lines()) {
        let mut tried = None;
        while let Some(head) = QUEUE.with(|queue| queue.slot_head(policy)).filter(|head| Some(*head) != tried)
        {
            serve_waiter(ctx, head);
            tried = Some(head);
        }
    }
    for ticket in QUEUE.with(|queue| queue.overdue(now)) {
        serve_waiter(ctx, ticket);
    }
    if count(Kind::Lock) == 0 {
        events::watch(Watch::Removals, false);
    }
    if !QUEUE.with(|queue| queue.has_slot_lines()) {
        events::watch(Watch::Creations, false);
    }
    keep_watch();
}
