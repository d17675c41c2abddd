//! Giving waiters their turns, from a command or from the timer.

use super::queue::{Kind, LineId, Queue};
use super::waitable::{Attempt, Hold, Turn, ValueCopy};
use super::{Blocked, QUEUE, line_of, undelivered, waking};
use crate::domain::error::Result;
use crate::domain::time::Time;
use crate::host::blocking::{Answer, Ticket};
use crate::host::{INTERNAL_ERROR, Keyspace, OwnedStr, Replier, Str, server};

struct Service<'a, 'c> {
    keys: &'a mut Keyspace<'c>,
    line: LineId,
    key: &'a Str,
    in_timer: bool,
    is_served_here: Result<()>,
    copy: ValueCopy,
}

pub(super) fn keep_waiting(queue: &mut Queue<Blocked>, ticket: Ticket, hold: Hold, now: Time) {
    match hold {
        Hold::Until(_) => queue.want_permit(ticket, None),
        Hold::ForPermit(policy) => queue.want_permit(ticket, Some(policy)),
        Hold::Paused => queue.wake_waiter(ticket, hold.next_turn(now)),
    }
}

impl Service<'_, '_> {
    fn serve_line(&mut self) {
        let (ctx, line) = (self.keys.ctx(), self.line);
        while let Some(head) = QUEUE.with(ctx, |queue| queue.head(line)) {
            if let Some(hold) = self.give_turn(head) {
                return QUEUE.with(ctx, |queue| queue.serve_line_at(line, hold.next_turn(server::now())));
            }
        }
    }

    /// Answers the waiter, or returns what still holds it.
    fn give_turn(&mut self, ticket: Ticket) -> Option<Hold> {
        let (ctx, now) = (self.keys.ctx(), server::now());
        let (request, deadline) = QUEUE.with(ctx, |queue| {
            queue.note_turn(ticket);
            queue.get(ticket).map(|waiter| (waiter.payload.request.clone(), waiter.deadline))
        })?;
        let (is_last, in_timer) = (deadline <= now, self.in_timer);
        let turn = Turn { now, ticket: Some(ticket), is_last, line_was_served: true, in_timer };
        let attempt = (self.is_served_here.clone())
            .and_then(|()| request.attempt(self.keys, self.key, &turn, &mut self.copy));
        let (reply, undo) = match attempt {
            Ok(Attempt::Held(hold)) if !is_last => {
                QUEUE.with(ctx, |queue| keep_waiting(queue, ticket, hold, now));
                return Some(hold);
            }
            Ok(Attempt::Answered(reply)) => (reply, None),
            Ok(Attempt::Granted(reply, undo)) => (reply, Some(undo)),
            other => {
                let error = other.err().unwrap_or(INTERNAL_ERROR);
                (Box::new(move |reply: &Replier| reply.error(&error)) as _, None)
            }
        };
        let (line, waiter) =
            QUEUE.with(ctx, |queue| Some((queue.line_key(self.line)?.clone(), queue.leave(ticket)?)))?;
        let receipt = undo.map(|undo| undelivered::remember(ctx, line, ticket, undo));
        waiter.payload.client.answer(Answer { reply, receipt });
        None
    }
}

/// From a write command on `key`.
#[inline]
pub fn serve_key(keys: &mut Keyspace, kind: Kind, key: &Str) {
    let ctx = keys.ctx();
    if let Some(line) = line_of(ctx, kind, key) {
        let copy = ValueCopy::default();
        Service { keys, line, key, in_timer: false, is_served_here: Ok(()), copy }.serve_line();
        waking::arm(ctx);
    }
}

/// As [`serve_key`], but inside a transaction it leaves the line to the timer, so that no waiter sees the
/// transaction half done.
#[inline]
pub fn after_write(keys: &mut Keyspace, kind: Kind, key: &Str) {
    let ctx = keys.ctx();
    if super::count(ctx, kind) > 0 && ctx.flags().in_transaction() {
        waking::on_key_changed(ctx, ctx.db(), key);
    } else {
        serve_key(keys, kind, key);
    }
}

/// Serves a line and then, if it is still there, one waiter further back.
fn serve_in_timer(keys: &mut Keyspace, line: LineId, waiter: Option<Ticket>) {
    let ctx = keys.ctx();
    let Some(name) = QUEUE.with(ctx, |queue| queue.line_key(line).cloned()) else { return };
    let key = &OwnedStr::new(&name.key);
    keys.select_db(name.db);
    let is_served_here = keys.check_key_is_served(key);
    let mut service = Service { keys, line, key, in_timer: true, is_served_here, copy: ValueCopy::default() };
    service.serve_line();
    if let Some(ticket) = waiter.filter(|ticket| QUEUE.with(ctx, |queue| queue.head(line)) != Some(*ticket)) {
        service.give_turn(ticket);
    }
}

/// The phases are described at the top of [`super`].
pub fn on_timer(keys: &mut Keyspace) {
    let (ctx, now) = (keys.ctx(), server::now());
    for line in undelivered::take_back(keys) {
        QUEUE.with(ctx, |queue| queue.wake_key(line.db, &line.key));
    }
    for line in QUEUE.with(ctx, |queue| queue.due_lines(now)) {
        serve_in_timer(keys, line, None);
    }
    while let Some((line, ticket)) = QUEUE.with(ctx, |queue| queue.first_due_waiter(now)) {
        serve_in_timer(keys, line, Some(ticket));
    }
    waking::drop_unused_subscriptions(ctx);
    waking::arm(ctx);
}
