//! `CACHE.INVALIDATETAG`, and the form in which replicas and the AOF receive it.

use std::ffi::CStr;

use cacheguard_core::error::{Error, Result};
use cacheguard_core::monitoring::stats::Counter;
use cacheguard_core::syntax::{cache, values};
use cacheguard_core::tags::effect::Effect;
use cacheguard_core::tags::history::{Mark, Micros};
use cacheguard_core::time::{Millis, Time};

use super::leases_granted;
use crate::commands::recent;
use crate::commands::state::STATE;
use crate::host::tags::{TAGS, Tags};
use crate::host::{Call, Ctx, Str, server, timer};

/// `CACHE.SYNCTAG tag micros time soft lag`
pub const SYNC_COMMAND: &CStr = c"cache.synctag";
const FORBIDDEN: Error = Error::exact(
    "NOPERM this user has no permissions to write a key of the tag's name, which a tag needs too",
);

fn record(ctx: &Ctx, tag: &[u8], effect: Effect) -> u32 {
    let (db, mark) = (ctx.db(), Mark { micros: effect.micros, grants: leases_granted(ctx) });
    TAGS.with(ctx, |Tags { registry, history, .. }| {
        // Each can add a lag, so each retires more than one, in case the timer doesn't get to run.
        history.retire_lags(effect.at, mark.grants, 2);
        history.invalidate((db, tag), mark, effect.at, effect.lag());
        registry.invalidate(db, tag, effect)
    })
}

pub fn invalidate(call: &mut Call, arguments: &[Str]) -> Result<()> {
    let [name, options @ ..] = arguments else { return Err(Error::Arity) };
    let (ctx, tag, (soft, lag)) = (call.ctx, cache::tag(name.bytes())?, cache::invalidate(options)?);
    if !ctx.user_may_write(name) {
        return Err(FORBIDDEN);
    }
    let (now_micros, grants) = (server::now_micros(), leases_granted(ctx));
    let at = Time(now_micros / 1000);
    let micros = TAGS.with(ctx, |Tags { history, .. }| {
        if lag > Millis::ZERO {
            history.retire_lags(at, grants, 1);
            history.check_room_for_lag(ctx.db(), tag)?;
        }
        Ok::<_, Error>(history.tick(now_micros))
    })?;
    let count = record(ctx, tag, Effect { micros, at, soft, lag });
    recent::record(ctx, |recent, now| recent.note_tag(ctx.db(), tag, now));
    ctx.replicate(SYNC_COMMAND, name, [micros.0, at.0, soft.0, lag.0]);
    STATE.with(ctx, |state| state.count(tag, Counter::TagInvalidations));
    if TAGS.with(ctx, |tags| tags.registry.is_sweeping()) {
        timer::run_at_once(ctx);
    }
    call.reply.integer(count.into());
    Ok(())
}

pub fn repeat(call: &mut Call, arguments: &[Str]) -> Result<()> {
    let [tag, micros, at, soft, lag] = arguments else { return Err(Error::Arity) };
    let number = |text: &Str| values::count("a time", text.bytes(), 0).map(|number| number as i64);
    let effect = Effect {
        micros: Micros(number(micros)?),
        at: Time(number(at)?),
        soft: Millis(number(soft)?),
        lag: Millis(number(lag)?),
    };
    record(call.ctx, tag.bytes(), effect);
    call.ctx.replicate_verbatim();
    call.reply.ok();
    Ok(())
}
