//! A read with an `ID` that is sent again, because its reply was lost, gets the lease that it was granted before.

use std::rc::Rc;

use cacheguard_core::cache::load::Load;
use cacheguard_core::cache::repeats::{self, Repeats};
use cacheguard_core::cache::token::Token;
use cacheguard_core::time::Time;

use super::READERS;
use super::guards::LiveGuards;
use crate::commands::loads;
use crate::host::{InServer, Shared, Str};
use crate::waiting;

const MOST_REPEATS: usize = 16;

static REPEATS: Shared<Repeats> = Shared::new(Repeats::NONE);

#[inline]
fn hash(LiveGuards { ctx, options, key, .. }: &LiveGuards) -> Option<u64> {
    options.id.map(|id| repeats::hash(ctx.db(), key, id))
}

#[inline]
pub(super) fn note(guards: &LiveGuards, token: Token) {
    if let Some(read) = hash(guards) {
        REPEATS.with(guards.ctx, |repeats| repeats.note(read, token));
        // A repeat may be waiting already, behind others.
        waiting::wake_badged(guards.ctx, &read.to_le_bytes(), MOST_REPEATS);
    }
}

/// For a waiter, so that it is woken when its lease is granted to an earlier copy of it.
pub(super) fn badge(db: i32, key: &Str, id: &[u8]) -> Rc<[u8]> {
    repeats::hash(db, key.bytes(), id).to_le_bytes().into()
}

/// With its end, if it is still live.
#[inline]
pub(super) fn own_lease(guards: &LiveGuards, name: &Str, load: Option<&Load>) -> Option<(Token, Time)> {
    let (load, read, ctx, now) = (load?, hash(guards)?, guards.ctx, guards.turn.now);
    let token = REPEATS.with(ctx, |repeats| repeats.find(read))?;
    let until = load.live_until(loads::claim(ctx, token, now), now)?;
    // The grant may be on its way to a connection that has gone, and must not be taken back from this one.
    waiting::keep_grants(ctx, READERS, name);
    Some((token, until))
}

pub fn bytes(server: &InServer) -> usize {
    REPEATS.with(server, |repeats| repeats.bytes())
}
