//! Hands the result of a refused fill to the `RELAY` waiters that may have it.

use super::READERS;
use super::grant_log::{self, RELAY_LABEL};
use super::read_reply::ReadReply;
use super::waiting_read::{WaitingRead, answer};
use crate::commands::state::STATE;
use crate::domain::cache::decision::Outcome;
use crate::domain::cache::token::Token;
use crate::host::settings::LATE_FILL_MS;
use crate::host::{Ctx, Str, server};
use crate::waiting::{self, Copied};

/// No `value` is a null. Those that may have it come first in the line, since a token stops filling for good.
pub fn refused_fill(ctx: &Ctx, key: &Str, token: Token, value: Option<&Str>) {
    let Some((line, _)) = waiting::find_labelled(ctx, (READERS, key), RELAY_LABEL) else { return };
    let last_witness = grant_log::last_witness(ctx, line, token);
    let (key, value) = (key.bytes().to_vec(), value.map(|value| Copied::new(value.bytes())));
    waiting::offer(ctx, line, RELAY_LABEL, move |server, ticket, waiter: &WaitingRead| {
        if !waiter.arrival()?.accepts(token, Some(ticket) <= last_witness, LATE_FILL_MS.millis()) {
            return None;
        }
        let now = server::now();
        let reply = STATE.with(server, |state| {
            let denial = waiter.caller().and_then(|caller| state.denials.left(caller, now));
            let reply = match (denial, &value) {
                (Some(retry), _) => ReadReply::of(Outcome::Denied { retry }, now),
                (None, Some(value)) => {
                    ReadReply::relayed(Outcome::Hit { value: value.bytes(), until: now }, now)
                }
                (None, None) => ReadReply::relayed(Outcome::Null { until: now }, now),
            };
            reply.count(state, state.protection.policies.scope(&key), &key, waiter.caller());
            reply
        });
        Some(answer(&reply, value.clone().filter(|_| reply.value.is_some())))
    });
}
