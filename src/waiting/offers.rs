//! Answers that are settled at one moment for many waiters, and handed out without repeating their requests.
//!
//! An offer that runs out of budget stays with its line, and is finished before anyone there gets another turn.
//! So its waiters get that answer, whatever becomes of the key meanwhile.

use std::any::Any;
use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;

use super::answering::answer;
use super::budget::Budget;
use super::lines::{QUEUE, line_of};
use super::queue::{Kind, LineId};
use super::waitable::{Respond, Response, Waitable};
use super::waking;
use crate::host::blocking::{Answer, Reply, Ticket};
use crate::host::{Ctx, InServer, Shared, Str};

/// Whom an offer is sure to answer.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Reach {
    Everyone,
    Some,
}

struct Offer {
    reach: Reach,
    /// It has yet to be put to the tickets after the first of these, up to the second.
    tickets: (Ticket, Ticket),
    respond: Respond,
}

static UNFINISHED: Shared<BTreeMap<LineId, VecDeque<Offer>>> = Shared::new(BTreeMap::new());

/// At most this many are answered together by [`answer_badged`].
const MOST_AT_ONCE: usize = 1000;
/// In one line. Past that an offer to some is dropped, and its waiters go on waiting. One to everyone is
/// made only for waiters that have none yet, so there are fewer of those than waiters.
const MOST_UNFINISHED: usize = 16;

impl Offer {
    /// Returns whether it is finished.
    fn make(&mut self, server: &InServer, line: LineId, budget: &mut Budget) -> bool {
        loop {
            let next = QUEUE.with(server, |queue| {
                let ticket = queue.next_after(line, self.tickets.0).filter(|it| *it <= self.tickets.1)?;
                Some((ticket, queue.get(ticket)?.payload.request.clone()))
            });
            let Some((ticket, request)) = next else { return true };
            if budget.is_spent() {
                return false;
            }
            budget.spend_turn();
            self.tickets.0 = ticket;
            match (self.respond)(server, ticket, &*request) {
                Response::Answer(attempt) => answer(server, ticket, Ok(attempt), budget),
                Response::Skip => {}
                Response::Stop => return true,
            }
        }
    }
}

/// For those who wait in the line now.
pub(super) fn add(server: &InServer, line: LineId, reach: Reach, respond: Respond) {
    let tickets = (Ticket(0), QUEUE.with(server, |queue| queue.last_ticket()));
    UNFINISHED.with(server, |lines| {
        let offers = lines.entry(line).or_default();
        if reach == Reach::Everyone || offers.len() < MOST_UNFINISHED {
            offers.push_back(Offer { reach, tickets, respond });
        }
    });
}

/// Whether everyone in the line is due an answer from an offer already.
pub(super) fn cover(server: &InServer, line: LineId) -> bool {
    let last = UNFINISHED.with(server, |lines| {
        lines
            .get(&line)?
            .iter()
            .filter(|offer| offer.reach == Reach::Everyone)
            .map(|offer| offer.tickets.1)
            .max()
    });
    last.is_some_and(|last| QUEUE.with(server, |queue| queue.next_after(line, last).is_none()))
}

/// Returns whether the line has no offer left.
#[inline]
pub(super) fn finish(server: &InServer, line: LineId, budget: &mut Budget) -> bool {
    let Some(mut offers) = UNFINISHED.with(server, |lines| lines.remove(&line)) else { return true };
    while offers.front_mut().is_some_and(|offer| offer.make(server, line, budget)) {
        offers.pop_front();
    }
    offers.is_empty() || {
        UNFINISHED.with(server, |lines| lines.insert(line, offers));
        false
    }
}

/// For a line whose last waiter may have left.
pub(super) fn forget_if_gone(server: &InServer, line: LineId) {
    if !super::has_line(server, line) {
        drop(UNFINISHED.with(server, |lines| lines.remove(&line)));
    }
}

/// Puts `respond` to the line's waiters, in arrival order. It need not answer them all.
pub fn offer(server: &InServer, line: LineId, respond: Respond) {
    add(server, line, Reach::Some, respond);
    Budget::of_command(server, |budget| finish(server, line, budget));
    // For what is left of the offer, or because the line has a new head.
    waking::wake_line(server, line);
}

/// Answers the waiters on `key` that have this badge, other than `except`, and returns their requests.
pub fn answer_badged<W: Waitable>(
    ctx: &Ctx,
    (kind, key): (Kind, &Str),
    badge: &[u8],
    except: Option<Ticket>,
    reply: impl Fn() -> Reply,
) -> Vec<Rc<W>> {
    let Some(line) = line_of(ctx, kind, key) else { return Vec::new() };
    let tickets: Vec<_> = QUEUE.with(ctx, |queue| {
        queue.badged(Some(line), badge).filter(|ticket| Some(*ticket) != except).take(MOST_AT_ONCE).collect()
    });
    let answer_one = |ticket| {
        let waiter = QUEUE.with(ctx, |queue| queue.leave(ticket))?.payload;
        waiter.client.answer(Answer { reply: reply(), receipt: None });
        (waiter.request as Rc<dyn Any>).downcast().ok()
    };
    tickets.into_iter().filter_map(answer_one).collect()
}
