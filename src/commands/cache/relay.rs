//! Hands the result of a refused fill to the waiters that may have it.

use cacheguard_core::cache::decision::Outcome;
use cacheguard_core::cache::relay::Standing;
use cacheguard_core::cache::token::Token;
use cacheguard_core::tags::history::Outdating;

use super::read_reply::{Details, ReadReply};
use super::waiting_read::WaitingRead;
use super::{READERS, grant_log};
use crate::host::settings::LATE_FILL_MS;
use crate::host::{Ctx, Str, server};
use crate::waiting::{self, Copied, Respond, Response};

/// No `value` is a null.
pub fn refused_fill(
    ctx: &Ctx,
    key: &Str,
    token: Token,
    (value, tags): (Option<&Str>, &[&[u8]]),
    outdating: Option<Outdating>,
    is_suspect: bool,
) {
    let Some(line) = waiting::line_of(ctx, READERS, key) else { return };
    let details =
        Details { is_awaited: false, is_suspect, tags: tags.iter().map(|tag| (*tag).into()).collect() };
    let last_witness = grant_log::last_witness(ctx, line, token);
    let (key, value) = (key.bytes().to_vec(), value.map(|value| Copied::new(value.bytes())));
    let respond: Respond = Box::new(move |server, ticket, request| {
        let Some(waiter) = request.downcast_ref::<WaitingRead>() else { return Response::Skip };
        let now = server::now();
        let standing =
            waiter.arrival.standing(token, Some(ticket) <= last_witness, outdating, LATE_FILL_MS.millis());
        let outcome = match (standing, &value) {
            (Standing::Unknown, _) => return Response::Skip,
            (Standing::TooLate, _) => return Response::Stop,
            (Standing::Entitled, Some(value)) => Outcome::Hit { value: value.bytes(), until: now },
            (Standing::Entitled, None) => Outcome::Null { until: now },
        };
        waiter.accept(
            server,
            &key,
            ReadReply { details: Some(&details), ..ReadReply::relayed(outcome, now) },
            value.as_ref(),
        )
    });
    waiting::offer(ctx, line, respond);
}
