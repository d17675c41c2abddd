//! The one way to wait. It knows nothing of what is waited for: a command supplies a [`Waitable`].
//!
//! A command that can't be answered blocks its client, which joins the line of its key. *Serving* a line
//! gives each waiter a turn, in arrival order, and stops at the first that must go on waiting. So one write
//! can answer them all, and answering one doesn't depend on how many follow. A grant is written before its
//! client is unblocked; the reply comes later and only replies.
//!
//! A command serves the line of its own key and no other, because in a cluster the server assumes that a
//! command stays within its slot. Event callbacks must not write at all. Both *wake* a line or a waiter
//! instead: they mark it as due, and the timer serves it. Each run of the timer has four phases:
//!
//! 1. It takes back the grants that never reached their waiters, and wakes those lines.
//! 2. It serves the lines that are due, starting with the one whose head arrived first.
//! 3. It gives a turn to each waiter that is due, wherever it stands in its line: first those that were
//!    woken, then those whose time has run out. In that order, a waiter that can still be granted something
//!    is not timed out.
//! 4. It sends as many large answers as there is room for.
//!
//! Each phase, and the commands between two runs, have a budget. So the server is never held for long, however
//! many wait. Deadlines go by uptime, so a step of the wall clock doesn't move them.

mod answering;
mod budget;
mod copies;
mod offers;
mod outbox;
mod queue;
mod serving;
mod undelivered;
mod waitable;
mod waking;

use std::rc::Rc;

pub use copies::{Copied, ValueCopy};
pub use offers::{answer_labelled, find_labelled, offer};
pub use queue::{Kind, Label, LineId};
pub use serving::{after_write, on_timer, serve_key};
pub use undelivered::keep_grants;
pub use waitable::{Attempt, Hold, Respond, Response, Turn, Waitable};
pub use waking::{arm_timer, on_client_gone, on_key_changed, wake_all, wake_labelled, wake_permit_queue};

use crate::domain::limits::policy::PolicyId;
use crate::domain::time::Millis;
use crate::host::blocking::{BlockedClient, Ticket};
use crate::host::settings::MAX_WAITERS;
use crate::host::{Call, Ctx, InServer, Shared, Str, server};
use queue::{LineKey, Queue, Terms};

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

/// Those whose answer is still to be sent count too, since each may keep a copy of a value.
pub fn has_room(server: &InServer, kind: Kind) -> bool {
    ((count(server, kind) + outbox::count(server, kind)) as i64) < MAX_WAITERS.get()
}

#[inline]
pub fn has_permit_queues(server: &InServer) -> bool {
    QUEUE.with(server, |queue| queue.has_permit_queues())
}

pub fn is_queued_for_permit(server: &InServer, ticket: Ticket) -> bool {
    QUEUE.with(server, |queue| queue.get(ticket).is_some_and(|waiter| waiter.permit.is_some()))
}

/// Whether `count` or more wait for a permit ahead of `ticket`, or ahead of a newcomer if there is no ticket.
pub fn has_ahead(server: &InServer, policy: PolicyId, ticket: Option<Ticket>, count: u64) -> bool {
    QUEUE.with(server, |queue| queue.has_ahead(policy, ticket, count))
}

#[inline]
fn line_of(ctx: &Ctx, kind: Kind, key: &Str) -> Option<LineId> {
    QUEUE.with(ctx, |queue| if queue.is_empty() { None } else { queue.find(kind, ctx.db(), key.bytes()) })
}

pub fn has_line(server: &InServer, line: LineId) -> bool {
    QUEUE.with(server, |queue| queue.head(line).is_some())
}

pub fn line_length(ctx: &Ctx, kind: Kind, key: &Str) -> usize {
    line_of(ctx, kind, key).map_or(0, |line| QUEUE.with(ctx, |queue| queue.line_length(line)))
}

/// Blocks the command's client for at most `limit`.
pub fn block(call: &Call, key: &Str, request: impl Waitable, limit: Millis, hold: Hold) {
    let ctx = call.ctx;
    let line = LineKey { kind: request.kind(), db: ctx.db(), key: key.bytes().into() };
    let terms = Terms {
        // One millisecond more, since the uptime is rounded down and nobody may be answered early.
        deadline: server::uptime().plus(limit).plus(Millis(1)),
        labels: request.labels(),
        may_pass: request.may_pass(),
        bytes: size_of_val(&request) + request.heap_bytes(),
    };
    QUEUE.with(ctx, |queue| {
        let ticket = queue.join(line, hold.next_turn(), terms, |ticket| Blocked {
            client: BlockedClient::block(ctx, call.reply, ticket),
            request: Rc::new(request),
        });
        serving::keep_waiting(queue, ticket, hold);
    });
    waking::arm(ctx);
}

/// Without what the server keeps for a blocked client.
pub fn bytes(server: &InServer) -> usize {
    QUEUE.with(server, |queue| queue.bytes()) + outbox::bytes(server) + Copied::total_bytes()
}
