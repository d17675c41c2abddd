//! `CACHE.EXPIREJ`.

use super::jittered;
use crate::domain::cache::change::Event;
use crate::domain::cache::entry::Content;
use crate::domain::cache::lag::Lag;
use crate::domain::error::{Error, Result};
use crate::host::{Call, Str, Write, server};
use crate::syntax::cache;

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
