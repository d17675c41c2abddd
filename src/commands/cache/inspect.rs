//! `CACHE.INSPECT`.

use cacheguard_core::cache::load::Loading;
use cacheguard_core::cache::state::{Content, KeyState};
use cacheguard_core::error::{Error, Result};
use cacheguard_core::time::Time;

use super::READERS;
use crate::commands::state::STATE;
use crate::host::{Call, Read, Str, server};
use crate::waiting;

pub fn inspect(call: &mut Call, arguments: &[Str]) -> Result<()> {
    let [name] = arguments else { return Err(Error::Arity) };
    let (key, now) = (call.keys.cache(name, Read::Unnoticed), server::now());
    let KeyState { content, loading, .. } = key.state(now)?;
    let left = |time: Time| Some(time.left(now).for_reply());
    let (state_without_content, lease_ms, retry_ms) = match loading {
        Loading::Passing => ("passing", None, None),
        Loading::Idle => ("absent", None, None),
        Loading::Leased { until } => ("loading", left(until), None),
        Loading::BackingOff { until } => ("backoff", None, left(until)),
    };
    let (state, fresh_ms, stale_ms) = match content {
        Content::Nothing => (state_without_content, None, None),
        Content::Null { until } => ("null", left(until), None),
        Content::Fresh { until, ends, .. } => {
            ("fresh", left(until), (ends > until).then(|| ends.left(until).for_reply()))
        }
        Content::Stale { ends, .. } => ("stale", None, left(ends)),
    };
    let waiters = Some(waiting::line_length(call.ctx, READERS, name) as i64);
    let policy = STATE.with(call.ctx, |state| {
        let policies = &state.protection.policies;
        policies.scope(name.bytes()).map(|id| policies.get(id).prefix.clone())
    });

    let reply = call.reply;
    reply.map(10);
    reply.bulk("state");
    reply.bulk(state);
    let names = ["fresh_ms", "stale_ms", "lease_ms", "retry_ms", "waiters"];
    for (name, number) in names.into_iter().zip([fresh_ms, stale_ms, lease_ms, retry_ms, waiters]) {
        reply.bulk(name);
        reply.optional_integer(number);
    }
    reply.bulk("policy");
    reply.optional_bulk(policy);
    let (caps, tags) = (key.caps(now), key.tags(now));
    reply.bulk("lag_ms");
    reply.optional_integer(caps.first().and_then(|lag| left(lag.until)));
    reply.bulk("tags");
    reply.array(tags.len());
    tags.iter().for_each(|tag| reply.bulk(tag));
    reply.bulk("changes");
    reply.integer(caps.changes.len() as i64);
    Ok(())
}
