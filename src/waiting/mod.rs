//! The one way to wait. It knows nothing of what is waited for: a command supplies a [`Waitable`].
//!
//! A command that can't be answered blocks its client, which joins the line of its key. *Serving* a line
//! gives each waiter a turn, in arrival order, and stops at the first that must go on waiting. So one write
//! can answer them all, and answering one doesn't depend on how many follow. A grant is written before its
//! client is unblocked; the reply comes later and only replies.
//!
//! A command serves the line of its own key and no other, because in a cluster the server assumes that a
//! command stays within its slot. Event callbacks must not write at all. Both *wake* a line or a waiter
//! instead: they mark it as due, and the timer serves it. Each run of the timer has three phases:
//!
//! 1. It takes back the grants that never reached their waiters, and wakes those lines.
//! 2. It serves the lines that are due, the one with the longest waiter first.
//! 3. It gives a turn to each waiter that is due, wherever it stands in its line: first those that were
//!    woken, then those whose time has run out. In that order, a waiter that can still be granted something
//!    is not timed out.

mod queue;
mod serving;
mod undelivered;
mod waitable;
mod waking;

use std::any::Any;
use std::rc::Rc;

pub use queue::{Kind, Label};
pub use serving::{after_write, on_timer, serve_key};
pub use undelivered::keep_grants;
pub use waitable::{Attempt, Hold, Turn, ValueCopy, Waitable};
pub use waking::{on_client_gone, on_key_changed, wake_all, wake_labelled, wake_permit_queue};

use crate::domain::limits::policy::PolicyId;
use crate::domain::time::Millis;
use crate::host::blocking::{Answer, BlockedClient, Reply, Ticket};
use crate::host::settings::MAX_WAITERS;
use crate::host::{Call, Ctx, InServer, Shared, Str, server};
use queue::{LineId, LineKey, Queue};

struct Blocked {
    client: BlockedClient,
    request: Rc<dyn Waitable>,
}

lazy_static::lazy_static! {
    /// Borrowed only briefly, and never while a key is used: removing an entry wakes its line, from inside
    /// the write.
    static ref QUEUE: Shared<Queue<Blocked>> = Shared::new(Queue::default());
}

pub fn count(server: &InServer, kind: Kind) -> usize {
    QUEUE.with(server, |queue| queue.count(kind))
}

pub fn count_under(server: &InServer, kind: Kind, prefix: &[u8]) -> usize {
    QUEUE.with(server, |queue| queue.count_under(kind, prefix))
}

pub fn has_room(server: &InServer, kind: Kind) -> bool {
    (count(server, kind) as i64) < MAX_WAITERS.get()
}

#[inline]
pub fn has_permit_queues(server: &InServer) -> bool {
    QUEUE.with(server, |queue| queue.has_permit_queues())
}

pub fn is_queued_for_permit(server: &InServer, ticket: Ticket) -> bool {
    QUEUE.with(server, |queue| queue.get(ticket).is_some_and(|waiter| waiter.permit.is_some()))
}

/// Whether `count` or more wait for a permit ahead of `ticket`, or of a newcomer who has none.
pub fn has_ahead(server: &InServer, policy: PolicyId, ticket: Option<Ticket>, count: u64) -> bool {
    QUEUE.with(server, |queue| queue.has_ahead(policy, ticket, count))
}

#[inline]
fn line_of(ctx: &Ctx, kind: Kind, key: &Str) -> Option<LineId> {
    QUEUE.with(ctx, |queue| if queue.is_empty() { None } else { queue.find(kind, ctx.db(), key.bytes()) })
}

pub fn line_length(ctx: &Ctx, kind: Kind, key: &Str) -> usize {
    line_of(ctx, kind, key).map_or(0, |line| QUEUE.with(ctx, |queue| queue.line_length(line)))
}

/// Blocks the command's client for at most `limit`.
pub fn block(call: &Call, key: &Str, request: impl Waitable, limit: Millis, hold: Hold) {
    let (ctx, now) = (call.ctx, server::now());
    let line = LineKey { kind: request.kind(), db: ctx.db(), key: key.bytes().into() };
    // One more, since `now` is rounded down and nobody may be answered early.
    let deadline = now.plus(limit).plus(Millis(1));
    QUEUE.with(ctx, |queue| {
        let ticket = queue.join(line, hold.next_turn(now), deadline, request.labels(), |ticket| Blocked {
            client: BlockedClient::block(ctx, call.reply, ticket),
            request: Rc::new(request),
        });
        serving::keep_waiting(queue, ticket, hold, now);
    });
    waking::arm(ctx);
}

/// Answers the waiters on `key` that have this label, other than `except`, and returns their requests.
pub fn answer_labelled<W: Waitable>(
    ctx: &Ctx,
    (kind, key): (Kind, &Str),
    label: &[u8],
    except: Option<Ticket>,
    reply: impl Fn() -> Reply,
) -> Vec<Rc<W>> {
    let Some(line) = line_of(ctx, kind, key) else { return Vec::new() };
    let tickets: Vec<_> = QUEUE.with(ctx, |queue| queue.labelled(Some(line), label).collect());
    let answer = |ticket| {
        let Blocked { client, request } = QUEUE.with(ctx, |queue| queue.leave(ticket))?.payload;
        client.answer(Answer { reply: reply(), receipt: None });
        (request as Rc<dyn Any>).downcast().ok()
    };
    tickets.into_iter().filter(|ticket| Some(*ticket) != except).filter_map(answer).collect()
}
