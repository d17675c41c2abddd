//! The commands that carry effects to replicas and the AOF. Clients are refused them.

use std::ffi::CStr;

use super::key::Key;
use super::{Str, Write};

/// `CACHE.SYNC key update [value]`
pub const SYNC_COMMAND: &CStr = c"cache.sync";
/// `CACHE.SYNCPLAIN key [value expires]`: a `SET`, or without a value a `DEL`, for a server that has renamed those.
pub const PLAIN_COMMAND: &CStr = c"cache.syncplain";
/// `LOCK.SYNC key owner expires fence`: a `SET` that also tells replicas the fencing number.
pub const LOCK_COMMAND: &CStr = c"lock.sync";

pub(super) fn replicate_update(key: &Key<Write>, update: &[u8], value: Option<&Str>) {
    let (format, value) = value.map_or((c"sb", std::ptr::null_mut()), |value| (c"sbs", value.raw()));
    let (ctx, command, name) = (key.ctx.0, SYNC_COMMAND.as_ptr(), key.name.raw());
    // SAFETY: the format takes a string and a buffer with its length, then the value if there is one.
    unsafe {
        api!(RedisModule_Replicate)(ctx, command, format.as_ptr(), name, update.as_ptr(), update.len(), value)
    };
}
