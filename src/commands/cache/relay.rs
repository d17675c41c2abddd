//! Hands the result of a refused fill to the `RELAY` waiters that may have it.

use cacheguard_core::cache::decision::Outcome;
use cacheguard_core::cache::relay::Standing;
use cacheguard_core::cache::token::Token;
use cacheguard_core::tags::history::Outdating;

use super::READERS;
use super::grant_log::{self, RELAY_BADGE};
use super::read_reply::ReadReply;
use super::waiting_read::WaitingRead;
use crate::host::settings::LATE_FILL_MS;
use crate::host::{Ctx, Str, server};
use crate::waiting::{self, Copied, Respond, Response};

/// No `value` is a null.
pub fn refused_fill(ctx: &Ctx, key: &Str, token: Token, value: Option<&Str>, outdating: Option<Outdating>) {
    let Some((line, _)) = waiting::find_badged(ctx, (READERS, key), RELAY_BADGE) else { return };
    let last_witness = grant_log::last_witness(ctx, line, token);
    let (key, value) = (key.bytes().to_vec(), value.map(|value| Copied::new(value.bytes())));
    let respond: Respond = Box::new(move |server, ticket, request| {
        let waiter = request.downcast_ref::<WaitingRead>();
        let Some((waiter, arrival)) = waiter.zip(waiter.and_then(WaitingRead::arrival)) else {
            return Response::Skip;
        };
        let now = server::now();
        let standing =
            arrival.standing(token, Some(ticket) <= last_witness, outdating, LATE_FILL_MS.millis());
        let outcome = match (standing, &value) {
            (Standing::Unknown, _) => return Response::Skip,
            (Standing::TooLate, _) => return Response::Stop,
            (Standing::Entitled, Some(value)) => Outcome::Hit { value: value.bytes(), until: now },
            (Standing::Entitled, None) => Outcome::Null { until: now },
        };
        waiter.accept(server, &key, ReadReply::relayed(outcome, now), value.as_ref())
    });
    waiting::offer(ctx, line, RELAY_BADGE, respond);
}
