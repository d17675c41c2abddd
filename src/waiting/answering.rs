//! Taking a waiter out of its line, with its answer.

use cacheguard_core::error::Result;

use super::budget::Budget;
use super::lines::QUEUE;
use super::waitable::Attempt;
use super::{large_answers, undelivered};
use crate::host::blocking::{Answer, Reply, Ticket};
use crate::host::{INTERNAL_ERROR, InServer};

/// An attempt that is no answer becomes an error.
pub(super) fn answer(server: &InServer, ticket: Ticket, attempt: Result<Attempt>, budget: &mut Budget) {
    let left = QUEUE
        .with(server, |queue| Some((queue.line_key(queue.get(ticket)?.line)?.clone(), queue.leave(ticket)?)));
    let Some((line, waiter)) = left else { return };
    let client = waiter.payload.client;
    let (reply, receipt): (Reply, _) = match attempt {
        Ok(Attempt::Answered(reply)) => (reply, None),
        Ok(Attempt::AnsweredWith(reply, bytes)) if bytes >= large_answers::LARGE => {
            return large_answers::post(server, (line.kind, ticket, waiter.deadline), client, reply, bytes);
        }
        Ok(Attempt::AnsweredWith(reply, bytes)) => {
            budget.spend_bytes(bytes);
            (reply, None)
        }
        Ok(Attempt::Granted(reply, undo)) => (reply, Some(undelivered::remember(server, line, ticket, undo))),
        Ok(Attempt::Held(_)) => (Box::new(|reply| reply.error(&INTERNAL_ERROR)), None),
        Err(error) => (Box::new(move |reply| reply.error(&error)), None),
    };
    client.answer(Answer { reply, receipt });
}
