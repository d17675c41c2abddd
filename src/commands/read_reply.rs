//! The four-element reply of a read, and how a read is counted.

use super::state::{Ranking, State};
use crate::domain::decision::{Outcome, ShedCause};
use crate::domain::policy::Scope;
use crate::domain::stats::Counter;
use crate::domain::time::{Millis, Time};
use crate::domain::token::Token;
use crate::host::Ctx;

#[derive(Clone, Copy)]
pub struct ReadReply<'a> {
    pub status: Counter,
    /// Why a load was refused, for the statistics.
    pub cause: Option<Counter>,
    pub value: Option<&'a [u8]>,
    pub token: Option<Token>,
    pub ms: Millis,
}

impl<'a> ReadReply<'a> {
    /// Without the token and time of a lease, or the fallback of a shed.
    #[inline]
    pub fn of(outcome: Outcome<'a>, now: Time) -> Self {
        let reply = |status, value, ms| Self { status, cause: None, value, token: None, ms };
        match outcome {
            Outcome::Hit { value, until } => reply(Counter::Hit, Some(value), until.left(now)),
            Outcome::Null { until } => reply(Counter::Null, None, until.left(now)),
            Outcome::Gated => Self { cause: Some(Counter::Gated), ..reply(Counter::Null, None, 0) },
            Outcome::Lease => reply(Counter::Lease, None, 0),
            Outcome::Refresh { value } => reply(Counter::Refresh, Some(value), 0),
            Outcome::Stale { value } => reply(Counter::Stale, Some(value), 0),
            Outcome::Wait { until } => reply(Counter::Wait, None, until.left(now)),
            Outcome::Denied { retry } => reply(Counter::Denied, None, retry),
            Outcome::Miss => reply(Counter::Miss, None, 0),
            Outcome::Shed { cause, retry } => {
                let cause = match cause {
                    ShedCause::Backoff => Counter::ShedBackoff,
                    ShedCause::Rate => Counter::ShedRate,
                    ShedCause::Concurrent => Counter::ShedConcurrent,
                };
                Self { cause: Some(cause), ..reply(Counter::Shed, None, retry) }
            }
        }
    }

    #[inline]
    pub fn send(&self, ctx: &Ctx) {
        ctx.reply_array(4);
        ctx.reply_bulk(self.status.name());
        ctx.reply_optional_bulk(self.value);
        ctx.reply_optional_bulk(self.token.map(Token::to_text));
        ctx.reply_integer(self.ms);
    }

    #[inline]
    pub fn count(&self, state: &mut State, scope: Scope, key: &[u8], caller: Option<&[u8]>) {
        state.protection.count(scope, self.status);
        if let Some(cause) = self.cause {
            state.protection.count(scope, cause);
        }
        match self.status {
            Counter::Hit | Counter::Stale => return state.top(Ranking::Hits).observe(key),
            Counter::Refresh => return state.top(Ranking::Loads).observe(key),
            Counter::Lease => state.top(Ranking::Loads).observe(key),
            Counter::Null => state.top(Ranking::Nulls).observe(key),
            _ => {}
        }
        if let Some(caller) = caller {
            state.top(Ranking::Callers).observe(caller);
        }
    }
}
