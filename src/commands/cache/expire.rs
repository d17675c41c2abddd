//! `CACHE.EXPIREJ`.

use cacheguard_core::cache::change::Event;
use cacheguard_core::cache::state::Content;
use cacheguard_core::error::{Error, Result};
use cacheguard_core::lag::Lag;
use cacheguard_core::syntax::cache;

use super::jittered;
use crate::host::{Call, Str, Write, server};

pub fn expire(call: &mut Call, arguments: &[Str]) -> Result<()> {
    let [name, options @ ..] = arguments else { return Err(Error::Arity) };
    let (ttl, jitter) = cache::expire(options)?;
    let fresh = jittered::fresh_time(call.ctx, ttl, jitter)?;
    let (key, now) = (call.keys.cache(name, Write), server::now());
    let lag = key.lag(now);
    if key.is_string() {
        key.expire_string_at(now.plus(fresh));
    } else if matches!(key.state(now)?.content, Content::Fresh { .. }) {
        key.edit(Event::Expire, |entry| entry.keep_fresh_until(now.plus(fresh)));
    } else {
        call.reply.nil();
        return Ok(());
    }
    call.reply.integer(Lag::cap(lag, fresh, now).for_reply());
    Ok(())
}
