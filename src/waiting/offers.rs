//! Answering the waiters that have a label, wherever they stand in their line, without repeating their requests.

use std::any::Any;
use std::collections::VecDeque;
use std::rc::Rc;

use super::answering::answer;
use super::budget::Budget;
use super::queue::{Kind, LineId};
use super::waitable::{Attempt, Waitable};
use super::{QUEUE, line_of, waking};
use crate::host::blocking::{Answer, Reply, Ticket};
use crate::host::{Ctx, InServer, Shared, Str, timer};

type Respond = Box<dyn Fn(&InServer, Ticket, &dyn Any) -> Option<Attempt>>;

struct Offer {
    line: LineId,
    label: &'static [u8],
    respond: Respond,
}

/// Those that ran out of budget. Each has answered a waiter first, so they are fewer than the waiters were.
static UNFINISHED: Shared<VecDeque<Offer>> = Shared::new(VecDeque::new());

/// At most this many are answered together by [`answer_labelled`].
const MOST_AT_ONCE: usize = 1000;

impl Offer {
    /// Returns whether it is finished.
    fn make(&self, server: &InServer, budget: &mut Budget) -> bool {
        while !budget.is_spent() {
            budget.spend_turn();
            let first = QUEUE.with(server, |queue| {
                let ticket = queue.labelled(Some(self.line), self.label).next()?;
                Some((ticket, queue.get(ticket)?.payload.request.clone()))
            });
            let Some((ticket, request)) = first else { return true };
            let Some(attempt) = (self.respond)(server, ticket, &*request) else { return true };
            answer(server, ticket, Ok(attempt), budget);
        }
        false
    }
}

/// The line on `key` if any waiter in it has this label, and the ticket of the latest waiter anywhere.
#[inline]
pub fn find_labelled(ctx: &Ctx, (kind, key): (Kind, &Str), label: &[u8]) -> Option<(LineId, Ticket)> {
    let line = line_of(ctx, kind, key)?;
    QUEUE.with(ctx, |queue| queue.labelled(Some(line), label).next().map(|_| (line, queue.last_ticket())))
}

/// Has `respond` answer the waiters with this label, in arrival order, until it declines one.
pub fn offer<W: Waitable>(
    server: &InServer,
    line: LineId,
    label: &'static [u8],
    respond: impl Fn(&InServer, Ticket, &W) -> Option<Attempt> + 'static,
) {
    let respond: Respond =
        Box::new(move |server, ticket, request| respond(server, ticket, request.downcast_ref()?));
    let offer = Offer { line, label, respond };
    if !Budget::of_command(server, |budget| offer.make(server, budget)) {
        UNFINISHED.with(server, |offers| offers.push_back(offer));
        timer::run_at_once(server);
    }
    // The line may have a new head.
    waking::wake_line(server, line);
}

pub(super) fn finish_some(server: &InServer, budget: &mut Budget) {
    while let Some(offer) = UNFINISHED.with(server, VecDeque::pop_front) {
        waking::wake_line(server, offer.line);
        if !offer.make(server, budget) {
            return UNFINISHED.with(server, |offers| offers.push_front(offer));
        }
    }
    UNFINISHED.with(server, VecDeque::shrink_to_fit);
}

pub(super) fn are_finished(server: &InServer) -> bool {
    UNFINISHED.with(server, |offers| offers.is_empty())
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
    let tickets: Vec<_> = QUEUE.with(ctx, |queue| {
        queue
            .labelled(Some(line), label)
            .filter(|ticket| Some(*ticket) != except)
            .take(MOST_AT_ONCE)
            .collect()
    });
    let answer_one = |ticket| {
        let waiter = QUEUE.with(ctx, |queue| queue.leave(ticket))?.payload;
        waiter.client.answer(Answer { reply: reply(), receipt: None });
        (waiter.request as Rc<dyn Any>).downcast().ok()
    };
    tickets.into_iter().filter_map(answer_one).collect()
}
