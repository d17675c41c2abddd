//! The loads that callers with `RELAY` wait for. An invalidation makes a key forget its lease, so only this tells
//! whether that load has yet to come back.

use std::collections::BTreeSet;

use cacheguard_core::monitoring::footprint;

use super::READERS;
use crate::host::{InServer, Shared};
use crate::waiting;

/// Past this many, one is forgotten, and its waiters take the next lease as others do.
const MOST: usize = 4_096;

/// By their tokens' ids.
static AWAITED: Shared<BTreeSet<u32>> = Shared::new(BTreeSet::new());

pub fn note(server: &InServer, id: u32) {
    AWAITED.with(server, |awaited| {
        if awaited.len() >= MOST && !awaited.contains(&id) {
            awaited.pop_first();
        }
        awaited.insert(id);
    });
}

pub fn is_out(server: &InServer, id: u32) -> bool {
    AWAITED.with(server, |awaited| awaited.contains(&id))
}

/// Returns whether anyone may have waited for it.
#[inline]
pub fn forget(server: &InServer, id: u32) -> bool {
    AWAITED.with(server, |awaited| awaited.remove(&id))
}

/// The tokens of loaders that died never come back.
pub fn forget_unneeded(server: &InServer) {
    if waiting::count(server, READERS) == 0 {
        AWAITED.with(server, BTreeSet::clear);
    }
}

pub fn bytes(server: &InServer) -> usize {
    AWAITED.with(server, |awaited| footprint::of_tree::<u32>(awaited.len()))
}
