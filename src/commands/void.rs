//! `CACHE.VOID`.

use cacheguard_core::error::{Error, Result};
use cacheguard_core::recent::patterns::Matched;
use cacheguard_core::syntax::cache;

use super::{recent, tags};
use crate::host::{Call, Str};

const FORBIDDEN: Error = Error::exact(
    "NOPERM this user has no permissions to write a key of the pattern's name, which a pattern needs too",
);

/// It isn't replicated, since a replica that takes over starts its records afresh.
pub fn void(call: &mut Call, arguments: &[Str]) -> Result<()> {
    let [text, options @ ..] = arguments else { return Err(Error::Arity) };
    let (ctx, (pattern, matched)) = (call.ctx, cache::void(text.bytes(), options)?);
    if !ctx.user_may_write(text) {
        return Err(FORBIDDEN);
    }
    recent::record(ctx, |recent, now| recent.note_pattern(ctx.db(), matched, pattern, now));
    if matched == Matched::Tags {
        // Tags are remembered by their hashes, which no pattern can be matched with.
        tags::distrust_the_past(ctx);
    }
    call.reply.ok();
    Ok(())
}
