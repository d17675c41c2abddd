//! `CACHE.EXPIREJ`.

use cacheguard_core::cache::state::Content;
use cacheguard_core::cache::update::Event;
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
    let mut granted = Lag::cap(key.caps(now).first(), fresh, now);
    if key.is_string() {
        key.expire_string_at(now.plus(fresh));
    } else if let Content::Fresh { until, .. } = key.state(now)?.content {
        if key.is_suspect() {
            granted = granted.min(until.since(now));
        }
        key.edit(Event::Expire, |entry| entry.keep_fresh_until(now.plus(fresh)));
    } else {
        call.reply.nil();
        return Ok(());
    }
    call.reply.integer(granted.for_reply());
    Ok(())
}
