//! Draws a fresh time.

use cacheguard_core::cache::jitter::{self, Jitter};
use cacheguard_core::error::Result;
use cacheguard_core::time::Millis;
use rand::RngExt;

use crate::commands::state::STATE;
use crate::host::InServer;
use crate::host::settings::JITTER_PERCENT;

pub fn at_most(server: &InServer, ttl: Millis, jitter: Option<Jitter>, longest: Millis) -> Result<Millis> {
    let range = jitter::spread(ttl, jitter.unwrap_or(Jitter::Percent(JITTER_PERCENT.get())))?;
    let (least, most) = jitter::capped(range, longest).into_inner();
    Ok(Millis(STATE.with(server, |state| state.random.random_range(least.0..=most.0))))
}

/// No `ttl` is `PERSIST`.
pub fn fresh_time(server: &InServer, ttl: Option<Millis>, jitter: Option<Jitter>) -> Result<Millis> {
    ttl.map_or(Ok(Millis::FOREVER), |ttl| at_most(server, ttl, jitter, Millis::FOREVER))
}
