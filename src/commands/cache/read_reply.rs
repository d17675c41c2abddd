//! The reply of a read, and how a read is counted.

use std::rc::Rc;

use cacheguard_core::cache::decision::{Outcome, ShedCause};
use cacheguard_core::cache::state::Content;
use cacheguard_core::cache::token::Token;
use cacheguard_core::limits::policy::Scope;
use cacheguard_core::monitoring::stats::Counter;
use cacheguard_core::time::{Millis, Time};

use crate::commands::state::{Ranking, State};
use crate::host::cache_key::CacheKey;
use crate::host::settings::SUSPECT_MS;
use crate::host::{Read, Replier};

/// The three elements that `DETAILS` adds.
#[derive(Clone, Default)]
pub struct Details {
    /// It is a lease, and other callers wait for its fill.
    pub is_awaited: bool,
    pub is_suspect: bool,
    pub tags: Rc<[Box<[u8]>]>,
}

impl Details {
    #[cold]
    pub fn of_key(key: &CacheKey<Read>, now: Time) -> Self {
        // A null doesn't record that it is suspect, so any that is about to end counts as one.
        let is_brief_null =
            matches!(key.content(now), Content::Null { until } if until.left(now) <= SUSPECT_MS.millis());
        Self { is_awaited: false, is_suspect: key.is_suspect() || is_brief_null, tags: key.tags(now).into() }
    }

    pub fn bytes(&self) -> usize {
        self.tags.iter().map(|tag| size_of_val(tag) + tag.len()).sum()
    }

    #[cold]
    fn send(&self, to: &Replier) {
        to.integer(self.is_awaited.into());
        to.integer(self.is_suspect.into());
        to.array(self.tags.len());
        self.tags.iter().for_each(|tag| to.bulk(tag));
    }
}

#[derive(Clone, Copy)]
pub struct ReadReply<'a> {
    pub status: Counter,
    /// What else the statistics count it as, such as why a load was refused.
    pub cause: Option<Counter>,
    pub value: Option<&'a [u8]>,
    pub token: Option<Token>,
    pub ms: Millis,
    pub details: Option<&'a Details>,
}

impl<'a> ReadReply<'a> {
    /// Enough to count one.
    pub const HIT: Self =
        Self { status: Counter::Hit, cause: None, value: None, token: None, ms: Millis::ZERO, details: None };

    /// Without the token and time of a lease, or the fallback of a shed.
    #[inline]
    pub fn of(outcome: Outcome<'a>, now: Time) -> Self {
        let reply = |status, value, ms| Self { status, cause: None, value, token: None, ms, details: None };
        match outcome {
            Outcome::Hit { value, until } => reply(Counter::Hit, Some(value), until.left(now)),
            Outcome::Null { until } => reply(Counter::Null, None, until.left(now)),
            Outcome::Gated => {
                Self { cause: Some(Counter::Gated), ..reply(Counter::Null, None, Millis::ZERO) }
            }
            Outcome::Lease => reply(Counter::Lease, None, Millis::ZERO),
            Outcome::Refresh { value } => reply(Counter::Refresh, Some(value), Millis::ZERO),
            Outcome::Stale { value } => reply(Counter::Stale, Some(value), Millis::ZERO),
            Outcome::Wait { until } => reply(Counter::Wait, None, until.left(now)),
            Outcome::Queue { retry } => reply(Counter::Wait, None, retry),
            Outcome::Denied { retry } => reply(Counter::Denied, None, retry),
            Outcome::Miss => reply(Counter::Miss, None, Millis::ZERO),
            Outcome::Shed { cause, retry } => {
                let cause = match cause {
                    ShedCause::Backoff => Counter::ShedBackoff,
                    ShedCause::Breaker => Counter::ShedBreaker,
                    ShedCause::Rate => Counter::ShedRate,
                    ShedCause::Concurrent => Counter::ShedConcurrent,
                    ShedCause::Records => Counter::ShedRecords,
                };
                Self { cause: Some(cause), ..reply(Counter::Shed, None, retry) }
            }
        }
    }

    pub fn relayed(outcome: Outcome<'a>, now: Time) -> Self {
        Self { cause: Some(Counter::Relayed), ..Self::of(outcome, now) }
    }

    #[inline(always)]
    pub fn send(&self, to: &Replier) {
        self.send_with(to, self.token.map(Token::to_text));
    }

    /// With something else in the token's place.
    #[inline(always)]
    pub fn send_with(&self, to: &Replier, token: Option<impl AsRef<[u8]>>) {
        to.array(if self.details.is_some() { 7 } else { 4 });
        to.bulk(self.status.name());
        to.optional_bulk(self.value);
        to.optional_bulk(token);
        to.integer(self.ms.for_reply());
        self.details.inspect(|details| details.send(to));
    }

    #[inline(always)]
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
