//! Keeps the set of entries' names in step with the entries.
//!
//! An entry is *nameless* from when its key gives it up. Mostly it is freed next. But `RENAME` and `MOVE` give it to
//! another key, and the server doesn't say which. So while any entry is nameless, every name may be an entry's.

use std::ffi::c_void;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use cacheguard_core::plain::names::{EntryNames, NameHash};

use super::freed::Freed;
use super::{InServer, Shared, stored_entry};

lazy_static::lazy_static! {
    static ref NAMES: Shared<EntryNames> = Shared::new(EntryNames::new(rand::random()));
}
static NAMELESS: AtomicUsize = AtomicUsize::new(0);
static FREED: Freed<NameHash> = Freed::new();

#[inline]
pub fn has_nameless() -> bool {
    NAMELESS.load(Relaxed) > 0
}

/// Whether the key may hold an entry, in any database.
#[inline(always)]
pub fn may_include(server: &InServer, key: &[u8]) -> bool {
    has_nameless() || NAMES.with(server, |names| !names.is_empty() && names.may_have(key))
}

/// # Safety
/// `raw` is a stored entry that is not lent, and is not yet counted. The same holds below, where it is counted.
pub(super) unsafe fn add(raw: *mut c_void, server: &InServer, name: &[u8]) {
    // SAFETY: the caller's promise is the same.
    unsafe { stored_entry::replace_name(raw, Some(NAMES.with(server, |names| names.add(name)))) };
}

/// # Safety
/// As [`add`].
pub(super) unsafe fn add_if_nameless(raw: *mut c_void, server: &InServer, name: &[u8]) {
    // SAFETY: the caller's promise is the same.
    unsafe {
        if stored_entry::name(raw).is_none() {
            add(raw, server, name);
            NAMELESS.fetch_sub(1, Relaxed);
        }
    }
}

/// # Safety
/// As [`add`].
pub(super) unsafe fn note_unlinked(raw: *mut c_void, server: &InServer) {
    // SAFETY: the caller's promise is the same.
    if let Some(hash) = unsafe { stored_entry::replace_name(raw, None) } {
        NAMELESS.fetch_add(1, Relaxed);
        NAMES.with(server, |names| names.remove(hash));
    }
}

/// Perhaps on another thread.
pub(super) fn note_freed(name: Option<NameHash>) {
    match name {
        Some(hash) => FREED.push(hash),
        None => _ = NAMELESS.fetch_sub(1, Relaxed),
    }
}

/// Removes some names of entries that were freed without being unlinked. Returns whether more are left.
pub fn tidy(server: &InServer) -> bool {
    const PARTS_AT_ONCE: usize = 64;
    NAMES.with(server, |names| {
        (0..PARTS_AT_ONCE)
            .all(|_| FREED.take_part().map(|part| part.into_iter().for_each(|it| names.remove(it))).is_some())
    })
}

pub fn bytes(server: &InServer) -> usize {
    NAMES.with(server, |names| names.bytes()) + FREED.bytes()
}
